# METADATA
# title: finance-default
# description: Any write under `supervised` needs the requester's manager, and large payments need a finance admin.
package kernos.policies["finance-default"]

import data.kernos.supervision

require_approval contains supervision.write_approval

# METADATA
# scope: rule
# title: A large payment needs a finance admin
# description: |
#   Under the policy `finance-default`, a payment of 5,000 or more, one that takes the delegation tree's
#   total to 5,000 or more, or one whose tool names no `amount`.
# custom:
#   reason: large_payment
#   verdict: approval_required
require_approval contains {"reason": "large_payment", "approver": {"role": "finance_admin"}, "detail": _why} if {
	input.call.kind == "payment.issue"
	not _small
}

_threshold := 5000

_small if {
	_below_threshold(input.call.amount)
	_below_threshold(input.usage.running_total)
}

_below_threshold(amount) if {
	is_number(amount)
	amount < _threshold
}

default _why := "the payment's amount is not known; name the argument that holds it as the tool's `amount`"

_why := "the payment takes the delegation tree's total to 5,000 or more" if {
	_below_threshold(input.call.amount)
} else := "the payment is 5,000 or more" if {
	is_number(input.call.amount)
}
