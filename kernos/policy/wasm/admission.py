"""The constructs that the Wasm engine refuses, because opa's plan of them may not do what its interpreter does."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import SCALARS, Node, call_of, constant_prefix, line_of, spell, split_ref, walk
from kernos.policy.wasm.hosted.formatting import is_known_format
from kernos.policy.wasm.hosted.text import is_plain_glob
from kernos.policy.wasm.lowering import Lowering, Unsupported

_IN_PART = {
    "sprintf": (is_known_format, "a verb other than %v, %s, %d, %q and %f"),
    "glob.match": (is_plain_glob, "a wildcard other than * and **"),
}
_NEVER_FAIL = ("assign", "eq", "equal", "neq", "lt", "lte", "gt", "gte", "internal.member_2", "type_name")


def unsupported(book: RuleBook, lowering: Lowering) -> Iterator[Unsupported]:
    """Among the users' rules that a decision can reach."""
    for rule in book.reach([rule for rule in book.users if rule.decides]):
        if not rule.module.source.builtin:
            for node, what in _Survey(book, lowering, rule).faults():
                yield Unsupported(rule.module.source.path, line_of(node) or rule.line, spell("data", rule.name), what)


class _Survey:
    def __init__(self, book: RuleBook, lowering: Lowering, rule: Rule) -> None:
        self._book, self._lowering, self._rule = book, lowering, rule

    def faults(self) -> Iterator[tuple[Node, str]]:
        rule = self._rule
        if len(rule.head["ref"]) > 2 or (rule.decides and ("g0", *rule.name) not in self._lowering.rules):
            yield rule.head, "a head of this shape"
        for literal in self._literals_taken_as_written():
            yield literal, "a set with variables, or an object with variable keys, that is walked; write an array"
        for node in walk(rule.branches):
            call = call_of(node)
            if "with" in node:
                yield node, "`with`"
            elif call and call[0] in _IN_PART and call[1][0]["type"] == "string":
                is_known, unknown = _IN_PART[call[0]]
                if not is_known(call[1][0]["value"]):
                    yield node, f"the builtin {call[0]} with {unknown}"
            elif node.get("type") == "ref" and self._spans_a_package(node):
                yield node, "a reference to a whole package, or to a rule whose name is not written out"
            elif str(node.get("type")).endswith("comprehension") and self._fails_by_index(node):
                yield node, "a comprehension that can fail after `==` with an outer variable; write `x in {outer}`"

    def _literals_taken_as_written(self) -> Iterator[Node]:
        """The interpreter walks `{a, b}` by the names of the variables, and meets a value twice if a equals b."""
        nodes = list(walk(self._rule.branches))
        loose = [node for node in nodes if _has_variable_keys(node)]
        if not loose:
            return
        walks = {id(symbol) for node in nodes for symbol in node.get("symbols", ())}
        calls = (call for node in nodes if id(node) not in walks and (call := call_of(node)))
        # A builtin is given the values.
        by_builtin = (operands for name, operands in calls if name not in ("assign", "eq") and name[:5] != "data.")
        worked_out = {id(operand) for operands in by_builtin for operand in operands}
        reached = walk([rule.branches for rule in self._book.reach([self._rule])])
        order_shows = any(node.get("type") == "arraycomprehension" or "domain" in node for node in reached)
        yield from (node for node in loose if id(node) not in worked_out and (order_shows or node["type"] == "object"))

    def _spans_a_package(self, reference: Node) -> bool:
        root, steps = split_ref(reference)
        written = len(constant_prefix(steps))
        rules = self._book.root.matching(steps[:written]) if root == "data" else ()
        return any(len(rule.module.package) >= written for rule in rules)

    def _fails_by_index(self, comprehension: Node) -> bool:
        """The interpreter works such a one out for every value of the variable at once, and so can fail on any."""
        outer = _uses(self._rule.branches) - _uses(comprehension)
        parts = comprehension["value"]
        for position, expression in enumerate(parts["body"]):
            if not expression.get("negated") and any(name in outer for name in self._bound_by(expression)):
                rest = [parts["body"][position + 1 :], *(parts.get(name, []) for name in ("term", "value"))]
                return "key" in parts or any(map(self._can_fail, walk(rest)))
        return False

    def _bound_by(self, expression: Node) -> Iterator[str]:
        call = call_of(expression)
        if not call:
            return
        name, operands = call
        if name not in ("eq", "equal"):
            # A call may have a further operand, for its result.
            rules = self._rules_of(expression["terms"][0])
            taken = len(rules[0].head.get("args", ())) if rules else self._lowering.arities.get(name, len(operands))
            operands = operands[taken:]
        for operand in operands:
            if operand["type"] in ("var", "array", "object"):
                yield from _uses(operand)

    def _rules_of(self, term: Node) -> list[Rule]:
        root, steps = split_ref(term)
        return list(self._book.root.matching(steps)) if root == "data" else []

    def _can_fail(self, node: Node) -> bool:
        if call := call_of(node):
            return call[0] not in _NEVER_FAIL and not call[0].startswith("is_")
        return node.get("type") in ("objectcomprehension", "templatestring") or bool(self._rules_of(node))


def _has_variable_keys(node: Node) -> bool:
    if node.get("type") not in ("set", "object") or len(node["value"]) < 2:
        return False
    keys = node["value"] if node["type"] == "set" else [key for key, _ in node["value"]]
    return any(part.get("type") not in (*SCALARS, "array", "set", "object") for part in walk(keys))


def _uses(tree: Any) -> Counter[str]:
    names = (node["value"] for node in walk(tree) if node.get("type") == "var")
    return Counter(name for name in names if name not in ("input", "data"))
