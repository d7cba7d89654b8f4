package kernos.policies.airline

most_per_booking := {"certificate": 1, "credit_card": 1, "gift_card": 3}

deny contains {"reason": "payment_mix", "detail": sprintf("a booking takes at most %d of kind %s", [most, kind])} if {
	input.call.tool == "airline.book_reservation"
	some kind, most in most_per_booking
	count([payment | some payment in input.call.args.payment_methods; startswith(payment.payment_id, kind)]) > most
}

deny contains {"reason": "payment_not_card", "detail": "settle a change of flights by credit card or gift card"} if {
	input.call.tool == "airline.update_reservation_flights"
	not strings.any_prefix_match(input.call.args.payment_id, ["credit_card", "gift_card"])
}

deny contains {"reason": "payment_not_on_file", "detail": "the traveller has no such payment method"} if {
	some id in payment_ids
	not on_file(id)
}

payment_ids contains payment.payment_id if {
	input.call.tool == "airline.book_reservation"
	some payment in input.call.args.payment_methods
}

payment_ids contains input.call.args.payment_id if {
	input.call.tool in {"airline.update_reservation_flights", "airline.update_reservation_baggages"}
}

on_file(id) if input.facts.traveller.payment_methods[id]
