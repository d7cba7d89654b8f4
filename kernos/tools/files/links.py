"""The protected names that symlinks give to files elsewhere, as `.ssh -> dotfiles/ssh` does.

Links are looked for in the home folder, in and below each tool's root, and in every folder above a path. Rego says
under which names, and whether the name that a link gives is protected.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from time import monotonic
from typing import NamedTuple

from kernos import deadline
from kernos.api import Place
from kernos.tools.deriver import Underivable
from kernos.tools.files.way import Unfollowable, follow, readable

LOOK_AGAIN = 1.0
"""Seconds for which a new link may go unseen, unless it is directly in the home folder or a root. No call makes one."""
_DEPTH = 2
"""Inside a protected folder: `.config/systemd/user/backup.service`."""
_LARGE, _MOST_FOLDERS, _MOST_BELOW_A_ROOT = 500, 16384, 20_000
_COST_OF_A_FOLDER = 10
"""In entries."""
_ABSENT = (FileNotFoundError, NotADirectoryError, PermissionError)


class Link(NamedTuple):
    name: str
    target: str
    """Folded, and with a closing slash."""


class _Seen(NamedTuple):
    until: float
    links: tuple[Link, ...]
    """Those found from this folder, and from each above it."""
    changed: int | None
    """None for a large folder."""


class Links:
    def __init__(self, roots: Iterable[str | os.PathLike[str]]) -> None:
        self._roots = {os.path.realpath(folder) for folder in roots}
        self._bases = {os.path.realpath(os.path.expanduser("~")), *self._roots}  # noqa: PTH111
        self._deeper: dict[str, tuple[float, tuple[Link, ...]]] = {}
        self._by_name: tuple[str, ...] = ()
        self._seen: dict[str, _Seen] = {}
        self._large: dict[str, tuple[float, list[os.DirEntry[str]]]] = {}

    def names_for(self, places: Sequence[Place], by_name: tuple[str, ...]) -> list[tuple[Place, Place]]:
        """Each place with a name that a link gives to it, or to a part of its tree."""
        if not (places := [place for place in places if place.local]):
            return []
        if by_name != self._by_name or len(self._seen) > _MOST_FOLDERS:
            self._by_name, self._seen, self._large, self._deeper = by_name, {}, {}, {}
        links: set[Link] = set()
        try:
            for base in self._bases:
                if (seen := self._from(base)).changed is not None and seen.changed != _changed(base):
                    self._seen.pop(base, None)
                    seen = self._from(base)
                links.update(seen.links)
            for root in self._roots:
                links.update(self._below(root))
            for place in places:
                links.update(self._from(place.path if place.tree else _above(place.path)).links)
        except OSError as error:
            raise Underivable(f"a folder cannot be checked for protected links: {error.strerror}") from None
        return sorted({(place, name) for place in places for name in _names(place, links)}) if links else []

    def _from(self, folder: str) -> _Seen:
        now, unseen = monotonic(), []
        while (seen := self._seen.get(folder)) is None or seen.until <= now:
            unseen.append(folder)
            if folder == "/":
                seen = _Seen(now + LOOK_AGAIN, (), None)
                break
            folder = _above(folder)
        for folder in reversed(unseen):
            changed = _changed(folder)
            links = (*seen.links, *_search(self._entries(folder, now), self._by_name))
            seen = self._seen[folder] = _Seen(seen.until, links, None if folder in self._large else changed)
        return seen

    def _below(self, root: str) -> tuple[Link, ...]:
        """The upper levels come first. As with a large folder, the more there is, the less often it is searched."""
        until, links = self._deeper.get(root, (0, ()))
        if until <= (now := monotonic()):
            folders, size, found = [root], 0, list[Link]()
            for folder in folders:
                # One folder that cannot be listed must not close every file of every tool.
                with suppress(OSError):
                    entries = _listing(folder)
                    size += len(entries)
                    found += _search(entries, self._by_name)
                    folders += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
                if (size := size + _COST_OF_A_FOLDER) > _MOST_BELOW_A_ROOT:
                    break
            links = tuple(found)
            self._deeper[root] = (now + LOOK_AGAIN * max(1, size / _LARGE), links)
        return links

    def _entries(self, folder: str, now: float) -> list[os.DirEntry[str]]:
        """The larger a folder, the less often it is listed, so that none takes a noticeable share of the time."""
        until, entries = self._large.get(folder, (now, []))
        if until <= now:
            self._large.pop(folder, None)
            if (size := len(entries := _listing(folder))) > _LARGE:
                entries = _among(entries, self._by_name)
                self._large[folder] = (now + LOOK_AGAIN * size / _LARGE, entries)
        return entries


def _above(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def _changed(folder: str) -> int:
    try:
        return os.stat(folder).st_ctime_ns  # noqa: PTH116
    except _ABSENT:
        return 0


def _names(place: Place, links: Iterable[Link]) -> Iterator[Place]:
    path = _folded(place.path)
    for name, target in links:
        if path.startswith(target):
            yield place._replace(path="/".join([name, *place.path.split("/")[target.count("/") :]]))
        elif place.tree and target.startswith(path):
            yield place._replace(path=name)


def _search(entries: list[os.DirEntry[str]], wanted: tuple[str, ...], depth: int = 0) -> Iterator[Link]:
    """`wanted` is what is left of the floor's entries at this folder; `depth` is how far to look whatever the names."""
    for entry in entries if depth else _among(entries, wanted):
        name = _folded(entry.name)
        if entry.is_symlink():
            links = _links(entry.path)
            if not links:
                continue
            yield from links
        rest = tuple(each[len(name) :] for each in wanted if each.startswith(name))
        below = _DEPTH if name.startswith(wanted) else max(depth - 1, 0)
        if (rest or below) and entry.is_dir():
            yield from _search(_listing(entry.path), tuple(filter(None, rest)), below)


def _among(entries: list[os.DirEntry[str]], wanted: tuple[str, ...]) -> list[os.DirEntry[str]]:
    firsts = _firsts(wanted)
    return [entry for entry in entries if _folded(entry.name).startswith(firsts)]


@lru_cache(256)
def _firsts(wanted: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({"".join(entry.partition("/")[:2]) for entry in wanted})


def _links(name: str) -> list[Link]:
    """One for each name of the target, since whoever replaces a link further on redirects this one."""
    with suppress(Unfollowable):
        found = follow(name)
        # A link to /dev/null turns a file off, and one to a folder above it is a way back. Neither stands for a file.
        if found.path != os.devnull and not _folded(name).startswith(_folded(found.path)):
            return [Link(readable(name), _folded(path)) for path in (*found.spellings[1:], found.path)]
    return []


def _listing(folder: str) -> list[os.DirEntry[str]]:
    deadline.check()
    with suppress(*_ABSENT), os.scandir(folder) as entries:
        return list(entries)
    return []


def _folded(path: str) -> str:
    return f"{path.rstrip('/').casefold()}/"
