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
#   Under the policy `finance-default`, a payment at or above its currency's threshold (5,000 for USD), one that takes
#   the delegation tree's total there, or one whose tool names no `amount`.
# custom:
#   reason: large_payment
#   verdict: approval_required
require_approval contains _ask("large_payment", _why) if {
	input.call.kind == "payment.issue"
	not _mixed
	not _unpriced
	not _small
}

# METADATA
# scope: rule
# title: The payment's currency has no threshold
# description: Under the policy `finance-default`. Set one in `data.kernos.payment_thresholds`.
# custom:
#   reason: currency_without_threshold
#   verdict: approval_required
require_approval contains _ask("currency_without_threshold", why) if {
	input.call.kind == "payment.issue"
	_unpriced
	why := concat("", ["no threshold is set for payments in ", _currency])
}

# METADATA
# scope: rule
# title: The delegation tree pays in more than one currency
# description: Under the policy `finance-default`. Amounts in different currencies have no total.
# custom:
#   reason: second_currency
#   verdict: approval_required
require_approval contains _ask("second_currency", why) if {
	input.call.kind == "payment.issue"
	_mixed
	why := concat("", ["the delegation tree's payments would be in ", concat(" and ", _currencies)])
}

_ask(reason, why) := {"reason": reason, "approver": {"role": "finance_admin"}, "detail": why}

_currencies := sort(object.keys(input.usage.totals))

_mixed if count(_currencies) > 1

# A payment that names no currency is in that of the tree's other payments, or else in dollars.
_currency := _currencies[0] if {
	count(_currencies) == 1
} else := "USD" if {
	_currencies == []
}

_threshold := data.kernos.payment_thresholds[_currency] if {
	true
} else := 5000 if {
	_currency == "USD"
}

_unpriced if {
	is_string(_currency)
	not _threshold
}

_small if {
	_below_threshold(input.call.amount)
	_below_threshold(input.usage.running_total)
}

_below_threshold(amount) if {
	is_number(amount)
	amount < _threshold
}

_figure := concat(" ", [_with_separators(json.marshal(_threshold)), _currency, "or more"])

_with_separators(number) := concat("", array.concat(grouped, [substring(number, count(digits), -1)])) if {
	trim(number, "0123456789.") == ""
	digits := split(split(number, ".")[0], "")
	grouped := [concat("", [_separator(at, count(digits)), digit]) | some at, digit in digits]
} else := number

_separator(at, length) := "," if {
	at > 0
	(length - at) % 3 == 0
} else := ""

default _why := "the payment's amount is not known; name the argument that holds it as the tool's `amount`"

_why := concat("", ["the payment takes the delegation tree's total to ", _figure]) if {
	_below_threshold(input.call.amount)
} else := concat("", ["the payment is ", _figure]) if {
	is_number(input.call.amount)
}
