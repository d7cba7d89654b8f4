# METADATA
# title: May this tool call go ahead?
# description: |
#   Each core check is a rule that adds its reason to `clear_of` when the facts show the call to be clear of it,
#   beside a rule in `detail_of` that is read only when they do not. Policies run after all the checks.
#
#   Kernos sends only the parts of `input` that a rule names, so name each by its longest path.
package kernos.call

import data.kernos.freshness
import data.kernos.protection

# METADATA
# title: The call is within the remit
# description: Every core check passed, no policy objects and no approval is needed.
# entrypoint: true
# custom:
#   reason: within_remit
#   verdict: allow
decision := {
	"verdict": "allow",
	"reason": "within_remit",
	"detail": _within_remit,
	"revision": data.kernos.bundle.revision,
	"enforces": freshness.enforces,
} if {
	_decidable
	_core_clear
	input.core.unavailable == null
	_said == []
	not _writes_record
} else := freshness.answer(_outcome) if {
	_decidable
} else := freshness.answer(_other_contract) if {
	true
} else := freshness.answer(freshness.stale(input.now)) if {
	true
} else := freshness.undecided

_within_remit := "the call is within the remit"

# The core checks. The first that fails is the answer.
order := [
	"remit_not_yet_valid", "remit_expired", "remit_revoked", "remit_run_mismatch",
	"tool_not_in_remit", "tool_unknown", "args_invalid", "scope_underivable", "scope_not_granted",
	"argument_not_granted", "autonomy_too_low", "tool_is_read_only",
	"protected_target", "grant_missing", "budget_exceeded", "limit_exceeded", "policy_not_found",
]

_core_clear if {
	input.core.problem == null
	count(clear_of) == count(order)
}

_failed := [reason | some reason in order; not reason in clear_of]

_outcome := _policy_outcome if {
	_core_clear
	input.core.unavailable == null
} else := _fact_unavailable if {
	_core_clear
} else := protection.unusable if {
	_failed[0] == "protected_target"
	input.core.own_files == []
	not protection.usable
} else := {"reason": _failed[0], "detail": detail_of[_failed[0]], "waivable": _waivable}

# METADATA
# title: A fact that policies need cannot be established
# description: Its look-up or function failed or was late, or the value broke its `schema` or a size limit.
# custom:
#   reason: fact_unavailable
#   verdict: deny
_fact_unavailable := {"reason": "fact_unavailable", "detail": input.core.unavailable, "waivable": true} if {
	is_string(input.core.unavailable)
}

# An audit-only rollout still holds these, whichever reason comes first.
_never_waived := {"remit_not_yet_valid", "remit_expired", "remit_revoked", "remit_run_mismatch", "protected_target"}

default _waivable := false

_waivable if {
	input.core.problem == null
	_never_waived - clear_of == set()

	# A check that fails without a detail lacks its facts, and that is an error.
	every reason in _failed {
		detail_of[reason]
	}
}
