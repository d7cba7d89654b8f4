"""`include`: a configuration in several files. No file can replace what another says."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kernos.documents import expand, read_mapping
from kernos.errors import ConfigError

MAX_FILES, MAX_DEPTH = 1000, 20


class Include(NamedTuple):
    """One entry of `include`."""

    folder: Path
    """Where its first wildcard is, or else its file."""
    pattern: str

    def files(self) -> list[Path]:
        if not self.has_wildcard:
            return [self.folder / self.pattern]
        # Windows saves `Finance.YAML`.
        pattern = re.sub(
            r"(?i)\.(ya?ml)$", lambda end: "." + "".join(f"[{c}{c.swapcase()}]" for c in end[1]), self.pattern
        )
        names = glob.glob(pattern, root_dir=self.folder, recursive=True)  # noqa: PTH207 - Path.glob takes hidden files
        return [file for name in sorted(names) if not (file := self.folder / name).is_dir()]

    @property
    def has_wildcard(self) -> bool:
        return _is_wild(self.pattern)


class Files:
    """Reads a configuration's files. After a fault too, `includes` holds all that it has looked for."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self.includes: list[Include] = []

    def read(self, document: dict[str, Any] | None = None) -> dict[Path, dict[str, Any]]:
        """Each file before those that it includes, and once. `document` stands in for the top file's content."""
        documents: dict[Path, dict[str, Any]] = {}
        seen: set[Path] = set()

        def visit(file: Path, document: dict[str, Any], above: tuple[Path, ...]) -> None:
            seen.add(_real(file))
            documents[file], chain = document, (*above, file)
            if len(documents) > MAX_FILES or len(above) > MAX_DEPTH:
                raise ConfigError(f"{file}: includes are limited to {MAX_FILES:,} files, {MAX_DEPTH} deep")
            for include, other in self._included(file, document.get("include")):
                if _real(other) not in seen:
                    visit(other, self.document(other), chain)
                elif not include.has_wildcard and _real(other) in map(_real, chain):
                    circle = " includes ".join(map(str, (*chain, other)))
                    raise ConfigError(f"{file}: include: a cycle, as {circle}; remove one of these")

        visit(self.top, self.document(self.top) if document is None else document, ())
        return documents

    def _included(self, file: Path, entries: Any) -> Iterator[tuple[Include, Path]]:
        entries = [] if entries is None else [entries] if isinstance(entries, str) else entries
        if not isinstance(entries, list) or not all(isinstance(entry, str) and entry for entry in entries):
            raise ConfigError(f"{file}: include: expected a list of files or patterns, such as [teams/*.yaml]")
        for entry in expand(entries, file, ("include",)):
            if "://" in entry:
                raise ConfigError(f"{file}: include: expected files, and no URL")
            parts = Path(entry).expanduser().parts or (".",)
            at = next((at for at, part in enumerate(parts) if _is_wild(part)), len(parts) - 1)
            self.includes.append(include := Include(file.absolute().parent.joinpath(*parts[:at]), "/".join(parts[at:])))
            yield from ((include, other) for other in self.found(include, f"{file}: include: {entry}"))

    def document(self, file: Path) -> dict[str, Any]:
        return read_mapping(file)

    def found(self, include: Include, where: str) -> list[Path]:
        found = include.files()
        if not include.has_wildcard and not found[0].is_file():
            raise ConfigError(f"{where} is no file; for a folder, write FOLDER/*.yaml")
        # A mistyped pattern would drop a team's rules in silence. A folder may still wait for its first file.
        if not found and (not include.folder.is_dir() or Include(include.folder, "**/*.y*ml").files()):
            raise ConfigError(f"{where} matches no file; correct it or remove it")
        return found


def merged(parts: Mapping[Path, Mapping[str, Any]]) -> dict[str, Any]:
    """Lists are joined, and so are sections of names. All else is given in one file only."""
    whole: dict[str, Any] = {}
    owners: dict[tuple[str, ...], Path] = {}

    def add(into: dict[str, Any], more: Mapping[str, Any], file: Path, above: tuple[str, ...]) -> None:
        for key, value in more.items():
            place = (*above, key)
            owner = owners.setdefault(place, file)
            if isinstance(value, dict) and isinstance(into.get(key, {}), dict) and (not above or above[0] == "data"):
                add(into.setdefault(key, {}), value, file, place)
            elif isinstance(value, tuple) and not above:
                into[key] = tuple(dict.fromkeys([*into.get(key, ()), *value]))
            elif key in into:
                raise ConfigError(f"{'.'.join(map(str, place))} is defined in both {owner} and {file}; keep one")
            else:
                into[key] = value

    for file, part in parts.items():
        add(whole, part, file, ())
    return whole


def _is_wild(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _real(file: Path) -> Path:
    return Path(os.path.realpath(file))
