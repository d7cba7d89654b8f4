"""Reading the JSON that MCP servers and coding agents really write."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec


def mended_json(raw: bytes) -> Any:
    """NaN becomes null, and half a character U+FFFD: JavaScript can cut a text in the middle of one.

    What is no JSON at all raises `ValueError`, or `RecursionError`.
    """
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(raw)
    value = json.loads(raw.decode("utf-8-sig", "replace"), parse_constant=lambda _: None, strict=False)
    return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)))
