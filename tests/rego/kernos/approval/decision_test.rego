package kernos.approval_test

import data.kernos.approval
import data.kernos.testing

_finance := {"reason": "large", "approver": {"role": "finance"}, "escalate_to": {"user": "u-cfo"}, "given": false}

_manager := {"reason": "write", "approver": {"user": "u-tom"}, "escalate_to": null, "given": false}

_answer(id, roles, overrides) := decision if {
	request := {
		"now": 110, "opened_at": 100, "expires_at": 200, "closed": false, "answered_by": [],
		"actor": {"id": id, "roles": roles}, "requester": "u-ana", "needs": [_finance, _manager],
	}
	decision := approval.decision with input as object.union(request, overrides)
		with data.kernos.bundle as testing.bundle([])
}

test_a_person_answers_the_needs_that_name_them_or_their_role if {
	_answer("u-eve", ["finance"], {}).satisfies == [0]
	_answer("u-tom", [], {}).satisfies == [1]
	_answer("u-tom", ["clerk", "finance"], {"requester": null}).satisfies == [0, 1]
}

test_the_requester_never_answers if {
	decision := _answer("u-ana", ["finance"], {})
	[decision.verdict, decision.reason] == ["deny", "not_the_approver"]
	contains(decision.detail, "asked for this run")
}

test_a_stranger_is_told_who_is_awaited if {
	decision := _answer("finance", ["u-tom"], {})
	decision.reason == "not_the_approver"
	contains(decision.detail, "role finance and user u-tom")
}

test_a_request_escalates_from_halfway if {
	_answer("u-cfo", [], {"now": 149.9}).reason == "not_the_approver"
	_answer("u-cfo", [], {"now": 150}).satisfies == [0]
	_answer("u-eve", ["finance"], {"now": 150}).satisfies == [0]
}

test_a_request_expires if _answer("u-tom", [], {"now": 200}).reason == "approval_expired"

test_a_closed_request_stays_decided if {
	_answer("u-tom", [], {"closed": true}).reason == "already_decided"
	_answer("u-tom", [], {"closed": true, "now": 300}).reason == "already_decided"
}

test_a_given_approval_is_not_given_again if {
	partly := {"needs": [object.union(_finance, {"given": true}), _manager], "answered_by": ["u-eve"]}
	_answer("u-eve", [], partly).reason == "already_decided"
	_answer("u-max", ["finance"], partly).reason == "already_decided"
	_answer("u-tom", ["finance"], partly).satisfies == [1]
}

test_a_person_who_answered_may_give_what_has_since_opened_to_them if {
	_answer("u-cfo", [], {"now": 150, "answered_by": ["u-cfo"]}).satisfies == [0]
}

test_a_mistyped_fact_is_an_error[key] if {
	some key in ["now", "opened_at", "expires_at", "closed", "answered_by", "needs", "requester"]
	_answer("u-tom", [], {key: {}}).reason == "policy_error"
}
