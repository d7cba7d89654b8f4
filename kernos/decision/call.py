"""A call: a request whose token is verified, with all that its arguments show. Nothing here depends on the store."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, cast

import msgspec

from kernos.api import Command, Place, Reach, Request, SqlColumns, SqlStatement
from kernos.decision.facts.plan import NO_FACTS, Plan
from kernos.decision.limits import Tally, ceilings, tallies
from kernos.documents import digest, to_json
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.proof import Proof
from kernos.remit.token import Remit
from kernos.request import Arguments, read_arguments
from kernos.store.counters import LABEL, TOOL, Charge, Number, amount_name
from kernos.store.ledger import run_of
from kernos.tools.files.floor import Floor
from kernos.tools.files.versions import file_versions
from kernos.tools.tool import Tool

NOT_READ = {"*": "[cut: not read]"}
"""What stands for the arguments of a call that was refused before they were read."""


class CallFacts(msgspec.Struct, omit_defaults=True):
    """What Rego is told about a call, and what its event keeps."""

    now: int
    tool: str
    args: dict[str, Any]
    run_id: str | None = None
    unattended: bool = False
    problem: dict[str, str] | None = None
    """Why the call's reach is not known. Where that ranks among the reasons is for Rego to say."""
    kind: str | None = None
    amount: int | float | None = None
    currency: str | None = None
    writes: bool = False
    read_only: bool = False
    system_of_record: bool = False
    scopes: tuple[str, ...] = ()
    write_scopes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    places: tuple[Place, ...] = ()
    own_files: tuple[str, ...] = ()
    link_scopes: tuple[str, ...] = ()
    """Those of `scopes` that are needed only because a symlink stands there. A decision does not list them."""
    name_rules: tuple[str, ...] = ()
    sql: tuple[SqlStatement, ...] = ()
    columns: tuple[SqlColumns, ...] = ()
    commands: tuple[Command, ...] = ()
    method: str | None = None
    labels: tuple[str, ...] = ()


class Call(msgspec.Struct):
    request: Request
    arguments: Arguments
    remit: Remit
    claims: dict[str, Any]
    facts: CallFacts
    charge: Charge
    """What an allow adds to the counters of the remit and of each ancestor."""
    run: str
    digest: str
    versions: str
    """The state of the files that it names, which is what an approver is shown."""
    ceilings: list[tuple[str, str, Number]]
    refusal: Refused | None = None
    """Why its arguments were not even read."""
    proof: Proof | None = None
    tallies: tuple[Tally, ...] = ()
    audit_only: bool = False
    plan: Plan = NO_FACTS
    established: tuple[object, dict[str, Any]] | None = None
    """The declared facts, and the state that they were established on. They are fetched again once that moves."""
    searched: CallFacts | None = None
    """`facts` with what its trees hold, once they are walked. That is not done again when the state has moved."""

    @property
    def tallied(self) -> tuple[tuple[str, str, Decimal], ...]:
        """What an allow adds for the remit's limits, as rid, counter and figure. Entries may share a counter."""
        added = ((each.rid, each.counter, Decimal(each.cost)) for each in self.tallies if each.cost)
        return tuple(dict.fromkeys(added)) if self.tallies else ()

    @property
    def approval_key(self) -> str:
        return digest(to_json((self.remit.origin.digest, self.run, self.digest, self.versions)))


class _LazyClaims:
    """Stands for a remit's claims. Parsing them would be a tenth of a decision, and few derivers look at them."""

    def __init__(self, remit: Remit) -> None:
        self._remit = remit

    def __getattr__(self, name: str) -> Any:
        return getattr(self._remit.claims, name)


def derive(
    request: Request, arguments: Arguments, remit: Remit, tool: Tool | Refused, floor: Callable[[], Floor]
) -> Call:
    """`tool` may be the reason why there is none. The time is set when the call is evaluated."""
    facts = CallFacts(0, request.tool, arguments.value, request.run_id, bool(request.unattended))
    cost: Mapping[str, Number] = {}
    linked: list[tuple[Place, Place]] = []
    try:
        if isinstance(tool, Refused):
            raise tool
        spec, cost = tool.spec, tool.cost
        facts.kind, facts.system_of_record = spec.kind, tool.system_of_record
        facts.writes, facts.read_only = spec.writes, not spec.writes
        reach = tool.reach(facts.args, cast("Claims", _LazyClaims(remit)))
        if tool.money:
            facts.amount, facts.currency = tool.money.amount(facts.args), tool.money.currency(facts.args)
        if reach.places:
            protected = floor()
            linked, facts.own_files = protected.linked(reach.places), protected.reserved.reached_by(reach.places)
        for name, found in zip(reach._fields, reach, strict=True):
            if found:
                setattr(facts, name, found)
    except Refused as refusal:
        facts.problem = {"reason": refusal.reason, "detail": refusal.detail}
    else:
        facts.writes = facts.writes or bool(facts.write_scopes)
        facts.method, facts.labels = tool.method(facts.args), spec.labels
    claims = remit.document
    call = Call(
        request=request,
        arguments=arguments,
        remit=remit,
        claims=claims,
        facts=facts,
        charge=charge_of(facts, cost),
        run=run_of(remit, claims.get("run"), request.run_id),
        digest=call_digest(request.tool, arguments.digest, facts),
        versions=file_versions(facts.places),
        ceilings=ceilings(claims),
    )
    if "limits" in claims:
        call.tallies = tallies(claims, facts.tool, facts.amount)
    # Rego is told of these, but they are no part of what a capability or an approval is for.
    if linked:
        facts.places = tuple(dict.fromkeys([*facts.places, *(name for _, name in linked)]))
    return call


def unread(request: Request, remit: Remit, refusal: Refused, floor: Callable[[], Floor]) -> Call:
    """A call that is refused before any work is spent on its arguments."""
    # Nothing shows that the holder sent it, so it cannot choose the run that it is recorded in.
    bare = msgspec.structs.replace(request, idempotency_key=None, run_id=None if remit.holder else request.run_id)
    call = derive(bare, read_arguments(NOT_READ), remit, refusal, floor)
    call.refusal = refusal
    return call


def charge_of(facts: CallFacts, cost: Mapping[str, Number]) -> Charge:
    amount = (
        {amount_name(facts.kind, facts.currency): Decimal(repr(facts.amount))} if facts.kind and facts.amount else {}
    )
    return {"calls": 1, **cost, **amount}


def marks_of(facts: CallFacts) -> Charge:
    """What an allow adds to the counters of the tree's root alone."""
    return {TOOL + facts.tool: 1, **{LABEL + label: 1 for label in facts.labels}}


def call_digest(tool: str, args_digest: str, reach: Reach | CallFacts) -> str:
    """Stands for one exact call: the tool, its arguments and what they led to."""
    return digest(to_json((tool, args_digest, reach.scopes, reach.write_scopes, reach.targets, reach.places)))[:32]
