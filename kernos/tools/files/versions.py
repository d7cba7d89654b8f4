"""Telling whether files are still as somebody saw them."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from kernos import deadline
from kernos.api import Place, WrittenFile
from kernos.documents import digest, to_json

_NO_FILES = digest(b"[]")[:32]
_MOST_WRITTEN = 20


def file_versions(places: Sequence[Place]) -> str:
    """Changes whenever one of these files is written, replaced, made or removed."""
    versions = []
    for place in places:
        with suppress(OSError):
            if place.local and stat.S_ISREG((found := os.lstat(place.path)).st_mode):
                versions.append(_version(place.path, found))
    return digest(to_json(versions))[:32] if versions else _NO_FILES


def _version(path: str, found: os.stat_result) -> tuple[object, ...]:
    return path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _stamp(path: str, found: os.stat_result) -> str:
    return digest(to_json(_version(path, found)))[:32]


def written_files(places: Sequence[Place]) -> tuple[WrittenFile, ...]:
    """The files among these places that would be overwritten or made, each under its real name."""
    paths = list(dict.fromkeys(place.path for place in places if place.local and place.writes and not place.tree))
    if paths:
        deadline.about_to_block()
    files = []
    for path in (path for path in paths[:_MOST_WRITTEN] if os.path.realpath(path) == path):
        try:
            if stat.S_ISREG((found := os.lstat(path)).st_mode):
                files.append(WrittenFile(path, found.st_size, _stamp(path, found)))
        except FileNotFoundError:
            files.append(WrittenFile(path, None, _NO_FILES))
        except OSError:
            continue
    return tuple(files)


def content_as_held(file: WrittenFile) -> bytes | None:
    """None unless the path still leads to the very file that was decided on, unchanged and with no other name."""

    def is_as_held(found: os.stat_result) -> bool:
        return found.st_nlink == 1 and _stamp(file.path, found) == file.version

    with suppress(OSError):
        if is_as_held(os.lstat(file.path)):
            with os.fdopen(os.open(file.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as opened:
                content = opened.read(file.size)
                return content if is_as_held(os.fstat(opened.fileno())) else None
    return None
