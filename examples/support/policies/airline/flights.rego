package kernos.policies.airline

flight_id(leg) := concat(" ", [leg.flight_number, leg.date])

statuses(trip) := {input.facts.flights[flight_id(leg)].status | some leg in trip.flights}

requested := [flight_id(leg) | some leg in input.call.args.flights]

held[flight_id(leg)] := leg if some leg in input.facts.reservation.flights

# Sending the same flights again is how a cabin is changed.
changes_flights if {
	input.call.tool == "airline.update_reservation_flights"
	input.facts.reservation != null
	{id | some id in requested} != object.keys(held)
}

deny contains {"reason": "fare_fixed", "detail": "a basic economy ticket keeps its flights"} if {
	changes_flights
	input.facts.reservation.cabin == "basic_economy"
}

deny contains {"reason": "route_changed", "detail": "new flights must start, turn and end where the trip does"} if {
	changes_flights
	not keeps_route
}

deny contains {"reason": "flight_not_on_sale", "detail": concat("", ["flight ", id, " cannot be booked"])} if {
	some id in added
	not on_sale(id)
}

keeps_route if {
	trip := input.facts.reservation
	legs := object.union(input.facts.flights, held)
	legs[requested[0]].origin == trip.origin
	end := {"one_way": trip.destination, "round_trip": trip.origin}[trip.flight_type]
	legs[requested[count(requested) - 1]].destination == end
	some id in requested
	legs[id].destination == trip.destination
}

added contains id if {
	input.call.tool == "airline.book_reservation"
	some id in requested
}

added contains id if {
	changes_flights
	some id in requested
	not id in object.keys(held)
}

on_sale(id) if input.facts.flights[id].status == "available"
