"""What is known of a value before there is any call.

A value is named by its text, as an author would write it without variables, so two reads of one place are the same.
"""

import json
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from itertools import count
from typing import Any, NamedTuple

from kernos.policy.check.finding import Finding
from kernos.policy.check.shapes import ANY, NOTHING, Shape, either, is_scalar, of_constants

TOOL, KIND, ARGS = "input.call.tool", "input.call.kind", "input.call.args"
AMOUNT, AMOUNTS = "input.call.amount", "input.usage.amounts"
FACTS, HTTP, TOOLS_USED = "input.facts", "input.call.http", "input.usage.tools"
LABEL = "input.call.labels[_]"
METHOD, HOST, SQL_TYPE = f"{HTTP}.method", f"{HTTP}.host", "input.call.sql[_].type"
SQL_TABLES = ("input.call.sql[_].tables[_]", "input.call.sql[_].written[_]")
ABSENT = "absent"
MARK = "\0"
"""In a text, this and a number tell one iteration, or one variable, from another of the same name."""
CURRENCY, TOTALS = "input.call.currency", "input.usage.totals"
KEY_OF = "a key of "
_LONGEST = 400
_marks = count()

Case = tuple[str, str]
"""The value with this text is `ABSENT`, or has this type."""


class Gap(NamedTuple):
    """A step on the way to a value that may be undefined."""

    text: str
    by_tool: bool
    why: str
    fix: str = ""
    holder: str = ""
    keys: tuple[str, ...] = ()
    """With `holder`, the operands for an `object.get` of the whole read."""
    read: str = ""


class Doubt(NamedTuple):
    """A case in which a computation would not do what it appears to."""

    finding: Finding
    case: Case
    holds: bool | None
    """False: a test then fails, or a value is smaller. True: the opposite. None: it could go either way."""


@dataclass(frozen=True, eq=False)
class Value:
    text: str
    shape: Shape = ANY
    by_tool: bool = False
    """What is known of it depends on the tool."""
    gaps: tuple[Gap, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    """Those about how it was computed. They count once something turns on it."""
    tests: frozenset[Case] = frozenset()
    """The cases that its being true rules out by a plain test. For a collection, those ruled out for its element."""
    needs: frozenset[Case] = frozenset()
    """Further cases in which it is not true."""
    catches: frozenset[Case] = frozenset()
    """The cases in which it is true."""
    default: "Value | None" = None
    """What the author gave for when it is absent, with the gaps that this fills."""
    parts: Mapping[Any, "Value"] | None = None
    """By key or position, for an object or array that is written out."""
    element: "Value | None" = None
    cases: tuple["Value", ...] = ()
    """One for each definition that may have given it."""

    @property
    def options(self) -> tuple[Any, ...]:
        return self.shape.options

    @property
    def is_constant(self) -> bool:
        return len(self.options) == 1

    @property
    def name(self) -> str:
        return shown(self.text)

    def operand_of(self, function: str) -> str | None:
        """The text of `x`, if this is `function(x)`."""
        is_call = self.text.startswith(f"{function}(") and self.text.endswith(")")
        return self.text[len(function) + 1 : -1] if is_call else None


def constant(option: Any) -> Value:
    return Value(short(json.dumps(option)), of_constants([option]))


def short(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:60]}...{MARK}x{sha256(text.encode()).hexdigest()[:16]}{MARK}"


def marked(text: str, same_as: Hashable = None) -> str:
    """With a new mark, or with the one that `same_as` was given before."""
    return f"{text}{MARK}{next(_marks) if same_as is None else _mark_of(same_as)}"


@lru_cache(100_000)
def _mark_of(_: Hashable) -> int:
    return next(_marks)


def unmarked(text: str) -> str:
    """The text that the same read has in any rule."""
    return re.sub(rf"{MARK}\d+", "", text) if MARK in text else text


def shown(text: str) -> str:
    return re.sub(rf"{MARK}x\w+{MARK}|data\.kernos\.policies(?:\.\w+|\[[^]]+\])\.", "", unmarked(text))


def names_tool(text: str) -> bool:
    return TOOL in text or KIND in text


def spelt(key: Value) -> str:
    """A key as the text of a read has it."""
    is_plain = key.is_constant and is_scalar(key.options[0]) and not key.by_tool
    return json.dumps(key.options[0]) if is_plain and key.text[:1] != '"' else key.text


@lru_cache(4096)
def place(holder: str, key: str) -> str:
    return short(f"{holder}.{key[1:-1]}" if re.fullmatch(r'"[A-Za-z_]\w*"', key, re.ASCII) else f"{holder}[{key}]")


def absences(gaps: Iterable[Gap]) -> frozenset[Case]:
    return frozenset((gap.text, ABSENT) for gap in gaps)


def turned(doubts: Iterable[Doubt], rising: bool | None) -> tuple[Doubt, ...]:
    """The doubts about an operand, as doubts about a result that rises with it, falls, or may do either."""
    return tuple(
        doubt._replace(holds=None if rising is None or doubt.holds is None else doubt.holds == rising)
        for doubt in doubts
    )


def derived(text: str, shape: Shape, operands: Sequence[Value], rising: bool | None = None) -> Value:
    """A value that is computed from these operands, and so is undefined if one of them is."""
    return Value(
        short(text),
        shape if all(operand.shape.types for operand in operands) else NOTHING,
        shape.by_tool or any(operand.by_tool for operand in operands),
        tuple(dict.fromkeys(gap for operand in operands for gap in operand.gaps)),
        tuple(dict.fromkeys(turned((doubt for operand in operands for doubt in operand.doubts), rising))),
    )


def partial(value: Value, text: str, why: str, fix: str) -> Value:
    """The same value, for where it may be undefined."""
    return replace(value, gaps=(*value.gaps, Gap(text, value.by_tool, why, fix)))


def one_of(text: str, values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    cases = tuple(dict.fromkeys(case for value in values for case in value.cases or (value,)))
    return replace(derived(text, ANY, values, True), shape=either([value.shape for value in values]), cases=cases)


def or_else(found: Value, default: Value) -> Value:
    """A value with a default. It keeps its text, so a test of it is a test of what was found."""
    value = one_of(found.text, [replace(found, gaps=()), default])
    if found.shape.types and found.shape.is_enum:
        value = replace(value, shape=replace(value.shape, is_enum=bool(value.options)))
    return replace(value, default=replace(default, gaps=found.gaps))
