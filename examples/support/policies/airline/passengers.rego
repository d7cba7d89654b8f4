package kernos.policies.airline

free_bags_each := {
	"basic_economy": {"regular": 0, "silver": 1, "gold": 2},
	"economy": {"regular": 1, "silver": 2, "gold": 3},
	"business": {"regular": 2, "silver": 3, "gold": 3},
}

deny contains {"reason": "party_too_large", "detail": "a booking holds up to five people"} if {
	input.call.tool == "airline.book_reservation"
	count(input.call.args.passengers) > 5
}

deny contains {"reason": "party_resized", "detail": "passengers can be replaced, but not added or dropped"} if {
	input.call.tool == "airline.update_reservation_passengers"
	input.facts.reservation != null
	count(input.call.args.passengers) != count(input.facts.reservation.passengers)
}

deny contains {"reason": "bags_removed", "detail": "the number of bags can only go up"} if {
	input.call.tool == "airline.update_reservation_baggages"
	input.facts.reservation != null
	input.call.args.total_baggages < input.facts.reservation.total_baggages
}

deny contains {"reason": "bags_mischarged", "detail": "charge for exactly the bags over the free allowance"} if {
	input.call.tool in {"airline.book_reservation", "airline.update_reservation_baggages"}
	not bags_charged_right
}

bags_charged_right if input.call.args.nonfree_baggages == max([0, input.call.args.total_baggages - free_bags])

free_bags := allowance(input.call.args) if input.call.tool == "airline.book_reservation"

free_bags := allowance(input.facts.reservation) if input.call.tool == "airline.update_reservation_baggages"

allowance(trip) := free_bags_each[trip.cabin][input.facts.traveller.membership] * count(trip.passengers)
