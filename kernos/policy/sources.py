"""Finding Rego on disk: Kernos's own, and the user's."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kernos.errors import ConfigError

CORE = Path(__file__).parent / "rego"
_FIXTURES = "kernos/testing"
DATA_FILES = ("data.json", "data.yaml", "data.yml")
_LITTER = ("._", ".#")
"""What macOS and Emacs leave beside a file."""
_DECIDING_RULE = re.compile(
    r"^(?:[ \t]*(?:deny|require_approval|warn)\s+(?:contains|if)\b|(?:deny|require_approval|warn)\s*(?::?=[^=]|\[))",
    re.MULTILINE,
)


class Source(NamedTuple):
    """One Rego file."""

    path: str
    """Its place in a bundle: unique, and the same on every machine."""
    text: str
    origin: str
    """The file name to show to a person."""
    builtin: bool
    """It is Kernos's own core or reference Rego."""


def core_sources() -> list[Source]:
    """The core rules and the reference policies."""
    return _own_sources(fixtures=False)


def fixture_sources() -> list[Source]:
    """The package `kernos.testing`, for authors' tests."""
    return _own_sources(fixtures=True)


def read_sources(paths: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """The Rego in these files and folders, without its tests."""
    sources = []
    for source in _user_sources(paths):
        if not _is_test(source):
            sources.append(source)
        elif hidden := _DECIDING_RULE.search(source.text):
            line = source.text.count("\n", 0, hidden.start()) + 1
            raise ConfigError(
                f"{source.origin}:{line}: this rule would never be enforced, because a *_test.rego file is loaded "
                "only for tests; move the rule to another file, or rename this one"
            )
    return sources


def read_tests(paths: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """The `*_test.rego` files in these files and folders."""
    return [source for source in _user_sources(paths) if _is_test(source)]


def _own_sources(*, fixtures: bool) -> list[Source]:
    return [
        Source(f"core/{place}", read_text(file), f"kernos/policy/rego/{place}", True)
        for file, place in files_under(CORE)
        if place.suffix == ".rego" and place.is_relative_to(_FIXTURES) == fixtures
    ]


def _user_sources(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Source]:
    seen: set[str] = set()
    taken: set[str] = set()
    for root in map(Path, paths):
        for file, place in files_under(root):
            named = file == root and file.name.lower() not in DATA_FILES
            if not (named or place.suffix.lower() == ".rego") or (real := os.path.realpath(file)) in seen:
                continue
            seen.add(real)
            stem = re.sub(r"(?i)_test$", "_test", str(place.with_suffix("")))
            path, copy = f"policies/{stem}.rego", 1
            while path.casefold() in taken:
                copy += 1
                path = f"policies-{copy}/{stem}.rego"
            taken.add(path.casefold())
            yield Source(path, read_text(file), str(file), False)


def _is_test(source: Source) -> bool:
    return source.path.endswith("_test.rego")


def files_under(root: Path) -> Iterator[tuple[Path, PurePosixPath]]:
    """Each file at or below `root`, in a fixed order, with its place under it."""
    try:
        if root.is_dir():
            yield from _descend(root, PurePosixPath(), frozenset())
        else:
            root.stat()
            yield root, PurePosixPath(root.name)
    except OSError as error:
        raise ConfigError(
            f"cannot read policies from {error.filename}: {error.strerror}; create it or correct the path"
        ) from None


def _descend(folder: Path, place: PurePosixPath, above: frozenset[str]) -> Iterator[tuple[Path, PurePosixPath]]:
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in sorted(folder.iterdir()):
        if entry.is_dir():
            # A hidden folder holds another program's files, or a ConfigMap's second copy of its own.
            if not entry.name.startswith("."):
                yield from _descend(entry, place / entry.name, above | {real})
        elif not entry.name.startswith(_LITTER):
            entry.stat()  # A dangling link may have been a whole folder of policies.
            yield entry, place / entry.name


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: is not UTF-8 text; save it as UTF-8") from None
