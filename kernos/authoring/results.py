"""How one test ended."""

import msgspec


class TestResult(msgspec.Struct, frozen=True):
    file: str
    line: int
    name: str
    failure: str | None = None
    """None if it passed."""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return f"{place}{self.name}: {self.failure or 'passed'}"
