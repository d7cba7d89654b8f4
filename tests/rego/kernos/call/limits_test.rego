package kernos.call_test

import data.kernos.testing

_limited(entry, core) := testing.decide([], {
	"remit": {"limits": [object.union({"tools": ["example.*"]}, entry)]},
	"core": core,
})

test_a_bound_without_its_facts_is_an_error if {
	_limited({"args": {"n": {"max": 5}}}, {"limited": {}}).reason == "policy_error"
}

test_a_count_without_its_tally_is_an_error if {
	_limited({"calls": 5}, {"tallies": []}).reason == "policy_error"
}

test_a_bound_that_the_rules_do_not_know_is_not_met if {
	core := {"limited": {"n": {"values": ["a"], "missing": false}}}
	_limited({"args": {"n": {"pattern": "a"}}}, core).verdict == "deny"
}

test_an_entry_for_other_tools_needs_no_facts if {
	_limited({"tools": ["other.*"], "calls": 0, "args": {"n": {"max": 5}}, "scopes": []}, {}).verdict == "allow"
}

test_an_empty_list_of_scopes_covers_nothing if _limited({"scopes": []}, {}).reason == "scope_not_granted"
