"""A pin is the digest of all that a model is told about a tool."""

from pathlib import Path
from typing import Any

from kernos.documents import digest, to_sorted_json
from kernos.folders import locked, private_folder, replace_file

_TOLD = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")


def told(definition: dict[str, Any]) -> dict[str, Any]:
    """The part of a definition that is pinned. No other part is passed on."""
    return {key: definition[key] for key in _TOLD if definition.get(key) is not None}


def pin_of(definition: dict[str, Any]) -> str:
    return f"sha256:{digest(to_sorted_json(told(definition)))}"


def first_seen(state_folder: Path, tool: str, pin: str) -> str:
    """The pin that a tool had when a gateway with this state folder first met it."""
    folder = private_folder(private_folder(state_folder) / "mcp-pins")
    file = folder / digest(tool.encode())
    with locked(folder / "lock"):
        if not file.exists():
            replace_file(file, pin.encode())
        return file.read_text()
