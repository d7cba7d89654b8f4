package kernos.call

# METADATA
# title: A spending ceiling is reached
# description: |
#   The remit or one of its ancestors has used up its `tokens`, `usd` or `calls`, or this call would take it over.
# custom:
#   reason: budget_exceeded
#   verdict: deny
clear_of contains "budget_exceeded" if {
	every budget in input.core.budgets {
		_has_room(budget)
	}
}

_has_room(budget) if {
	is_number(budget.ceiling)
	is_number(budget.used)
	is_number(budget.after)
	budget.used < budget.ceiling
	budget.after <= budget.ceiling
}

detail_of["budget_exceeded"] := concat("", [
	"remit ", budget.rid, " has used ", _figure(budget.used), " of its spend.", budget.name,
	" ceiling of ", _figure(budget.ceiling), _overrun(budget),
]) if {
	budget := [budget | some budget in input.core.budgets; not _has_room(budget)][0]
}

_overrun(budget) := "" if {
	budget.used >= budget.ceiling
} else := concat("", [", and this call would take it to ", _figure(budget.after)])

_figure(number) := trim_suffix(json.marshal(number), ".0") if is_number(number)
