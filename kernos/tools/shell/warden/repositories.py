"""What a command may do inside a git repository.

- An object or a pack is never changed, moved or removed, unless this command made the whole repository.
- Refs, their logs and the index change only under the lock that git takes, so `rm -rf .git` leaves them too.
- The configuration is replaced only by a text that Kernos has checked.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from kernos.tools.shell.warden.access import Access
from kernos.tools.shell.warden.caller import Entry
from kernos.tools.shell.warden.linux import Blocked

_PART = re.compile(r"/(?=(?:objects|lfs|refs|reftable|logs|head|index|packed-refs|shallow)(?:/|$))", re.IGNORECASE)
_OBJECT = re.compile(r"(lfs/)?objects/((\w\w/)+[0-9a-f]{38,}|pack/(?!tmp_|\.tmp-)[^/]+\.(pack|idx))")
_FRAME = re.compile(r"head|refs|lfs|(lfs/)?objects(/pack|(/\w\w)*)")
_LOCKED = re.compile(r"(head|index|packed-refs|shallow|(refs|reftable)/.+)(?<!\.lock)")
_LOG = re.compile(r"logs/(head|refs/(?!\.tmp).+)(?<!\.lock)")
_WORK_TREE = re.compile(r"/\.git/worktrees(/[^/]+(/commondir|/config\.worktree)?)?$", re.IGNORECASE)
_LONGEST_CONFIG = 1 << 20
_HISTORY = "it holds a repository's history"


class Repositories:
    def __init__(self, access: Access, check_config: Callable[[str, str], dict[str, Any]]) -> None:
        self._access, self._check_config = access, check_config
        self._made: set[tuple[int, int]] = set()
        """The folders that this command made, by device and inode."""

    def note_folder(self, entry: Entry) -> None:
        made = os.lstat(entry.name, dir_fd=entry.folder)
        self._made.add((made.st_dev, made.st_ino))

    def is_new(self, folder: str) -> bool:
        with suppress(OSError):
            found = os.lstat(folder)
            return (found.st_dev, found.st_ino) in self._made
        return False

    def guard(self, action: str, entry: Entry) -> None:
        """Raises if the action would lose history. It is `remove`, `move`, `replace`, `write` or `change`."""
        if _WORK_TREE.search(entry.path) and not self._access.is_scratch(entry.path):
            raise Blocked(f"{action} {entry.path}", "it says which configuration and hooks a work tree has")
        for repository, part in self._repositories(entry) if entry.status else ():
            inner, is_folder = part.casefold(), entry.kind == stat.S_IFDIR
            if _OBJECT.fullmatch(inner):
                raise Blocked(f"{action} {entry.path}", _HISTORY)
            if action == "change":
                continue
            if _FRAME.fullmatch(inner):
                # git clears away the empty folders of objects, and replaces HEAD.
                lost = inner != "head" or action in ("remove", "move") or not os.path.lexists(f"{entry.path}.lock")
                lost = lost and not (is_folder and action == "remove" and "/" in inner)
            elif is_folder:
                lost = action == "move" and bool(_LOCKED.fullmatch(inner))
            elif _LOG.fullmatch(inner):
                lost = action == "remove" and not os.path.lexists(f"{repository}/{part[5:]}.lock")
            else:
                lost = bool(_LOCKED.fullmatch(inner)) and not os.path.lexists(f"{entry.path}.lock")
            if lost:
                raise Blocked(f"{action} {entry.path}", _HISTORY)

    def is_repeat(self, draft: Entry, target: Entry) -> bool:
        """Whether git is putting an object or a pack in place that is there already."""
        is_draft = draft.kind == stat.S_IFREG and draft.name.startswith(("tmp_", ".tmp-")) and bool(target.status)
        return is_draft and any(_OBJECT.fullmatch(part) for _, part in self._repositories(target))

    def _repositories(self, entry: Entry) -> Iterator[tuple[str, str]]:
        """Each that was there before the command and might hold the entry, with the entry's path inside it."""
        if self._access.is_scratch(entry.path):
            return
        for found in _PART.finditer(entry.path):
            folder = entry.path[: found.start()]
            # A bare repository has any name. None of these three can be taken away from one.
            marks = (os.path.lexists(f"{folder}/{name}") for name in ("objects", "refs", "HEAD"))
            if (folder.casefold().endswith("/.git") or all(marks)) and not any(
                map(self.is_new, (folder, f"{folder}/objects"))
            ):
                yield folder, entry.path[found.end() :]

    def replace_config(self, draft: int, config: Entry) -> None:
        """The checked text goes to a file of its own, since the command may still hold the draft open."""
        texts = [b"", os.pread(draft, _LONGEST_CONFIG + 1, 0)]
        if config.status:
            held = os.open(config.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=config.folder)
            with os.fdopen(held, "rb") as file:
                texts[0] = file.read(_LONGEST_CONFIG + 1)
        if max(map(len, texts)) > _LONGEST_CONFIG:
            raise Blocked(f"write {config.path}", "it is over 1 MiB")
        verdict = self._check_config(*(text.decode("latin-1") for text in texts))
        if "text" not in verdict:
            raise Blocked(f"write {config.path}", verdict["refusal"])
        name, mode = f"config.{os.urandom(8).hex()}", (config.status or os.fstat(draft)).st_mode & 0o666
        with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=config.folder), "wb") as copy:
            copy.write(verdict["text"].encode("latin-1"))
        os.rename(name, config.name, src_dir_fd=config.folder, dst_dir_fd=config.folder)
