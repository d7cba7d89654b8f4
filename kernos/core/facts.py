"""What Python establishes about a call, and about the state of the store when it is made."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import msgspec

from kernos.core.request import Request
from kernos.documents import digest, to_json, whole
from kernos.errors import Refused
from kernos.remit.claims import Ancestor, Claims
from kernos.store import usage
from kernos.store.usage import UNUSED, Charge, Row, exact
from kernos.tools.deriver import Place, Reach
from kernos.tools.files.own import OwnFiles
from kernos.tools.tool import Tool

_ZERO = Decimal(0)
_ONE_CALL = Charge(calls=1)


class CallFacts(msgspec.Struct, omit_defaults=True):
    now: int
    tool: str
    args: dict[str, Any]
    run_id: str | None = None
    unattended: bool = False
    problem: dict[str, str] | None = None
    kind: str | None = None
    amount: int | float | None = None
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


class Situation(msgspec.Struct, omit_defaults=True):
    """The facts that come from the store, and so may change before the decision is committed."""

    usage: dict[str, Any]
    budgets: list[dict[str, Any]] = []
    revoked: bool = False
    approval: dict[str, Any] | None = None


def establish(
    request: Request, args: dict[str, Any], tool: Tool | None, remit: Claims, own_files: OwnFiles, now: int
) -> CallFacts:
    """A failure to derive is a fact too: where it ranks among the reasons is for Rego to say."""
    facts = CallFacts(now, request.tool, args, request.run_id, bool(request.unattended))
    if tool is None:
        facts.problem = {"reason": "tool_unknown", "detail": f"no tool {request.tool!r} is registered"}
        return facts
    spec = tool.spec
    facts.kind, facts.system_of_record = spec.kind, tool.system_of_record
    facts.writes, facts.read_only = spec.writes, not spec.writes
    try:
        facts.scopes, facts.write_scopes, facts.targets, facts.places, facts.link_scopes = tool.reach(args, remit)
    except Refused as refusal:
        facts.problem = {"reason": refusal.reason, "detail": refusal.detail}
        return facts
    if facts.write_scopes:
        facts.writes = True
    if spec.amount is not None:
        facts.amount = args[spec.amount]
    if facts.places:
        facts.own_files = own_files.reached_by(facts.places)
    return facts


def cost_of(facts: CallFacts, tool: Tool | None) -> Charge:
    if tool is None or not (facts.kind or facts.amount or tool.spec.cost.usd or tool.spec.cost.tokens):
        return _ONE_CALL
    amount = None if facts.amount is None else Decimal(repr(facts.amount))
    return Charge(1, tool.spec.cost.tokens, tool.spec.cost.usd, facts.kind, amount)


class Ceilings:
    """For `calls`, `tokens` and `usd`: each remit in a lineage that has such a ceiling, with the ceiling."""

    __slots__ = ("calls", "last", "tokens", "usd")

    def __init__(self, lineage: Sequence[Ancestor]) -> None:
        spends = [(link.rid, link.spend) for link in lineage if link.spend]
        self.calls = [(rid, spend.calls) for rid, spend in spends if spend.calls is not None]
        self.tokens = [(rid, spend.tokens) for rid, spend in spends if spend.tokens is not None]
        self.usd = [(rid, Decimal(repr(spend.usd))) for rid, spend in spends if spend.usd is not None]
        self.last: tuple[object, Situation] | None = None
        """Between most calls only the count of calls moves, so the rest of the sums are kept."""


def situation_of(root: str, ceilings: Ceilings, rows: Mapping[str, Row], cost: Charge) -> Situation:
    basis, last = (cost, [(rid, row[1:]) for rid, row in rows.items()]), ceilings.last
    if last is None or last[0] != basis:
        last = ceilings.last = (basis, _apart_from_calls(root, ceilings, rows, cost))
    settled = last[1]
    budgets = settled.budgets
    if ceilings.calls:
        budgets = [_tightest_count("calls", 0, ceilings.calls, rows, cost.calls), *budgets]
    return Situation({"calls": rows.get(root, UNUSED)[0], **settled.usage}, budgets, settled.revoked)


def _apart_from_calls(root: str, ceilings: Ceilings, rows: Mapping[str, Row], cost: Charge) -> Situation:
    _, _, tokens, usd, amounts = usage.totals(rows.get(root, UNUSED))
    total = exact.add(amounts.get(cost.kind, _ZERO) if cost.kind else _ZERO, cost.amount or _ZERO)
    sums = {kind: whole(amount) for kind, amount in amounts.items()}
    budgets = [_tightest_count("tokens", 2, ceilings.tokens, rows, cost.tokens)] if ceilings.tokens else []
    if ceilings.usd:
        spent = [(Decimal(rows.get(rid, UNUSED)[3]), rid, ceiling) for rid, ceiling in ceilings.usd]
        used, rid, ceiling = min(spent, key=lambda item: exact.subtract(item[2], item[0]))
        figures = {"ceiling": whole(ceiling), "used": whole(used), "after": whole(exact.add(used, cost.usd))}
        budgets.append({"name": "usd", "rid": rid, **figures})
    tree = {"tokens": tokens, "usd": whole(usd), "amounts": sums, "running_total": whole(total)}
    return Situation(tree, budgets, usage.any_revoked(rows))


def _tightest_count(
    name: str, column: Literal[0, 2], limits: list[tuple[str, int]], rows: Mapping[str, Row], charged: int
) -> dict[str, Any]:
    left, rid, ceiling = min([(ceiling - rows.get(rid, UNUSED)[column], rid, ceiling) for rid, ceiling in limits])
    return {"name": name, "rid": rid, "ceiling": ceiling, "used": ceiling - left, "after": ceiling - left + charged}


def call_digest(tool: str, args_digest: str, reach: Reach | CallFacts) -> str:
    """Stands for one exact call: the tool, its arguments and what they led to."""
    return digest(to_json((tool, args_digest, reach.scopes, reach.write_scopes, reach.targets, reach.places)))[:32]


def file_versions(places: Sequence[Place]) -> str:
    """Changes whenever one of these files is written, replaced, made or removed."""
    versions = []
    for place in places:
        with suppress(OSError):
            if place.local and stat.S_ISREG((found := os.lstat(place.path)).st_mode):
                versions.append((place.path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return digest(to_json(versions))[:32]
