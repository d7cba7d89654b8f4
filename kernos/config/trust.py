"""Which keys the files still list, when the configuration as a whole cannot be used.

The answer is used only to take trust away. What cannot be read, as in a half-saved file, counts as unchanged.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernos.config.includes import Files, Include
from kernos.documents import expand, parse_yaml
from kernos.errors import ConfigError

Documents = Mapping[Path, dict[str, Any]]


def read_leniently(top: Path, before: Documents) -> Documents:
    """Each file as it is now, with what it said `before` in the place of what cannot be read."""
    files = _LenientFiles(top, before)
    try:
        return files.read()
    except ConfigError:
        return {file: files.document(file) for file in before}


class _LenientFiles(Files):
    def __init__(self, top: Path, before: Documents) -> None:
        super().__init__(top)
        self._before = before

    def document(self, file: Path) -> dict[str, Any]:
        try:
            return super().document(file)
        except ConfigError:
            return self._before.get(file, {}) | dict(_readable_sections(file))

    def found(self, include: Include, where: str) -> list[Path]:
        try:
            return super().found(include, where)
        except ConfigError:
            earlier = [file for file in self._before if file.is_relative_to(include.folder)]
            return include.files() or earlier


def _readable_sections(file: Path) -> Iterator[tuple[str, Any]]:
    """A fault in one section does not hide another."""
    with suppress(OSError):
        for text in re.split(rb"(?m)^(?=\w)", file.read_bytes()):
            with suppress(ConfigError):
                if isinstance(section := parse_yaml(text, str(file)), dict):
                    yield from ((key, value) for key, value in section.items() if value is not None)


def listed_keys(documents: Documents, section: str | None = None) -> list[Path | str] | None:
    """Those under `keys`, at the top or in this section. None if no file has that list, as one is then cut short."""
    sections = {file: document.get(section) if section else document for file, document in documents.items()}
    stated = {file: each.get("keys") for file, each in sections.items() if isinstance(each, dict)}
    keys: list[Path | str] = []
    for file, entries in stated.items():
        for entry in entries if isinstance(entries, list) else [entries]:
            with suppress(ConfigError, RuntimeError):
                if isinstance(text := expand(entry, file, ("keys",)), str):
                    keys.append(text if "://" in text else file.parent / Path(text).expanduser())
    return keys if any(entries is not None for entries in stated.values()) else None
