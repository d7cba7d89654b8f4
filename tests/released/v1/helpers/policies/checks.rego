package kernos.policies.pay.checks

deny contains {"reason": "frozen"} if {
	input.call.kind == "payment.issue"
	input.call.args.account == "frozen"
}
