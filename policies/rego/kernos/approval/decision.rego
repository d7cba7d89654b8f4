# METADATA
# title: May this person answer this approval request now?
package kernos.approval

import data.kernos.freshness

# METADATA
# description: Gives `satisfies`, the positions of the open needs that the actor can answer.
# entrypoint: true
decision := freshness.answer(_outcome) if {
	freshness.current(input.now)
	_well_formed
} else := freshness.answer(freshness.stale(input.now)) if {
	true
} else := freshness.undecided

_well_formed if {
	is_string(input.actor.id)
	input.actor.id != ""
	is_array(input.actor.roles)
	type_name(input.requester) in {"string", "null"}
	is_number(input.opened_at)
	is_number(input.expires_at)
	is_boolean(input.closed)
	is_array(input.answered_by)
	is_array(input.needs)
}

_outcome := _already_decided if {
	_settled
} else := _expired if {
	input.now >= input.expires_at
} else := _not_the_approver if {
	input.actor.id == input.requester
	count(_matched) == 0
} else := _may_answer if {
	count(_open) > 0
} else := _already_decided if {
	count(_matched) > 0
} else := _not_the_approver

_settled if input.closed

_settled if {
	input.actor.id in input.answered_by
	count(_open) == 0
}

_matched contains position if {
	some position, need in input.needs
	_is_actor(need.approver)
}

_matched contains position if {
	# The margin is finer than the clock, and keeps either engine's rounding from deciding a tie.
	(input.now - input.opened_at) + 0.00000001 > input.expires_at - input.now
	some position, need in input.needs
	_is_actor(need.escalate_to)
}

_is_actor(approver) if {
	input.actor.id != input.requester
	approver.user == input.actor.id
}

_is_actor(approver) if {
	input.actor.id != input.requester
	approver.role in input.actor.roles
}

_is_actor(approver) if {
	approver.requester == true
	input.actor.id == input.confirmer
}

_open := sort([position | some position in _matched; input.needs[position].given == false])

# METADATA
# title: This person may answer
# description: The request is open, and lists an approval that this person's id or one of their roles can give.
# custom:
#   reason: may_answer
#   verdict: allow
_may_answer := {
	"verdict": "allow",
	"reason": "may_answer",
	"detail": concat("", [input.actor.id, " may answer this request"]),
	"satisfies": _open,
}

# METADATA
# title: The request is already answered
# description: The request is closed, or every approval that this person could give has been given.
# custom:
#   reason: already_decided
#   verdict: deny
_already_decided := {"reason": "already_decided", "detail": "this request has already been decided"} if {
	input.closed
} else := {
	"reason": "already_decided",
	"detail": concat("", ["every approval that ", input.actor.id, " could give has been given"]),
}

# METADATA
# title: The approval request has expired
# description: Its `sla` has passed. Making the call again opens a new request.
# custom:
#   reason: approval_expired
#   verdict: deny
_expired := {"reason": "approval_expired", "detail": "this request has expired; making the call again opens a new one"}

# METADATA
# title: This person cannot answer the request
# description: |
#   Only a listed user or role may answer. The requester may only confirm what asks for the requester.
#   Halfway to its expiry a request also opens to `escalate_to`.
# custom:
#   reason: not_the_approver
#   verdict: deny
_not_the_approver := {"reason": "not_the_approver", "detail": detail} if {
	input.actor.id == input.requester
	detail := concat("", [input.actor.id, " asked for this run, and so cannot answer its requests"])
} else := {"reason": "not_the_approver", "detail": detail} if {
	detail := concat("", ["this request waits for ", concat(" and ", sort(_awaited)), ", not for ", input.actor.id])
}

_awaited contains concat(" ", [kind, name]) if {
	some need in input.needs
	need.given == false
	some kind, name in need.approver
	is_string(name)
}

_awaited contains "the requester" if {
	some need in input.needs
	need.given == false
	need.approver.requester == true
}
