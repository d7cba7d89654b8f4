"""What each remit and its descendants have used, as named counters. They are decimals, and never rounded."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Context, Decimal
from functools import lru_cache, reduce
from math import inf

from kernos.documents import digest, to_json
from kernos.store.database import Change, Sql, marks

exact = Context(prec=400)
"""Enough digits that no sum of JSON numbers is rounded."""

REVOKED = "revoked"
"""A remit that has this counter is revoked."""
AMOUNT, _IN = "amount:", "\x1f"
"""How the name of a sum of amounts starts. `calls`, `tokens` and `usd` go by their own names."""
TOOL, LABEL = "tool:", "label:"
"""How the names start that count a tree's allowed calls by tool and by label. Only its root has them."""
LIMIT = "limit:"
"""How the names start that count for an entry of a remit's `limits`."""

Number = int | Decimal
Counters = dict[tuple[str, str], str]
"""By rid and name, as stored. One that is not there is zero."""
Charge = Mapping[str, Number]
"""What to add, by name."""


def query(depth: int) -> str:
    """Takes the rids and the remit's `issued_at`. One that is older than the fence is given as revoked."""
    fenced = f"SELECT 'counter', '', '{REVOKED}', '1' FROM fence WHERE at > CAST(? AS DOUBLE PRECISION)"
    return f"SELECT 'counter', rid, name, value FROM counters WHERE rid IN ({marks(depth)}) UNION ALL {fenced}"


def read(sql: Sql, rids: Sequence[str], issued_at: float = inf) -> Counters:
    """Whoever goes on to ask `any_revoked` gives the remit's `issued_at`."""
    return {(rid, name): value for _, rid, name, value in sql(query(len(rids)), (*rids, issued_at))}


def value(counters: Counters, rid: str, name: str) -> Number:
    text = counters.get((rid, name))
    return number(text) if text else 0


def number(text: str) -> Number:
    return int(text) if text.isdigit() else Decimal(text)


def plus(one: Number, other: Number) -> Number:
    return one + other if type(one) is type(other) is int else exact.add(one, other)


def less(one: Number, other: Number) -> Number:
    return one - other if type(one) is type(other) is int else exact.subtract(one, other)


def amount_name(kind: str, currency: str | None = None) -> str:
    return f"{AMOUNT}{kind}{_IN}{currency}" if currency else AMOUNT + kind


def limit_name(tools: Iterable[str], name: str) -> str:
    """By the entry's tools and not its place, since an edited template may move it and must not start it afresh."""
    return f"{LIMIT}{name}:{digest(to_json(sorted(set(tools))))[:16]}"


def amounts(counters: Counters, rid: str) -> dict[str, dict[str, Decimal]]:
    """By kind and currency. Amounts that named no currency are under the empty text."""
    sums: dict[str, dict[str, Decimal]] = {}
    for (of, name), text in counters.items():
        if of == rid and name.startswith(AMOUNT) and (total := Decimal(text)):
            kind, _, currency = name.removeprefix(AMOUNT).partition(_IN)
            sums.setdefault(kind, {})[currency] = total
    return sums


def total(by_currency: Mapping[str, Decimal]) -> Decimal | None:
    """None if there are several currencies. An amount that named none is taken to be in that of the others."""
    return None if len(by_currency.keys() - {""}) > 1 else reduce(exact.add, by_currency.values(), Decimal(0))


def counted(counters: Counters, rid: str, start: str) -> dict[str, int]:
    """Those that are above zero, by the rest of their names."""
    found = ((name, int(text)) for (of, name), text in counters.items() if of == rid and name.startswith(start))
    return {name.removeprefix(start): count for name, count in found if count > 0}


def any_revoked(counters: Counters) -> bool:
    return REVOKED in [name for _, name in counters]


def fence_detail(counters: Counters) -> str | None:
    """What to tell the holder of a remit that is void because of the fence."""
    if ("", REVOKED) not in counters:
        return None
    return "`kernos store fence` has voided every remit that was issued before it or has no `iat`; get a new one"


def is_revoked(sql: Sql, rids: Sequence[str], issued_at: float) -> bool:
    return any_revoked(read(sql, rids, issued_at))


def add(
    change: Change,
    rids: Sequence[str],
    charge: Charge,
    to_the_first: Charge | None = None,
    further: Iterable[tuple[str, str, Number]] = (),
) -> None:
    """The store does the adding, so changes that only add never get in each other's way."""
    cells = [cell for name, more in charge.items() if more for rid in rids for cell in (rid, name, str(more))]
    for name, more in (to_the_first or {}).items():
        cells += (rids[0], name, str(more))
    for rid, name, more in further:
        cells += (rid, name, str(more))
    if cells:
        change.write(_adding(len(cells) // 3), *cells)


@lru_cache
def _adding(rows: int) -> str:
    adding = "ON CONFLICT (rid, name) DO UPDATE SET value = kernos_sum(counters.value, excluded.value)"
    return f"INSERT INTO counters VALUES {marks(rows, '(?,?,?)')} {adding}"


def require_room(change: Change, rids: Sequence[str], limits: Iterable[tuple[str, str, Number, Number]] = ()) -> None:
    """Unless one of `rids` is revoked, or a limit (rid, name, ceiling, cost) is reached or would be passed."""
    parameters, costly = list(rids), []
    for rid, name, ceiling, cost in limits:
        parameters += (name, rid, str(less(ceiling, cost) if cost else ceiling))
        costly.append(bool(cost))
    change.unless(_without_room(len(rids), *costly), *parameters)


@lru_cache
def _without_room(depth: int, *costly: bool) -> str:
    passed = (f" OR name = ? AND rid = ? AND kernos_compare(value, ?) {'>' if each else '>='} 0" for each in costly)
    return f"SELECT 1 FROM counters WHERE rid IN ({marks(depth)}) AND (name = '{REVOKED}'{''.join(passed)})"


def require_unchanged(change: Change, seen: Counters, rid: str, start: str) -> None:
    """Unless a counter of this remit whose name starts so has another value now, or is new."""
    known = [f"{name}={text}" for (of, name), text in seen.items() if of == rid and name.startswith(start)] or [""]
    differs = f"substr(name, 1, {len(start)}) = ? AND name || '=' || value NOT IN ({marks(len(known))})"
    change.unless(f"SELECT 1 FROM counters WHERE rid = ? AND {differs}", rid, start, *known)


def require_same_labels(change: Change, seen: Counters, rid: str) -> None:
    """Unless the tree has gained a label. How often it has met one does not matter."""
    known = [LABEL + label for label in counted(seen, rid, LABEL)] or [""]
    is_new = f"name LIKE '{LABEL}%' AND value <> '0' AND name NOT IN ({marks(len(known))})"
    change.unless(f"SELECT 1 FROM counters WHERE rid = ? AND {is_new}", rid, *known)
