"""What a scenario puts in the place of facts, results and data. One that names nothing real is a `ConfigError`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from kernos.config.facts import Fact
from kernos.decision.facts.shapes import schema_of
from kernos.decision.facts.values import Unavailable
from kernos.errors import ConfigError
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import as_json
from kernos.policy.check.likeness import either_of
from kernos.policy.check.shapes import Shape, entries, of_schema, type_of
from kernos.policy.check.spelling import near_miss, suggestion
from kernos.tools.tool import Tool, covers

_EMPTY: dict[str, Any] = {"number": 0, "string": "", "boolean": False, "array": [], "object": {}}


class Given(dict[str, Any]):
    """For `Facts.given`. The facts in `barred` are unavailable, and so are never fetched."""

    def __init__(self, values: Mapping[str, Any], barred: Iterable[str]) -> None:
        super().__init__(values)
        self._barred = set(barred)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._barred

    def __missing__(self, name: str) -> Any:
        raise Unavailable(
            "the scenario stands in for other look-ups or functions; give it in `facts`, or list it in `live`"
        )


def not_called(call: Any, facts: Any) -> None:
    """Takes the place of a barred function, as importing the real one may already reach outside."""
    raise Unavailable("the scenario gives no value for it")


def require_declared(names: Iterable[str], declared: Collection[str], key: str) -> None:
    for name in names:
        if name not in declared:
            fix = suggestion(name, declared, "declare it under `facts` in kernos.yaml")
            raise ConfigError(f"{key}: no fact `{name}` is declared; {fix}")


def fact_value(name: str, value: Any, fact: Fact, tools: Mapping[str, Tool], now: int) -> Any:
    """What Kernos itself would have put there may be left out, so `{count: 3}` and `{rows: []}` are whole."""
    value = as_json({name: value}, "facts")[name]
    _check(value, of_schema(schema_of(fact, tools)), f"facts.{name}")
    if fact.history and "calls" in value:
        usual = {"tool": fact.history.tools[0], "at": now, "outcome": "succeeded"}
        usual |= {"args": {}} if fact.history.kept_of("args") else {}
        value = {"count": len(value["calls"]), **value, "calls": [usual | call for call in value["calls"]]}
    if fact.function:
        return value
    own = of_schema(schema_of(fact.model_copy(update={"shape": None}), tools))
    empty = {
        key: _EMPTY.get(min(own.child(key).types)) if len(own.child(key).types) == 1 else 0 for key in own.required
    }
    return empty | ({"status": 200} if "status" in empty else {}) | value


def _check(value: Any, shape: Shape, place: str) -> None:
    if type_of(value) not in shape.types:
        raise ConfigError(f"{place} must be {either_of(shape.types)}")
    if shape.is_enum and value not in shape.options:
        raise ConfigError(f"{place} must be one of: {', '.join(map(str, shape.options))}")
    known = [key for key in shape.declared if isinstance(key, str)]
    for key, part in entries(value).items():
        if isinstance(key, str) and key not in known and (shape.closed or near_miss(key, set(known) - value.keys())):
            fix = suggestion(key, known, f"use one of: {', '.join(sorted(known))}")
            raise ConfigError(f"{place} has no field `{key}`; {fix}")
        _check(part, shape.child(key), f"{place}.{key}")


def check_result(result: Any, tool: str, facts: Mapping[str, Fact]) -> None:
    """A result may hold more than any history keeps, so only a near miss of a kept field is a fault."""
    histories = [fact.history for fact in facts.values() if fact.history and covers(fact.history.tools, tool)]
    _check_kept(result, [path for history in histories for path in history.kept_of("result")], "result")


def _check_kept(value: Any, paths: list[list[str]], place: str) -> None:
    kept = {path[0] for path in paths if path}
    for key, part in entries(value).items():
        if isinstance(value, dict) and key not in kept and (slip := near_miss(str(key), kept - value.keys())):
            raise ConfigError(f"{place} has the field `{key}`, which no history keeps; did you mean `{slip}`?")
        below = paths if isinstance(value, list) else [path[1:] for path in paths if path[:1] == [key]]
        _check_kept(part, below, f"{place}.{key}")


def with_data(bundle: Bundle, fixture: Mapping[str, Any]) -> dict[str, Any]:
    """The policy's data with the fixture laid over it."""
    data, given = dict(bundle.documents), as_json(fixture, "data")
    for name in given.keys() - data.keys():
        raise ConfigError(f"the policies have no data.{name}; {suggestion(name, data, 'give it a data file first')}")
    # A table may get any new row, but a near miss of a key that the rules name is no row.
    words = {word for source in bundle.sources if not source.builtin for word in re.findall(r"\w+", source.text)}
    known = set(_keys(data))
    _check_spelling(given, {key for key in known & words if not re.search(r"\d", key)}, known | words, "data")
    return overlaid(data, given)


def overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Objects are merged key by key. Anything else, an empty object included, replaces what was there."""
    merged = dict(under)
    for key, value in over.items():
        is_merged = value and isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = overlaid(under[key], value) if is_merged else value
    return merged


def _keys(value: Any) -> Iterator[str]:
    for key, part in entries(value).items():
        yield from [key] if isinstance(key, str) else ()
        yield from _keys(part)


def _check_spelling(value: Any, meant: set[str], known: set[str], place: str) -> None:
    for key, part in entries(value).items():
        if isinstance(key, str) and key not in known and (slip := near_miss(key, meant - value.keys())):
            raise ConfigError(f"{place} has the field `{key}`, which nothing reads; did you mean `{slip}`?")
        _check_spelling(part, meant, known, f"{place}.{key}")
