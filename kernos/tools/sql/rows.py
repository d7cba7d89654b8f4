"""A statement's rows as JSON values, up to a size."""

import base64
from collections.abc import Sequence
from math import isfinite
from typing import Any

from kernos.documents import to_json


class Rows:
    def __init__(self, room: int) -> None:
        self._rows: list[list[Any]] = []
        self._room = room

    def add(self, row: Sequence[Any]) -> bool:
        """False once there is no more room."""
        if self._room >= 0:
            values = [value if type(value) in _AS_THEY_ARE else _plain(value) for value in row]
            self._room -= len(to_json(values)) + 1
            if self._room >= 0:
                self._rows.append(values)
        return self._room >= 0

    @property
    def full(self) -> bool:
        return self._room < 0

    def result(self, columns: list[str], changed: int) -> dict[str, Any]:
        return {"columns": columns, "rows": self._rows, "changed": changed, "truncated": self.full}


_AS_THEY_ARE = {str, int, bool, type(None)}


def _plain(value: Any) -> Any:
    if type(value) in _AS_THEY_ARE or (isinstance(value, float) and isfinite(value)):
        return value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
