"""What is known of a rule's body before there is any call, and the one rule about it.

A body either tests a value or computes with it. A plain test may fail on anything: that is what it is for. A value
that is computed with must be defined and of one type, or there is a doubt. A plain test of the same place settles the
doubt, and so does another body that holds in just that case.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple, TypeVar

from kernos.policy.check.finding import Finding
from kernos.policy.check.shapes import MOST_OPTIONS, UNJUDGED, Shape, is_scalar
from kernos.policy.check.syntax import Node
from kernos.policy.check.values import (
    ABSENT,
    ARGS,
    FACTS,
    TOOL,
    TOOLS_USED,
    Case,
    Doubt,
    Gap,
    Value,
    absences,
    marked,
    names_tool,
    shown,
    turned,
    unmarked,
)

_T = TypeVar("_T")
SHELL_HELPERS = "core/kernos/shell/"
"""Its functions are many, and read nothing but their operands."""
PICKED: Case = (TOOL, "another")
"""Ruled out by a plain test of the tool's id or kind."""
_UNDEFINED = (
    (ARGS, "optional_argument", "require it in the tool's `args`; or guard the rule by tool or kind"),
    ("input.remit.requested_by.manager", "optional_claim", "use data.kernos.supervision.manager as the approver"),
    ("input.remit", "optional_claim", ""),
    (TOOLS_USED, "absent_usage", ""),
    (FACTS, "undefined_value", "require it in the fact's `schema`"),
    ("input.usage", "absent_usage", "use input.usage.running_total"),
)


class Mention(NamedTuple):
    """A constant that a rule expects a tool id, a kind or a label to equal, or to start with."""

    file: str
    line: int
    place: str
    text: str
    is_prefix: bool


class Constraint(NamedTuple):
    """A test of a value against any of some constants."""

    value: Value
    symbol: str
    constants: tuple[Any, ...]
    is_fixed: bool


@dataclass
class Notes:
    """What one pass over the rules knows and has seen, whichever bodies hold."""

    builtins: Mapping[str, Node]
    literals: dict[int, tuple[Node, Value | None]]
    """Each term that a rule writes out, by its `id`, with its value if that is constant."""
    general: bool = True
    """The pass is for no tool in particular."""
    has_amount: bool = True
    is_guard: Callable[[Shape], bool] = lambda _: False
    """Whether a table names tools or arguments, and so has to be followed row by row."""
    names: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For a place in `input`, the names that the configuration has for it."""
    mentions: set[Mention] = field(default_factory=set)
    patterns: set[tuple[str, int, str, str]] = field(default_factory=set)
    """File, line, language and text of each constant that a builtin has to parse."""
    cleared: set[tuple[str, int, str]] = field(default_factory=set)
    """File, line and text of the names that this tool makes sense of."""
    dead_ends: set[tuple[Finding, str]] = field(default_factory=set)
    """Where a body stops for this tool, which is a fault unless another tool makes sense of the name."""
    marks: Counter[tuple[str, int]] = field(default_factory=Counter)
    """How many each line has had."""


@dataclass
class Trace:
    """One body, as far as it has been followed."""

    notes: Notes
    file: str
    line: int = 0
    truth: bool | None = True
    """Whether it holds; None if that depends on the call."""
    by_tool: bool = False
    faults: list[tuple[Finding, str]] = field(default_factory=list)
    """What is wrong whatever the call, each with the name that some other tool may make sense of."""
    doubts: list[Doubt] = field(default_factory=list)
    tests: set[Case] = field(default_factory=set)
    known: set[Case] = field(default_factory=set)
    """What the bodies around it have ruled out."""
    needs: set[Case] = field(default_factory=set)
    """Every case in which it fails, by a plain test or not."""
    conditions: dict[str, frozenset[Case]] = field(default_factory=dict)
    """What it turns on, each with the cases in which that holds. Those that the tool decides are under ''."""
    constraints: dict[str, Constraint] = field(default_factory=dict)
    """Those of its conditions that compare with constants."""
    variables: dict[str, str] = field(default_factory=dict)
    """The author's names for the values that cannot be written without one."""

    def inner(self) -> "Trace":
        return Trace(self.notes, self.file, self.line, known=self.known | self.tests, variables=dict(self.variables))

    def marked(self, text: str) -> str:
        """Unlike any other in this pass, but like that of the next tool's, so that they can share the shell helpers."""
        if self.file.startswith(SHELL_HELPERS):
            return marked(text)
        self.notes.marks[self.file, self.line] += 1
        return marked(text, (self.file, self.line, self.notes.marks[self.file, self.line]))

    def written(self, text: str) -> str:
        """A text as it can be written in this body."""
        for value in sorted(self.variables, key=len, reverse=True):
            text = re.sub(rf"{re.escape(value)}(?!\w)", self.variables[value], text)
        return shown(text)

    def finding(self, code: str, message: str, fix: str, *, fails_open: bool = True) -> Finding:
        return Finding(self.file, self.line, code, message, fix, fails_open)

    def judges(self, *values: Value | Gap) -> bool:
        """Whether this is the pass in which to judge these."""
        return any(value.by_tool for value in values) != self.notes.general

    def fault(self, code: str, message: str, fix: str, about: Sequence[Value], name: str = "") -> None:
        if self.truth is not False and self.judges(*about):
            self.faults.append((self.finding(code, message, fix, fails_open=code != "builtin_error"), name))

    def types_of(self, value: Value) -> frozenset[str]:
        return frozenset(kind for kind in value.shape.types if not self.rules_out((value.text, kind)))

    def rules_out(self, case: Case) -> bool:
        return _among(case, self.tests) or _among(case, self.known)

    def require(self, truth: bool | None, text: str, by_tool: bool, catches: Iterable[Case] = ()) -> None:
        if self.truth is not False and truth is not True:
            self.truth = truth
        self.by_tool |= by_tool
        text = "" if truth or (by_tool and self.notes.general) else unmarked(text)
        self.conditions[text] = self.conditions.get(text, frozenset()).union(catches)

    def test(self, value: Value) -> None:
        """The body holds only if this value is defined and not false."""
        truth = None
        if not value.shape.types or value.shape.hashed == {("boolean", False)}:
            truth = False
        elif not value.gaps and ("boolean" not in value.shape.types or value.shape.hashed == {("boolean", True)}):
            truth = True
        self.require(truth, value.text, value.by_tool, value.catches)
        self.rule_out(absences(value.gaps) | value.tests)
        self.needs |= value.needs
        if "boolean" in value.shape.types or value.gaps:
            self.doubts += value.doubts
        if truth and names_tool(value.text) and "!=" not in value.text:
            self.tests.add(PICKED)

    def rule_out(self, cases: Iterable[Case]) -> None:
        self.tests.update(cases)
        self.needs.update(cases)

    def compute(self, value: Value) -> Value:
        """The body computes with this value, and is skipped if there is none."""
        shape = value.shape if value.shape.types else UNJUDGED
        for gap in value.gaps:
            if not self.rules_out((gap.text, ABSENT)):
                self.require(None, gap.text, gap.by_tool)
                self.needs.add((gap.text, ABSENT))
                if not (gap.by_tool and self.notes.general):
                    self.doubts.append(Doubt(self._undefined(gap), (gap.text, ABSENT), False))
                # The rows that are there say nothing of how the one that is missing would compare.
                shape = shape if shape.is_enum else replace(shape, options=())
        return replace(value, gaps=(), shape=shape) if value.gaps else value

    def join(self, values: list[Value]) -> list[Value]:
        """The operands of something that is made of them. If one is absent, no later test sees the others."""
        several = sum(bool(each.gaps) or not (each.is_constant and is_scalar(each.options[0])) for each in values) > 1
        return [self.compute(value) for value in values] if several else values

    def unsettled(self, doubts: Iterable[Doubt] | None = None) -> list[Doubt]:
        return [
            doubt
            for doubt in dict.fromkeys(self.doubts if doubts is None else doubts)
            if not _among(doubt.case, self.needs if doubt.holds else self.tests)
        ]

    @property
    def catches(self) -> frozenset[Case]:
        """The cases in which the whole body holds."""
        open_ones = [cases for text, cases in self.conditions.items() if text]
        if self.truth is False or len(open_ones) > 1:
            return frozenset()
        return open_ones[0] if open_ones else self.conditions.get("", frozenset())

    def absorb(self, other: "Trace") -> None:
        """`other` was followed on the way, whether it holds or not."""
        self.by_tool |= other.by_tool
        if self.truth is not False and (self.notes.general or other.truth is not False):
            self.faults += other.faults

    def exclude(self, other: "Trace") -> None:
        """This body needs `other` to fail."""
        self.absorb(other)
        text = "not " + "; ".join(filter(None, other.conditions))
        self.require(None if other.truth is None else not other.truth, text, other.by_tool, other.needs)
        self.rule_out(other.catches - {doubt.case for doubt in other.doubts})
        if other.truth is not False:
            self.doubts += turned(other.unsettled(), False)

    def _undefined(self, gap: Gap) -> Finding:
        read = gap.read or gap.text
        code, own = next((row[1:] for row in _UNDEFINED if read.startswith(row[0])), ("undefined_value", ""))
        # Each `_` is an iteration of its own, so a test with one says nothing of this element.
        naming = "name each `_` with `some`, and " if "[_]" in self.written(read) else ""
        fixes = [gap.fix, own, f"if such a call may pass, {naming}add the test `{read}`"]
        if gap.holder:
            keys = gap.keys[0] if len(gap.keys) == 1 else f"[{', '.join(gap.keys)}]"
            fixes[0] = f"write object.get({gap.holder}, {keys}, <default>)"
        message = f"{gap.text} {gap.why}, and without it this rule is skipped"
        fix = "; or ".join(filter(None, fixes if gap.holder else fixes[:1]))
        return self.finding(code, shown(message), self.written(fix))


def _among(case: Case, cases: set[Case]) -> bool:
    return case in cases or (unmarked(case[0]), case[1]) in cases


def _in_any_rule(cases: Iterable[Case]) -> set[Case]:
    return {(unmarked(read), what) for read, what in cases}


def cover_each_other(traces: Sequence[Trace]) -> None:
    """Of bodies of which any may hold, one that holds in the very case that another doubts settles that doubt."""
    catchers = []
    for trace in traces:
        own = _in_any_rule(doubt.case for doubt in trace.unsettled() if not doubt.holds)
        others = trace.conditions.keys() - {""}
        catchers += [(others - {text}, _in_any_rule(cases) - own) for text, cases in trace.conditions.items() if cases]
    for trace in traces:
        if trace.doubts:
            caught = {case for rest, cases in catchers if rest <= trace.conditions.keys() for case in cases}
            trace.doubts = [doubt for doubt in trace.doubts if doubt.holds or not _among(doubt.case, caught)]


class Rows:
    """Follows a body once for each row of its tables, by following it again with other choices."""

    def __init__(self) -> None:
        self._choices: list[list[int]] = []
        self._next = 0

    def each(self, follow: Callable[["Rows"], _T]) -> Iterator[_T]:
        while True:
            self._next = 0
            yield follow(self)
            while self._choices and self._choices[-1][0] + 1 == self._choices[-1][1]:
                self._choices.pop()
            if not self._choices:
                return
            self._choices[-1][0] += 1

    def choose(self, size: int) -> int | None:
        """Which of so many rows to take; None if there are too many."""
        if self._next == len(self._choices):
            if size * prod(choice[1] for choice in self._choices) > MOST_OPTIONS:
                return None
            self._choices.append([0, size])
        elif self._choices[self._next][1] != size:
            return None
        self._next += 1
        return self._choices[self._next - 1][0]
