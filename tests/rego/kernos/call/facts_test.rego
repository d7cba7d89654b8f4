package kernos.call_test

import data.kernos.call
import data.kernos.testing

_whole := testing.call({
	"remit": {"nbf": 1, "run": "one", "tools": ["example.*"], "scopes": ["example:*"]},
	"call": {"run_id": "one", "writes": true},
	"core": {
		"places": [{"path": "/srv/a", "tree": false, "writes": true}],
		"budgets": [{"name": "calls", "rid": "rem_test", "ceiling": 5, "used": 1, "after": 2}],
		"data_classes": {"pii": ["sql:table:people"]},
	},
})

_needed := {
	"/now", "/scopes", "/remit/exp", "/remit/tools", "/remit/scopes", "/remit/grants", "/remit/autonomy",
	"/remit/policy_set", "/call/tool", "/call/run_id", "/call/writes", "/call/system_of_record",
	"/core/contract", "/core/revoked", "/core/problem", "/core/read_only", "/core/own_files", "/core/always",
	"/core/data_classes", "/core/places", "/core/places/0/path", "/core/places/0/tree", "/core/places/0/writes",
	"/core/budgets", "/core/budgets/0/ceiling", "/core/budgets/0/used", "/core/budgets/0/after",
}

_decision_on(facts) := decision if {
	decision := call.decision with input as facts with data.kernos.bundle as testing.bundle([])
}

test_the_whole_facts_are_allowed if _decision_on(_whole).verdict == "allow"

test_a_missing_fact_never_allows[path] if {
	some path in _needed
	_decision_on(json.patch(_whole, [{"op": "remove", "path": path}])).verdict == "deny"
}

_optional := {"/remit/nbf", "/remit/run", "/scopes/0", "/core/data_classes/pii", "/core/data_classes/pii/0"}

test_a_mistyped_fact_never_allows[path] if {
	some path in (_needed | _optional)
	right := object.get(_whole, [_key(part) | some part in split(trim_left(path, "/"), "/")], null)
	every wrong in [true, false, 0, "", [], {}] {
		_denies_if_mistyped(path, right, wrong)
	}
}

_key("0") := 0

_key(part) := part if part != "0"

_denies_if_mistyped(path, right, wrong) if {
	type_name(right) == type_name(wrong)
} else if {
	_decision_on(json.patch(_whole, [{"op": "replace", "path": path, "value": wrong}])).verdict == "deny"
}

test_missing_bundle_data_never_allows[key] if {
	some key in ["revision", "contract", "always", "expires_at"]
	bundle := object.remove(testing.bundle([]), [key])
	call.decision.reason == "policy_error" with input as _whole with data.kernos.bundle as bundle
}

test_no_input_is_a_policy_error if _decision_on({}).reason == "policy_error"

test_a_refusal_is_not_waivable_while_a_later_check_lacks_its_facts if {
	decision := _decision_on(object.union(_whole, {"remit": {"tools": []}, "core": {"budgets": [{}]}}))
	[decision.reason, decision.waivable] == ["tool_not_in_remit", false]
}
