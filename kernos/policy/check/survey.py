"""Every check, run over one set of sources. Findings name a source by its path in the bundle."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernos.policy.check import compiler, packages, purity
from kernos.policy.check.finding import Finding
from kernos.policy.check.reads import Reader
from kernos.policy.check.rules import RuleBook
from kernos.policy.check.syntax import Module
from kernos.policy.engine import InputPath
from kernos.policy.facts import ToolShape


class Survey:
    def __init__(self, modules: Sequence[Module], data: Mapping[str, Any]) -> None:
        self._book = RuleBook(modules)
        self._data = data
        self._reader = Reader(self._book)

    def reads(self) -> tuple[list[InputPath], dict[str, list[InputPath]]]:
        return self._reader.core(), {name: self._reader.policy(name) for name in self._book.policies}

    def findings(self, tools: Mapping[str, ToolShape]) -> list[Finding]:
        book = self._book
        if not book.users:
            return list(packages.check(book, self._data))
        return sorted({*packages.check(book, self._data), *purity.check(book, compiler.builtins())})
