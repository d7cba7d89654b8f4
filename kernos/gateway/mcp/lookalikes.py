"""Some tools, missing a name, open one that differs only in how its accents are encoded. That one was not decided."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from kernos.api import Doubt, ToolView
from kernos.deadline import about_to_block
from kernos.gateway.mcp.wire import Json
from kernos.tools.deriver import MAX_VALUES

_DETAIL = "the path spells an existing name in another Unicode form; copy it from a listing"


def lookalikes(tool: ToolView, args: Json) -> Sequence[Doubt]:
    values = [args.get(name) for name in tool.paths]
    texts = [each for value in values for each in (value if isinstance(value, list) else [value]) if type(each) is str]
    if paths := [text for text in texts[:MAX_VALUES] if not text.isascii() and text[0] == "/" and "\0" not in text]:
        about_to_block()
    return [Doubt("scope_underivable", _DETAIL)] if any(map(_has_lookalike, paths)) else ()


def _has_lookalike(given: str) -> bool:
    if (path := os.path.realpath(given)).isascii() or os.path.lexists(path):
        return False
    missing = Path(path)
    while not os.path.lexists(missing.parent):
        missing = missing.parent
    with suppress(OSError):
        return normalize("NFC", missing.name) in (normalize("NFC", entry.name) for entry in missing.parent.iterdir())
    return False
