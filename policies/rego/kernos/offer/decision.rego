# METADATA
# title: Which tools may the remit's holder be shown?
package kernos.offer

import data.kernos.freshness
import data.kernos.scope
import data.kernos.toolset
import data.kernos.validity

# METADATA
# description: Gives `tools` and `scopes`, those of the input's that the remit has, while the remit holds.
# entrypoint: true
decision := freshness.answer(_outcome) if {
	freshness.current(input.now)
} else := freshness.answer(freshness.stale(input.now)) if {
	true
} else := freshness.undecided

_outcome := {
	"verdict": "allow",
	"reason": "within_remit",
	"detail": "the remit names these tools",
	"tools": [tool | some tool in input.tools; toolset.covered(tool, input.remit.tools)],
	"scopes": [wanted | some wanted in input.scopes; scope.covered(wanted, input.remit.scopes)],
} if {
	validity.holds(input.now, input.remit, input.revoked)
	is_array(input.tools)
	is_array(input.remit.tools)
} else := validity.refusal(input.now, input.remit, input.revoked)
