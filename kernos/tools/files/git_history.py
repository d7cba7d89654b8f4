"""What neither a confined command nor `fs.write` may do inside a git repository.

- An object or a pack is never changed, moved or removed.
- Refs, their logs and the index change only under the lock that git takes, so `rm -rf .git` leaves them too.
- A linked work tree stays with its repository.

The floor cannot list these: they depend on what exists, and a bare repository has any name. The warden imports this.
"""

import os
import re
from collections.abc import Callable, Iterator

_PART = re.compile(
    r"/(?=(?:objects|lfs|refs|reftable|logs|head|index|packed-refs|shallow|worktrees)(?:/|$))", re.IGNORECASE
)
_OBJECT = re.compile(r"(lfs/)?objects/((\w\w/)+[0-9a-f]{38,}|pack/(?!tmp_|\.tmp-)[^/]+\.(pack|idx))")
_FRAME = re.compile(r"head|refs|lfs|(lfs/)?objects(/pack|(/\w\w)*)")
_LOCKED = re.compile(r"((worktrees/[^/]+/)?(head|index)|packed-refs|shallow|(refs|reftable)/.+)(?<!\.lock)")
_LOG = re.compile(r"logs/(head|refs/(?!\.tmp).+)(?<!\.lock)")
_WORK_TREE = re.compile(r"/\.git/worktrees(/[^/]+(/commondir|/config\.worktree|/gitdir|/modules(/.*)?)?)?$", re.DOTALL)
HISTORY = "it holds a repository's history"

IsNew = Callable[[str], bool]
"""Whether a folder is the caller's own work, which it may undo."""


def objection(action: str, path: str, is_folder: bool = False, is_new: IsNew = lambda _: False) -> str | None:
    """Why one may not `make`, `remove`, `move`, `replace`, `write` or `change` this real path."""
    # git tries to remove each folder above a file that it has removed, which succeeds only if that is empty.
    if _WORK_TREE.search(path.casefold()) and not (is_folder and action == "remove"):
        return "it says which configuration and hooks a work tree has"
    for repository, part in _repositories(path, is_new):
        if _could_exist(path) and _loses_history(action, repository, part, is_folder):
            return HISTORY
    return None


def is_object(path: str, is_new: IsNew) -> bool:
    return any(_OBJECT.fullmatch(part) for _, part in _repositories(path, is_new))


def _loses_history(action: str, repository: str, part: str, is_folder: bool) -> bool:
    inner = part.casefold()
    if _OBJECT.fullmatch(inner):
        return True
    if action == "change":
        return False
    if _FRAME.fullmatch(inner):
        # git clears away the empty folders of objects, and replaces HEAD.
        lost = inner != "head" or action in ("remove", "move") or not _is_locked(repository, part)
        return lost and not (is_folder and action == "remove" and "/" in inner)
    if is_folder:
        return action == "move" and bool(_LOCKED.fullmatch(inner))
    if _LOG.fullmatch(inner):
        return action == "remove" and not _is_locked(repository, part.partition("/")[2])
    return bool(_LOCKED.fullmatch(inner)) and not _is_locked(repository, part)


def _is_locked(repository: str, part: str) -> bool:
    return os.path.lexists(f"{repository}/{part}.lock")


def _repositories(path: str, is_new: IsNew) -> Iterator[tuple[str, str]]:
    """Each that is not new and might hold the path, with the path inside it."""
    for found in _PART.finditer(path):
        folder = path[: found.start()]
        # A bare repository has any name. None of these three can be taken away from one.
        marks = (_could_exist(f"{folder}/{name}") for name in ("objects", "refs", "HEAD"))
        if (folder.casefold().endswith("/.git") or all(marks)) and not any(map(is_new, (folder, f"{folder}/objects"))):
            yield folder, path[found.end() :]


def _could_exist(path: str) -> bool:
    """A command can close a folder with `chmod`, and go on working below it."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True
