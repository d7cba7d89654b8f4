"""What every source of facts has in common."""

from collections.abc import Iterable
from typing import Any

MAX_BYTES = 2**20


class Unavailable(Exception):
    """A fact cannot be established. The message says why, and quotes no value."""


def at_path(value: Any, path: Iterable[str]) -> Any:
    """Raises `LookupError`. A number is a position in a list."""
    for step in path:
        if isinstance(value, list) and step.isascii() and step.isdigit():
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value[step]
        else:
            raise LookupError(step)
    return value
