"""Reading, listing and writing files.

A decided path has no symlink in it. It is walked one name at a time with none allowed, so whatever has been swapped in
since leads to a refusal and not to another file.
"""

import base64
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from secrets import token_hex
from typing import Any

from kernos.api import Done, EffectFailed, Intent, Place
from kernos.errors import Refused
from kernos.tools.files.deriver import with_aliases
from kernos.tools.files.settings import ListRun, ReadRun, WriteRun, content_of
from kernos.tools.files.versions import file_versions
from kernos.tools.files.way import readable
from kernos.tools.runner import Runner

_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_PASS_THROUGH = _FOLDER | getattr(os, "O_PATH", os.O_RDONLY)
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_ENTRY_SIZE = 64


def read(kernel: Runner, intent: Intent, run: ReadRun) -> dict[str, Any]:
    with _beside(kernel, intent) as (folder, name):
        _regular(os.lstat(name, dir_fd=folder))
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
        with os.fdopen(descriptor, "rb") as file:
            opened = _regular(os.fstat(descriptor))
            # Links are counted through the name: one that was made, opened and removed again leaves a count of one.
            named = os.lstat(name, dir_fd=folder)
            if not os.path.samestat(opened, named):
                raise _swapped()
            if named.st_nlink > 1 and not run.allow_hard_links:
                raise Refused("protected_target", "the file has other names (hard links), which may lie anywhere")
            content = file.read(min(opened.st_size, run.max_output) + 1)
            if len(content) > opened.st_size:
                content += file.read(run.max_output + 1 - len(content))
        _as_approved(intent)
    if len(content) > run.max_output:
        raise EffectFailed(f"the file is larger than the tool's max_output of {run.max_output} bytes")
    return {"path": intent.reach.targets[0], "size": len(content), **_as_text("content", content)}


def _as_text(key: str, content: bytes) -> dict[str, str]:
    try:
        return {key: content.decode()}
    except UnicodeDecodeError:
        return {key: base64.b64encode(content).decode(), "encoding": "base64"}


def list_folder(kernel: Runner, intent: Intent, run: ListRun) -> dict[str, Any]:
    path, most = intent.reach.places[0].path.rstrip("/"), run.max_output // _ENTRY_SIZE
    with _beside(kernel, intent) as (folder, name), ExitStack() as stack:
        descriptor = _enter(folder, name or ".", _FOLDER)
        stack.callback(os.close, descriptor)
        with os.scandir(descriptor) as listing:
            found = list(islice(listing, most + 1))
        hidden, entries = _hidden(kernel, path, [entry.name for entry in found]), []
        for entry in found[:most]:
            with suppress(FileNotFoundError):
                if entry.name not in hidden:
                    entries.append(_described(entry))
    entries.sort(key=lambda entry: entry["name"])
    return {"path": intent.reach.targets[0], "entries": entries, "truncated": len(found) > most}


def _hidden(kernel: Runner, folder: str, names: list[str]) -> set[str]:
    floor = kernel.floor()
    if not floor.protects(Place(folder or "/", True, False)):
        starts = floor.names()
        names = [name for name in names if name.casefold().startswith(starts)]
    places = {Place(f"{folder}/{name}", False, False): name for name in names}
    # By name only: listing a hard link gives nothing away, and tracing one is slow.
    own = [p for p in places if floor.reserved.reached_by(name._replace(local=False) for name in with_aliases(p))]
    return {places[place] for place in (*own, *floor.among(list(places)))}


def _described(entry: os.DirEntry[str]) -> dict[str, Any]:
    status = entry.stat(follow_symlinks=False)
    name, kind = readable(entry.name), _KINDS.get(stat.S_IFMT(status.st_mode), "other")
    return {"name": name, "type": kind, "size": status.st_size if kind == "file" else None}


def write(kernel: Runner, intent: Intent, run: WriteRun) -> Done:
    content, draft = content_of(intent.args), f".kernos-{token_hex(8)}"
    with _beside(kernel, intent, make=True) as (folder, name):
        try:
            old = _regular(os.lstat(name, dir_fd=folder))
        except FileNotFoundError:
            old = None
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                if old:
                    _take_over(descriptor, old)
                os.fsync(descriptor)
            _as_approved(intent)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
        _sync(folder)
    path = intent.reach.targets[0]
    return Done({"path": path, "size": len(content), "created": not old}, None if old else f"remove {path}")


def _take_over(descriptor: int, old: os.stat_result) -> None:
    """The owner and permissions of the file that is replaced, without set-user-id."""
    with suppress(PermissionError):
        os.fchown(descriptor, old.st_uid, old.st_gid)
    os.fchmod(descriptor, old.st_mode & 0o777)


def _sync(folder: int) -> None:
    """The write has happened by now, so a folder that cannot be synced must not make it look failed."""
    with suppress(OSError), ExitStack() as stack:
        descriptor = os.open(".", _FOLDER, dir_fd=folder)
        stack.callback(os.close, descriptor)
        os.fsync(descriptor)


@contextmanager
def _beside(kernel: Runner, intent: Intent, make: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds the decided path, and its name there."""
    *folders, name = intent.reach.places[0].path.split("/")[1:]
    folder, making = os.open("/", _PASS_THROUGH), False
    try:
        for step in folders:
            try:
                inner = _enter(folder, step, _PASS_THROUGH)
            except FileNotFoundError:
                if not make:
                    raise
                if not making:
                    _as_decided(kernel, intent)
                making = True
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
                inner = _enter(folder, step, _PASS_THROUGH)
            os.close(folder)
            folder = inner
        _as_decided(kernel, intent)
        yield folder, name
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise _swapped() from None
        raise EffectFailed(f"{intent.reach.targets[0]}: {error.strerror}") from None
    finally:
        os.close(folder)


def _enter(folder: int, name: str, flags: int) -> int:
    try:
        return os.open(name, flags, dir_fd=folder)
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise _swapped() from None
        raise


def _regular(status: os.stat_result) -> os.stat_result:
    if stat.S_ISLNK(status.st_mode):
        raise _swapped()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Is a directory" if stat.S_ISDIR(status.st_mode) else "Not a regular file")
    return status


def _as_decided(kernel: Runner, intent: Intent) -> None:
    """A hard link or a mount changes what a path leads to and leaves its spelling alone."""
    if kernel.floor().reserved.reached_by(intent.reach.places):
        raise Refused("protected_target", "the path now leads to one of Kernos's own files")
    if kernel.tools[intent.tool].reach(intent.args, intent.remit) != intent.reach:
        raise _swapped()


def _as_approved(intent: Intent) -> None:
    if intent.versions and intent.versions != file_versions(intent.reach.places):
        raise Refused(
            "capability_mismatch", "the file has changed since the call was approved; it needs a new approval"
        )


def _swapped() -> Refused:
    return Refused("capability_mismatch", "the path no longer leads where it did when the call was allowed")
