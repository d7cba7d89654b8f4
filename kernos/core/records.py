"""What the ledger keeps of a decision: enough to say exactly what was tried, and to decide it again."""

from typing import Any

import msgspec

from kernos.core.facts import CallFacts, Situation
from kernos.core.request import Arguments, Request
from kernos.documents import to_sorted_json
from kernos.engine.interface import Approval, Verdict
from kernos.errors import Refused
from kernos.masking import cut, mask_args, mask_text
from kernos.store.ledger import Event

KINDS: dict[Verdict, str] = {"allow": "tool.allowed", "approval_required": "tool.held", "deny": "tool.refused"}
_MAX_LISTED, _MAX_UNVERIFIED_ARGS = 256, 2048


class CapabilityRecord(msgspec.Struct, omit_defaults=True):
    digest: str
    """Of the capability's secret, which is never stored."""
    call: str
    expires_at: float
    versions: str | None = None
    """The state in which approvers saw the call's files."""
    retryable: bool = False


class DecisionRecord(msgspec.Struct, omit_defaults=True):
    verdict: Verdict
    detail: str
    rid: str
    remit: str
    """The digest under which the store keeps the claims."""
    call: CallFacts
    args_digest: str
    situation: Situation
    policy_revision: str | None = None
    masked: tuple[str, ...] = ()
    """What is not as it was: `args.<name>`, `scopes`, `write_scopes`, `targets` or `places`."""
    approvals: tuple[Approval, ...] = ()
    approval_id: str | None = None
    capability: CapabilityRecord | None = None
    dry_run: bool = False
    waived: bool = False


_decode = msgspec.json.Decoder(DecisionRecord).decode


def decision_in(event: Event) -> DecisionRecord | None:
    """None for other events, and for a request that was turned away before its remit was known."""
    try:
        return _decode(event.body) if event.kind in KINDS.values() else None
    except msgspec.DecodeError:
        return None


def masked_call(call: CallFacts) -> tuple[CallFacts, tuple[str, ...]]:
    """The facts as they may be kept, and which of them that changed."""
    kept: dict[str, Any] = {
        name: tuple(map(mask_text, getattr(call, name)[:_MAX_LISTED])) for name in ("scopes", "write_scopes", "targets")
    }
    kept["places"] = tuple(place._replace(path=mask_text(place.path)) for place in call.places[:_MAX_LISTED])
    args = mask_args(call.args)
    changed = [f"args.{name}" for name, value in args.items() if name not in call.args or call.args[name] != value]
    changed += [name for name, value in kept.items() if value != getattr(call, name)]
    problem = call.problem and {**call.problem, "detail": mask_text(call.problem["detail"])}
    return msgspec.structs.replace(call, args=args, problem=problem, **kept), tuple(changed)


def turned_away(refusal: Refused, request: Request | None, arguments: Arguments | None) -> dict[str, Any]:
    """All of this is the caller's word, so it is kept small and the run is only `claimed`."""
    body: dict[str, Any] = {"verdict": "deny", "detail": refusal.detail}
    if request is not None:
        body["claimed_run"] = request.run_id and mask_text(request.run_id)
        body["call"] = {"tool": mask_text(request.tool)}
    if arguments is not None:
        small = arguments.size <= _MAX_UNVERIFIED_ARGS
        body["call"]["args"] = mask_args(arguments.value) if small else {"*": cut(to_sorted_json(arguments.value))}
    return body
