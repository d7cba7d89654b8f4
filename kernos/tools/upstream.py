"""A tool's `mcp` key: which tool of an MCP server it stands for."""

from typing import Annotated

from pydantic import StringConstraints

from kernos.settings import Settings


class Upstream(Settings):
    name: Annotated[str, StringConstraints(min_length=1)] | None = None
    """What the server calls it. The default is the tool id: without its connector, whole, or with `_` for the dot."""
    pin: Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    """The digest of the definition that a person reviewed."""
