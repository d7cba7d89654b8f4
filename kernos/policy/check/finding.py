"""What a check reports."""

from typing import NamedTuple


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
