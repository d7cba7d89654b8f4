package kernos.call

import data.kernos.results

_active := array.concat(input.remit.policy_set, array.concat(input.core.always, data.kernos.bundle.always))

# METADATA
# title: A policy that should gate the call is missing
# description: The remit's `policy_set`, or `always`, names a policy that the bundle does not hold.
# custom:
#   reason: policy_not_found
#   verdict: deny
clear_of contains "policy_not_found" if {
	every name in _active {
		data.kernos.bundle.policies[name] == true
	}
}

detail_of["policy_not_found"] := concat("", ["the bundle holds no policy named ", _listed(missing)]) if {
	is_array(_active)
	is_object(data.kernos.bundle.policies)
	missing := {name | some name in _active; not _bundled(name)}
}

_bundled(name) if data.kernos.bundle.policies[name] == true

# Each rule is named in full: a lookup that stops at the package would evaluate all of it, and fails in Wasm.
_said := array.concat(_objections, [{"policy": name, "rule": "warn", "value": value} |
	some name in _active
	value := data.kernos.policies[name].warn
	value != set()
	value != []
])

_objections := array.concat(
	[{"policy": name, "rule": "deny", "value": value} |
		some name in _active
		value := data.kernos.policies[name].deny
		value != set()
		value != []
	],
	[{"policy": name, "rule": "require_approval", "value": value} |
		some name in _active
		value := data.kernos.policies[name].require_approval
		value != set()
		value != []
	],
)

_faults contains concat("", ["`", said.rule, "` of policy ", said.policy, " ", fault]) if {
	some said in _said
	some fault in results.faults(said.rule, said.value)
}

_policy_outcome := {"reason": "policy_error", "detail": min(_faults)} if {
	count(_faults) > 0
} else := object.union(_verdict, {"warnings": _warnings, "controls": sort(_controls)})

_verdict := object.union(_explained(_results("deny")[0], " refuses this call"), {"waivable": true}) if {
	true
} else := {"verdict": "allow", "reason": "within_remit", "detail": _within_remit} if {
	_objections == []
	not _writes_record
} else := object.union(_approval_outcome, {"approvals": _needs}) if {
	_results("deny") == []
}

_warnings := [_explained(entry, " warns of this call") | some entry in _results("warn")]

_controls contains result.control if {
	some said in _said
	some result in said.value
}

# By policy, then by content. Wasm walks a set in another order, but sorts alike.
_results(rule) := [by_key[key] | some key in sort(object.keys(by_key))] if {
	by_key := {[said.policy, _sort_key(result)]: {"policy": said.policy, "result": result} |
		some said in _said
		said.rule == rule
		some result in said.value
	}
}

_sort_key(result) := [object.get(result, key, null) |
	some key in ["reason", "approver", "sla", "escalate_to", "count", "control", "detail"]
]

_explained(entry, action) := entry.result if {
	entry.result.detail != ""
} else := object.union(entry.result, {"detail": concat("", ["policy ", entry.policy, action])})
