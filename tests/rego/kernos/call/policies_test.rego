package kernos.call_test

import data.kernos.call
import data.kernos.testing

# The fixture policies answer with whatever the call's arguments hold under their name.
_with_policies(said, overrides) := testing.decide(
	["fixture_b", "fixture-a"],
	object.union({"call": {"args": said}}, overrides),
)

test_a_policy_without_results_allows if {
	_with_policies({}, {}).reason == "within_remit"
	_with_policies({"a": {"deny": [], "require_approval": set()}}, {}).reason == "within_remit"
}

test_a_denial_without_detail_names_its_policy if {
	decision := _with_policies({"a": {"deny": {{"reason": "frozen"}}}}, {})
	[decision.verdict, decision.reason, decision.waivable] == ["deny", "frozen", true]
	contains(decision.detail, "fixture-a")
}

test_denials_rank_by_policy_then_by_reason if {
	said := {
		"a": {"deny": [{"reason": "z"}, {"reason": "y", "detail": "mine"}]},
		"b": {"deny": [{"reason": "a"}]},
	}
	decision := _with_policies(said, {})
	[decision.reason, decision.detail] == ["y", "mine"]
}

test_a_denial_beats_a_given_approval if {
	need := {"reason": "large", "approver": {"role": "admin"}}
	said := {"a": {"require_approval": [need]}, "b": {"deny": [{"reason": "frozen"}]}}
	_with_policies(said, {"core": {"approval": {"given": [need]}}}).reason == "frozen"
}

test_a_malformed_result_is_an_error_that_names_policy_and_rule if {
	every value in [true, false, "no", {"reason": "frozen"}, [{"detail": "no reason"}]] {
		decision := _with_policies({"a": {"deny": [{"reason": "fine"}]}, "b": {"deny": value}}, {})
		decision.reason == "policy_error"
		startswith(decision.detail, "`deny` of policy fixture_b")
		not decision.waivable
	}
}

test_a_core_refusal_comes_before_any_policy if {
	problem := {"core": {"problem": {"reason": "args_invalid", "detail": "no amount"}}}
	_with_policies({"a": {"deny": true}}, problem).reason == "args_invalid"
}

test_a_policy_applies_only_where_something_turns_it_on if {
	idle := object.union(testing.bundle(["fixture_b"]), {"always": []})
	reasons := [decision.reason |
		some switch in [{}, {"remit": {"policy_set": ["fixture_b"]}}, {"core": {"always": ["fixture_b"]}}]
		facts := testing.call(object.union(switch, {"call": {"args": {"b": {"deny": [{"reason": "frozen"}]}}}}))
		decision := call.decision with input as facts with data.kernos.bundle as idle
	]
	reasons == ["within_remit", "frozen", "frozen"]
}

test_a_missing_policy_that_is_always_on_refuses if {
	testing.decide([], {"core": {"always": ["gone"]}}).reason == "policy_not_found"
}
