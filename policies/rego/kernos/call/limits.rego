package kernos.call

import data.kernos.scope
import data.kernos.toolset

default _limits := {}

# The entries of `limits` that cover this call's tool, by position.
_limits := {position: entry |
	some position, entry in input.remit.limits
	toolset.covered(input.call.tool, entry.tools)
} if {
	input.remit.limits
}

_beyond_limits contains wanted if {
	some entry in _limits
	patterns := entry.scopes
	some wanted in input.scopes
	not scope.covered(wanted, patterns)
}

# METADATA
# title: An argument is outside the remit's limits
# description: An entry of `limits` bounds the argument, and it is missing, of another type, or has another value.
# custom:
#   reason: argument_not_granted
#   verdict: deny
clear_of contains "argument_not_granted" if {
	every entry in _limits {
		every name, bounds in object.get(entry, "args", {}) {
			_fits(input.core.limited[name], bounds)
		}
	}
}

detail_of["argument_not_granted"] := min({concat("", ["the remit's limits want the argument ", name, _wanted(bounds)]) |
	some entry in _limits
	some name, bounds in entry.args
	found := input.core.limited[name]
	not _fits(found, bounds)
})

_fits(found, bounds) if {
	bounds.absent == true
	found.values == []
}

_fits(found, bounds) if {
	object.get(bounds, "absent", false) == false
	true in {found.missing == false, object.get(bounds, "optional", false)}
	values := {value | some value in found.values}
	every test, bound in object.remove(bounds, ["absent", "optional"]) {
		_all_pass(test, bound, values)
	}
}

_all_pass("one_of", bound, values) if values - {each | some each in bound} == set()

# The number 123 would otherwise pass a list that holds "123".
_all_pass("none_of", bound, values) if {
	values & {each | some each in bound} == set()
	{type_name(value) | some value in values} - {type_name(each) | some each in bound} == set()
}

_all_pass("min", bound, values) if {
	every value in values {
		is_number(value)
		value >= bound
	}
}

_all_pass("max", bound, values) if {
	every value in values {
		is_number(value)
		value <= bound
	}
}

_all_pass("prefix", bound, values) if {
	every value in values {
		is_string(value)
		startswith(value, bound)
	}
}

_wanted(bounds) := " left out" if {
	bounds.absent == true
} else := concat("", [" to be ", concat(" and ", [_bound_wording(test, bounds[test]) |
	some test in ["one_of", "none_of", "min", "max", "prefix"]
])])

_bound_wording("one_of", bound) := concat("", ["one of ", _choices(bound)])

_bound_wording("none_of", bound) := concat("", ["of the same type as, but none of, ", _choices(bound)])

_bound_wording("min", bound) := concat("", ["a number of at least ", _figure(bound)])

_bound_wording("max", bound) := concat("", ["a number of at most ", _figure(bound)])

_bound_wording("prefix", bound) := concat("", [`a text that starts with "`, bound, `"`])

_choices(listed) := _listed({_choice(each) | some each in listed})

_choice(each) := concat("", [`"`, each, `"`]) if {
	is_string(each)
} else := json.marshal(each)

# METADATA
# title: A limit on calls or on their total is reached
# description: The `calls` and `total` of an entry of `limits` are shared by the remit that set it and its descendants.
# custom:
#   reason: limit_exceeded
#   verdict: deny
clear_of contains "limit_exceeded" if {
	every position, entry in _limits {
		every name in object.keys(entry) & {"calls", "total"} {
			some tally in input.core.tallies
			[tally.position, tally.name] == [position, name]
			_within(tally)
		}
	}
}

_within(tally) if {
	is_number(tally.after)
	is_number(tally.ceiling)
	tally.after <= tally.ceiling
}

# A pattern also covers tools that move no money. For a tool that is named, a total that counts nothing is a mistake.
_within(tally) if {
	tally.after == null
	not input.call.tool in _limits[tally.position].tools
}

detail_of["limit_exceeded"] := _overdrawn([tally | some tally in input.core.tallies; not _within(tally)][0])

_overdrawn(tally) := detail if {
	tally.after == null
	detail := concat("", ["the remit limits the total of ", input.call.tool, ", but that tool names no `amount`"])
} else := concat("", [
	"remit ", tally.rid, " limits the ", tally.name, " of ", _listed(_limits[tally.position].tools),
	" to ", _figure(tally.ceiling), ", and this call would take that from ", _figure(tally.used),
	" to ", _figure(tally.after),
])
