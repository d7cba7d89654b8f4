package kernos.call_test

import data.kernos.testing

_large := {"reason": "large", "approver": {"role": "finance_admin"}, "sla": "4h", "escalate_to": {"user": "u-cfo"}}

_large_given := {"reason": "large", "approver": {"role": "finance_admin"}}

_record_given := {"reason": "system_of_record_write", "approver": {"user": "u-tom"}}

_supervised_write(core) := testing.decide(["fixture-a", "fixture_b"], {
	"remit": {"autonomy": "supervised"},
	"call": {
		"writes": true, "system_of_record": true,
		"args": {"a": {"require_approval": [_large]}, "b": {"require_approval": [_large]}},
	},
	"core": core,
})

test_every_needed_approval_is_listed_once_with_the_policies_first if {
	decision := _supervised_write({})
	[decision.verdict, decision.reason, decision.waivable] == ["approval_required", "large", true]
	[object.remove(need, ["detail"]) | some need in decision.approvals] == [_large, _record_given]
	contains(decision.detail, "fixture-a")
}

test_the_call_is_approved_when_every_approval_is_given if {
	decision := _supervised_write({"unattended": true, "approval": {"given": [_record_given, _large_given]}})
	[decision.verdict, decision.reason, count(decision.approvals)] == ["allow", "approved", 2]
}

test_an_approval_counts_only_for_its_reason_and_approver if {
	every other in [{"reason": "small"}, {"approver": {"role": "clerk"}}] {
		given := [_record_given, object.union(_large_given, other)]
		_supervised_write({"approval": {"given": given}}).verdict == "approval_required"
	}
}

test_a_no_beats_every_yes if {
	decision := _supervised_write({"approval": {"rejected": true, "given": [_record_given, _large_given]}})
	[decision.verdict, decision.reason, count(decision.approvals)] == ["deny", "approval_rejected", 2]
}

test_an_old_no_does_not_stop_a_call_that_needs_no_approval if {
	testing.decide([], {"core": {"approval": {"rejected": true}}}).reason == "within_remit"
}

test_approval_is_unavailable[why] if {
	some why, core in {"unattended": {"unattended": true}, "too many": {"approval": {"queue_full": true}}}
	decision := _supervised_write(core)
	[decision.verdict, decision.reason, count(decision.approvals)] == ["deny", "approval_unavailable", 2]
	contains(decision.detail, why)
}

test_mistyped_approval_facts_are_an_error if {
	_supervised_write({"approval": {"rejected": null, "given": [_record_given, _large_given]}}).reason == "policy_error"
}

test_only_a_supervised_write_to_a_system_of_record_needs_the_manager if {
	asking := {[level, writes, record] |
		some level in ["supervised", "autonomous"]
		some writes in [true, false]
		some record in [true, false]
		facts := {"remit": {"autonomy": level}, "call": {"writes": writes, "system_of_record": record}}
		testing.decide([], facts).reason != "within_remit"
	}
	asking == {["supervised", true, true]}
}
