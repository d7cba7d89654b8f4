"""Waiting for an author to save a file. Polling works on every file system, and policy folders are small."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernos.errors import ConfigError
from kernos.policy.sources import files_under

_PAUSE = 0.3
_WATCHED = (".rego", ".yaml", ".yml", ".json")

Snapshot = dict[Path, tuple[int, int, int]]


def snapshot(paths: Iterable[Path]) -> Snapshot:
    versions = {}
    for path in paths:
        with suppress(ConfigError, OSError):
            for file, _ in files_under(path):
                if file == path or file.suffix.lower() in _WATCHED:
                    found = file.stat()
                    versions[file] = (found.st_ino, found.st_size, found.st_mtime_ns)
    return versions


def wait_for_change(paths: list[Path], before: Snapshot) -> None:
    while snapshot(paths) == before:
        time.sleep(_PAUSE)
