"""What is certain about `input` for one tool. This is the checks' only source of what a call defines."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from kernos.policy.check.shapes import MOST_OPTIONS, Shape, entries, of_constants, of_elements, of_schema, of_type
from kernos.policy.input import CallInput, InputPath, ToolShape

_CLAIMS = ("Ancestor", "Bounds", "Claims", "Limit", "Requester", "Spend")
_FACTS = ("CommandFact", "HttpFact", "ProposedCall", "RedirectionFact", "SqlFact", "TreeUsage")
_BY_TOOL: dict[InputPath, Callable[[str, ToolShape], Shape | None]] = {
    ("call", "tool"): lambda name, _: of_constants([name]),
    ("call", "kind"): lambda _, tool: of_constants([tool.kind]),
    ("call", "currency"): lambda _, tool: _currency(tool),
    ("call", "amount"): lambda _, tool: of_type("number") if tool.has_amount else of_constants([None]),
    ("call", "args"): lambda _, tool: replace(of_schema(tool.args), types=frozenset({"object"})),
    ("call", "labels"): lambda _, tool: of_elements("array", of_constants(tool.labels)),
    ("call", "http"): lambda _, tool: _request() if tool.takes_url else of_constants([None]),
    ("facts",): lambda _, tool: _facts(tool.facts),
}
"""The parts of which a tool says more than the schema of `input` does. A shape means that the part is always there."""


def input_schema() -> dict[str, Any]:
    """The JSON Schema of `input` as policies may read it."""
    schema = TypeAdapter(CallInput).json_schema()
    del schema["properties"]["core"]
    schema["required"].remove("core")
    models = schema["$defs"]
    schema["$defs"] = {name: models[name] for name in sorted({*_CLAIMS, *_FACTS})}
    for name in _CLAIMS:
        _as_sent(models[name])
    return schema


def _as_sent(claims: dict[str, Any]) -> None:
    """A null claim is left out of the input, and a list is always there."""
    for name, claim in claims["properties"].items():
        if claim.pop("default", None) == []:
            claims["required"].append(name)
        if {"type": "null"} in claim.get("anyOf", []):
            claim["anyOf"].remove({"type": "null"})
            if len(claim["anyOf"]) == 1:
                claim.update(claim.pop("anyOf")[0])


def input_shape(tool: tuple[str, ToolShape] | None) -> Shape:
    shape = _for_any_tool()
    for path, for_tool in _BY_TOOL.items():
        shape = _with(shape, path, for_tool(*tool) if tool else None)
    return shape


def known_names(tools: Mapping[str, ToolShape]) -> dict[str, set[str]]:
    """What the lists of a remit usually hold. They may hold more, for other gateways."""
    return {
        "input.remit.tools[_]": {*tools, *(f"{id.partition('.')[0]}.*" for id in tools)},
        "input.remit.grants[_]": {grant for tool in tools.values() for grant in tool.grants},
    }


def _currency(tool: ToolShape) -> Shape | None:
    if not tool.has_amount:
        return of_constants([None])
    return replace(of_constants(tool.currencies), is_enum=True) if tool.currencies else None


def guard_test(tools: Mapping[str, ToolShape]) -> Callable[[Shape], bool]:
    """Tells whether a constant table holds a tool's id or kind, the start of one, or an argument's name."""
    names = [name for id, tool in tools.items() for name in (id, tool.kind or id)]
    words = {name[:size] for name in names for size in range(3, len(name) + 1)}
    words.update(key for tool in tools.values() for key in of_schema(tool.args).declared)

    def names_one(item: object, depth: int) -> bool:
        if isinstance(item, str):
            return re.split(r"[*^]", item.lstrip("^"))[0] in words
        return depth > 0 and any(names_one(part, depth - 1) for part in entries(item).values())

    @cache
    def is_guard(table: Shape) -> bool:
        return len(table.declared) <= MOST_OPTIONS and names_one([table.options[0], list(table.declared)], 4)

    return is_guard


def _request() -> Shape:
    return replace(_for_any_tool().child("call").child("http"), types=frozenset({"object"}))


def _facts(schemas: Mapping[str, dict[str, Any] | None]) -> Shape:
    """Every fact is declared, and those that are established for the tool are required."""
    there = frozenset(name for name, schema in schemas.items() if schema is not None)
    child = cache(lambda name: of_schema(schemas.get(name)))
    return Shape(frozenset({"object"}), declared=frozenset(schemas), required=there, closed=True, child=child)


@cache
def _for_any_tool() -> Shape:
    return of_schema(input_schema())


def _with(shape: Shape, path: InputPath, part: Shape | None) -> Shape:
    if not path:
        return replace(part or shape, by_tool=True)
    below = _with(shape.child(path[0]), path[1:], part)
    required = shape.required | {path[0]} if part else shape.required
    return replace(shape, required=required, child=lambda key: below if key == path[0] else shape.child(key))
