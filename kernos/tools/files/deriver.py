"""`from: path`: the folder that a path really leads to."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from kernos.api import Place, Reach
from kernos.settings import beside_file
from kernos.tools.deriver import ArgumentDeriver, Underivable
from kernos.tools.files.mounts import aliases, moved, within
from kernos.tools.files.way import Resolved, Unfollowable, follow

PATH_SCOPE = "fs:path:"
MAX_PATH = 4096


class PathDeriver(ArgumentDeriver):
    extent: Literal["file", "directory", "tree"] = Field("file", alias="as")
    resolve: bool = True
    root: str | None = None

    @field_validator("root", mode="before")
    @classmethod
    def _absolute(cls, root: Any, info: ValidationInfo) -> Any:
        if not isinstance(root, str | Path):
            return root
        if not info.data.get("resolve", True) and not str(root).startswith("/"):
            raise ValueError("with `resolve: false` the root must be an absolute path")
        return os.path.normpath(beside_file(Path(root), info))

    def model_post_init(self, context: Any) -> None:
        self._real_root  # noqa: B018 - fixed now, before any tool can have turned the root into a link to elsewhere

    @cached_property
    def _real_root(self) -> str | None:
        with suppress(Underivable):
            return resolve(self.root).path if self.root and self.resolve else None
        return None

    def reach(self, value: str, writes: bool) -> Reach:
        written = self.absolute(value)
        found = resolve(written) if self.resolve else _as_written(written)
        name = self._respelled(found.path)
        tree = self.extent == "tree" or (self.extent == "file" and writes and found.is_folder)
        folder = (name.rpartition("/")[0] or "/") if self.extent == "file" else name
        if folder.endswith("*") or (tree and name.endswith("*")):
            raise Underivable("a folder whose name ends in `*` cannot be told from a pattern")

        scopes: tuple[str, ...] = () if self.extent == "tree" else (PATH_SCOPE + folder,)
        if tree:
            scopes += (f"{PATH_SCOPE}{name.rstrip('/')}/*",)
        places = with_aliases(Place(found.path, tree, writes, self.resolve))
        if found.spellings:
            places += tuple(Place(spelling, tree, writes) for spelling in found.spellings)
        link_scopes: tuple[str, ...] = ()
        if found.link and writes and self.extent != "directory":
            link_scopes = (PATH_SCOPE + (self._respelled(found.link).rpartition("/")[0] or "/"),)
        return Reach(scopes, scopes if writes else (), (name,), places, link_scopes)

    def absolute(self, value: str) -> str:
        """The path as written, from the root if it is relative."""
        if not value or "\0" in value or len(value) > MAX_PATH:
            raise Underivable(f"the path is empty, holds a NUL or is longer than {MAX_PATH} characters")
        if value.startswith("/"):
            return value
        if value.startswith("~"):
            raise Underivable("`~` is a different folder for every user; give the whole path")
        if self.root is None:
            raise Underivable("the path is relative and the tool has no root; give the whole path")
        return f"{self.root}/{value}"

    def _respelled(self, path: str) -> str:
        """What lies under a linked root is named by the root's configured spelling."""
        if self.root is None or (real_root := self._real_root) is None or within(path, self.root):
            return path
        return moved(path, real_root, self.root) if within(path, real_root) else path


def with_aliases(place: Place) -> tuple[Place, ...]:
    """A folder that is mounted twice is as protected under one name as under the other."""
    others = aliases(place.path) if place.local else ()
    return place, *(Place(path, place.tree, place.writes and visible, False) for path, visible in others)


def resolve(path: str, passed: set[str] | None = None) -> Resolved:
    try:
        return follow(path, passed)
    except Unfollowable as fault:
        raise Underivable(str(fault)) from None


def _as_written(path: str) -> Resolved:
    names = [name for name in path.split("/") if name not in ("", ".")]
    if ".." in path.replace("\\", "/").split("/"):
        raise Underivable("`..` cannot be followed on another machine")
    return Resolved("/" + "/".join(names))
