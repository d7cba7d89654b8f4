"""A remit's ceilings and `limits`: the counters that they bound, and the values of the arguments that they name."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from kernos.policy.input import Found
from kernos.store.counters import Number, limit_name
from kernos.tools.tool import covers


class Tally(NamedTuple):
    """The `calls` or `total` of one entry. Its counter belongs to the remit that set the entry."""

    position: int
    name: str
    rid: str
    ceiling: Number
    cost: Number | None
    """None for a `total`, if the tool has no amount."""
    counter: str


def ceilings(claims: Mapping[str, Any]) -> list[tuple[str, str, Number]]:
    """Each ceiling of a remit and of its ancestors, root first, as rid, name and figure."""
    return [
        (link["rid"], name, ceiling if type(ceiling) is int else Decimal(repr(ceiling)))
        for link in (*claims["ancestors"], claims)
        for name, ceiling in link.get("spend", {}).items()
    ]


def _covering(claims: Mapping[str, Any], tool: str) -> Iterator[tuple[int, dict[str, Any]]]:
    return (each for each in enumerate(claims["limits"]) if covers(each[1]["tools"], tool))


def tallies(claims: Mapping[str, Any], tool: str, amount: float | None) -> tuple[Tally, ...]:
    costs = (("calls", 1), ("total", None if amount is None else Decimal(repr(amount))))
    return tuple(
        Tally(
            position,
            name,
            entry.get("set_by", claims["rid"]),
            Decimal(repr(entry[name])),
            cost,
            limit_name(entry["tools"], name),
        )
        for position, entry in _covering(claims, tool)
        for name, cost in costs
        if name in entry
    )


def limited_arguments(claims: Mapping[str, Any], tool: str, args: Mapping[str, Any]) -> dict[str, Found]:
    found = {
        name: Found(values=[], missing=False) for _, each in _covering(claims, tool) for name in each.get("args", ())
    }
    for name, into in found.items():
        _look(args, name, into)
    return found


def _look(value: Any, rest: str | None, into: Found) -> None:
    """A list stands for each of its items. Every way to read the name counts, since a key may hold dots itself, and
    some tools take `Force` for `force`. Others do not, so only the exact name shows that the argument is there.
    """
    if value is None or value == []:
        into["missing"] = True
    elif isinstance(value, list):
        for item in value:
            _look(item, rest, into)
    elif rest is None:
        # No bound fits an object, whatever it holds.
        into["values"].append({} if isinstance(value, dict) else value)
    elif not isinstance(value, dict):
        # A tool might read the name out of a text.
        into["values"].append({})
    else:
        ways = {rest[:at]: rest[at + 1 :] for at, letter in enumerate(rest) if letter == "."} | {rest: None}
        into["missing"] |= not any(key in value for key in ways)
        folded = {key.casefold(): below for key, below in ways.items()}
        for key, item in value.items():
            if key.casefold() in folded:
                _look(item, folded[key.casefold()], into)
