"""A bundle's Rego as it is compiled to Wasm: the core as it is, and the users' rules that a decision can reach.

A rule is printed up to its first statement that Wasm cannot take. Whatever gets that far is decided by the sidecar.
"""

from collections import defaultdict

from kernos.engine.wasm.doubt import Doubt
from kernos.engine.wasm.printing import GUARDS, PACKAGE, Body, is_guarded
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import Name, Node, line_of, spell
from kernos.policy.input import ENTRIES


class Translation:
    def __init__(self, bundle: Bundle) -> None:
        book = self.book = RuleBook(bundle.analysis.modules)
        self.doubts: dict[Rule, list[tuple[int, str]]] = defaultdict(list)
        """The lines at which each rule hands over, and why."""
        reached = book.reach(rule for entry in ENTRIES for rule in book.at("kernos", entry, "decision"))
        printed: dict[Rule, str] = {}
        stand_ins: dict[Name, str] = {}
        for rule in (rule for rule in book.rules if rule in reached and is_guarded(rule.module.source)):
            try:
                printed[rule] = self._rule(rule)
            except Doubt as doubt:
                self.doubts[rule].append((rule.line, str(doubt)))
                stand_ins.update([_stand_in(rule)])
        packages: dict[Name, list[str]] = defaultdict(list)
        for rule, text in printed.items():
            if not any(rule.name[: len(place)] == place for place in stand_ins):
                packages[rule.module.package].append(text)
        for place, text in stand_ins.items():
            packages[place[:-1]].append(text)
        self.texts = [source.text for source in bundle.sources if not is_guarded(source)] + [GUARDS]
        self.texts += ["\n".join([f"package {spell('', package)}", *lines]) for package, lines in packages.items()]

    def _rule(self, rule: Rule) -> str:
        """Raises `Doubt` if the fault is in a part that has no body to cut short."""
        head = rule.head
        keys = len(head["ref"]) - 1 + ("value" not in head)
        if keys > 1 or (rule.result_set and (rule.is_keyed or not rule.decides or "args" in head)):
            raise Doubt("a head of this shape")
        return " else ".join(self._branch(rule, branch) for branch in rule.branches)

    def _branch(self, rule: Rule, branch: Node) -> str:
        head, body = branch["head"], Body(self.book, rule.module.source.text.split("\n"), set())
        args = f"({body.bind(head['args'])})" if head.get("args") else ""
        name, *steps = rule.head["ref"]
        parts = [head["value" if "value" in head else "key"], *steps]
        try:
            for at in branch["body"]:
                body.add(at)
            at = head
            value, *keys = map(body.term, parts)
        except Doubt as doubt:
            if branch.get("default"):
                raise
            self.doubts[rule].append((line_of(at) or rule.line, str(doubt)))
            body.statements.append(f"__unknown__ := {PACKAGE}.unknown")
            value, *keys = ["__unknown__", *(body.term(s) if s["type"] == "string" else "__unknown__" for s in steps)]
        opening = name["value"] + "".join(f"[{key}]" for key in keys) + args if branch is rule.branches[0] else ""
        text = f"{opening} {':=' if 'value' in head else 'contains'} {value}"
        return f"default {text}" if branch.get("default") else f"{text} if {{ {body} }}"


def _stand_in(rule: Rule) -> tuple[Name, str]:
    """A place that holds this rule, and one rule for all that is there, which hands over as soon as it is read."""
    if "args" in rule.head and not rule.result_set:
        return rule.name, f"{rule.name[-1]}({', '.join('_' for _ in rule.head['args'])}) := {PACKAGE}.unknown"
    place = rule.result_set or rule.name[: len(rule.module.package) + 1]
    return place, f"{place[-1]} := {PACKAGE}.unknown"
