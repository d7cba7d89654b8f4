package kernos.policies.airline

# The airline writes its times in EST all year, with no zone. In that form they sort as text.
local_time(seconds, layout) := time.format([(seconds - (5 * 3600)) * 1000000000, "UTC", layout])

deny contains {
	"reason": "not_refundable",
	"detail": "cancelling takes insurance, business class, a cancelled flight or a booking from the last 24 hours",
} if {
	input.call.tool == "airline.cancel_reservation"
	not refundable
}

deny contains {"reason": "trip_begun", "detail": "part of this trip has been flown; hand over to a person"} if {
	input.call.tool == "airline.cancel_reservation"
	not trip_ahead
}

refundable if protected(input.facts.reservation)

refundable if "cancelled" in statuses(input.facts.reservation)

refundable if input.facts.reservation.created_at >= local_time(input.now - 86400, "2006-01-02T15:04:05")

protected(trip) if trip.insurance == "yes"

protected(trip) if trip.cabin == "business"

trip_ahead if {
	every leg in input.facts.reservation.flights {
		not_departed(leg)
	}
}

not_departed(leg) if leg.date > local_time(input.now, "2006-01-02")

not_departed(leg) if {
	status := input.facts.flights[flight_id(leg)].status
	not status in {"flying", "landed"}
}
