"""What a check reports."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

People = Mapping[str, Sequence[str]]
"""The roles of everybody who could approve, by id. Empty if that is not known."""


class Finding(NamedTuple):
    """One fault in a policy."""

    file: str
    line: int
    code: str
    message: str
    fix: str
    fails_open: bool
    """A call that its author meant to stop could pass, or a secret could leak. Kernos does not load such a policy."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.code}: {self.message}; {self.fix}"


class Waiver(NamedTuple):
    """An author's word that a finding is meant."""

    file: str
    line: int
    code: str
    reason: str
