# METADATA
# title: payments
# description: Payments that no approval can let through.
package kernos.policies.payments

deny contains {"reason": "frozen_account", "detail": "this account is frozen"} if {
	some account in data.frozen_accounts
	concat(":", ["payments", "account", account]) in input.scopes
}

deny contains {"reason": "payment_too_large", "detail": "a payment this large is made by a person"} if {
	input.call.kind == "payment.issue"
	not _within_limit
}

_within_limit if {
	is_number(input.call.amount)
	input.call.amount <= data.limits.largest_payment
}
