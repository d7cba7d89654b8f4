"""What is known of a value, and of a rule's body, before there is any call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from kernos.policy.check.finding import Finding
from kernos.policy.check.shapes import ANY, Shape, either, of_type, type_of
from kernos.policy.check.syntax import Node, spell
from kernos.policy.input import InputPath

TOOL: InputPath = ("call", "tool")
KIND: InputPath = ("call", "kind")
AMOUNT: InputPath = ("call", "amount")
ARGS: InputPath = ("call", "args")
AMOUNTS: InputPath = ("usage", "amounts")
IN_SECONDS: tuple[InputPath, ...] = (("now",), ("remit", "iat"), ("remit", "nbf"), ("remit", "exp"))
NANOSECONDS = Shape(frozenset({"number"}))
"""A time as Rego's builtins give it."""
MOST_OPTIONS = 1000

Proof = tuple[Literal["present", "typed"], InputPath]
"""The author has tested that a part of the input is there, or what type it has."""


class Doubt(NamedTuple):
    """An input for which a test would not do what it appears to."""

    finding: Finding
    path: InputPath
    holds: bool | None
    """What the test then gives. False skips a rule, and so does True under `not`. None is wrong either way."""
    settled_by: Proof | None = None


class Mention(NamedTuple):
    """A constant that a rule expects the call's tool id or kind to equal, or to start with."""

    file: str
    line: int
    path: InputPath
    text: str
    is_prefix: bool


@dataclass(frozen=True, eq=False)
class Value:
    shape: Shape = ANY
    options: tuple[Any, ...] = ()
    """The constants of which it is one, if they are known."""
    iterated: bool = False
    """Rego tries every one of the options."""
    path: InputPath | None = None
    """The part of the input that it is."""
    default: "Value | None" = None
    """What the author gave for when that part is absent."""
    by_tool: bool = False
    """It was computed from the tool's id or kind."""
    claims: tuple[Doubt, ...] = ()
    """The optional claims without which it is undefined."""
    parts: Mapping[Any, "Value"] | None = None
    """By key or position, for an object or array that is written out."""
    element: "Value | None" = None
    cases: tuple["Value", ...] = ()
    """One for each definition that may have given it."""
    keys_of: InputPath | None = None
    """It is `object.keys` of this part of the input."""
    type_of: InputPath | None = None
    """It is `type_name` of this part of the input."""
    stored_at: str | None = None
    """The place in the operator's data that it was read from."""

    @property
    def is_constant(self) -> bool:
        return len(self.options) == 1

    @property
    def is_argument(self) -> bool:
        return self.path is not None and self.path[:2] == ARGS

    @property
    def name(self) -> str:
        return (self.stored_at or "this value") if self.path is None else spell("input", self.path)


UNKNOWN = Value()


def constant(*options: Any) -> Value:
    """A value that is one of these. Of a long list or table only the type is kept: no guard is that long."""
    is_long = any(isinstance(option, list | dict | tuple) and len(option) > MOST_OPTIONS for option in options)
    return Value(of_type(*sorted(set(map(type_of, options)))), () if is_long else options)


def derived(value: Value, operands: Iterable[Value]) -> Value:
    """`value`, as computed from these operands."""
    for operand in operands:
        if operand.claims or operand.by_tool:
            claims = tuple(dict.fromkeys(value.claims + operand.claims))
            value = replace(value, claims=claims, by_tool=value.by_tool or operand.by_tool)
    return value


def one_of(values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    known = all(value.options for value in values)
    options = {repr(option): option for value in values for option in value.options} if known else {}
    cases = tuple(dict.fromkeys(case for value in values for case in value.cases or (value,)))
    return derived(Value(either([value.shape for value in values]), tuple(options.values()), cases=cases), values)


@dataclass
class Notes:
    """What one pass over the rules has seen, whichever bodies hold."""

    builtins: Mapping[str, Node]
    faults: set[Finding] = field(default_factory=set)
    mentions: set[Mention] = field(default_factory=set)
    cleared: set[tuple[str, int, str, InputPath]] = field(default_factory=set)
    """File, line, code and path of the doubts that count only if no tool at all makes sense of the line."""


@dataclass
class Trace:
    """One body, as far as it has been followed."""

    notes: Notes
    file: str
    line: int = 0
    truth: bool | None = True
    """Whether it holds; None if that depends on the call."""
    doubts: list[Doubt] = field(default_factory=list)
    proofs: set[Proof] = field(default_factory=set)
    negated: set[Proof] = field(default_factory=set)
    """What it tests under `not`, so that it holds when they fail."""
    names_tool: bool = False
    """A guard picked this tool out by its id or kind."""
    opaque: bool = False
    """A guard on the tool could not be worked out."""

    def inner(self) -> "Trace":
        return Trace(self.notes, self.file, self.line)

    def require(self, truth: bool | None) -> None:
        if self.truth is not False and truth is not True:
            self.truth = truth

    def prove(self, path: InputPath | None, *, typed: bool = False) -> None:
        if path is not None:
            # A test of each member of a list says nothing about a list that is absent.
            first = max((size for size, step in enumerate(path, 1) if step == "_"), default=1)
            self.proofs.update(("present", path[:size]) for size in range(first, len(path) + 1))
            if typed:
                self.proofs.add(("typed", path))

    def finding(self, code: str, message: str, fix: str, *, fails_open: bool = True) -> Finding:
        return Finding(self.file, self.line, code, message, fix, fails_open)

    def unsettled(self, doubts: Iterable[Doubt]) -> list[Doubt]:
        return [doubt for doubt in dict.fromkeys(doubts) if doubt.settled_by not in self.proofs]

    def include(self, other: "Trace") -> None:
        """This body needs `other` to hold."""
        self.require(other.truth)
        self.doubts += other.unsettled(other.doubts)
        self.proofs |= other.proofs
        self.negated |= other.negated
        self.names_tool |= other.names_tool
        self.opaque |= other.opaque

    def exclude(self, other: "Trace") -> None:
        """This body needs `other` to fail."""
        self.require(None if other.truth is None else not other.truth)
        self.opaque |= other.opaque
        if other.truth is False:
            return
        doubts = other.unsettled(other.doubts)
        self.doubts += [doubt if doubt.holds is None else doubt._replace(holds=not doubt.holds) for doubt in doubts]
        self.proofs |= other.negated
        self.negated |= other.proofs


def cover_each_other(traces: Sequence[Trace]) -> None:
    """Among bodies of which any may hold, one that holds when an argument is absent settles the others' doubts."""
    covered: set[Proof] = set()
    for trace in traces:
        doubts = trace.unsettled(trace.doubts)
        caught = trace.negated | {doubt.settled_by for doubt in doubts if doubt.holds and doubt.settled_by}
        covered |= caught - {doubt.settled_by for doubt in doubts if doubt.holds is False}
    for trace in traces:
        trace.doubts = [doubt for doubt in trace.doubts if doubt.holds or doubt.settled_by not in covered]
