package kernos.call_test

import data.kernos.call
import data.kernos.testing

_budget(used, after) := {"name": "usd", "rid": "rem_root", "ceiling": 2.5, "used": used, "after": after}

_problem(reason) := {"core": {"problem": {"reason": reason, "detail": "from the deriver"}}}

_limits := [{"tools": ["*"], "calls": 2, "args": {"n": {"max": 5, "optional": true}}}]

_spent := {"position": 0, "name": "calls", "rid": "rem_root", "ceiling": 2, "used": 2, "after": 3}

# For each reason: a change that causes it, and words that the detail must hold.
_causes := {
	"remit_not_yet_valid": [{"remit": {"nbf": testing.now + 5}}, "5 s"],
	"remit_expired": [{"remit": {"exp": testing.now}}, "expired"],
	"remit_revoked": [{"core": {"revoked": true}}, "revoked"],
	"remit_run_mismatch": [{"remit": {"run": "one"}, "call": {"run_id": "two"}}, "run one, and the call names run two"],
	"tool_not_in_remit": [{"remit": {"tools": ["other.*"]}}, "example.read"],
	"tool_unknown": [_problem("tool_unknown"), "from the deriver"],
	"args_invalid": [_problem("args_invalid"), "from the deriver"],
	"scope_underivable": [_problem("scope_underivable"), "from the deriver"],
	"scope_not_granted": [{"remit": {"scopes": ["sql:*"]}}, "example:tool:read"],
	"argument_not_granted": [
		{"remit": {"limits": _limits}, "core": {"limited": {"n": {"values": [6], "missing": false}}, "tallies": [_spent]}},
		"the argument n to be a number of at most 5",
	],
	"autonomy_too_low": [{"remit": {"autonomy": "propose"}, "call": {"writes": true}}, "propose"],
	"tool_is_read_only": [{"core": {"read_only": true}, "call": {"writes": true}}, "example.read"],
	"protected_target": [{"core": {"own_files": ["/srv/issuer.key"]}}, "/srv/issuer.key"],
	"grant_missing": [{"core": {"data_classes": {"pii": ["example:*"]}}}, "pii, needed for example:tool:read"],
	"budget_exceeded": [{"core": {"budgets": [_budget(2.5, 2.5)]}}, "rem_root has used 2.5 of its spend.usd"],
	"limit_exceeded": [
		{"remit": {"limits": _limits}, "core": {"limited": {"n": {"values": [], "missing": true}}, "tallies": [_spent]}},
		"rem_root limits the calls of * to 2",
	],
	"policy_not_found": [{"remit": {"policy_set": ["paymnets"]}}, "paymnets"],
}

_decide(overrides) := testing.decide([], overrides)

test_a_call_within_the_remit_is_allowed if {
	_decide({}) == {
		"verdict": "allow", "reason": "within_remit",
		"detail": "the call is within the remit", "revision": "test", "enforces": ["limits"],
	}
}

test_each_refusal_names_its_cause[reason] if {
	some reason in call.order
	decision := _decide(_causes[reason][0])
	[decision.verdict, decision.reason] == ["deny", reason]
	contains(decision.detail, _causes[reason][1])
}

test_the_first_reason_in_order_is_the_answer[reason] if {
	some position, reason in call.order
	later := array.slice(call.order, position, count(call.order))
	_decide(object.union_n([_causes[cause][0] | some cause in array.reverse(later)])).reason == reason
}

_waivable := {
	"tool_not_in_remit", "scope_not_granted", "autonomy_too_low", "tool_is_read_only",
	"grant_missing", "budget_exceeded", "policy_not_found", "argument_not_granted", "limit_exceeded",
}

test_only_refusals_of_a_valid_remit_on_a_known_and_unprotected_reach_are_waivable if {
	{reason | some reason, cause in _causes; _decide(cause[0]).waivable} == _waivable
}

test_a_waivable_reason_does_not_hide_one_that_is_not[hidden] if {
	some hidden in ["tool_unknown", "args_invalid", "scope_underivable", "protected_target"]
	decision := _decide(object.union(_causes.tool_not_in_remit[0], _causes[hidden][0]))
	[decision.reason, decision.waivable] == ["tool_not_in_remit", false]
}

test_a_bound_remit_needs_its_run_and_an_unbound_one_serves_any if {
	_decide({"remit": {"run": "one"}, "call": {"run_id": "one"}}).verdict == "allow"
	_decide({"call": {"run_id": "two"}}).verdict == "allow"
	contains(_decide({"remit": {"run": "one"}}).detail, "no run_id")
}

test_every_scope_must_be_granted_and_a_long_list_is_cut if {
	decision := _decide({"scopes": ["a", "b", "c", "d", "e", "f", "g", "h"], "remit": {"scopes": ["a"]}})
	endswith(decision.detail, "b, c, d, e, f and 2 more")
}

test_any_autonomy_reads_and_only_the_upper_two_write if {
	levels := {"observe", "propose", "supervised", "autonomous"}
	allowed := {[level, writes] |
		some level in levels
		some writes in [true, false]
		_decide({"remit": {"autonomy": level}, "call": {"writes": writes}}).verdict == "allow"
	}
	allowed == {[level, false] | some level in levels} | {["supervised", true], ["autonomous", true]}
}

test_a_tree_that_holds_a_data_class_needs_its_grant if {
	walk_tree := {"scopes": ["fs:path:/a/*"], "core": {"data_classes": {"pii": ["fs:path:/a/b"], "hr": ["sql:*"]}}}
	_decide(walk_tree).reason == "grant_missing"
	_decide(object.union(walk_tree, {"remit": {"grants": ["pii"]}})).verdict == "allow"
}

test_a_call_may_use_the_last_of_a_budget_but_no_more if {
	_decide({"core": {"budgets": [_budget(2, 2.5)]}}).verdict == "allow"
	endswith(_decide({"core": {"budgets": [_budget(0, 1), _budget(2, 2.51)]}}).detail, "would take it to 2.51")
}

test_the_floor_names_the_place_and_why[path] if {
	some path, [tree, why] in {
		"/home/ana/.ssh/id": [false, "credentials"],
		"/home/ana/.bashrc": [false, "run later"],
		"/usr": [true, "system path"],
	}
	places := [{"path": "/srv/a", "tree": false, "writes": true}, {"path": path, "tree": tree, "writes": true}]
	decision := _decide({"core": {"places": places}})
	[decision.reason, decision.waivable] == ["protected_target", false]
	startswith(decision.detail, path)
	contains(decision.detail, why)
}

test_a_missing_floor_stops_calls_on_files_only if {
	on_file := {"core": {"places": [{"path": "/srv/a", "tree": false, "writes": false}]}}
	_decide(on_file).verdict == "allow"
	refusal := _decide(on_file) with data.kernos.floor as {}
	refusal.reason == "policy_error"
	contains(refusal.detail, "data.kernos.floor")
	_decide({}).verdict == "allow" with data.kernos.floor as {}
}

test_another_contract_is_refused_by_name if {
	decision := _decide({"core": {"contract": 7}})
	decision.reason == "policy_error"
	contains(decision.detail, "contract 1, and this Kernos speaks contract 7")
}

test_steps_judge_each_check_on_its_own if {
	facts := testing.call(object.union(_causes.remit_expired[0], _causes.grant_missing[0]))
	steps := call.steps with input as facts with data.kernos.bundle as testing.bundle([])
	[step.reason | some step in steps] == call.order
	[step.reason | some step in steps; not step.passed] == ["remit_expired", "grant_missing"]
	contains(steps[13].detail, "pii")
}

test_steps_fail_a_check_whose_facts_are_missing if {
	steps := call.steps with input as {}
	steps[1].passed == false
	contains(steps[1].detail, "missing")
}
