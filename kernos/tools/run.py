"""What the settings of every executor have in common."""

from abc import abstractmethod
from typing import Any, ClassVar

from pydantic import ByteSize, Field

from kernos.api import Reach
from kernos.remit.claims import Claims
from kernos.settings import Duration, Settings
from kernos.tools.deriver import Deriver

TEXT = {"type": "string"}


class Run(Settings):
    """A tool that Kernos carries out itself. Its fields are keys of the tool's entry."""

    run: str
    timeout: Duration = 30
    max_output: ByteSize = Field(ByteSize(1024 * 1024), gt=0)

    executor: ClassVar[str]
    """`module:function`, called with the Kernel, the intent and these settings. It is loaded on first use."""
    labels: ClassVar[tuple[str, ...]] = ()
    """Those of a tool that states none."""
    method: ClassVar[str | None] = None
    writes: ClassVar[bool] = False
    """Whether it always writes. Any other is held to reading unless its tool says that it writes."""

    @property
    def timed_out(self) -> str:
        """The cause that a failure gives."""
        return f"it ran past the tool's timeout of {self.timeout:g}s"

    @abstractmethod
    def deriver(self) -> dict[str, Any]:
        """The entry of `scopes` that reads the argument which the executor acts on. Empty if there is none."""

    @abstractmethod
    def fits(self, deriver: Deriver) -> bool:
        """Whether an entry that the configuration states can stand for `deriver()`."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The JSON Schema of all that the executor accepts."""

    def reach(self, derived: Reach, args: dict[str, Any], deriver: Deriver, remit: Claims) -> Reach:
        """`derived`, with what only this executor knows the call would touch. May refuse the arguments."""
        return derived


def only(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
