package kernos.testing_test

import data.kernos.testing

test_overrides_merge_into_a_whole_input if {
	facts := testing.call({"call": {"amount": 9000}})
	[facts.call.tool, facts.call.amount, facts.usage.running_total] == ["example.read", 9000, 9000]
}

test_a_call_without_an_amount_has_a_total_of_zero if {
	testing.call({"call": {"amount": null}}).usage.running_total == 0
}
