"""What a JSON Schema, or a list of constants, makes certain about a value.

A keyword that is not understood makes nothing certain. What lies below a shape is worked out once, when it is read.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from typing import Any
from urllib.parse import unquote

TYPES = ("null", "boolean", "number", "string", "array", "object", "set")
"""In the order in which Rego sorts them."""
COLLECTIONS = frozenset({"array", "object", "set"})
MOST_OPTIONS = 1000
"""No more constants than this are gone through each time that a rule uses them."""
_MOST_NESTED = 16


class Members(tuple[Any, ...]):
    """A constant Rego set. Its members may be objects, which a Python set cannot hold."""


_TYPE_NAMES = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object", Members: "set"}


@dataclass(frozen=True, eq=False)
class Shape:
    types: frozenset[str] = frozenset(TYPES)
    options: tuple[Any, ...] = ()
    """The constants of which it is one, if they are known."""
    is_enum: bool = False
    """They are all that it will ever be."""
    declared: frozenset[Any] = frozenset()
    required: frozenset[Any] = frozenset()
    closed: bool = False
    """It has no keys but those declared."""
    child: Callable[[Any], "Shape"] = lambda _: ANY
    """The shape under a key; for None, that of any element."""
    stored: Mapping[str, Any] = field(default_factory=dict)
    """If it comes from the operator's data: an example of each type."""
    by_tool: bool = False
    """The tool decides what is known of it."""

    @cached_property
    def keys(self) -> "Shape":
        if self.types == {"set"}:
            return self.child(None)
        if self.options:
            return of_constants(sorted(self.declared, key=repr))
        return of_type("number") if self.types == {"array"} else of_type("string") if self.types == {"object"} else ANY

    @cached_property
    def hashed(self) -> frozenset[tuple[str, Any]]:
        """The options, with True apart from 1, and all collections of a type alike."""
        return frozenset((type_of(option), option if is_scalar(option) else None) for option in self.options)


ANY: Shape = Shape()
NOTHING: Shape = Shape(frozenset(), child=lambda _: NOTHING)
"""Of what is never defined."""
UNJUDGED: Shape = Shape()
"""Of what has been reported as undefined, so that its type need not be."""


@cache
def of_type(*types: str) -> Shape:
    return Shape(frozenset(types))


def type_of(constant: Any) -> str:
    return _TYPE_NAMES.get(type(constant), "number")


def is_scalar(constant: Any) -> bool:
    return not isinstance(constant, list | dict | Members)


def entries(collection: Any) -> Mapping[Any, Any]:
    if isinstance(collection, Members):
        return {member if is_scalar(member) else repr(member): member for member in collection}
    return collection if isinstance(collection, dict) else {} if is_scalar(collection) else dict(enumerate(collection))


def of_constants(options: Sequence[Any], *, stored: bool = False) -> Shape:
    examples = {type_of(option): option for option in reversed(options)}
    shape = Shape(frozenset(examples), tuple(options), stored=examples if stored else {}) if options else NOTHING
    if not shape.types & COLLECTIONS:
        return shape
    rows = [entries(option) for option in options if not is_scalar(option)]

    @cache
    def child(key: Any) -> Shape:
        found = [row[key] for row in rows if key in row] if key is not None else [v for r in rows for v in r.values()]
        return of_constants(found, stored=stored)

    required = frozenset(rows[0]).intersection(*rows)
    return replace(shape, declared=frozenset().union(*rows), required=required, closed=True, child=child)


def of_parts(kind: str, parts: Mapping[Any, Shape]) -> Shape:
    """An array or object with just these keys."""
    keys = frozenset(parts)
    child = cache(lambda key: either(list(parts.values())) if key is None else parts.get(key, NOTHING))
    return Shape(frozenset({kind}), declared=keys, required=keys, closed=True, child=child)


def of_elements(kind: str, element: Shape) -> Shape:
    return Shape(frozenset({kind}), child=lambda _: element)


def of_schema(schema: Any, root: Any = None, depth: int = 0) -> Shape:
    if not isinstance(schema, dict) or depth > _MOST_NESTED:
        return ANY
    root = schema if root is None or "$id" in schema else root
    parts = [_own_shape(schema, root), *(of_schema(part, root, depth + 1) for part in schema.get("allOf", []))]
    if "$ref" in schema:
        parts.append(of_schema(_follow(schema["$ref"], root), root, depth + 1))
    for keyword in ("anyOf", "oneOf"):
        if schema.get(keyword):
            parts.append(either([of_schema(part, root, depth + 1) for part in schema[keyword]]))
    return reduce(_both, parts)


def either(shapes: Sequence[Shape]) -> Shape:
    shapes = [shape for shape in dict.fromkeys(shapes) if shape.types]
    if len(shapes) < 2:
        return shapes[0] if shapes else NOTHING
    holders = [shape for shape in shapes if shape.types & COLLECTIONS] or [ANY]
    listed = [shape.options or (None,) for shape in shapes if shape.options or shape.types == {"null"}]
    is_listed = len(listed) == len(shapes) and sum(map(len, listed)) <= MOST_OPTIONS
    return Shape(
        _union(shape.types for shape in shapes),
        tuple(option for options in listed for option in options) if is_listed else (),
        is_listed and all(shape.is_enum or shape.types == {"null"} for shape in shapes),
        _union(shape.declared for shape in holders),
        frozenset.intersection(*(shape.required for shape in holders)),
        all(shape.closed for shape in holders),
        cache(lambda key: either([shape.child(key) for shape in holders if key is None or _may_have(shape, key)])),
        {kind: example for shape in shapes for kind, example in shape.stored.items()},
    )


def _may_have(shape: Shape, key: Any) -> bool:
    return key in shape.declared or not (shape.closed or (isinstance(key, str) and shape.types == {"array"}))


def _both(one: Shape, other: Shape) -> Shape:
    return Shape(
        one.types & other.types,
        one.options or other.options,
        one.is_enum or other.is_enum,
        one.declared | other.declared,
        one.required | other.required,
        one.closed or other.closed,
        cache(lambda key: _both(one.child(key), other.child(key))),
    )


def _own_shape(schema: dict[str, Any], root: Any) -> Shape:
    properties, required = schema.get("properties", {}), schema.get("required")
    further = None if "patternProperties" in schema else schema.get("additionalProperties")

    @cache
    def child(key: Any) -> Shape:
        if isinstance(key, str):
            return of_schema(properties.get(key, further), root)
        if type(key) is int and 0 <= key < len(schema.get("prefixItems", ())):
            return of_schema(schema["prefixItems"][key], root)
        return ANY if properties or "prefixItems" in schema else of_schema(schema.get("items", further), root)

    needed = frozenset(required if isinstance(required, list) else ())
    needed |= frozenset(range(min(int(schema.get("minItems", 0)), MOST_OPTIONS)))
    shape = Shape(declared=needed | set(properties), required=needed, closed=further is False, child=child)
    if named := schema.get("type"):
        names = [named] if isinstance(named, str) else named
        shape = replace(shape, types=frozenset("number" if name == "integer" else name for name in names))
    if enum := ([schema["const"]] if "const" in schema else schema.get("enum")):
        shape = replace(shape, options=tuple(enum), is_enum=True, types=shape.types & set(map(type_of, enum)))
    return shape


def _follow(pointer: str, root: Any) -> Any:
    start, *steps = unquote(pointer).split("/")
    found = root if start == "#" else None
    for step in steps:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def _union(sets: Iterable[frozenset[Any]]) -> frozenset[Any]:
    return frozenset().union(*sets)
