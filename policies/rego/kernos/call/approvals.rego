package kernos.call

import data.kernos.supervision

_writes_record if {
	input.call.writes
	input.call.system_of_record
	input.remit.autonomy != "autonomous"
}

default _core_needs := []

# METADATA
# title: A write to a system of record needs approval
# description: Unless the remit is `autonomous`. The approver is the requester's manager, else role `admin`.
# custom:
#   reason: system_of_record_write
#   verdict: approval_required
_core_needs := [{
	"reason": "system_of_record_write",
	"approver": supervision.manager,
	"detail": concat("", [input.call.tool, " writes to a system of record"]),
}] if {
	_writes_record
}

_policy_needs := [_explained(entry, " asks for approval of this call") |
	some position, entry in entries
	not entry.result in array.slice(asked, 0, position)
] if {
	entries := _results("require_approval")
	asked := [entry.result | some entry in entries]
}

_needs := array.concat(_policy_needs, _core_needs)

_waiting := [need | some need in _needs; not _given(need)]

_given(need) if {
	some given in input.core.approval.given
	given.reason == need.reason
	given.approver == need.approver
	object.get(given, "count", 1) >= object.get(need, "count", 1)
}

_approval_outcome := _rejected if {
	input.core.approval.rejected == true
} else := _approved if {
	input.core.approval.rejected == false
	is_array(input.core.approval.given)
	count(_needs) > 0
	_waiting == []
} else := _unavailable if {
	true
} else := {
	"verdict": "approval_required",
	"reason": _needs[0].reason,
	"detail": _needs[0].detail,
	"waivable": true,
} if {
	input.core.approval.rejected == false
	input.core.approval.queue_full == false
	input.core.unattended == false
}

# METADATA
# title: The call was approved
# description: Every approval that this exact call needs has been given. It is good for one call.
# custom:
#   reason: approved
#   verdict: allow
_approved := {"verdict": "allow", "reason": "approved", "detail": "every approval that the call needs was given"}

# METADATA
# title: An approver said no
# description: The request for this exact call was rejected.
# custom:
#   reason: approval_rejected
#   verdict: deny
_rejected := {
	"reason": "approval_rejected",
	"detail": concat(": ", array.concat(["an approver rejected this call"], [said | said := input.core.approval.comment])),
	"waivable": true,
}

# METADATA
# title: The call needs an approval that cannot be asked for
# description: |
#   The request is `unattended`, or has no requester to confirm it, or its delegation tree may open no more requests.
# custom:
#   reason: approval_unavailable
#   verdict: deny
_unavailable := {
	"reason": "approval_unavailable",
	"detail": concat("", ["the call needs approval (", _waiting[0].reason, "), and ", _obstacle]),
	"waivable": true,
}

_obstacle := "the run is unattended" if {
	input.core.unattended == true
} else := "the remit names no requester who could confirm it" if {
	some need in _waiting
	need.approver.requester
	not _has_requester
} else := "its delegation tree has too many requests pending, or too many that were never used" if {
	input.core.approval.queue_full == true
}

_has_requester if trim_space(input.remit.requested_by.id) != ""
