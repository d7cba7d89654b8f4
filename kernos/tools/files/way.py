"""Following a path as the OS would, and noting the names that it goes by. The sandbox's warden imports this too."""

import os
import stat
import sys
from typing import NamedTuple

MAX_LINKS = 40
_DATA_VOLUME = "/System/Volumes/Data"


class Unfollowable(Exception):
    pass


class Resolved(NamedTuple):
    path: str
    is_folder: bool = False
    link: str | None = None
    """Where the last name stands, if it is a symlink: deleting or renaming acts there."""
    spellings: tuple[str, ...] = ()
    """The whole path as it read at each symlink on the way."""


def follow(path: str, passed: set[str] | None = None) -> Resolved:
    """`path` is absolute. A name that does not exist counts as a folder yet to be made.

    `os.path.realpath` will not do: at a loop or a folder it cannot enter, it returns the rest unresolved.
    Every name on the way is added to `passed`.
    """
    pending = [name for name in reversed(path.split("/")) if name not in ("", ".")]
    here, mode, links, link = "", stat.S_IFDIR, 0, None
    spellings: tuple[str, ...] = ()
    while pending:
        name = pending.pop()
        if name == "..":
            here, mode = here.rpartition("/")[0], stat.S_IFDIR
            continue
        step = f"{here}/{name}"
        if passed is not None:
            passed.add(step)
        try:
            mode = os.lstat(step).st_mode
            target = os.readlink(step) if stat.S_ISLNK(mode) else None  # noqa: PTH115 - Path would rewrite the target
        except (FileNotFoundError, NotADirectoryError):
            mode, target = 0, None
        except OSError as error:
            raise Unfollowable(f"the path cannot be followed: {error.strerror}") from None
        if target is None:
            here = step
            continue
        if (links := links + 1) > MAX_LINKS:
            raise Unfollowable("the path's symlinks form a loop")
        if here.startswith("/proc/") or here == "/proc":
            raise Unfollowable("the path goes through a link in /proc, which leads elsewhere for every process")
        if target != readable(target):
            raise Unfollowable("a symlink on the path leads to a name that is not UTF-8")
        link = link or (None if pending else step)
        spelling = os.path.normpath("/".join([step, *reversed(pending)]))
        # `link/..` is no name for anything that the link stands for.
        if f"{spelling}/".startswith(f"{step}/"):
            spellings += (spelling,)
        here, mode = "" if target.startswith("/") else here, stat.S_IFDIR
        pending += [name for name in reversed(target.split("/")) if name not in ("", ".")]
    return Resolved(_as_on_disk(here or "/"), stat.S_ISDIR(mode), link, spellings)


def readable(name: str) -> str:
    """A name on disk need not be UTF-8, and JSON must be."""
    return os.fsencode(name).decode(errors="replace")


def _as_on_disk(path: str) -> str:
    """macOS ignores letter case and accent forms, so one file has many spellings. Its `realpath` gives the stored one.

    The file must not be opened to ask: closing it would drop every lock that this process holds on it.
    """
    if sys.platform == "darwin":
        import ctypes

        realpath, room = ctypes.CDLL(None).realpath, ctypes.create_string_buffer(4096)
        realpath.restype = ctypes.c_char_p
        if stored := realpath(os.fsencode(path), room):
            # /Users, /private and their like have a second name on that volume.
            usual = os.fsdecode(stored).removeprefix(_DATA_VOLUME)
            same = os.path.exists(usual) and os.path.samefile(usual, stored)  # noqa: PTH110, PTH121
            return usual if same else os.fsdecode(stored)
        folder, _, name = path.rpartition("/")
        return f"{_as_on_disk(folder)}/{name}" if folder else path
    return path
