package kernos.results_test

import data.kernos.call
import data.kernos.results

_need(extra) := object.union({"reason": "large_2", "approver": {"role": "admin"}}, extra)

test_well_formed_results_have_no_faults if {
	results.faults("deny", {{"reason": "frozen"}, {"reason": "closed", "detail": "why"}}) == set()
	every sla in ["4h", "1h30m", "90s", "7d", "1d0h5s", "604800s"] {
		results.faults("require_approval", [_need({"sla": sla, "escalate_to": {"user": "u-cfo"}})]) == set()
	}
}

test_a_faulty_denial_is_named[[value, words]] if {
	some [value, words] in [
		[true, "not a set"], [{"reason": "x"}, "not a set"], [["frozen"], "not an object"], [[false], "not an object"],
		[[{}], "snake_case"], [[{"reason": 1}], "snake_case"], [[{"reason": ""}], "snake_case"],
		[[{"reason": "Frozen"}], "snake_case"], [[{"reason": "a b"}], "snake_case"], [[{"reason": "_a"}], "snake_case"],
		[[{"reason": "within_remit"}], "core reason within_remit"],
		[[{"reason": "x", "detail": false}], "`detail`"],
		[[{"reason": "x", "approver": {"role": "admin"}}], `unknown key "approver"`],
	]
	contains(min(results.faults("deny", value)), words)
}

test_an_approver_is_exactly_one_user_or_role[wrong] if {
	some wrong in [null, false, "admin", {}, {"user": ""}, {"user": null}, {"team": "a"}, {"user": "a", "role": "b"}]
	contains(min(results.faults("require_approval", [{"reason": "x", "approver": wrong}])), "approver")
	contains(min(results.faults("require_approval", [_need({"escalate_to": wrong})])), "escalate_to")
}

test_an_approval_needs_an_approver if count(results.faults("require_approval", [{"reason": "x"}])) == 1

test_an_sla_is_a_duration_above_zero[sla] if {
	some sla in [4, false, null, "", "4", "h", "0s", "0h0m", "4 h", "4w", "1m1h", "-1h", "9999999d"]
	contains(min(results.faults("require_approval", [_need({"sla": sla})])), "`sla`")
}

test_every_core_check_but_those_on_limits_has_a_reserved_code if {
	{reason | some reason in call.order} - results.core_reasons == {"argument_not_granted", "limit_exceeded"}
}

test_a_count_is_a_few_people_with_a_role[extra] if {
	results.faults("require_approval", [_need({"count": 2, "control": "SOX-4.2"})]) == set()
	some extra in [{"count": 0}, {"count": 1.5}, {"count": "2"}, {"count": false}, {"count": 11}]
	contains(min(results.faults("require_approval", [_need(extra)])), "`count`")
}

test_one_person_cannot_be_two[approver] if {
	some approver in [{"user": "u-tom"}, {"requester": true}]
	results.faults("require_approval", [{"reason": "x", "approver": approver}]) == set()
	contains(min(results.faults("require_approval", [{"reason": "x", "approver": approver, "count": 2}])), "a role")
}

test_a_control_is_a_short_text[wrong] if {
	some wrong in ["", 4.2, false, null]
	contains(min(results.faults("warn", [{"reason": "x", "control": wrong}])), "`control`")
}
