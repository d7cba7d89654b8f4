"""What an executor may ask of the Kernel that runs it."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Protocol

from kernos.api import Intent, Reach, SqlColumns, Usage
from kernos.tools.files.floor import Floor
from kernos.tools.tool import Tool

if TYPE_CHECKING:
    from kernos.config import Config


class Runner(Protocol):
    @property
    def config(self) -> "Config": ...

    @property
    def tools(self) -> Mapping[str, Tool]: ...

    def floor(self) -> Floor: ...

    def classes_of(self, scopes: Collection[str]) -> tuple[str, ...]: ...

    def reaches(self, intent: Intent, scopes: Collection[str], columns: tuple[SqlColumns, ...] = ()) -> None: ...

    def may_read(self, intent: Intent, reach: Reach) -> bool: ...

    @property
    def clock(self) -> Callable[[], float]: ...

    def usage(self, token_or_rid: str) -> Usage: ...
