"""What an engine is sent of a call's input.

`exact` leaves out what no active rule can read, and so has the answer of the whole input. `general` also replaces
what differs between runs and seconds with stand-ins, wherever only the core reads it or policies only compare it
with constants. If the general input is plainly allowed, or lacks only its facts, the same holds for the exact one.
Nothing else is promised about it.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from kernos.documents import side
from kernos.documents import whole as whole_number
from kernos.policy.input import CallInput, InputPath

Keys = frozenset[str] | None
"""The members of an object that are read, or None for all."""

_LONGEST_SCOPES = 2048
_OF_A_CALL = ("amount", "currency", "labels", "sql", "commands", "http")
_COUNTS, _A_HAIR = (("usage", 2), ("facts", 3)), Decimal("0.00390625")


class Projection:
    def __init__(
        self,
        by_core: frozenset[InputPath],
        by_policies: frozenset[InputPath],
        compared: Mapping[InputPath, Sequence[float]],
    ) -> None:
        paths = by_core | by_policies
        self.usage = _read_below(paths, "usage")
        self._claims, self.args = _read_below(paths, "remit"), _read_below(paths, "call", "args")
        self._unread_of_call = [name for name in _OF_A_CALL if not _is_read(paths, "call", name)]
        self.reads_http = "http" not in self._unread_of_call
        self.facts = _read_below(paths, "facts")
        self._of_facts = {name: _read_below(paths, "facts", name) for name in self.facts or ()}
        self._compared = {
            path: [Decimal(repr(bound)) for bound in bounds]
            for path, bounds in compared.items()
            if (path[0], len(path)) in _COUNTS
        }
        self._unread = [name for name in ("targets", "write_scopes") if not _is_read(paths, name)]

        self.reads_time = _is_read(by_policies, "now")
        self.has_general = _read_below(by_policies, "core") in (frozenset(), {"data_classes"})
        times = [name for name in ("nbf", "exp") if _is_read(by_policies, "remit", name)]
        self._keeps_time, self._hides_times = self.reads_time or bool(times), {"nbf", "exp"}.difference(times)
        self._hides_run = not (_is_read(by_policies, "remit", "run") or _is_read(by_policies, "call", "run_id"))
        self._hides_requester = not _is_read(by_policies, "remit", "requested_by")
        self._hides_patterns = not _is_read(by_policies, "remit", "scopes")

    def exact(self, whole: CallInput) -> dict[str, Any]:
        call = whole["call"]
        part: dict[str, Any] = {
            **whole,
            "remit": _only(whole["remit"], self._claims),
            "call": {**call, "args": _only(call["args"], self.args)},
            "facts": self._facts(whole["facts"]) if whole["facts"] else {},
            "usage": _only(whole["usage"], self.usage),
        }
        for name in self._unread:
            del part[name]
        for name in self._unread_of_call:
            del part["call"][name]
        return part

    def _facts(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        read = _only(facts, self.facts).items()
        return {name: _only(fact, self._of_facts.get(name)) if isinstance(fact, dict) else fact for name, fact in read}

    def general(self, whole: CallInput, bundle_ends: int | None, telling: tuple[str, ...]) -> dict[str, Any]:
        """`telling` are the starts of the only file names that the protected paths can tell from others."""
        part, now, core = self.exact(whole), whole["now"], whole["core"]
        remit, call = part["remit"], part["call"]
        # Of times and budgets, the core asks only on which side of a bound they are.
        if not self._keeps_time:
            part["now"] = 0 if bundle_ends is None else bundle_ends + side(now, bundle_ends)
        for name in self._hides_times & remit.keys():
            remit[name] = part["now"] + (remit[name] > now)
        budgets = [
            {"ceiling": 0, "used": side(each["used"], each["ceiling"]), "after": side(each["after"], each["ceiling"])}
            for each in core["budgets"]
        ]
        places = [
            {**place, "path": _nameless(place["path"], telling)} if not place["tree"] else place
            for place in core["places"]
        ]
        part["core"] = {**core, "budgets": budgets, "places": places}
        if "tallies" in core:
            part["core"]["tallies"] = [
                {**each, "rid": "", "ceiling": 0, "used": 0, "after": side(each["after"], each["ceiling"])}
                if each["after"] is not None
                else each
                for each in core["tallies"]
            ]
        if self._hides_run and remit.get("run", call["run_id"]) == call["run_id"]:
            remit.pop("run", None)
            call["run_id"] = None
        for (*above, name), bounds in self._compared.items():
            holder = part[above[0]] if len(above) == 1 else part[above[0]].get(above[1])
            if isinstance(holder, dict) and type(holder.get(name)) in (int, float, Decimal):
                holder[name] = _between(holder[name], bounds)
        # The core reads it only to name an approver.
        if self._hides_requester:
            remit.pop("requested_by", None)
        # Leaving a pattern out could only turn an allow into a deny.
        if self._hides_patterns and len(wanted := "\n".join(whole["scopes"])) <= _LONGEST_SCOPES:
            wanted += wanted.replace("http:path:", "http:host:") if "http:path:" in wanted else ""
            remit["scopes"] = [each for each in remit["scopes"] if each.rstrip("*/:").rpartition("*")[2] in wanted]
        return part


def _between(number: Any, bounds: Sequence[Decimal]) -> Any:
    """A number that compares with each of the bounds as this one does. They are whole cents, and in order."""
    number = Decimal(repr(number)) if isinstance(number, float) else number
    below = bisect_left(bounds, number)
    if below < len(bounds) and bounds[below] == number:
        return whole_number(bounds[below])
    return bounds[below - 1] + _A_HAIR if below else bounds[0] - _A_HAIR


def _nameless(path: str, telling: tuple[str, ...]) -> str:
    folder, _, name = path.rpartition("/")
    plain = name.isascii() and name.isprintable() and not name.lower().startswith(telling)
    # No real name holds a NUL.
    return f"{folder}/\0" if plain and folder.count("/") > 1 else path


def _read_below(paths: Iterable[InputPath], *prefix: str) -> Keys:
    depth = len(prefix)
    if any(path == prefix[: len(path)] for path in paths):
        return None
    return frozenset(path[depth] for path in paths if path[:depth] == prefix)


def _is_read(paths: Iterable[InputPath], *prefix: str) -> bool:
    return _read_below(paths, *prefix) != frozenset()


def _only(members: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    return dict(members) if keys is None else {key: members[key] for key in keys if key in members}
