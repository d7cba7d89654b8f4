"""Tests of one value against constants: those that nothing passes together, and those that leave nothing out."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from kernos.policy.check.comparisons import MIRRORED, SYMBOLS, holds
from kernos.policy.check.shapes import MOST_OPTIONS, is_scalar, type_of
from kernos.policy.check.syntax import Node
from kernos.policy.check.traces import Constraint, Trace
from kernos.policy.check.values import Value, unmarked

SPLIT = "all the tests of one body must hold; write a rule for each case, or list the values with `in {...}`"


def note_constraint(operator: str, terms: list[Node], operands: list[Value], test: Value, trace: Trace) -> None:
    """Note a statement if it compares with constants, and report it if it rules out what the body had left."""
    symbol = "==" if operator == "internal.member_2" else SYMBOLS.get(operator)
    if not symbol:
        return
    (value, bound), term = operands, terms[1]
    if value.is_constant and operator in SYMBOLS:
        value, symbol, bound, term = bound, MIRRORED[symbol], value, terms[0]
    constants = bound.options if operator in SYMBOLS else bound.shape.child(None).options
    is_listed = bound.is_constant and 0 < len(constants) <= MOST_OPTIONS and all(map(is_scalar, constants))
    if value.is_constant or not is_listed:
        return
    # Data and a function's operands may differ next time.
    is_fixed = not bound.shape.stored and term["type"] != "var"
    trace.constraints[unmarked(test.text)] = Constraint(value, symbol, constants, is_fixed)
    fixed = [each for each in trace.constraints.values() if each.is_fixed and each.value.text == value.text]
    is_new = is_fixed and trace.notes.general and (len(fixed) > 1 or (value.shape.is_enum and symbol != "=="))
    if is_new and not any(_passes(sample, fixed) for sample in _samples(value, fixed)):
        trace.fault("never_holds", f"no value of {value.name} passes this body's tests", SPLIT, [])


def leave_nothing_out(traces: Sequence[Trace]) -> bool:
    """One of these bodies always holds: they are a test and its negation, or they share out the range of one value."""
    tests = {"; ".join(filter(None, trace.conditions)) for trace in traces}
    if any(f"not {test}" in tests for test in tests if test):
        return True
    bodies = [
        list(trace.constraints.values())
        for trace in traces
        if trace.conditions.keys() - {""} <= trace.constraints.keys()
    ]
    constraints = [each for body in bodies for each in body]
    if len({each.value.text for each in constraints}) != 1 or constraints[0].value.gaps or not all(bodies):
        return False
    value = constraints[0].value
    samples = [sample for sample in _samples(value, constraints) if type_of(sample) in value.shape.types]
    return all(any(_passes(sample, body) for body in bodies) for sample in samples)


def _samples(value: Value, constraints: list[Constraint]) -> Sequence[Any]:
    """Each constant and a value on each side of it, which stand for all others."""
    if value.shape.is_enum:
        return value.options
    named = [option for each in constraints for option in each.constants]
    numbers = sorted({0, *(option for option in named if type_of(option) == "number")})
    beside = [numbers[0] - 1, *((one + other) / 2 for one, other in pairwise(numbers)), numbers[-1] + 1]
    return [*named, *beside, *(text + "\0" for text in named if isinstance(text, str)), "", None, False, True, [], {}]


def _passes(sample: Any, constraints: list[Constraint]) -> bool:
    return all(any(holds(sample, each.symbol, other) for other in each.constants) for each in constraints)
