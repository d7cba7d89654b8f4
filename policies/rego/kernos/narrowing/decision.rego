# METADATA
# title: May this child be derived from this parent?
package kernos.narrowing

import data.kernos.freshness
import data.kernos.validity

# METADATA
# description: Allows a child that is no wider than its parent in any claim, while the parent holds.
# entrypoint: true
decision := freshness.answer(_outcome) if {
	freshness.current(input.now)
} else := freshness.answer(freshness.stale(input.now)) if {
	true
} else := freshness.undecided

_outcome := validity.refusal(input.now, input.parent, input.revoked) if {
	not _parent_holds
} else := {"verdict": "allow", "reason": "within_remit", "detail": "the child is no wider than its parent"} if {
	_parent_holds
	_widened == []
} else := _widening if {
	_parent_holds
}

_parent_holds if validity.holds(input.now, input.parent, input.revoked)

_fields := [
	"tools", "scopes", "grants", "spend.tokens", "spend.usd", "spend.calls",
	"exp", "nbf", "autonomy", "policy_set", "requested_by", "run", "limits", "holder",
]

_widened := [field | some field in _fields; not _kept[field]]

# METADATA
# title: The derived remit would be wider than its parent
# description: A child can only keep or lower each limit of its parent. `field` names the first claim that does not.
# custom:
#   reason: remit_widens
#   verdict: deny
_widening := {"reason": "remit_widens", "field": _widened[0], "detail": _detail[_widened[0]]}
