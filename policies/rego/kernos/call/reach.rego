package kernos.call

import data.kernos.scope
import data.kernos.toolset

# METADATA
# title: The remit does not name the tool
# description: Add the tool's id, or `connector.*`, to the remit's `tools`.
# custom:
#   reason: tool_not_in_remit
#   verdict: deny
clear_of contains "tool_not_in_remit" if toolset.covered(input.call.tool, input.remit.tools)

detail_of["tool_not_in_remit"] := concat("", ["the remit's tools do not include ", input.call.tool])

# METADATA
# title: No such tool is registered
# description: The remit names the tool, but `tools` in the configuration does not.
# custom:
#   reason: tool_unknown
#   verdict: deny
clear_of contains "tool_unknown" if not input.core.problem.reason == "tool_unknown"

# METADATA
# title: The arguments do not fit the tool
# description: They break the tool's `args` schema, or lack one that its scopes or its `amount` come from.
# custom:
#   reason: args_invalid
#   verdict: deny
clear_of contains "args_invalid" if not input.core.problem.reason == "args_invalid"

# METADATA
# title: The call's reach is not certain
# description: The arguments do not show for certain which tables, hosts or files the call would touch.
# custom:
#   reason: scope_underivable
#   verdict: deny
clear_of contains "scope_underivable" if not input.core.problem.reason == "scope_underivable"

detail_of[reason] := input.core.problem.detail if {
	some reason in ["tool_unknown", "args_invalid", "scope_underivable"]
	input.core.problem.reason == reason
}

# METADATA
# title: The call reaches beyond the remit's scopes
# description: Each derived scope must be covered by the remit's `scopes`, and by those of its `limits` for the tool.
# custom:
#   reason: scope_not_granted
#   verdict: deny
clear_of contains "scope_not_granted" if {
	_beyond_limits == set()
	every wanted in input.scopes {
		scope.covered(wanted, input.remit.scopes)
	}
}

detail_of["scope_not_granted"] := _uncovered_detail

_uncovered_detail := concat("", ["the remit's scopes do not cover ", _listed(missing)]) if {
	missing := {wanted | some wanted in input.scopes; not scope.covered(wanted, input.remit.scopes)}
	missing != set()
} else := concat("", ["the remit's limits for this tool do not cover ", _listed(_beyond_limits)])
