package kernos.call

# METADATA
# title: The remit may not write
# description: A call that writes needs autonomy `supervised` or `autonomous`.
# custom:
#   reason: autonomy_too_low
#   verdict: deny
clear_of contains "autonomy_too_low" if {
	# Each level, with the values of `writes` that it permits.
	permitted := {"observe": [false], "propose": [false], "supervised": [false, true], "autonomous": [false, true]}
	input.call.writes in permitted[input.remit.autonomy]
}

detail_of["autonomy_too_low"] := concat("", ["the call writes, and the remit's autonomy is only ", level, _why]) if {
	level := input.remit.autonomy
	level in {"observe", "propose"}
	input.call.writes == true
}

# METADATA
# title: A read-only tool was given a write
# description: The arguments would write, and the tool is configured as one that does not.
# custom:
#   reason: tool_is_read_only
#   verdict: deny
clear_of contains "tool_is_read_only" if false in [input.call.writes, input.core.read_only]

detail_of["tool_is_read_only"] := concat("", ["the arguments write, and ", input.call.tool, " is read-only", _why]) if {
	input.core.read_only == true
}

# Nothing else would tell the author of a plain SELECT why it counts as a write.
default _why := ""

_why := concat("", ["; a function counts as a write unless it is in `pure_functions`: ", _listed(names)]) if {
	names := {trim_prefix(wanted, "sql:function:") | some wanted in input.scopes; startswith(wanted, "sql:function:")}
	count(names) > 0
}
