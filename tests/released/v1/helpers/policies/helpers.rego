package kernos.policies.pay.helpers

deny if {
	input.call.kind == "payment.issue"
	input.call.amount > 500
}

require_approval contains input.call.args.account if input.call.kind == "payment.issue"

warn(account) if account == "new"
