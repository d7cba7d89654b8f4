"""What a JSON Schema makes certain about a value. A keyword that is not understood makes nothing certain."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any
from urllib.parse import unquote

TYPES = ("null", "boolean", "number", "string", "array", "object", "set")
"""In the order in which Rego sorts them."""
COLLECTIONS = frozenset({"array", "object", "set"})
_MOST_NESTED = 16


class Members(tuple[Any, ...]):
    """A constant Rego set. Its members may be objects, which a Python set cannot hold."""


@dataclass(frozen=True, eq=False)
class Shape:
    types: frozenset[str] = frozenset(TYPES)
    enum: tuple[Any, ...] | None = None
    declared: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()
    closed: bool = False
    """It has no keys but those declared."""
    child: Callable[[str | None], "Shape"] = lambda _: ANY
    """The shape under a key; for None, that of any element."""


ANY: Shape = Shape()


@cache
def of_type(*types: str) -> Shape:
    return Shape(frozenset(types))


def type_of(constant: Any) -> str:
    kinds = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object", Members: "set"}
    return kinds.get(type(constant), "number")


def of_schema(schema: Any, root: Any = None, depth: int = 0) -> Shape:
    if not isinstance(schema, dict) or depth > _MOST_NESTED:
        return ANY
    root = schema if root is None else root
    parts = [_own_shape(schema, root), *(of_schema(part, root, depth + 1) for part in schema.get("allOf", []))]
    if "$ref" in schema:
        parts.append(of_schema(_follow(schema["$ref"], root), root, depth + 1))
    for keyword in ("anyOf", "oneOf"):
        if schema.get(keyword):
            parts.append(either([of_schema(part, root, depth + 1) for part in schema[keyword]]))
    return reduce(_both, parts)


def either(shapes: Sequence[Shape]) -> Shape:
    objects = [shape for shape in shapes if "object" in shape.types] or [ANY]
    holders = [shape for shape in shapes if shape.types & COLLECTIONS] or [ANY]
    listed = [shape.enum or (None,) for shape in shapes if shape.enum or shape.types == {"null"}]
    return Shape(
        _union(shape.types for shape in shapes),
        sum(listed, ()) if len(listed) == len(shapes) else None,
        _union(shape.declared for shape in objects),
        frozenset.intersection(*(shape.required for shape in objects)),
        all(shape.closed for shape in objects),
        cache(lambda key: either([shape.child(key) for shape in (holders if key is None else objects)])),
    )


def _both(one: Shape, other: Shape) -> Shape:
    return Shape(
        one.types & other.types,
        one.enum or other.enum,
        one.declared | other.declared,
        one.required | other.required,
        one.closed or other.closed,
        cache(lambda key: _both(one.child(key), other.child(key))),
    )


def _own_shape(schema: dict[str, Any], root: Any) -> Shape:
    properties, required = schema.get("properties", {}), schema.get("required")
    further = None if "patternProperties" in schema else schema.get("additionalProperties")

    @cache
    def child(key: str | None) -> Shape:
        if key is not None:
            return of_schema(properties.get(key, further), root)
        return ANY if properties or "prefixItems" in schema else of_schema(schema.get("items", further), root)

    needed = frozenset(required if isinstance(required, list) else ())
    shape = Shape(declared=needed | set(properties), required=needed, closed=further is False, child=child)
    if named := schema.get("type"):
        names = [named] if isinstance(named, str) else named
        shape = replace(shape, types=frozenset("number" if name == "integer" else name for name in names))
    if enum := ([schema["const"]] if "const" in schema else schema.get("enum")):
        shape = replace(shape, enum=tuple(enum), types=shape.types & set(map(type_of, enum)))
    return shape


def _follow(pointer: str, root: Any) -> Any:
    start, *steps = unquote(pointer).split("/")
    found = root if start == "#" else None
    for step in steps:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*sets)
