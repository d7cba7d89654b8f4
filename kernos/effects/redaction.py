"""Masking the fields of a result that a remit has no grant for."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel

REDACTED = "[redacted]"


def hidden_fields(redact: Mapping[str, list[str]], grants: Collection[str]) -> frozenset[str]:
    return frozenset(name.casefold() for grant, names in redact.items() if grant not in grants for name in names)


def redacted(result: Any, hidden: frozenset[str]) -> Any:
    """A copy with those fields masked at any depth, in any letter case, and inside JSON text too.

    Objects become dictionaries, since their classes might not accept the mask. A result that holds itself, or
    is too deep to search, is masked whole.
    """
    try:
        return _redacted(result, hidden) if hidden else result
    except RecursionError:
        return REDACTED


def _redacted(result: Any, hidden: frozenset[str]) -> Any:
    if isinstance(result, str):
        return _in_text(result, hidden)
    if isinstance(result, bytes | bytearray | memoryview):
        raw = bytes(result)
        text = raw.decode(json.detect_encoding(raw), errors="replace")
        return raw if (masked := _in_text(text, hidden)) == text else masked.encode(errors="replace")
    if (fields := _fields(result)) is not None:
        return {k: REDACTED if str(k).casefold() in hidden else _redacted(v, hidden) for k, v in fields.items()}
    if isinstance(result, Collection | Iterator):
        return [_redacted(item, hidden) for item in result]
    return result


def _in_text(text: str, hidden: frozenset[str]) -> str:
    """The text as one JSON document, else as JSON Lines."""
    if "{" not in text:
        return text
    with suppress(ValueError):
        parsed = json.loads(text.removeprefix("\ufeff"), strict=False)
        return text if (masked := _redacted(parsed, hidden)) == parsed else json.dumps(masked, ensure_ascii=False)
    return "\n".join(_in_text(line, hidden) for line in text.split("\n")) if "\n" in text else text


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if hasattr(value, "keys"):
        return dict(value)
    if isinstance(value, Collection | Iterator) or type(value).__module__ in _SCALAR_MODULES or isinstance(value, Enum):
        return None
    names = [*getattr(value, "__dict__", ()), *(name for kind in type(value).__mro__ for name in _slots(kind))]
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}


def _slots(kind: type) -> Collection[str]:
    slots = vars(kind).get("__slots__", ())
    return [slots] if isinstance(slots, str) else slots


_SCALAR_MODULES = {"builtins", "datetime", "decimal", "fractions", "ipaddress", "pathlib", "pathlib._local", "uuid"}
