# METADATA
# title: guardrails
# description: A policy can only deny or ask for approval. This one is listed under `always`, so it gates every remit.
package kernos.policies.guardrails

deny contains {"reason": "blocked_account", "detail": "this account is frozen"} if {
	input.call.kind == "payment.issue"
	input.call.args.account == "frozen"
}

require_approval contains {"reason": "very_large_payment", "approver": {"role": "cfo"}, "sla": "4h"} if {
	input.call.kind == "payment.issue"
	input.usage.running_total >= 50000
}
