"""Rego's values as Python sees them: None, bool, `Number`, str, list, `Pairs` and `Members`."""

import re
from dataclasses import dataclass
from struct import Struct
from typing import Any, TypeVar

from kernos.policy.wasm.runtime import layout as at

_T = TypeVar("_T")
_cell = Struct("<III").unpack_from
_entries = Struct("<II").iter_unpack
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_SINGLES = {at.NULL: None, at.FALSE: False, at.TRUE: True}
_MOST_READ = 2**25
"""Bytes of cells and text for one call. A value may hold another many times, and so be far larger than its memory."""


class Fault(Exception):
    """Ends the evaluation, with one of `layout`'s faults."""

    def __init__(self, code: int) -> None:
        self.code = code


@dataclass(slots=True)
class Number:
    text: str

    @property
    def is_json(self) -> bool:
        """`to_number` keeps a spelling such as 007."""
        return _JSON_NUMBER.fullmatch(self.text) is not None


@dataclass(slots=True)
class Pairs:
    """An object, in order."""

    entries: list[tuple[Any, Any]]


@dataclass(slots=True)
class Members:
    """A set, in order."""

    values: list[Any]


def expect(value: Any, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise Fault(at.WRONG_TYPE)
    return value


def read_value(memory: memoryview, address: int) -> Any:
    return _Reader(memory).read(address)


class _Reader:
    def __init__(self, memory: memoryview) -> None:
        self._memory = memory
        self._left = _MOST_READ

    def read(self, address: int) -> Any:
        if address in _SINGLES:
            return _SINGLES[address]
        kind, size, body = _cell(self._memory, address)
        self._left -= size * (1 if kind < at.ARRAY else at.CELL)
        if self._left < 0:
            raise Fault(at.NO_MEMORY)
        if kind < at.ARRAY:
            text = str(self._memory[body : body + size], "utf-8")
            return text if kind == at.STRING else Number(text)
        entries = _entries(self._memory[body : body + size * at.ENTRY])
        if kind == at.OBJECT:
            return Pairs([(self.read(key), self.read(value)) for key, value in entries])
        values = [self.read(value) for _, value in entries]
        return values if kind == at.ARRAY else Members(values)
