"""Arguments for a tool that Kernos does not run itself: the tool must read them as they were decided."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from unicodedata import normalize

from kernos.api import Place, Reach
from kernos.deadline import about_to_block
from kernos.errors import Refused
from kernos.interface import Api
from kernos.tools.deriver import MAX_VALUES, Underivable
from kernos.tools.files.deriver import PathDeriver, resolve
from kernos.tools.schema import compile_schema
from kernos.tools.spec import ToolSpec


def usual_names(tool: str) -> tuple[str, str, str]:
    """What a server or an SDK may call `payments.issue`: `issue`, `payments.issue` or `payments_issue`."""
    return tool.partition(".")[2], tool, tool.replace(".", "_")


def anchored(kernel: Api, spec: ToolSpec, args: dict[str, Any]) -> dict[str, Any]:
    """The arguments with each path absolute and resolved, to be decided and forwarded in that form.

    A tool has its own idea of where a relative path starts and of what `link/..` means. What cannot be resolved, or
    would lose a protected name by it, is left for the decision to refuse.
    """
    for deriver in spec.scopes:
        if isinstance(deriver, PathDeriver):
            value = args.get(deriver.arg, deriver.default)
            if isinstance(value, str):
                args = {**args, deriver.arg: _resolved(kernel, deriver, value, spec.writes)}
            elif isinstance(value, list) and len(value) <= MAX_VALUES:
                args = {**args, deriver.arg: [_resolved(kernel, deriver, item, spec.writes) for item in value]}
    return args


def _resolved(kernel: Api, deriver: PathDeriver, path: Any, writes: bool) -> Any:
    if isinstance(path, str):
        with suppress(Refused):
            if not deriver.resolve:
                return deriver.reach(path, writes).targets[0]
            about_to_block()
            found = resolve(deriver.absolute(path))
            if found.spellings and kernel.floor().among([Place(name, False, writes) for name in found.spellings]):
                return deriver.absolute(path)
            # Told to delete or rename a symlink, a tool must not be handed its target.
            return found.link if found.link and writes and deriver.extent != "directory" else found.path
    return path


def refuse_lookalikes(reach: Reach) -> None:
    """Some tools, missing a name, open one that differs only in how its accents are encoded."""
    for place in reach.places:
        if place.path.isascii() or not place.local or os.path.lexists(place.path):
            continue
        missing = Path(place.path)
        while not os.path.lexists(missing.parent):
            missing = missing.parent
        with suppress(OSError):
            if normalize("NFC", missing.name) in (normalize("NFC", entry.name) for entry in missing.parent.iterdir()):
                raise Underivable("the path spells an existing name in another Unicode form; copy it from a listing")


def known_arguments(schema: dict[str, Any], spec: ToolSpec) -> set[str] | None:
    """Those that the tool's own schema or `args` names. None if both leave the arguments open."""
    known = {*argument_names(schema), *argument_names(spec.args)}
    return known if known or "properties" in schema or "properties" in (spec.args or {}) else None


def closed_check(schema: dict[str, Any], spec: ToolSpec) -> Callable[[dict[str, Any]], None]:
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
