package kernos.policies.supervised_writes_test

import data.kernos.testing

_decide(level, writes) := testing.decide(["supervised-writes"], {
	"remit": {"autonomy": level},
	"call": {"writes": writes},
})

test_any_supervised_write_needs_the_manager if {
	decision := _decide("supervised", true)
	decision.reason == "supervised_write"
	[need.approver | some need in decision.approvals] == [{"user": "u-tom"}]
}

test_reads_and_autonomous_writes_need_nobody if {
	_decide("supervised", false).verdict == "allow"
	_decide("autonomous", true).verdict == "allow"
}
