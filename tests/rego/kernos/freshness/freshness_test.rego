package kernos.freshness_test

import data.kernos.testing

_answers(bundle) := answers if {
	facts := object.union(testing.call({}), {
		"parent": testing.remit, "child": testing.remit, "revoked": false, "run_taken": false,
		"tools": [], "places": [],
		"actor": {"id": "u-tom", "roles": []}, "requester": null, "closed": false, "answered_by": [],
		"opened_at": testing.now, "expires_at": testing.now + 60,
		"needs": [{"reason": "why", "approver": {"user": "u-tom"}, "escalate_to": null, "given": false}],
	})
	answers := _decisions with input as facts with data.kernos.bundle as bundle
}

_decisions := [
	data.kernos.call.decision, data.kernos.narrowing.decision, data.kernos.approval.decision,
	data.kernos.offer.decision, data.kernos.floor_check.decision,
]

_ending(expires_at) := object.union(testing.bundle([]), {"expires_at": expires_at})

test_every_entry_point_decides_within_the_lifetime_and_names_the_revision if {
	every expires_at in [null, testing.now + 1] {
		{[answer.verdict, answer.revision] | some answer in _answers(_ending(expires_at))} == {["allow", "test"]}
	}
}

test_every_entry_point_refuses_past_the_lifetime if {
	every answer in _answers(_ending(testing.now)) {
		[answer.verdict, answer.reason] == ["deny", "policy_stale"]
		not answer.waivable
	}
}

test_every_entry_point_refuses_on_faulty_bundle_data if {
	every bundle in [{}, _ending("never"), object.remove(testing.bundle([]), ["expires_at"]), {"expires_at": null}] {
		every answer in _answers(bundle) {
			[answer.verdict, answer.reason] == ["deny", "policy_error"]
			answer.revision != ""
		}
	}
}
