"""What the ledger keeps of a decision: enough to say exactly what was tried, and to decide it again."""

from decimal import Decimal
from hashlib import sha256
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from kernos.api import Approval, Caution, Command, Receipt, Reply, Request, Verdict
from kernos.command_masking import mask_commands, mask_shell_args
from kernos.decision.call import CallFacts, charge_of
from kernos.documents import to_json, to_sorted_json
from kernos.errors import Refused
from kernos.masking import MAX_TEXT, MAX_VALUE, cut, mask_args, mask_secrets, mask_text
from kernos.remit.claims import Claims
from kernos.remit.token import Remit
from kernos.request import Arguments
from kernos.store.counters import Charge
from kernos.store.ledger import Event, id_in

KINDS: dict[Verdict, str] = {"allow": "tool.allowed", "approval_required": "tool.held", "deny": "tool.refused"}
_MAX_LISTED, _MAX_UNVERIFIED_ARGS = 256, 2048


class StateFacts(msgspec.Struct, omit_defaults=True):
    """What Rego is told about the state of the store."""

    usage: dict[str, Any]
    budgets: list[dict[str, Any]] = []
    revoked: bool = False
    approval: dict[str, Any] | None = None
    facts: dict[str, Any] = {}
    unavailable: str | None = None
    """Why the declared facts are not there."""
    tallies: list[dict[str, Any]] = []


class Terms(msgspec.Struct, omit_defaults=True):
    """What an allow's capability is good for, and what it took."""

    digest: str
    """Of the capability's secret, which is never stored."""
    call: str
    expires_at: float
    versions: str | None = None
    """The state in which approvers saw the call's files."""
    retryable: bool = False
    cost: dict[str, Decimal] | None = None
    """The tool's, in `tokens` and `usd`. Store format 1 did not keep it, so there the tool's present cost stands in."""
    approved_by: list[Reply] = []
    freed: int = 0
    """The bytes of quota that using the approval gave back."""
    tallied: tuple[tuple[str, str, Decimal], ...] = ()
    """What it added for the remit's limits, as rid, counter and figure."""


class DecisionRecord(msgspec.Struct, omit_defaults=True):
    verdict: Verdict
    detail: str
    rid: str
    remit: str
    """The digest under which the store keeps the claims."""
    call: CallFacts
    args_digest: str
    situation: StateFacts
    policy_revision: str | None = None
    masked: tuple[str, ...] = ()
    """What is not as it was: `args.<name>`, `facts.<name>`, or a field of the call, such as `scopes`."""
    approvals: tuple[Approval, ...] = ()
    approval_id: str | None = None
    approval_key: str | None = None
    """Of a held call: what its request is found by."""
    capability: Terms | None = None
    warnings: tuple[Caution, ...] = ()
    controls: tuple[str, ...] = ()
    dry_run: bool = False
    waived: bool = False


decode_record = msgspec.json.Decoder(DecisionRecord).decode


class Allow(NamedTuple):
    """A recorded allow that carries a capability."""

    name: str
    run: str
    reason: str
    rids: tuple[str, ...]
    record: DecisionRecord

    @classmethod
    def of(cls, event: Event, record: DecisionRecord, claims: Claims) -> Self:
        return cls(event.name, event.run, event.reason, claims.rids, record)

    @property
    def id(self) -> int:
        return id_in(self.name)

    @property
    def terms(self) -> Terms:
        assert self.record.capability
        return self.record.capability

    @property
    def charge(self) -> Charge:
        return charge_of(self.record.call, self.terms.cost or {})

    def costing(self, charge: Charge) -> Self:
        if self.terms.cost is None:
            self.terms.cost = cost_in(charge)
        return self

    def receipt(self, status: Any, **ending: Any) -> Receipt:
        return Receipt(
            decision_id=self.name,
            status=status,
            run=self.run,
            rid=self.record.rid,
            tool=self.record.call.tool,
            reason=self.reason,
            capability_digest=self.terms.digest,
            args_digest=self.record.args_digest,
            policy_revision=self.record.policy_revision,
            approved_by=self.terms.approved_by,
            **ending,
        )


def cost_in(charge: Charge) -> dict[str, Decimal]:
    return {name: Decimal(charge[name]) for name in ("tokens", "usd") if name in charge}


def secret_for(remit: Remit, nonce: bytes) -> str:
    return sha256(remit.origin.secret + nonce).hexdigest()[:40]


def capability_of(decision_id: str, secret: str) -> str:
    """The decision's event holds the secret's digest and what it is for, so a capability needs no key and no row."""
    return f"kcap1.{decision_id}.{secret}"


def decision_in(event: Event) -> DecisionRecord | None:
    """None for other events, and for a request that was turned away before its remit was known."""
    try:
        return decode_record(event.body) if event.kind in KINDS.values() else None
    except msgspec.DecodeError:
        return None


def masked(record: DecisionRecord, harmless: bool) -> DecisionRecord:
    """The record as it may be kept. `harmless` says that nothing in its arguments needs masking."""
    call = record.call
    # A command's secrets need no label. A shell text that could not be read has a problem, and no commands.
    if call.commands or call.problem:
        args = mask_shell_args(call.args)
        fits = len(to_json(call.commands)) <= 4 * MAX_VALUE
        commands = call.commands and (mask_commands(call.commands, call.args, args) if fits else ())
        if not (harmless := harmless and args == call.args and commands == call.commands):
            record.call, record.masked = _masked_call(call, args, commands)
    elif not harmless:
        record.call, record.masked = _masked_call(call, mask_args(call.args), call.commands)
    if (facts := record.situation.facts) and not all(map(_is_a_tally, facts.values())):
        kept = mask_secrets(facts)
        record.masked += tuple(f"facts.{name}" for name in facts if kept.get(name) != facts[name])
        record.situation, harmless = replace(record.situation, facts=kept), harmless and kept == facts
    if record.warnings:
        record.warnings = tuple(replace(each, detail=mask_text(each.detail)) for each in record.warnings)
    if not harmless or len(record.detail) > MAX_TEXT:
        record.detail = mask_text(record.detail)
        record.approvals = tuple(
            replace(need, detail=need.detail and mask_text(need.detail)) for need in record.approvals
        )
    return record


def _is_a_tally(fact: Any) -> bool:
    """A history that keeps nothing is two numbers, and holds no secret even if its name is `tokens_issued`."""
    return type(fact) is dict and len(fact) == 2 and type(fact.get("count")) is int and type(fact.get("total")) is int


def _masked_call(
    call: CallFacts, args: dict[str, Any], commands: tuple[Command, ...]
) -> tuple[CallFacts, tuple[str, ...]]:
    """The facts as they may be kept, and which of them that changed."""
    kept: dict[str, Any] = {
        name: tuple(map(mask_text, getattr(call, name)[:_MAX_LISTED])) for name in ("scopes", "write_scopes", "targets")
    }
    kept["places"] = tuple(place._replace(path=mask_text(place.path)) for place in call.places[:_MAX_LISTED])
    kept["commands"] = commands
    kept["sql"] = call.sql[:_MAX_LISTED]
    changed = [f"args.{name}" for name, value in args.items() if name not in call.args or call.args[name] != value]
    changed += [name for name, value in kept.items() if value != getattr(call, name)]
    problem = call.problem and {**call.problem, "detail": mask_text(call.problem["detail"])}
    return replace(call, args=args, problem=problem, **kept), tuple(changed)


def turned_away(refusal: Refused, request: Request | None, arguments: Arguments | None) -> dict[str, Any]:
    """All of this is the caller's word, so it is kept small and the run is only `claimed`."""
    body: dict[str, Any] = {"verdict": "deny", "detail": refusal.detail}
    if request is not None:
        body["claimed_run"] = request.run_id and mask_text(request.run_id)
        body["call"] = {"tool": mask_text(request.tool)}
    if arguments is not None:
        small = arguments.size <= _MAX_UNVERIFIED_ARGS
        body["call"]["args"] = (
            mask_shell_args(arguments.value) if small else {"*": cut(to_sorted_json(arguments.value))}
        )
    return body
