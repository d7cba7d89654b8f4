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

    Objects become dictionaries, since their classes might not accept the mask.
    """
    if not hidden:
        return result
    if isinstance(result, str | bytes):
        return _in_text(result, hidden)
    if (fields := _fields(result)) is not None:
        return {k: REDACTED if str(k).casefold() in hidden else redacted(v, hidden) for k, v in fields.items()}
    if isinstance(result, Collection | Iterator):
        return [redacted(item, hidden) for item in result]
    return result


def _in_text(text: str | bytes, hidden: frozenset[str]) -> str | bytes:
    with suppress(ValueError):
        parsed = json.loads(text)
        if isinstance(parsed, dict | list) and (masked := redacted(parsed, hidden)) != parsed:
            encoded = json.dumps(masked, ensure_ascii=False)
            return encoded if isinstance(text, str) else encoded.encode()
    return text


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
