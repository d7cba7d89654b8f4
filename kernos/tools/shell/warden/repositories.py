"""What a command may do inside a git repository.

- History is kept, as `files/git_history.py` says, unless this command made the whole repository.
- The configuration is replaced only by a text that Kernos has checked.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kernos.tools.files import git_history
from kernos.tools.shell.warden.access import Access
from kernos.tools.shell.warden.caller import Entry
from kernos.tools.shell.warden.linux import Blocked

_LONGEST_CONFIG = 1 << 20


class Repositories:
    def __init__(self, access: Access, check_config: Callable[[str, str, bool], dict[str, Any]]) -> None:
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
        """Raises if the action would lose history."""
        if not self._access.is_scratch(entry.path) and (
            why := git_history.objection(action, entry.path, entry.kind == stat.S_IFDIR, self.is_new)
        ):
            raise Blocked(f"{action} {entry.path}", why)

    def is_repeat(self, draft: Entry, target: Entry) -> bool:
        """Whether git is putting an object or a pack in place that is there already."""
        is_draft = draft.kind == stat.S_IFREG and draft.name.startswith(("tmp_", ".tmp-")) and bool(target.status)
        return is_draft and not self._access.is_scratch(target.path) and git_history.is_object(target.path, self.is_new)

    def replace_config(self, draft: int, config: Entry) -> None:
        """The checked text goes to a file of its own, since the command may still hold the draft open."""
        texts = [b"", os.pread(draft, _LONGEST_CONFIG + 1, 0)]
        if config.status:
            held = os.open(config.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=config.folder)
            with os.fdopen(held, "rb") as file:
                texts[0] = file.read(_LONGEST_CONFIG + 1)
        if max(map(len, texts)) > _LONGEST_CONFIG:
            raise Blocked(f"write {config.path}", "it is over 1 MiB")
        old, new = (text.decode("latin-1") for text in texts)
        verdict = self._check_config(old, new, not config.status and self.is_new(config.path.rpartition("/")[0]))
        if "text" not in verdict:
            raise Blocked(f"write {config.path}", verdict["refusal"])
        name, mode = f"config.{os.urandom(8).hex()}", (config.status or os.fstat(draft)).st_mode & 0o666
        with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=config.folder), "wb") as copy:
            copy.write(verdict["text"].encode("latin-1"))
        os.rename(name, config.name, src_dir_fd=config.folder, dst_dir_fd=config.folder)
