"""Seeing that a file was saved. Polling works on every file system, and through symlinks that are swapped."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from kernos.config.includes import Include
from kernos.errors import ConfigError
from kernos.policy.sources import files_under

Version = tuple[int, int, int, int]
Snapshot = dict[Path | Include, dict[Path, Version]]


def version_of(file: Path) -> Version:
    found = file.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def snapshot(places: Iterable[Path | Include], counts: Callable[[Path], bool]) -> Snapshot:
    """The files that each place stands for. Those in a folder are left out unless one `counts`."""
    found: Snapshot = {}
    for place in places:
        versions = found[place] = {}
        with suppress(ConfigError, OSError):
            if isinstance(place, Include):
                files: Iterable[Path] = place.files()
            else:
                files = (file for file, _ in files_under(place) if file == place or counts(file))
            versions.update((file, version_of(file)) for file in files)
    return found
