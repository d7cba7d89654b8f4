# METADATA
# title: The shape of a policy's results
# description: What `deny`, `require_approval` and `warn` may hold.
package kernos.results

# METADATA
# description: |
#   Codes that Kernos itself answers with. A policy cannot take one, so that none changes meaning.
#   The list does not grow, since that would break a policy that already gives the new code.
core_reasons := {
	"already_decided", "approval_expired", "approval_rejected", "approval_required", "approval_unavailable",
	"approved", "args_invalid", "autonomy_too_low", "budget_exceeded", "capability_expired", "capability_invalid",
	"capability_mismatch", "capability_used", "fact_unavailable", "grant_missing", "idempotency_conflict",
	"may_answer",
	"not_the_approver", "policy_error", "policy_not_found", "policy_stale", "policy_unavailable",
	"protected_target", "remit_expired", "remit_not_yet_valid", "remit_revoked", "remit_run_mismatch",
	"remit_widens", "request_invalid", "request_too_large", "scope_not_granted", "scope_underivable",
	"signature_invalid", "store_unavailable", "system_of_record_write", "token_malformed", "tool_is_read_only",
	"tool_not_in_remit", "tool_unknown", "within_remit",
}

# METADATA
# description: What is wrong with the value of a policy's `deny`, `require_approval` or `warn`; empty if nothing is.
faults(rule, value) := {_fault(rule, result) | some result in value} if {
	type_name(value) in {"set", "array"}
} else := {"is not a set; write it with `contains`"}

_keys := {
	"deny": {"reason", "detail", "control"},
	"warn": {"reason", "detail", "control"},
	"require_approval": {"reason", "detail", "control", "approver", "count", "sla", "escalate_to"},
}

_fault(rule, result) := "holds a result that is not an object" if {
	not is_object(result)
} else := concat("", ["holds a result with the unknown key ", json.marshal(min(unknown))]) if {
	unknown := object.keys(result) - _keys[rule]
	count(unknown) > 0
} else := "holds a result without a `reason` in snake_case" if {
	not _snake_case(object.get(result, "reason", null))
} else := concat("", ["takes the core reason ", result.reason, "; choose a code of its own"]) if {
	result.reason in core_reasons
} else := "holds a `detail` that is not a string" if {
	not is_string(object.get(result, "detail", ""))
} else := "holds a `control` that is not a string of 1 to 128 characters" if {
	control := result.control
	not _control(control)
} else := _approval_fault(result) if {
	rule == "require_approval"
}

_approval_fault(result) := `needs an approver that is {"user": id}, {"role": name} or {"requester": true}` if {
	not _approver(object.get(result, "approver", null))
	object.get(result, "approver", null) != {"requester": true}
} else := "holds a `count` that is not a whole number from 1 to 10" if {
	people := result.count
	not people in {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
} else := "asks one person for several approvals; a `count` above 1 needs a role" if {
	result.count > 1
	not "role" in object.keys(result.approver)
} else := `holds an escalate_to that is neither {"user": id} nor {"role": name}` if {
	escalate_to := result.escalate_to
	not _approver(escalate_to)
} else := "holds an `sla` that is not a duration above zero, such as 90s, 1h30m or 7d" if {
	sla := result.sla
	not _duration(sla)
}

# These avoid regular expressions, which Wasm compiles anew for each call.
_snake_case(reason) if {
	is_string(reason)
	trim_left(reason, "abcdefghijklmnopqrstuvwxyz") != reason
	trim_left(reason, "abcdefghijklmnopqrstuvwxyz0123456789_") == ""
}

_approver(approver) if {
	is_object(approver)
	count(approver) == 1
	some key, name in approver
	key in {"user", "role"}
	is_string(name)
	trim_space(name) != ""
}

_control(id) if {
	is_string(id)
	id != ""
	count(id) <= 128
}

_duration(text) if {
	is_string(text)
	_after("s", 8, _after("m", 7, _after("h", 5, _after("d", 5, text)))) == ""
	trim_left(text, "0dhms") != ""
}

# The text without its leading number of this unit, if it has one. The digits keep a sum representable.
_after(unit, most_digits, text) := trim_prefix(rest, unit) if {
	rest := trim_left(text, "0123456789")
	rest != text
	count(text) - count(rest) <= most_digits
	startswith(rest, unit)
} else := text
