"""Every check, run over one set of sources. Findings name a source by its path in the bundle."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernos.policy.check import compiler, packages, placement, purity, references, results, skipping, tool_names
from kernos.policy.check.evaluation import Evaluation
from kernos.policy.check.finding import Finding
from kernos.policy.check.rules import RuleBook
from kernos.policy.check.values import Notes
from kernos.policy.input import ToolShape


def survey(book: RuleBook, data: Mapping[str, Any], tools: Mapping[str, ToolShape]) -> list[Finding]:
    found = set(packages.check(book, data))
    if any(not module.source.builtin for module in book.modules):
        found.update(_check_rules(book, data, tools))
    own = {module.source.path for module in book.modules if module.source.builtin}
    # Of one fault found in two ways, the graver stands.
    return sorted(
        finding
        for finding in found
        if finding.file not in own and (finding.fails_open or finding._replace(fails_open=True) not in found)
    )


def _check_rules(book: RuleBook, data: Mapping[str, Any], tools: Mapping[str, ToolShape]) -> Iterator[Finding]:
    builtins = compiler.builtins()
    general = Evaluation(book, data, Notes(builtins))
    for rule in book.users:
        general.definition(rule)
    yield from purity.check(book, builtins)
    yield from placement.check(book, general)
    yield from references.check(book, data)

    notes = Notes(builtins)
    each_tool = {name: Evaluation(book, data, notes, (name, tools[name])) for name in sorted(tools)}
    for policy in book.policies:
        rules = [rule for rule in book.deciding(policy) if rule.decides and not rule.module.source.builtin]
        for rule in rules:
            if not rule.is_keyed:
                yield from results.check(rule, general)
        yield from skipping.for_any_tool(rules, general)
        yield from skipping.for_each_tool(rules, each_tool, tools, notes)
    yield from general.notes.faults
    if tools:
        yield from tool_names.check(general.notes.mentions, tools)
