"""Which of Kernos's own files a call would reach, under whatever name."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from unicodedata import normalize

from kernos.api import Place


class OwnFiles:
    def __init__(
        self, files: Iterable[str | Path], unsearched: Iterable[str | Path] = (), globs: Iterable[tuple[Path, str]] = ()
    ) -> None:
        """`unsearched` are protected alike, but are too large to be searched for links: the cache is one.

        `globs`, each in a folder, match files that would become Kernos's own. No call may put one there.
        """
        self._globs = tuple(globs)
        self._awaited = {way for folder, glob in self._globs for way in _ways(folder, glob.split("/"))}
        named = {Path(file).absolute() for file in files}
        # A policy folder may link to files elsewhere, and a file may be named through a link that could be replaced.
        linked = {entry for path in named for entry in _below(path) if entry.is_symlink()}
        self._files, self._unsearched = named.copy(), tuple(unsearched)
        self._searched = {path.resolve() for path in named | linked}
        named |= {Path(file).absolute() for file in self._unsearched}
        self.paths = sorted(self._searched | {path.resolve() for path in named} | {*map(_unresolved, named)})
        self._inside = {_folded(str(path)): path.name for path in self.paths}
        self._above = {_folded(str(folder)): path.name for path in self.paths for folder in path.parents}
        self._prefixes = tuple(f"{path}/" for path in self._inside)
        self._known = {_identity(folder): str(folder) for path in self.paths for folder in (path, *path.parents)}
        self._known.pop(None, None)

    def plus(self, files: Iterable[str | Path]) -> "OwnFiles":
        return OwnFiles([*self._files, *more], self._unsearched, self._globs) if (more := list(files)) else self

    def reached_by(self, places: Iterable[Place]) -> tuple[str, ...]:
        """Their names, for the refusal's detail."""
        return tuple({name: None for place in places if (name := self._reached(place)) is not None})

    def _reached(self, place: Place) -> str | None:
        for path in {place.path, self._own_spelling(place.path)} if place.local else (place.path,):
            folded = _folded(path)
            if folded in self._inside or folded.startswith(self._prefixes):
                return path.rpartition("/")[2]
            if (place.tree or place.writes) and folded in self._above:
                return self._above[folded]
            if place.writes and any(_could_fill(folded, *way) for way in self._awaited):
                return path.rpartition("/")[2]
        return None

    def _own_spelling(self, path: str) -> str:
        """See through hard links and through folders that are mounted twice."""
        folder = path
        while folder:
            try:
                found = os.lstat(folder)
            except OSError:
                folder = folder.rpartition("/")[0]
                continue
            identity = (found.st_dev, found.st_ino)
            if found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
                own = (entry for root in self._searched for entry in (root, *_below(root)))
                if twin := next((entry for entry in own if _identity(entry) == identity), None):
                    return str(twin)
            known = self._known.get(identity)
            # The second look is for an inode number that has been freed and used again.
            if known == folder or (known and _identity(Path(known)) == identity):
                return known.rstrip("/") + path[len(folder) :]
            folder = folder.rpartition("/")[0]
        return path


def _ways(folder: Path, steps: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The glob, and what is left of it in each folder that a symlink on its way leads to."""
    for taken in range(len(steps)):
        for found in folder.glob("/".join(steps[:taken])) if taken else [folder]:
            if found == folder or found.resolve() != found:
                for name in (found, found.resolve()):
                    yield _folded(str(name)).rstrip("/") + "/", tuple(map(_folded, steps[taken:]))


def _could_fill(path: str, folder: str, steps: Sequence[str]) -> bool:
    """Whether the path matches, or is a folder on the way: one could be moved there with the file inside."""
    if not path.startswith(folder):
        return folder.startswith(path.rstrip("/") + "/")
    names = path[len(folder) :].split("/")
    for name, step in zip(names, steps, strict=False):
        if step == "**" or not fnmatchcase(name, step):
            return step == "**"
    return len(names) <= len(steps)


def _unresolved(path: Path) -> Path:
    return path.parent.resolve() / path.name if path.is_symlink() else path.resolve()


def _below(path: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(path):
        yield from (Path(folder, name) for name in (*folders, *files))


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = path.lstat()
        return found.st_dev, found.st_ino
    return None


def _folded(path: str) -> str:
    """Some file systems ignore letter case and the form of accents."""
    return normalize("NFC", path).casefold()
