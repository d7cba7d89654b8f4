"""Delegation trees as an operator sees them. Each query reads a bounded part of the store, however large that is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from kernos.documents import to_json
from kernos.remit.claims import Claims, Spend
from kernos.store import counters, remits
from kernos.store.database import Sql, marks
from kernos.store.ledger import COLUMNS, SYSTEM_RUN, Event
from kernos.store.timeline import by_ids

MAX_REMITS, MAX_TREES = 100, 3
_RECENT_EVENTS, _EXAMINED = 50, 2000


@dataclass
class Branch:
    rid: str
    spend: Spend | None
    claims: Claims | None
    """None for an ancestor that the store knows only by its descendants."""
    used: counters.Counters
    is_stopped: bool
    """It is revoked or fenced off, or an ancestor is."""
    revocation: Event | None = None
    fenced_at: int | None = None
    """The time of the fence, if that has voided it."""
    children: dict[str, "Branch"] = field(default_factory=dict)

    def budgets(self) -> list[tuple[str, counters.Number, Any]]:
        """Name, use and ceiling."""
        return [
            (name, counters.value(self.used, self.rid, name), getattr(self.spend, name, None))
            for name in ("calls", "tokens", "usd")
        ]

    def paid(self) -> list[tuple[str, str, Decimal]]:
        """Kind, currency and total."""
        sums = counters.amounts(self.used, self.rid)
        return sorted((kind, currency, total) for kind in sums for currency, total in sums[kind].items())

    def spent_of_limit(self, tools: list[str], name: str) -> counters.Number:
        """Of `calls` or `total`, in an entry of `limits` that this remit set."""
        return counters.value(self.used, self.rid, counters.limit_name(tools, name))

    def family(self) -> Iterator["Branch"]:
        yield self
        for child in self.children.values():
            yield from child.family()


class Forest(NamedTuple):
    roots: list[Branch]
    whole: bool

    def branches(self) -> list[Branch]:
        return [branch for root in self.roots for branch in root.family()]

    def runs_below(self, run: str) -> list[str]:
        """Those of the remits that were derived from the run's own."""
        found: dict[str | None, None] = {}
        for root in self.roots:
            known = [(branch, branch.claims.run) for branch in root.family() if branch.claims]
            own = [branch for branch, of in known if of == run] or [branch for branch, of in known if of is None]
            found |= {each.claims.run: None for branch in own for each in branch.family() if each.claims}
        return [name for name in found if name and name != run]


def forest(sql: Sql, run: str) -> Forest:
    """The trees that acted in the run most recently."""
    recent = f"SELECT id, tree FROM events WHERE run = ? ORDER BY seq DESC LIMIT {_RECENT_EVENTS}"
    newest = f"SELECT max(id) FROM ({recent}) recent WHERE tree <> '' GROUP BY tree"
    latest = by_ids(sql, [id for (id,) in sql(f"{newest} ORDER BY 1 DESC LIMIT {MAX_TREES + 1}", (run,))])[::-1]
    known = [claims for event in latest[:MAX_TREES] for claims in _some_remits(sql, event.tree)]
    whole, known = len(latest) <= MAX_TREES and len(known) <= MAX_REMITS, known[:MAX_REMITS]
    if not whole:
        known += filter(None, (remits.by_rid(sql, event.details().get("rid", "")) for event in latest[:MAX_TREES]))
    return Forest(_grown(sql, known), whole)


def in_context(sql: Sql, rid: str) -> Forest:
    """A remit, with its ancestors and descendants. No roots, if the store does not know it."""
    if "\0" in rid or (claims := remits.by_rid(sql, rid)) is None:
        return Forest([], True)
    below = _some_remits(sql, claims.lineage()[0].rid, to_json(rid).decode())
    kin = [each for each in below[:MAX_REMITS] if rid in [link.rid for link in each.lineage()]]
    return Forest(_grown(sql, [claims, *kin]), len(below) <= MAX_REMITS)


def _some_remits(sql: Sql, tree: str, holding: str = "") -> list[Claims]:
    """A renewed remit has a row for each token, of which the last one counts."""
    some = f"SELECT rid, claims FROM remits WHERE tree = ? LIMIT {_EXAMINED}"
    rids = f"SELECT DISTINCT rid FROM ({some}) remit WHERE instr(claims, ?) > 0 LIMIT {MAX_REMITS + 1}"
    last = "SELECT claims FROM remits WHERE rid = found.rid ORDER BY exp DESC LIMIT 1"
    rows = sql(f"SELECT ({last}) FROM ({rids}) found", (tree, holding))
    return [Claims.model_validate_json(claims) for (claims,) in rows]


def _grown(sql: Sql, known: Sequence[Claims]) -> list[Branch]:
    by_rid = {claims.rid: claims for claims in known}
    lines = [claims.lineage() for claims in sorted(by_rid.values(), key=lambda claims: claims.iat or 0)]
    used: dict[str, counters.Counters] = {link.rid: {} for line in lines for link in line}
    for key, value in counters.read(sql, list(used)).items() if used else ():
        used[key[0]][key] = value
    roots: dict[str, Branch] = {}
    fence = max((at for (at,) in sql("SELECT at FROM fence", ())), default=0)
    for line in lines:
        level, is_stopped = roots, False
        for link in line:
            if (branch := level.get(rid := link.rid)) is None:
                claims, is_revoked = by_rid.get(rid) or remits.by_rid(sql, rid), counters.any_revoked(used[rid])
                branch = level[rid] = Branch(rid, link.spend, claims, used[rid], is_stopped or is_revoked)
                if claims and (claims.iat or 0) < fence:
                    branch.is_stopped, branch.fenced_at = True, fence
                if is_revoked:
                    branch.revocation = _revocation(sql, rid, [(claims and claims.run) or line[0].rid, SYSTEM_RUN])
            level, is_stopped = branch.children, branch.is_stopped
    return list(roots.values())


def _revocation(sql: Sql, rid: str, runs: Sequence[str]) -> Event | None:
    """The first, which is the one that stopped it."""
    where = f"run IN ({marks(len(runs))}) AND kind = 'remit.revoked' AND instr(body, ?) > 0"
    query = f"SELECT {COLUMNS} FROM events WHERE {where} ORDER BY at LIMIT 1"
    return next((Event(*row) for row in sql(query, (*runs, f'"rid":{to_json(rid).decode()}'))), None)
