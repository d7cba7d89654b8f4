"""Kernos's private folders, and changing files in them safely."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernos.errors import ConfigError


def private_folder(folder: Path) -> Path:
    """Create `folder` for this user alone, and refuse one that somebody else could change."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found, link = folder.stat(), folder.lstat()
    except OSError as error:
        raise ConfigError(f"cannot create the folder {folder}: {error.strerror}") from error
    if found.st_uid != os.geteuid() or link.st_uid not in (0, os.geteuid()) or found.st_mode & 0o022:
        raise ConfigError(f"other users can change {folder}; make it yours and run `chmod 700 {folder}`")
    return folder


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Take turns with other threads and processes."""
    with file.open("ab") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough: a child forked meanwhile shares the lock.
            fcntl.flock(handle, fcntl.LOCK_UN)


def replace_file(file: Path, content: bytes, mode: int = 0o600) -> None:
    """Readers see the old content or the new, and so does whoever starts after a power cut."""
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as handle:
            os.fchmod(descriptor, mode)
            handle.write(content)
            handle.flush()
            os.fsync(descriptor)
        Path(draft).replace(file)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
