"""Telling whether files are still as somebody saw them."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from kernos.api import Place
from kernos.documents import digest, to_json

_NO_FILES = digest(b"[]")[:32]


def file_versions(places: Sequence[Place]) -> str:
    """Changes whenever one of these files is written, replaced, made or removed."""
    versions = []
    for place in places:
        with suppress(OSError):
            if place.local and stat.S_ISREG((found := os.lstat(place.path)).st_mode):
                versions.append((place.path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return digest(to_json(versions))[:32] if versions else _NO_FILES
