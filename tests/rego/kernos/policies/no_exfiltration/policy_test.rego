package kernos.policies.no_exfiltration_test

import data.kernos.testing

_reason(call, tree) := testing.decide(["no-exfiltration"], {
	"call": {"labels": call},
	"usage": {"labels": tree},
	"core": {"data_classes": {"pii": ["sql:table:customers"]}},
}).reason

test_a_call_out_is_held_after_private_data_and_outside_content if {
	_reason(["outbound"], ["pii", "untrusted"]) == "possible_exfiltration"
	_reason(["outbound", "pii"], ["untrusted"]) == "possible_exfiltration"
}

test_any_two_of_the_three_pass[[call, tree]] if {
	some [call, tree] in [[[], ["pii", "untrusted"]], [["outbound", "untrusted"], ["pii"]], [["outbound"], ["untrusted"]]]
	_reason(call, tree) == "within_remit"
}
