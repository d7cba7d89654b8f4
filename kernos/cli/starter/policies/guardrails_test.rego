package kernos.policies.guardrails_test

import data.kernos.testing

_pay(account, amount) := testing.decide(["guardrails"], {"call": {
	"kind": "payment.issue",
	"amount": amount,
	"args": {"account": account, "amount": amount},
}})

test_an_ordinary_payment_is_allowed if _pay("ops", 100).verdict == "allow"

test_a_frozen_account_is_never_paid if _pay("frozen", 100).reason == "blocked_account"

test_a_very_large_payment_needs_the_cfo if _pay("ops", 50000).approvals[0].approver == {"role": "cfo"}
