"""Arguments for a tool that Kernos does not run itself: the tool must read them as they were decided."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from kernos.api import ToolView
from kernos.api import usual_names as usual_names
from kernos.errors import Refused
from kernos.tools.deriver import Underivable
from kernos.tools.schema import compile_schema

if TYPE_CHECKING:
    from kernos.tools.spec import ToolSpec


def refuse_lookalikes(paths: Iterable[str]) -> None:
    """Some tools, missing a name, open one that differs only in how its accents are encoded."""
    for path in map(os.path.realpath, paths):
        if path.isascii() or os.path.lexists(path):
            continue
        missing = Path(path)
        while not os.path.lexists(missing.parent):
            missing = missing.parent
        with suppress(OSError):
            if normalize("NFC", missing.name) in (normalize("NFC", entry.name) for entry in missing.parent.iterdir()):
                raise Underivable("the path spells an existing name in another Unicode form; copy it from a listing")


def known_arguments(schema: dict[str, Any], spec: "ToolSpec | ToolView") -> set[str] | None:
    """Those that the tool's own schema or `args` names. None if both leave the arguments open."""
    known = {*argument_names(schema), *argument_names(spec.args)}
    return known if known or "properties" in schema or "properties" in (spec.args or {}) else None


def closed_check(schema: dict[str, Any], spec: "ToolSpec | ToolView") -> Callable[[dict[str, Any]], None]:
    """Refuses what does not fit the tool's own schema, and any argument that is not a known one."""
    fits, known = compile_schema(schema), known_arguments(schema, spec)

    def check(args: dict[str, Any]) -> None:
        if known is not None and (unknown := args.keys() - known):
            takes = ", ".join(sorted(known))[:500] or "none"
            raise Refused("args_invalid", f"the tool has no argument {min(unknown)[:80]!r}; it takes {takes}")
        fits(args)

    return check


def argument_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, Mapping):
        yield from schema.get("properties", ())
        for choice in ("allOf", "anyOf", "oneOf"):
            for branch in schema.get(choice, ()):
                yield from argument_names(branch)
