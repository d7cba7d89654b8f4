package kernos.call

import data.kernos.scope
import data.kernos.toolset

# METADATA
# title: The remit does not name the tool
# description: Add the tool's id, or `connector.*`, to the remit's `tools`.
# custom:
#   reason: tool_not_in_remit
#   verdict: deny
clear_of["tool_not_in_remit"] if toolset.covered(input.call.tool, input.remit.tools)

detail_of["tool_not_in_remit"] := concat("", ["the remit's tools do not include ", input.call.tool])

# METADATA
# title: No such tool is registered
# description: The remit names the tool, but `tools` in the configuration does not.
# custom:
#   reason: tool_unknown
#   verdict: deny
clear_of["tool_unknown"] if _problem in {null, "args_invalid", "scope_underivable"}

# METADATA
# title: The arguments do not fit the tool
# description: They break the tool's `args` schema, or lack one that its scopes or its `amount` come from.
# custom:
#   reason: args_invalid
#   verdict: deny
clear_of["args_invalid"] if _problem != "args_invalid"

# METADATA
# title: The call's reach is not certain
# description: The arguments do not show for certain which tables, hosts or files the call would touch.
# custom:
#   reason: scope_underivable
#   verdict: deny
clear_of["scope_underivable"] if _problem != "scope_underivable"

detail_of["tool_unknown"] := input.core.problem.detail if _problem == "tool_unknown"

detail_of["args_invalid"] := input.core.problem.detail

detail_of["scope_underivable"] := input.core.problem.detail

_problem := null if {
	input.core.problem == null
} else := input.core.problem.reason if {
	is_string(input.core.problem.reason)
}

# METADATA
# title: The call reaches beyond the remit's scopes
# description: Every scope derived from the arguments must be covered by one of the remit's `scopes`.
# custom:
#   reason: scope_not_granted
#   verdict: deny
clear_of["scope_not_granted"] if {
	every wanted in input.scopes {
		scope.covered(wanted, input.remit.scopes)
	}
}

detail_of["scope_not_granted"] := concat("", ["the remit's scopes do not cover ", _listed(missing)]) if {
	missing := {wanted | some wanted in input.scopes; not scope.covered(wanted, input.remit.scopes)}
}
