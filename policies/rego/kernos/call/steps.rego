package kernos.call

# METADATA
# description: Every core check in order, each judged on its own, for `kernos explain`.
steps := [_step(reason) | some reason in order]

_step(reason) := {"reason": reason, "passed": true, "detail": _passed[reason]} if {
	reason in clear_of
} else := {"reason": reason, "passed": false, "detail": detail_of[reason]} if {
	true
} else := {"reason": reason, "passed": false, "detail": "a fact that this check needs is missing or of the wrong type"}

_passed := {
	"remit_not_yet_valid": "the remit has started",
	"remit_expired": "the remit has not expired",
	"remit_revoked": "the remit is not revoked",
	"remit_run_mismatch": "the remit serves this run",
	"tool_not_in_remit": "the remit names the tool",
	"tool_unknown": "the tool is registered",
	"args_invalid": "no fault was found in the arguments",
	"scope_underivable": "nothing was found to make the call's reach uncertain",
	"scope_not_granted": "the remit covers every derived scope",
	"argument_not_granted": "every argument is within the remit's limits",
	"autonomy_too_low": "the remit's autonomy is enough",
	"tool_is_read_only": "no write goes through a read-only tool",
	"protected_target": "no protected file is touched",
	"grant_missing": "the remit has every grant that the scopes need",
	"budget_exceeded": "every ceiling has room",
	"limit_exceeded": "every limit on calls and totals has room",
	"policy_not_found": "every policy that gates the call is in the bundle",
}
