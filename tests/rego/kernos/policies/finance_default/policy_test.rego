package kernos.policies.finance_default_test

import data.kernos.testing

_pay(amount, total) := testing.decide(["finance-default"], {
	"call": {"kind": "payment.issue", "amount": amount, "writes": true},
	"usage": {"running_total": total},
})

test_a_small_payment_is_allowed if _pay(4999.99, 4999.99).verdict == "allow"

test_a_finance_admin_is_needed[why] if {
	some why, [amount, total] in {"is 5,000 USD or more": [5000, 0], "total": [1, 5000], "not known": [null, 0]}
	decision := _pay(amount, total)
	decision.reason == "large_payment"
	[need.approver | some need in decision.approvals] == [{"role": "finance_admin"}]
	contains(decision.detail, why)
}

test_a_threshold_is_written_with_separators[written] if {
	some written, threshold in {"750": 750, "2,500.125": 2500.125, "100,000": 100000, "1,234,567": 1234567}
	decision := _pay(2000000, 0) with data.kernos.payment_thresholds as {"USD": threshold}
	decision.detail == concat(" ", ["the payment is", written, "USD or more"])
}

test_other_kinds_have_no_threshold if {
	testing.decide(["finance-default"], {"call": {"kind": "quote.draft", "amount": 9000}}).verdict == "allow"
}

test_both_reference_policies_together_ask_the_manager_once if {
	write := {"remit": {"autonomy": "supervised"}, "call": {"writes": true}}
	every policies in [["finance-default"], ["finance-default", "supervised-writes"]] {
		[need.reason | some need in testing.decide(policies, write).approvals] == ["supervised_write"]
	}
}

_pay_in(amount, totals) := testing.decide(["finance-default"], {
	"call": {"kind": "payment.issue", "amount": amount, "writes": true},
	"usage": {"totals": totals},
})

test_a_currency_needs_a_threshold_of_its_own if {
	_pay_in(4000, {"USD": 4000}).verdict == "allow"
	_pay_in(2, {"BTC": 2}).reason == "currency_without_threshold"
	_pay_in(1499, {"KWD": 1499}).verdict == "allow" with data.kernos.payment_thresholds as {"KWD": 1500}
	_pay_in(1500, {"KWD": 1500}).reason == "large_payment" with data.kernos.payment_thresholds as {"KWD": 1500}
}

test_a_second_currency_is_held if _pay_in(1, {"EUR": 1, "USD": 1}).reason == "second_currency"
