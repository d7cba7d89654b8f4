"""The `limits` of a suggested remit."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from kernos.authoring.cases import Case
from kernos.documents import whole
from kernos.store.counters import exact

_MOST_CHOICES, _LONGEST_CHOICE = 10, 64


def kept_limits(done: Iterable[Case]) -> list[dict[str, Any]]:
    """The entries that every call was under, from the same remit. Any other might refuse a part of the run."""
    shared: list[dict[str, Any]] | None = None
    for case in done:
        own = [{"set_by": case.claims["rid"]} | entry for entry in case.claims.get("limits", ())]
        shared = own if shared is None else [entry for entry in shared if entry in own]
    return [{name: part for name, part in entry.items() if name != "set_by"} for entry in shared or ()]


def limits_for(done: Iterable[Case]) -> list[dict[str, Any]]:
    """For each tool that wrote: as many calls, the same total, and the same ids and choices."""
    tools: dict[str, _Seen] = {}
    for case in done:
        tools.setdefault(case.call.tool, _Seen()).take(case)
    return [{"tools": [tool], **seen.limit()} for tool, seen in sorted(tools.items()) if seen.writes]


class _Seen:
    def __init__(self) -> None:
        self.calls, self.writes = 0, False
        self._total: Decimal | None = None
        self._values: dict[str, list[Any]] = {}
        self._largest: dict[str, Any] = {}
        """Of the arguments that held the amount in every call."""

    def take(self, case: Case) -> None:
        call, masked = case.call, case.record.masked if case.record else ()
        fit = {name: value for name, value in call.args.items() if _is_choice(value) and f"args.{name}" not in masked}
        amounts = {name for name, value in fit.items() if type(value) in (int, float) and value == call.amount}
        if self.calls == 0:
            self._values, self._largest = {name: [] for name in fit}, fit
        self._largest = {name: max(most, fit[name]) for name, most in self._largest.items() if name in amounts}
        for name, values in list(self._values.items()):
            if name not in fit or len(values) > _MOST_CHOICES:
                del self._values[name]
            elif fit[name] not in values:
                values.append(fit[name])
        self.calls, self.writes = self.calls + 1, self.writes or call.writes
        if call.amount is not None:
            self._total = exact.add(self._total or 0, Decimal(repr(call.amount)))

    def limit(self) -> dict[str, Any]:
        args = {name: {"one_of": values} for name, values in self._values.items() if len(values) <= _MOST_CHOICES}
        args |= {name: {"max": most} for name, most in self._largest.items()}
        total = None if self._total is None else whole(float(self._total))
        return {name: part for name, part in {"calls": self.calls, "total": total, "args": args}.items() if part}


def _is_choice(value: Any) -> bool:
    """Free text would not come out the same in the next run."""
    return type(value) in (int, float, bool) or (
        type(value) is str and len(value) <= _LONGEST_CHOICE and " " not in value
    )
