"""Tests against constants that no value can pass together, such as `hour >= 22` and `hour < 6` in one body."""

from collections import defaultdict
from typing import Any

from kernos.policy.check.comparisons import MIRRORED, SYMBOLS, holds
from kernos.policy.check.shapes import MOST_OPTIONS, is_scalar, type_of
from kernos.policy.check.syntax import Node
from kernos.policy.check.traces import Trace
from kernos.policy.check.values import Value

SPLIT = "all the tests of one body must hold; write a rule for each case, or list the values with `in {...}`"


class Limits:
    """What one body has asked of each value so far."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._asked: dict[str, list[tuple[str, tuple[Any, ...]]]] = defaultdict(list)

    def add(self, operator: str, terms: list[Node], operands: list[Value]) -> None:
        symbol = "==" if operator == "internal.member_2" else SYMBOLS.get(operator)
        if not symbol or not self._trace.notes.general:
            return
        (value, bound), term = operands, terms[1]
        if value.is_constant and operator in SYMBOLS:
            value, symbol, bound, term = bound, MIRRORED[symbol], value, terms[0]
        # Data and a function's operands may differ next time.
        if value.is_constant or not bound.is_constant or bound.shape.stored or term["type"] == "var":
            return
        constants = bound.options if operator in SYMBOLS else bound.shape.child(None).options
        if not 0 < len(constants) <= MOST_OPTIONS or not all(map(is_scalar, constants)):
            return
        asked = self._asked[value.text]
        asked.append((symbol, constants))
        is_listed = value.shape.is_enum and (len(asked) > 1 or symbol != "==")
        if (is_listed or len(asked) > 1) and not any(
            _passes(option, asked) for option in (value.options if is_listed else _samples(asked))
        ):
            self._trace.fault("never_holds", f"no value of {value.name} passes this body's tests", SPLIT, [])


def _samples(asked: list[tuple[str, tuple[Any, ...]]]) -> list[Any]:
    """The constants, and a value on each side of each. If none of these passes, no other does."""
    named = [option for _, options in asked for option in options]
    numbers = sorted(option for option in named if type_of(option) == "number")
    between = [(one + other) / 2 for one, other in zip(numbers, numbers[1:], strict=False)]
    beyond = [numbers[0] - 1, numbers[-1] + 1] if numbers else []
    return [*named, *between, *beyond, "", *(text + "\0" for text in named if isinstance(text, str))]


def _passes(option: Any, asked: list[tuple[str, tuple[Any, ...]]]) -> bool:
    return all(any(holds(option, symbol, other) is not False for other in options) for symbol, options in asked)
