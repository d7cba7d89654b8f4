"""`run: fs.read`, `fs.list` and `fs.write`."""

import base64
from typing import Any, ClassVar

from pydantic import StrictBool

from kernos.api import Reach
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.settings import LocalPath
from kernos.tools.deriver import Deriver
from kernos.tools.files.deriver import PathDeriver
from kernos.tools.files.git_history import objection
from kernos.tools.run import TEXT, Run, only


class FileRun(Run):
    root: LocalPath | None = None
    """For the default deriver."""

    extents: ClassVar[tuple[str, ...]] = ("file",)

    def deriver(self) -> dict[str, Any]:
        entry = {"from": "path", "arg": "path", "as": self.extents[0]}
        return entry | {"root": str(self.root)} if self.root else entry

    def fits(self, deriver: Deriver) -> bool:
        if type(deriver) is not PathDeriver or deriver.arg != "path" or not deriver.resolve:
            return False
        if self.root and deriver.root != PathDeriver.model_validate({"arg": "path", "root": self.root}).root:
            return False
        return deriver.extent in self.extents

    def arguments(self) -> dict[str, Any]:
        return only(path=TEXT)


class ReadRun(FileRun):
    executor = "kernos.tools.files.executor:read"

    allow_hard_links: StrictBool = False


class ListRun(FileRun):
    executor = "kernos.tools.files.executor:list_folder"
    extents = ("directory", "tree")


class WriteRun(FileRun):
    executor = "kernos.tools.files.executor:write"
    writes = True

    def arguments(self) -> dict[str, Any]:
        return only("content", path=TEXT, content=TEXT, encoding={"enum": ["utf-8", "base64"]})

    def reach(self, derived: Reach, args: dict[str, Any], deriver: Deriver, remit: Claims) -> Reach:
        if args.get("path", "").rpartition("/")[2] in ("", ".", "..") and "path" in args:
            raise Refused("args_invalid", "the argument 'path' must end in a file's name")
        content_of(args)
        for place in derived.places:
            if place.local and (why := objection("replace", place.path)):
                raise Refused("protected_target", f"{place.path} is protected, as {why}")
        return derived


def content_of(args: dict[str, Any]) -> bytes:
    content: str = args["content"]
    if args.get("encoding") != "base64":
        return content.encode()
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        raise Refused("args_invalid", "the argument 'content' is not base64") from None
