"""Paths for a tool that Kernos does not run itself: the tool must read them as they were decided."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kernos.api import Place
from kernos.deadline import about_to_block
from kernos.errors import Refused
from kernos.tools.deriver import MAX_VALUES, Deriver
from kernos.tools.files.deriver import PathDeriver, resolve

if TYPE_CHECKING:
    from kernos.tools.files.floor import Floor


def anchor(
    floor: Callable[[], "Floor"],
    covers: Callable[[Collection[str]], bool],
    derivers: Iterable[Deriver],
    writes: bool,
    args: dict[str, Any],
) -> dict[str, Any]:
    """The arguments with each path absolute and resolved, to be decided and forwarded in that form.

    A tool has its own idea of where a relative path starts and of what `link/..` means. What cannot be resolved, would
    lose a protected name by it, or leads to scopes that `covers` denies, is left for the decision to refuse.
    """
    for deriver in derivers:
        if isinstance(deriver, PathDeriver):
            value = args.get(deriver.arg, deriver.default)
            if isinstance(value, str):
                args = {**args, deriver.arg: _resolved(floor, covers, deriver, value, writes)}
            elif isinstance(value, list) and len(value) <= MAX_VALUES:
                args = {**args, deriver.arg: [_resolved(floor, covers, deriver, item, writes) for item in value]}
    return args


def _resolved(
    floor: Callable[[], "Floor"],
    covers: Callable[[Collection[str]], bool],
    deriver: PathDeriver,
    path: Any,
    writes: bool,
) -> Any:
    if isinstance(path, str):
        with suppress(Refused):
            if not deriver.resolve:
                return deriver.reach(path, writes).targets[0]
            about_to_block()
            # From here on a refusal gives the same as a path out of reach, so that the two cannot be told apart.
            path = deriver.absolute(path)
            found = resolve(path)
            if found.spellings and floor().among([Place(name, False, writes) for name in found.spellings]):
                return path
            # Told to delete or rename a symlink, a tool must not be handed its target.
            real = found.link if found.link and writes and deriver.extent != "directory" else found.path
            if real == path or covers((reach := deriver.reach(path, writes)).scopes + reach.link_scopes):
                return real
    return path
