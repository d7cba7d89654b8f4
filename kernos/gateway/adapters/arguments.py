"""The arguments of a model's call as its function will get them, so that what is decided is what runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernos.api import ToolView, check_optional
from kernos.errors import Refused
from kernos.tools.schema import compile_schema


def completed(view: ToolView, schema: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    """With their defaults. They must fit the function's `schema`: an SDK would turn "false" into False afterwards."""
    if properties := schema.get("properties", {}):
        check_optional(view.id, view.optional, properties)
    defaults = {name: its["default"] for name, its in properties.items() if isinstance(its, dict) and "default" in its}
    stated = {name: value for name, value in args.items() if value is not None or defaults.get(name, ...) is not None}
    fits, known = compile_schema({**schema, "required": []}), {*_names(schema), *_names(view.args)}
    is_closed = known or "properties" in schema or "properties" in (view.args or {})
    if is_closed and (unknown := stated.keys() - known):
        takes = ", ".join(sorted(known))[:500] or "none"
        raise Refused("args_invalid", f"the tool has no argument {min(unknown)[:80]!r}; it takes {takes}")
    fits(stated)
    return defaults | args


def _names(schema: Any) -> Iterator[str]:
    if isinstance(schema, Mapping):
        yield from schema.get("properties", ())
        for choice in ("allOf", "anyOf", "oneOf"):
            for branch in schema.get(choice, ()):
                yield from _names(branch)
