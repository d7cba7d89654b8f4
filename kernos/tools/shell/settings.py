"""`run: shell`."""

import os
import platform
import sys
from functools import cache
from typing import Annotated, Any

from pydantic import Field, SecretStr, StrictBool, StringConstraints

from kernos.api import Reach
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.settings import LocalPath
from kernos.tools.deriver import Deriver
from kernos.tools.http.settings import Networked
from kernos.tools.run import TEXT, only
from kernos.tools.shell.deriver import NAMES, ShellDeriver

_CREATE_RULESET, _VERSION, _OLDEST_ABI = 444, 1, 6


class ShellRun(Networked):
    executor = "kernos.tools.shell.executor:run_command"

    root: LocalPath | None = None
    """For the default deriver."""
    system_paths: tuple[LocalPath, ...] = ()
    """Programs and libraries outside /usr, which every call may read."""
    env: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], SecretStr] = Field(
        default_factory=dict
    )
    allow_hard_links: StrictBool = False
    max_processes: int = Field(256, ge=1, le=2**22)

    def deriver(self) -> dict[str, Any]:
        return {"from": "shell", "root": str(self.root)} if self.root else {"from": "shell"}

    def fits(self, deriver: Deriver) -> bool:
        return type(deriver) is ShellDeriver and deriver.arg in (None, *NAMES) and self.root in (None, deriver.root)

    def arguments(self) -> dict[str, Any]:
        words = {"type": "array", "items": TEXT, "minItems": 1}
        argv = {**words, "description": "The program and its arguments. No shell reads them"}
        return only(argv=argv, command={**words, "description": "Another name for argv"}, cwd=TEXT, stdin=TEXT)

    def reach(self, derived: Reach, args: dict[str, Any], deriver: Deriver, remit: Claims) -> Reach:
        if lack := cannot_confine():
            raise Refused("tool_unknown", f"the tool is unavailable, since its command cannot be confined: {lack}")
        return derived


@cache
def cannot_confine() -> str | None:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return "that needs Linux on x86-64 or ARM64"
    import ctypes

    if ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _VERSION) < _OLDEST_ABI:
        return f"that needs Landlock ABI {_OLDEST_ABI} (Linux 6.12), and this is Linux {os.uname().release}"
    return None
