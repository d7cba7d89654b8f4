package kernos.policies.airline

# Compensation rests on a reservation of the recipient's that came up in this conversation.
grounds[id] := trip if {
	some call in input.facts.reservation_calls.calls
	call.outcome == "succeeded"
	id := call.args.reservation_id
	trip := input.facts.discussed[id]
	trip.user_id == input.call.args.user_id
}

deny contains {
	"reason": "certificate_not_due",
	"detail": "only silver and gold members, the insured and business travellers are compensated",
} if {
	input.call.tool == "airline.send_certificate"
	not entitled
}

deny contains {
	"reason": "certificate_wrong_amount",
	"detail": "pay 100 a passenger for a cancelled flight, or 50 for a delay once the trip is rebooked or cancelled",
} if {
	input.call.tool == "airline.send_certificate"
	not input.call.args.amount in amounts_due
}

entitled if input.facts.traveller.membership in {"silver", "gold"}

entitled if {
	some trip in grounds
	protected(trip)
}

amounts_due contains 100 * count(trip.passengers) if {
	some trip in grounds
	"cancelled" in statuses(trip)
}

amounts_due contains 50 * count(trip.passengers) if {
	some call in input.facts.reservation_calls.calls
	call.tool in {"airline.cancel_reservation", "airline.update_reservation_flights"}
	call.outcome == "succeeded"
	trip := grounds[call.args.reservation_id]
	"delayed" in statuses(trip)
}
