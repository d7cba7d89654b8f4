"""Every check, run over one set of sources. Findings name a source by its path in the bundle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kernos.policy.check import (
    compiler,
    packages,
    patterns,
    placement,
    purity,
    references,
    results,
    skipping,
    tool_names,
    waivers,
)
from kernos.policy.check.evaluation import Evaluation, Known
from kernos.policy.check.finding import Finding, People
from kernos.policy.check.inputs import guard_test, input_shape, known_names
from kernos.policy.check.rules import RuleBook
from kernos.policy.check.shapes import of_constants
from kernos.policy.check.traces import Notes
from kernos.policy.input import ToolShape

_CAUSES = (
    ("misspelt_field", "unknown_field", "unknown_reference", "unknown_fact", "fact_not_established"),
    ("wrong_type", "impossible_value"),
    ("optional_argument", "optional_claim", "absent_usage", "undefined_value"),
    ("argument_type", "mixed_types", "never_holds"),
)
_RANKS = {code: rank for rank, codes in enumerate(_CAUSES) for code in codes}
"""On one line, a finding of a lower rank explains the others."""


def survey(
    book: RuleBook,
    data: Mapping[str, Any],
    tools: Mapping[str, ToolShape],
    folders: Mapping[str, int],
    people: People,
) -> list[Finding]:
    found = {*packages.check(book, data), *packages.check_folders(book, folders)}
    if any(not module.source.builtin for module in book.modules):
        found.update(_check_rules(book, data, tools, people))
    own = {module.source.path for module in book.modules if module.source.builtin}
    given = list(waivers.read(module.source for module in book.modules))
    given = [waiver for waiver in given if people or waiver.code != results.NOBODY]
    return _causes(waivers.apply(given, [each for each in found if each.file not in own], has_tools=bool(tools)))


def _causes(findings: Iterable[Finding]) -> list[Finding]:
    by_line: dict[tuple[str, int], list[Finding]] = defaultdict(list)
    for finding in sorted(set(findings), key=lambda finding: (not finding.fails_open, finding)):
        by_line[finding[:2]].append(finding)
    kept: dict[tuple[Any, ...], Finding] = {}
    for found in by_line.values():
        first = min(_RANKS.get(finding.code, len(_CAUSES)) for finding in found)
        for finding in found:
            if _RANKS.get(finding.code, first) == first:
                # Findings that one change mends are one finding.
                kept.setdefault((*finding[:2], finding.fix, finding.code in _RANKS or finding.message), finding)
    return sorted(kept.values())


def _check_rules(
    book: RuleBook, data: Mapping[str, Any], tools: Mapping[str, ToolShape], people: People
) -> Iterator[Finding]:
    builtins, stored = compiler.builtins(), of_constants([dict(data)], stored=True)
    notes = Notes(builtins, {}, names=known_names(tools))
    general = Evaluation(book, stored, input_shape(None), notes)
    for rule in book.users:
        yield from (finding for _, trace in general.definition(rule) for finding, _ in trace.faults)
    yield from purity.check(book, builtins)
    yield from placement.check(book, general)
    yield from references.check(book, data)
    yield from patterns.check(notes.patterns)

    is_guard, each_tool = guard_test(tools), {}
    shared: Known = {}
    for name, tool in sorted(tools.items()):
        own = Notes(builtins, notes.literals, general=False, has_amount=tool.has_amount, is_guard=is_guard)
        each_tool[name] = Evaluation(book, stored, input_shape((name, tool)), own, shared)
    policies = [
        [rule for rule in book.deciding(policy) if rule.decides and not rule.module.source.builtin]
        for policy in book.policies
    ]
    for rules in policies:
        for rule in rules:
            if not rule.is_keyed:
                yield from results.check(rule, general, people)
    yield from skipping.check(policies, general, each_tool)
    if tools:
        yield from tool_names.check(notes.mentions, tools)
