package kernos.call

import data.kernos.autonomy

# METADATA
# title: The remit may not write
# description: A call that writes needs autonomy `supervised` or `autonomous`.
# custom:
#   reason: autonomy_too_low
#   verdict: deny
clear_of["autonomy_too_low"] if autonomy.rank[input.remit.autonomy] >= _least_rank[input.call.writes]

_least_rank := {false: autonomy.rank.observe, true: autonomy.rank.supervised}

detail_of["autonomy_too_low"] := concat("", ["the call writes, and the remit's autonomy is only ", level]) if {
	level := input.remit.autonomy
	autonomy.rank[level]
}

# METADATA
# title: A read-only tool was given a write
# description: The arguments would write, and the tool is configured as one that does not.
# custom:
#   reason: tool_is_read_only
#   verdict: deny
clear_of["tool_is_read_only"] if false in [input.call.writes, input.core.read_only]

detail_of["tool_is_read_only"] := concat("", ["the arguments write, and ", input.call.tool, " is a read-only tool"]) if {
	input.core.read_only == true
}
