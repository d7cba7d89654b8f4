"""What the model is told of a call that did not run, and what the operator is told."""

import sys

from kernos.api import Decision, EffectFailed, approvers
from kernos.errors import OUTAGES, Refused
from kernos.visible import visible

_ADVICE = {
    ("args_invalid", "request_invalid", "request_too_large", "scope_underivable"): "Correct the arguments.",
    ("scope_not_granted",): "Use a target that this run was granted, or tell the user what access you need.",
    (
        *OUTAGES,
        "fact_unavailable",
        "policy_unavailable",
        "policy_stale",
        "capability_expired",
    ): "Try again in a moment.",
    ("capability_mismatch",): "Call it again to have it decided afresh.",
}
_FINAL = (
    "Do not retry or work around this, unless that names a step to take first; tell the user what you could not do."
)


def wording(error: Refused | EffectFailed) -> str:
    """What a model is told: what happened, why, and what it can do next."""
    if isinstance(error, EffectFailed):
        return f"The call failed: {error}"
    decision: Decision | None = getattr(error, "decision", None)
    if decision is not None and decision.verdict == "approval_required":
        who = " and ".join(approvers(need.approver, need.count) for need in decision.approvals)
        return (
            f"Kernos is holding this call (approval_required, {error.reason}): {error.detail}. It has not run. "
            f"Tell the user that {decision.approval_id} awaits approval by {who}. "
            "Once it is approved, call again with exactly the same arguments."
        )
    advice = next((text for reasons, text in _ADVICE.items() if error.reason in reasons), _FINAL)
    return f"Kernos refused this call ({error.reason}): {error.detail.rstrip('.')}. {advice}"


def tell(text: str) -> None:
    """To the operator, on stderr, where no logging configuration can silence it."""
    print(*(f"kernos: {visible(line)}" for line in text.split("\n")), sep="\n", file=sys.stderr, flush=True)
