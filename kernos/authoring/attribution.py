"""Rule attribution: which rule gave each result. A set does not remember that, so each rule gets a set of its own."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernos.authoring.workbench import Workbench
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check.rules import Rule, RuleBook, policy_name
from kernos.policy.check.syntax import Module, spell


class RuleResult(NamedTuple):
    rule: Rule
    result: Any

    @property
    def policy(self) -> str:
        return policy_name(self.rule.name[:-1])

    @property
    def kind(self) -> str:
        """`deny`, `require_approval` or `warn`."""
        return self.rule.name[-1]


def attribute_results(bundle: Bundle, policies: Sequence[str], document: bytes) -> list[RuleResult]:
    """`document` is the call's input."""
    book = RuleBook(bundle.analysis.modules)
    rules = [rule for policy in policies for rule in book.deciding(policy) if rule.is_set]
    modules: dict[str, tuple[Module, list[str]]] = {}
    queries = []
    for number, rule in enumerate(rules):
        source, name, own = rule.module.source, rule.name[-1], f"_kernos_rule_{number}"
        _, lines = modules.setdefault(source.path, (rule.module, source.text.split("\n")))
        lines[rule.line - 1] = re.sub(rf"\b{name}(?=\s+contains\b|\s*$)", own, lines[rule.line - 1], count=1)
        # Other rules may read the whole set.
        place = spell("data", (*rule.name[:-1], own))
        lines.append(f"{name} contains _kernos_result if some _kernos_result in {place}")
        queries.append(f"[result | some result in {place}]")
    if not rules:
        return []
    sources = [module.source._replace(text="\n".join(lines)) for module, lines in modules.values()]
    results = Workbench(bundle, sources).evaluate(f"[{', '.join(queries)}]", document).value or []
    return [RuleResult(rule, result) for rule, found in zip(rules, results, strict=False) for result in found]
