"""Static analysis of policies: what they read, and what is wrong with them.

`reads` never leaves out a part of `input` that a rule could read. `admit` raises for each finding that could fail open
and is not waived. `survey.py` runs the checks, and `traces.py` has the idea behind most of them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from kernos.errors import ConfigError
from kernos.policy.check import cache
from kernos.policy.check.finding import Finding, People, Waiver
from kernos.policy.input import InputPath, Reads, RuleReads
from kernos.policy.sources import Source

if TYPE_CHECKING:
    from kernos.policy.check.rules import RuleBook
    from kernos.policy.check.syntax import Module
    from kernos.policy.input import ToolShape

__all__ = ["Analysis", "Finding", "Waiver", "analyse"]

WAIVING = "if a finding is meant, end its line with `# kernos:waive <code> <reason>`"
_MOST_LISTED = 50


class _Paths(NamedTuple):
    core: list[InputPath]
    rules: list[RuleReads]
    policies: dict[str, list[int]]
    nested: list[str]


class Analysis:
    """What is known about Rego that compiles. The checks themselves are imported only when nothing is cached."""

    def __init__(self, sources: Sequence[Source], data: Mapping[str, Any]) -> None:
        self._sources = sources
        self._data = data
        self._key = cache.digest(cache.of_sources(sources), data)
        self._paths = cache.remembered(self._key, _Paths, self._compile)
        self.policies = tuple(self._paths.policies)
        """Every policy's name, the reference policies included, sorted."""
        self.nested = self._paths.nested

    @cached_property
    def modules(self) -> list["Module"]:
        """The syntax tree of each source, for `kernos.policy.check.syntax`."""
        from kernos.policy.check.compiler import parse

        return parse(self._sources)

    def reads(self, always: Iterable[str] = ()) -> Reads:
        """The parts of a call's input that the core, and each policy, can read."""
        return Reads(frozenset(self._paths.core), self._paths.rules, self._paths.policies, tuple(always))

    def findings(self, tools: Mapping[str, "ToolShape"], people: People | None = None) -> list[Finding]:
        """Every fault in the users' policies, by file and line. Checks that need tools or people need them given."""
        key = cache.digest(self._key, dict(tools), self._folders, people or {})
        found = cache.remembered(key, list[Finding], lambda: self._survey(tools, people or {}))
        origins = {source.path: source.origin for source in self._sources}
        return [finding._replace(file=origins.get(finding.file, finding.file)) for finding in found]

    def waivers(self, findings: Iterable[Finding] = ()) -> list[Waiver]:
        """Every waiver that the users' policies hold, but for the lines where these findings reject them all."""
        from kernos.policy.check.waivers import read

        given = [waiver._replace(file=source.origin) for source in self._sources for waiver in read([source])]
        rejected = Counter(finding[:2] for finding in findings if finding.code == "bad_waiver")
        standing = Counter(waiver[:2] for waiver in given) - rejected
        return [waiver for waiver in given if waiver[:2] in standing]

    def admit(self, tools: Mapping[str, "ToolShape"]) -> None:
        """Raise `ConfigError` if any policy could fail open."""
        faults = [str(finding) for finding in self.findings(tools) if finding.fails_open]
        if len(faults) > _MOST_LISTED:
            faults[_MOST_LISTED:] = [f"and {len(faults) - _MOST_LISTED} more, which `kernos policy check` lists"]
        if faults:
            raise ConfigError(
                "\n  ".join(["these policies could fail open, so they are not loaded:", *faults, WAIVING])
            )

    @cached_property
    def _folders(self) -> dict[str, int]:
        """A number for the policy folder of each source. A built bundle is one folder: its build checked them."""
        numbers: dict[tuple[str, ...], int] = {}
        folders = {}
        for source in self._sources:
            folder = () if source.origin == source.path else PurePath(source.origin).parts[: -source.path.count("/")]
            folders[source.path] = numbers.setdefault(folder, len(numbers))
        return folders

    @cached_property
    def _book(self) -> "RuleBook":
        from kernos.policy.check.rules import RuleBook

        return RuleBook(self.modules)

    def _compile(self) -> _Paths:
        from kernos.policy.check.compiler import compile_or_raise
        from kernos.policy.check.reads import Reader

        with _within_depth():
            compile_or_raise(self._sources)
            reader = Reader(self._book)
            return _Paths(reader.core(), *reader.policies(), self._book.nested())

    def _survey(self, tools: Mapping[str, "ToolShape"], people: People) -> list[Finding]:
        from kernos.policy.check.survey import survey

        with _within_depth():
            return survey(self._book, self._data, tools, self._folders, people)


@contextmanager
def _within_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ConfigError("the policies nest too deeply to be checked; flatten their terms or helper rules") from None


def analyse(sources: Iterable[Source], data: Mapping[str, Any] | None = None) -> Analysis:
    """Analyse the core's and the users' sources together. Rego that does not compile is a `ConfigError`."""
    return Analysis(list(sources), data or {})
