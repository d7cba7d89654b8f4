# METADATA
# title: airline
# description: What an airline's support agent may do, and for whom.
package kernos.policies.airline

user_writes := {"airline.book_reservation", "airline.send_certificate"}

reservation_writes := {
	"airline.cancel_reservation",
	"airline.update_reservation_flights",
	"airline.update_reservation_baggages",
	"airline.update_reservation_passengers",
}

# The first profile that the agent opens is the customer's for the whole conversation.
customer := opened[0] if {
	opened := [call.args.user_id | some call in input.facts.profile_reads.calls; call.outcome == "succeeded"]
}

deny contains {"reason": "account_unknown", "detail": "no user or reservation has this id"} if {
	input.call.tool in (user_writes | reservation_writes)
	input.facts.traveller == null
}

deny contains {"reason": "another_customer", "detail": "this conversation is with another customer"} if {
	input.call.tool in (user_writes | reservation_writes)
	customer
	not for_customer
}

for_customer if {
	input.call.tool in user_writes
	input.call.args.user_id == customer
}

for_customer if {
	input.call.tool in reservation_writes
	input.facts.reservation.user_id == customer
}
