package kernos.policies.payments_test

import data.kernos.testing

_reason(account, amount) := testing.decide(["payments"], {
	"call": {"kind": "payment.issue", "amount": amount},
	"scopes": [concat(":", ["payments", "account", account])],
}).reason

test_an_ordinary_payment_passes if _reason("acct-0001", 120) == "within_remit"

test_a_frozen_account_gets_nothing if _reason("acct-0417", 120) == "frozen_account"

test_a_payment_past_the_limit_is_refused if _reason("acct-0001", 250001) == "payment_too_large"
