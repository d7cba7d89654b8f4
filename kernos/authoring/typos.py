"""Typos in Rego tests. Each is merely undefined to opa, so under `not` it makes a test pass for ever."""

from collections.abc import Collection, Iterator, Sequence

from kernos.authoring.results import TestResult
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check import references
from kernos.policy.check.inputs import input_schema
from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.shapes import Shape, of_schema
from kernos.policy.check.spelling import suggestion
from kernos.policy.check.syntax import Node, call_of, constant_prefix, line_of, walk
from kernos.policy.sources import Source

_CALL, _DECIDE = "data.kernos.testing.call", "data.kernos.testing.decide"
_DECISION_KEYS = (
    "verdict",
    "reason",
    "detail",
    "approvals",
    "warnings",
    "controls",
    "waivable",
    "revision",
    "enforces",
)

_Typo = tuple[Node, str, Collection[str]]
"""A string term, what it should name, and the names that there are."""


def typos_in(book: RuleBook, tests: Sequence[Source], bundle: Bundle) -> list[TestResult]:
    origins = {test.path: test.origin for test in tests}
    found = [
        TestResult(origins[finding.file], finding.line, finding.code, f"{finding.message}; {finding.fix}")
        for finding in references.check(book, bundle.documents)
        if finding.file in origins
    ]
    schema = input_schema()
    # A fixture may set what only the core reads, too.
    shape = of_schema(schema | {"properties": schema["properties"] | {"core": {}}})
    for rule in book.users:
        if rule.module.source.path in origins:
            for term, what, known in [*_in_decisions(rule), *_in_fixtures(rule, shape, bundle.label.policies)]:
                fix = suggestion(term["value"], known, f"use one of: {', '.join(list(known)[:30])}")
                message = f"`{term['value']}` is not {what}; {fix}"
                found.append(
                    TestResult(rule.module.source.origin, line_of(term) or rule.line, "misspelt_name", message)
                )
    return found


def _calls(node: Node, function: str) -> bool:
    return (call := call_of(node)) is not None and call[0] == function


def _in_decisions(rule: Rule) -> Iterator[_Typo]:
    nodes = [node for node in walk(rule.branches) if "type" in node or "terms" in node]
    assignments = [call[1] for node in nodes if (call := call_of(node)) and call[0] == "assign"]
    decisions = {name["value"] for name, value in assignments if name["type"] == "var" and _calls(value, _DECIDE)}
    for node in nodes:
        if node.get("type") == "ref":
            head, *steps = node["value"]
            decided = head["value"] in decisions if head["type"] == "var" else _calls(head, _DECIDE)
            if decided and (keys := constant_prefix(steps)) and keys[0] not in _DECISION_KEYS:
                yield steps[0], "a key of a decision", _DECISION_KEYS


def _in_fixtures(rule: Rule, shape: Shape, policies: Collection[str]) -> Iterator[_Typo]:
    for node in walk(rule.branches):
        function, operands = call_of(node) or ("", [])
        if function == _DECIDE and operands[0]["type"] in ("array", "set"):
            names = [term for term in operands[0]["value"] if term["type"] == "string"]
            yield from ((name, "a policy", policies) for name in names if name["value"] not in policies)
        if function in (_CALL, _DECIDE):
            yield from _in_overrides(operands[function == _DECIDE], shape, "input")


def _in_overrides(term: Node, shape: Shape, place: str) -> Iterator[_Typo]:
    if term["type"] == "array":
        for item in term["value"]:
            yield from _in_overrides(item, shape.child(None), f"{place}[_]")
    elif term["type"] == "object" and shape.closed:
        for key, value in term["value"]:
            if key["type"] == "string" and key["value"] in shape.declared:
                yield from _in_overrides(value, shape.child(key["value"]), f"{place}.{key['value']}")
            elif key["type"] == "string":
                yield key, f"a field of {place}", sorted(shape.declared)
