"""What the Wasm engine refuses at load, because no guard can make it agree with the interpreter."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kernos.engine.wasm.formatting import FORMAT
from kernos.engine.wasm.guards import GUARDS, NEVER_FAIL
from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import DECIDING, POLICIES, SCALARS, Node, call_of, constant_prefix, split_ref, walk

_PATTERN = r"(?:[^\\(\0]|\\[dDsSwWbAznrt!-/:-@\[-`{-~]|\((?!\?)|\(\?[ims]*[:)])*"
_LITERALS = {
    "sprintf": (FORMAT, "a format that is not written out, or a verb other than %v, %s and %d"),
    # Go and RE2 may know different versions of Unicode, and so fold the case of other letters differently.
    "regex.match": (
        re.compile(rf"(?!.*\(\?[ms]*i.*[^\0-\x7f]){_PATTERN}", re.DOTALL),
        "a pattern that is not written out, or that RE2 may read differently",
    ),
}
_UNKNOWN_TERMS = {"templatestring": "a template string; write sprintf", "not": "`future.keywords.not`"}
_LONG_DECIMAL = re.compile(r"[\d.]{17}|\d[eE][-+]?\d\d")


class Variables:
    """Tells a step that reads one member, `list[n]` after `n := 1`, from one that may walk them all."""

    def __init__(self, rule: Rule) -> None:
        nodes = list(walk(rule.branches))
        declarations = [symbol for node in nodes for symbol in node.get("symbols", ()) if symbol["type"] == "var"]
        self._open = _uses(declarations)
        self.uses = _uses([branch["body"] for branch in rule.branches]) - self._open

    def may_walk(self, step: Node) -> bool:
        if step["type"] in ("array", "object"):
            return any(self.may_walk(part) for part in walk(step["value"]) if part.get("type") == "var")
        return step["type"] == "var" and ("#" not in step["value"] or step["value"] in self._open)


def conversion_in(node: Node) -> Node | None:
    """The `to_number(x)` of `plus(0, to_number(x))`."""
    name, operands = call_of(node) or ("", [])
    adds_zero = name == "plus" and repr(operands[0].get("value")) == "0"
    return operands[1] if adds_zero and (call_of(operands[1]) or [""])[0] == "to_number" else None


def stored_steps(book: RuleBook, reference: Node) -> list[int]:
    """The positions in a reference to the bundle's documents at which there may be a number, or one as text."""
    root, steps = split_ref(reference)
    if root != "data" or any(book.root.matching(steps)):
        return []
    return [at for at, step in enumerate(steps, 1) if step["type"] != "string" or step["value"].lstrip("+-").isdigit()]


class Survey:
    def __init__(self, book: RuleBook, rule: Rule) -> None:
        self._book, self._rule, self._variables = book, rule, Variables(rule)
        self._nodes = list(walk(rule.branches))
        self._conversions = {id(conversion_in(node)) for node in self._nodes}

    def faults(self) -> Iterator[tuple[Node, str]]:
        rule, name = self._rule, self._rule.name
        is_result = name[:2] == POLICIES and len(name) > 3 and name[3] in DECIDING
        keys = len(rule.head["ref"]) - 1 + ("value" not in rule.head)
        if keys > 1 or (is_result and (rule.is_keyed or len(name) > 4 or "args" in rule.head)):
            yield rule.head, "a head of this shape"
        for literal in self._literals_taken_as_written():
            yield literal, "a set with variables, or an object with variable keys, that is walked; write an array"
        for node in self._nodes:
            if fault := self._fault(node):
                yield node, fault

    def _fault(self, node: Node) -> str | None:
        kind = node.get("type", "")
        if "with" in node:
            return "`with`"
        if call := call_of(node):
            return self._call_fault(node, *call)
        if kind == "ref":
            return self._reference_fault(node)
        if kind == "number" and not self._is_kept(node):
            return "a number with more digits than Wasm is sure to keep; put it in `data`"
        if kind.endswith("comprehension") and self._fails_by_index(node):
            return "a comprehension that can fail after `==` with an outer variable; write `x in {outer}`"
        if any(map(_is_worked_out, node.get("symbols", ()))):
            return "a call, a reference or a constant key between `some` and `in`"
        return _UNKNOWN_TERMS.get(kind)

    def _call_fault(self, node: Node, name: str, operands: list[Node]) -> str | None:
        if name in _LITERALS:
            known, unknown = _LITERALS[name]
            if operands[0]["type"] != "string" or not known.fullmatch(operands[0]["value"]):
                return f"the builtin {name} with {unknown}"
        # The core has no guards, and so is safe only on the facts that Kernos gives it.
        if any(rule.module.source.builtin for rule in self._rules_of(node["terms" if "terms" in node else "value"][0])):
            return f"the core's function {name}"
        if name == "to_number" and id(node) not in self._conversions:
            return "the builtin to_number in this form; write `n := to_number(x)`"
        return None if name in GUARDS or name in NEVER_FAIL or name.startswith("data.") else f"the builtin {name}"

    def _reference_fault(self, reference: Node) -> str | None:
        root, steps = split_ref(reference)
        written = len(constant_prefix(steps))
        rules = self._book.root.matching(steps[:written]) if root == "data" else ()
        if any(len(rule.module.package) >= written for rule in rules):
            return "a reference to a whole package, or to a rule whose name is not written out"
        for step in (steps[at - 1] for at in stored_steps(self._book, reference)):
            if self._variables.may_walk(step) and any(self._variables.uses[name] > 1 for name in _uses(step)):
                return "a key of `data` that may or may not be bound; write `some key, value in`, or `:=`"
        return None

    def _is_kept(self, number: Node) -> bool:
        """The syntax tree has a decimal only as a float, and Wasm wraps an integer round at 64 bits."""
        if isinstance(number["value"], int):
            return abs(number["value"]) < 2**63
        lines, row = self._rule.module.source.text.split("\n"), number.get("location", {}).get("row")
        return not any(map(_LONG_DECIMAL.search, [lines[row - 1]] if row else lines))

    def _literals_taken_as_written(self) -> Iterator[Node]:
        """The interpreter walks `{a, b}` by the names of the variables, and meets a value twice if a equals b."""
        loose = [node for node in self._nodes if _has_variable_keys(node)]
        if not loose:
            return
        walks = {id(symbol) for node in self._nodes for symbol in node.get("symbols", ())}
        calls = (call for node in self._nodes if id(node) not in walks and (call := call_of(node)))
        # A builtin is given the values.
        by_builtin = (operands for name, operands in calls if name not in ("assign", "eq") and name[:5] != "data.")
        worked_out = {id(operand) for operands in by_builtin for operand in operands}
        reached = walk([rule.branches for rule in self._book.reach([self._rule])])
        order_shows = any(node.get("type") == "arraycomprehension" or "domain" in node for node in reached)
        yield from (node for node in loose if id(node) not in worked_out and (order_shows or node["type"] == "object"))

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
        name, operands = call_of(expression) or ("eq", [])
        if name not in ("eq", "equal"):
            # A call may have a further operand, for its result.
            rules = self._rules_of(expression["terms"][0])
            arity = GUARDS[name].arity if name in GUARDS else 1 if name.startswith(("is_", "type_")) else 2
            operands = operands[len(rules[0].head.get("args", ())) if rules else arity :]
        for operand in operands:
            if operand["type"] in ("var", "array", "object"):
                yield from _uses(operand)

    def _rules_of(self, term: Node) -> list[Rule]:
        root, steps = split_ref(term)
        return list(self._book.root.matching(steps)) if root == "data" else []

    def _can_fail(self, node: Node) -> bool:
        if call := call_of(node):
            return call[0] not in NEVER_FAIL
        return node.get("type") == "objectcomprehension" or bool(self._rules_of(node))


def _is_worked_out(symbol: Node) -> bool:
    patterns = (call_of(symbol) or ("", []))[1][:-1]
    has_constant_key = len(patterns) == 2 and patterns[0]["type"] in SCALARS
    return has_constant_key or any(part.get("type") in ("call", "ref") for part in walk(patterns))


def _has_variable_keys(node: Node) -> bool:
    if node.get("type") not in ("set", "object") or len(node["value"]) < 2:
        return False
    keys = node["value"] if node["type"] == "set" else [key for key, _ in node["value"]]
    return any(part.get("type") not in (*SCALARS, "array", "set", "object") for part in walk(keys))


def _uses(tree: Any) -> Counter[str]:
    names = (node["value"] for node in walk(tree) if node.get("type") == "var")
    return Counter(name for name in names if name not in ("input", "data"))
