"""Servers' schemas, in every dialect that they come in. One is never compiled, so none can make a tool uncallable."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from kernos.api import Doubt, ToolView
from kernos.gateway.mcp.wire import Json, member
from kernos.tools.schema import compile_schema

_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
_MOST_STEPS, _DEEPEST = 20_000, 100


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _target(schema: Json, root: Json) -> Json:
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not reference.startswith("#"):
        return {}
    return member(root, *(unquote(key).replace("~1", "/").replace("~0", "~") for key in reference.split("/")[1:]))


def _parts(root: Json) -> Iterator[Json]:
    """The schema, and all that describe the same object."""
    waiting, seen = [root], set()
    while waiting:
        if (schema := waiting.pop(0)) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            waiting += [_target(schema, root), member(schema, "then"), member(schema, "else")]
            waiting += [member(each) for key in ("allOf", "anyOf", "oneOf") for each in _listed(schema.get(key))]


def described(definition: Json) -> dict[str, list[Any]]:
    """A tool's arguments, each with the schemas that it is given."""
    found: dict[str, list[Any]] = {}
    for part in _parts(member(definition, "inputSchema")):
        for name, schema in member(part, "properties").items():
            found.setdefault(name, []).append(schema)
    return found


def _folded(name: str) -> str:
    return re.sub(r"[_-]", "", name).casefold()


class Arguments:
    """What a tool takes."""

    def __init__(self, definition: Json, tool: ToolView) -> None:
        self._root, self._schemas = member(definition, "inputSchema"), described(definition)
        parts = list(_parts(self._root))
        self.known = {*self._schemas, *member(tool.args, "properties")}
        is_described = bool(self.known) or any(isinstance(part.get("properties"), dict) for part in parts)
        self.is_open = not is_described or any(
            part.get(key, False) is not False
            for part in parts
            for key in ("additionalProperties", "patternProperties", "unevaluatedProperties")
        )
        named = {*member(tool.schema, "properties"), *tool.decisive}
        self._spelt = {_folded(name): name for name in (*self.known, *named)}
        self.known |= named if self.is_open else set()

    def doubts(self, args: Json) -> Iterator[Doubt]:
        """Where the server might read the arguments otherwise than a decision does."""
        for name in sorted(args.keys() - self.known):
            # Some servers match names loosely, so `Path` could replace the `path` that was decided.
            if not self.is_open or _folded(name) in self._spelt:
                takes = ", ".join(sorted(self.known))[:500] or "none"
                yield Doubt("args_invalid", f"the tool has no argument {name[:80]!r}; it takes {takes}")
                return
            if name != name.casefold():
                yield Doubt("args_invalid", f"spell the argument {name[:80]!r} in lower case", name.casefold())
        walk = _Walk(self._root)
        for name, schemas in self._schemas.items():
            if name in args and not any(walk.fits(args[name], schema) for schema in schemas):
                yield Doubt("args_invalid", f"the argument {name[:80]!r} does not fit the tool's schema", name)


class Offer(NamedTuple):
    """A tool as its server defines it, and as it was pinned."""

    definition: Json
    arguments: Arguments


class _Walk:
    """Whether a value is of the stated type, or among the stated choices. Bounds and patterns change no meaning."""

    def __init__(self, root: Json) -> None:
        self._root, self._steps = root, _MOST_STEPS

    def fits(self, value: Any, schema: Any, depth: int = 0) -> bool:
        if not isinstance(schema, dict) or not schema or (value is None and schema.get("nullable") is True):
            return True
        self._steps -= 1
        if self._steps < 0 or depth > _DEEPEST or not _is_of_kind(value, schema):
            return False
        depth += 1
        if not all(
            self.fits(value, each, depth) for each in (_target(schema, self._root), *_listed(schema.get("allOf")))
        ):
            return False
        for choices in (_listed(schema.get("anyOf")), _listed(schema.get("oneOf"))):
            if choices and not any(self.fits(value, each, depth) for each in choices):
                return False
        return all(self.fits(part, its, depth) for part, its in _members(value, schema))


def _is_of_kind(value: Any, schema: Json) -> bool:
    names = schema.get("type")
    kinds = [_TYPES.get(str(name).lower()) for name in (names if isinstance(names, list) else [names])]
    plain = int(value) if isinstance(value, float) and value.is_integer() else value
    if kinds and not any(kind is None or type(plain) in kind for kind in kinds):
        return False
    choices = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))
    return not choices or any(plain == each and isinstance(plain, bool) == isinstance(each, bool) for each in choices)


def _members(value: Any, schema: Json) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, list):
        first = _listed(schema.get("prefixItems")) or _listed(schema.get("items"))
        yield from zip(value, first, strict=False)
        if rest := member(schema, "items"):
            yield from ((item, rest) for item in value[len(first) :])
    elif isinstance(value, dict) and (schema.get("properties") or schema.get("additionalProperties")):
        stated = member(schema, "properties")
        spelt = set(map(_folded, stated))
        for name, part in value.items():
            if name in stated or _folded(name) not in spelt:
                yield part, stated.get(name, schema.get("additionalProperties"))
            else:
                yield None, {"type": "object"}  # Another spelling of a member fits nothing.


def presentable(definition: Json) -> Json:
    """The definition without what would make a strict client throw the whole listing away."""
    schema = {**member(definition, "inputSchema"), "type": "object"}
    if not isinstance(schema.get("properties", {}), dict):
        del schema["properties"]
    elif "properties" in schema:
        schema["properties"] = {name: member(each) for name, each in schema["properties"].items()}
    required = schema.get("required", [])
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        del schema["required"]
    shown = {key: definition[key] for key in ("name", "title", "description") if isinstance(definition.get(key), str)}
    hints = member(definition, "annotations").items()
    shown["annotations"] = {key: hint for key, hint in hints if type(hint) is (bool if key.endswith("Hint") else str)}
    if (output := member(definition, "outputSchema")).get("type") == "object":
        with suppress(ValueError):
            compile_schema(output)
            shown["outputSchema"] = output
    if (support := member(definition, "execution").get("taskSupport")) in ("optional", "required"):
        shown["execution"] = {"taskSupport": support}
    return {**shown, "inputSchema": schema}
