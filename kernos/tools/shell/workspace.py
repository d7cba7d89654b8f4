"""`from: workspace`: the files that a coding agent's shell text or search names, for a tool that no sandbox holds.

This is what the text shows, and not all that its programs could do. A repository is searched and cleaned whatever
it holds, unless a search would show a line of a protected file.
"""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field

from kernos import deadline
from kernos.api import Place, Reach
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.settings import LocalPath
from kernos.tools.deriver import Deriver, Underivable, combined
from kernos.tools.files.deriver import MAX_PATH, PATH_SCOPE, resolve, with_aliases
from kernos.tools.files.mounts import within
from kernos.tools.files.way import Resolved, readable
from kernos.tools.shell.deriver import program_scopes
from kernos.tools.shell.operands import UNKNOWN, Action, Touch
from kernos.tools.shell.searching import Search

ANYWHERE = f"{PATH_SCOPE}*"
"""The scope of a write whose place the text does not fix."""
_STREAM = re.compile(r"/dev/(?:null|zero|u?random|tty|std(?:in|out|err)|fd/\d+)")
_READING = ("look", "read", "search")
_PLAIN_MATCHES = 64
"""So many of a glob's plain files stand for the rest of their folder."""


class WorkspaceDeriver(Deriver):
    arg: str
    root: LocalPath
    """The repository. A call starts there unless it has a `cwd`."""
    extent: Literal["command", "search", "read", "write"] = Field("command", alias="as")

    def needs(self) -> dict[str, dict[str, Any]]:
        return {self.arg: {"type": "string" if self.extent == "command" else ["string", "array"]}}

    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        from kernos.tools.shell.commands import of_text
        from kernos.tools.shell.tracing import Trace

        given, cwd, root = args.get(self.arg), args.get("cwd", "."), os.path.realpath(self.root)
        texts = given if self.extent != "command" and isinstance(given, list) and given else [given]
        if not all(isinstance(each, str) and each.strip() and "\0" not in each for each in (*texts, cwd)):
            raise Refused("args_invalid", f"{self.arg!r} and 'cwd' must be texts, not empty and without a NUL")
        text, cwd = str(given), os.path.join(root, cwd)  # noqa: PTH118
        if self.extent != "command":
            search = _search_of(args) if self.extent == "search" else None
            touches = [Touch(self.extent, str(path), search=search) for path in texts]
            return combined([Reach(), *(each for touch in touches for each in _reaches(touch, cwd, root))])
        commands = of_text(text, with_constants=True)
        reaches = [Reach(program_scopes(commands), commands=commands)]
        for touch, folder in Trace(text, os.path.normpath(cwd), root, tempfile.gettempdir()).touches:
            reaches += _reaches(touch, folder, root)
        return combined(reaches)


def _search_of(args: Mapping[str, Any]) -> Search | None:
    """The hosts' search tools are ripgrep, with hidden files."""
    if args.get("output_mode") in ("files_with_matches", "count") or args.get("type") not in (None, "", "sh"):
        return None
    globs = re.findall(r"(?:\{[^}]*\}|[^\s,])+", str(args.get("glob") or ""))
    return Search("(?i)" * bool(args.get("-i")) + str(args.get("pattern") or ""), tuple(globs), skips_ignored=True)


def _reaches(touch: Touch, folder: str, root: str) -> Iterator[Reach]:
    deadline.check()
    path = os.path.expanduser(touch.path)  # noqa: PTH111
    if not path or "\0" in path or _STREAM.fullmatch(path) or (touch.action in _READING and len(path) > MAX_PATH):
        return
    is_relative = not path.startswith(("/", UNKNOWN))
    whole = f"{folder}/{path}" if is_relative else path
    if whole.startswith(UNKNOWN):
        # Wherever it is, some names are protected.
        writes = touch.action not in _READING
        places = (Place(f"/{_shown(whole)}", False, writes, False),) if _has_hidden_name(whole, root) else ()
        yield Reach((ANYWHERE,), (ANYWHERE,), places=places) if writes else Reach(places=places)
        return
    for match in _matches(whole):
        if touch.inside and (os.path.isdir(match) or match.endswith(("/", UNKNOWN))):  # noqa: PTH112
            match = f"{match}/{touch.inside}"
        # Most words are no files, and some are passwords, which must not come into a record as paths.
        if touch.action not in _READING or os.path.lexists(match) or _has_hidden_name(touch.path, root):
            yield from _reach(touch.action, _shown(match), root)
        if touch.search:
            yield Reach(
                places=tuple(Place(readable(os.path.realpath(f)), False, False) for f in touch.search.shows(match))
            )


def _matches(pattern: str) -> list[str]:
    """The files of a glob. One that has none is passed on as it is, by the shell too."""
    if not re.search(r"[*?[]", pattern) or os.path.lexists(pattern):
        return [pattern]
    found: list[str] = []
    plain: dict[str, int] = {}
    for match in glob.iglob(pattern):  # noqa: PTH207
        deadline.check()
        folder, _, name = match.rstrip("/").rpartition("/")
        plain[folder] = plain.get(folder, 0) + 1
        if plain[folder] <= _PLAIN_MATCHES or name.startswith(".") or os.path.islink(match):  # noqa: PTH114
            found.append(readable(match))
    return sorted(found) or [pattern.replace("*", UNKNOWN) if pattern.endswith("*") else pattern]


def _reach(action: Action, path: str, root: str) -> Iterator[Reach]:
    writes = action not in _READING
    found = _followed(path, action)
    if action == "look" and not found.is_folder:
        return
    is_tree = action in ("search", "fill", "move", "delete") and (found.is_folder or not os.path.lexists(found.path))
    folder = found.path if found.is_folder and action not in ("link", "move") else found.path.rpartition("/")[0]
    scope = PATH_SCOPE + (folder or "/")
    if (action == "delete" and is_tree) or (action in ("search", "move") and found.is_folder):
        scope = f"{PATH_SCOPE}{found.path.rstrip('/')}/*"
    # Kernos may be installed in the repository, and has sockets in the temporary folder. Both stay open as a whole.
    is_open = found.path in (root, *map(os.path.realpath, ("/tmp", tempfile.gettempdir())))
    if is_open and action in ("search", "write", "fill"):
        found, is_tree = Resolved(f"{found.path}/{_shown(UNKNOWN)}"), False
    places = [
        *with_aliases(Place(found.path, False, writes)),
        *(Place(name, False, writes) for name in found.spellings),
    ]
    if is_tree and (writes or not within(found.path, root)):
        places.append(Place(found.path, True, writes, local=False))
    yield Reach((scope,), (scope,) if writes else (), (found.path,), tuple(places))


def _followed(path: str, action: Action) -> Resolved:
    folder, _, name = path.rpartition("/")
    try:
        if action in ("link", "move", "delete") and name and os.path.islink(path):  # noqa: PTH114
            return Resolved(f"{resolve(folder).path.rstrip('/')}/{name}")
        return resolve(path)
    except Underivable:
        if action not in _READING:
            raise
        return Resolved(os.path.normpath(path))


def _has_hidden_name(path: str, root: str) -> bool:
    """A word with a space is taken for a sentence, unless that is in the name of the repository or the home folder."""
    path = path.removeprefix(root).removeprefix(os.path.expanduser("~"))  # noqa: PTH111
    return bool(re.search(r"(?:^|/)\.[\w-]+(?:[./]|$)", path)) and not re.search(r"\s", path)


def _shown(path: str) -> str:
    return re.sub(f"{UNKNOWN}+", "…", path)
