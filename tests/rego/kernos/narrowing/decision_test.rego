package kernos.narrowing_test

import data.kernos.narrowing
import data.kernos.testing

_parent := object.union(testing.remit, {
	"run": "one", "nbf": 10, "tools": ["ledger.*", "http.get"], "scopes": ["fs:path:/a/*", "sql:table:a"],
	"grants": ["pii"], "spend": {"tokens": 100, "usd": 2.5, "calls": 10},
	"autonomy": "supervised", "policy_set": ["payments"],
})

_decide(facts) := decision if {
	decision := narrowing.decision with input as facts with data.kernos.bundle as testing.bundle([])
}

_facts(overrides) := object.union(
	{"now": testing.now, "parent": _parent, "child": _parent, "revoked": false, "run_taken": false},
	overrides,
)

test_a_child_may_equal_its_parent if _decide(_facts({})).reason == "within_remit"

test_a_child_may_be_narrower_in_every_claim if {
	child := {
		"run": "sub", "nbf": 11, "exp": testing.now + 1, "tools": ["ledger.query"], "scopes": ["fs:path:/a/b/*"],
		"grants": [], "spend": {"tokens": 0, "usd": 2.49, "calls": 9},
		"autonomy": "observe", "policy_set": ["more", "payments"],
	}
	_decide(_facts({"child": child})).verdict == "allow"
}

test_a_child_may_add_limits_that_its_parent_lacks if {
	_decide(_facts({"parent": {"run": null, "nbf": null, "spend": null}})).verdict == "allow"
	_decide(json.remove(_facts({}), ["parent/run", "parent/nbf", "parent/spend"])).verdict == "allow"
}

_widenings := [
	["tools", {"tools": ["http.*"]}, "http.*"],
	["scopes", {"scopes": ["sql:table:a*"]}, "sql:table:a*"],
	["grants", {"grants": ["pii", "hr"]}, "hr"],
	["spend.tokens", {"spend": {"tokens": 101}}, "100"],
	["spend.usd", {"spend": {"usd": 2.51}}, "2.5"],
	["spend.calls", {"spend": {"calls": null}}, "10"],
	["exp", {"exp": _parent.exp + 1}, "3600 s"],
	["nbf", {"nbf": 9}, "before"],
	["autonomy", {"autonomy": "autonomous"}, "supervised"],
	["policy_set", {"policy_set": []}, "payments"],
	["requested_by", {"requested_by": {"manager": "u-ana"}}, "requested_by"],
	["run", {"run": null}, "one"],
]

test_the_first_claim_that_widens_is_named[field] if {
	some position, [field, _, words] in _widenings
	child := object.union_n([widening[1] | some widening in array.slice(_widenings, position, count(_widenings))])
	decision := _decide(_facts({"child": child}))
	[decision.verdict, decision.reason, decision.field] == ["deny", "remit_widens", field]
	contains(decision.detail, words)
}

test_a_dropped_limit_widens[claim] if {
	some claim, field in {"spend": "spend.tokens", "nbf": "nbf", "run": "run", "requested_by": "requested_by"}
	_decide(json.remove(_facts({}), [["child", claim]])).field == field
}

test_a_missing_fact_never_allows[path] if {
	some path in ["now", "revoked", "run_taken", "child/tools", "child/exp", "child/autonomy", "parent/policy_set"]
	_decide(json.remove(_facts({}), [path])).verdict == "deny"
}

test_another_trees_run_cannot_be_taken if {
	decision := _decide(_facts({"child": {"run": "theirs"}, "run_taken": true}))
	[decision.reason, decision.field] == ["remit_widens", "run"]
	contains(decision.detail, "theirs")
}

test_the_parent_must_hold_now[reason] if {
	some reason, change in {
		"remit_not_yet_valid": {"now": 9},
		"remit_expired": {"now": _parent.exp},
		"remit_revoked": {"revoked": true},
	}
	_decide(_facts(object.union(change, {"child": {"grants": ["hr"]}}))).reason == reason
}

test_a_child_keeps_its_parents_limits_in_the_parents_name if {
	entry := {"tools": ["*"], "calls": 1}
	parent := object.union(testing.remit, {"limits": [entry]})
	fields := [object.get(_decide(object.union(_facts({}), {"parent": parent, "child": child})), "field", null) |
		some limits in [[object.union(entry, {"set_by": parent.rid}), entry], [entry], []]
		child := object.union(testing.remit, {"rid": "rem_child", "limits": limits})
	]
	fields == [null, "limits", "limits"]
}

test_a_child_of_a_holder_has_a_holder if {
	_decide(object.union(_facts({}), {"parent": {"holder": "key"}})).field == "holder"
}
