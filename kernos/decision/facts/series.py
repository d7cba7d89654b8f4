"""One history's definition at work: which group a call belongs to, what is kept of it, and what a window amounts to."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from kernos.config.facts import History
from kernos.decision.facts.values import Unavailable, at_path
from kernos.documents import digest, from_json_whole, to_json, to_sorted_json, whole
from kernos.remit.claims import folded_id
from kernos.store import history
from kernos.store.counters import exact
from kernos.store.history import Entry, Window
from kernos.tools.money import MAX_AMOUNT


class Series:
    def __init__(self, settings: History) -> None:
        self.settings = settings
        parts = (
            (settings.per, sorted(settings.same)),
            sorted(settings.keep),
            (sorted(settings.tools), settings.within),
        )
        self.grouping, self.keeping, rest = (digest(to_json(part))[:8] for part in parts)
        self.id = self.grouping + self.keeping + rest
        """Facts with one definition share their rows. A key is this id, and then the digest of a group."""
        self.same = [name.split(".") for name in sorted(settings.same)]
        self._args, self._result = settings.kept_of("args"), settings.kept_of("result")

    def key(self, args: Mapping[str, Any], claims: Mapping[str, Any], tree: str) -> str | None:
        """None if the history is per requester, and the remit names none."""
        per = self.settings.per
        group = tree * (per == "tree")
        if per == "requester" and not (group := folded_id(claims.get("requested_by", {}).get("id", ""))):
            return None
        return self.id + digest(to_sorted_json((group, [_comparable(args, path) for path in self.same])))[:32]

    def entry(self, key: str, tool: str, args: Mapping[str, Any], tree: str) -> Entry:
        kept = to_json({"tool": tool, **_kept("args", args, self._args)}).decode() if self.settings.keep else "{}"
        return Entry(self.id, key, tool, kept, self.settings.within, tree * (self.settings.per == "tree"))

    def of_result(self, encoded: bytes) -> str:
        """What is kept of a result. A text that holds a JSON object or list counts as that."""
        if not self._result:
            return "{}"
        result = from_json_whole(encoded)
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            if isinstance(result, str) and result.lstrip("\ufeff \t\r\n")[:1] in ("{", "["):
                result = from_json_whole(result.removeprefix("\ufeff"))
        return to_json(_kept("result", result, self._result)).decode()

    def starts(self, now: float) -> int:
        return int((now - self.settings.within) * 1e6) if self.settings.within else -1

    def counts(self, tool: str, at: int, now: float) -> bool:
        """Whether a call at this epoch microsecond is one of its own, and still in its window."""
        return self.settings.counts(tool) and at > self.starts(now)

    def value(self, window: Window, currency: str | None, without: int | None) -> dict[str, Any]:
        """`without` is the event of the call's own lapsed try, which is no earlier call."""
        count, total = window.count, window.total
        if without and window.retried is not None:
            count, total = count - 1, exact.subtract(total, window.retried)
        # Several currencies have no sum. The largest figure then makes every rule with a threshold fire.
        is_mixed = len(window.currencies | {*filter(None, [currency])}) > 1
        value: dict[str, Any] = {"count": count, "total": MAX_AMOUNT if is_mixed else whole(total)}
        if self.settings.keep:
            if window.count > history.MAX_CALLS or len(window.kept) != window.count:
                raise Unavailable(f"it would list over {history.MAX_CALLS:,} calls or 1 MiB; narrow `keep` or `within`")
            value["calls"] = [_call(*row) for row in sorted(window.kept) if row[1] != without]
        return value


def _call(at: int, _: int, outcome: str, text: str) -> dict[str, Any]:
    kept, result = msgspec.json.decode(text)
    return {**kept, "at": at // 10**6, "outcome": outcome, **result}


def _comparable(args: Mapping[str, Any], path: Sequence[str]) -> Any:
    """123 and "123" name the same order to most tools. An argument that is left out equals null."""
    try:
        value = at_path(args, path)
    except LookupError:
        return None
    return str(value) if type(value) is int else value


def _kept(name: str, value: Any, paths: Iterable[Sequence[str]]) -> dict[str, Any]:
    """`{name: the value with only these paths}`, or nothing if there are no paths."""
    if not (paths := list(paths)):
        return {}
    return {name: _only(value, paths)}


def _only(value: Any, paths: Sequence[Sequence[str]]) -> Any:
    if not all(paths):
        return value
    if isinstance(value, list):
        return [_only(item, paths) for item in value]
    names = dict.fromkeys(path[0] for path in paths if isinstance(value, dict) and path[0] in value)
    return {name: _only(value[name], [path[1:] for path in paths if path[0] == name]) for name in names}
