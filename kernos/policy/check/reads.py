"""The parts of `input` that rules can read. Only those are sent to the engine, so every doubt widens.

A reference reads all that lies below its constant prefix. Two forms are narrower, and only for the objects that every
input has: an alias (`call := input.call`) reads what its uses read, and `object.get` reads its constant key.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import Node, call_of, children, constant_prefix, dotted, split_ref, whole_name
from kernos.policy.input import InputPath, RuleReads

_ALWAYS_OBJECTS = {(), ("call",), ("call", "args"), ("remit",), ("usage",), ("usage", "amounts"), ("core",)}


class Reader:
    def __init__(self, book: RuleBook) -> None:
        self._book = book
        self._own: dict[Rule, set[InputPath]] = {}
        replaced = [target for rule in book.rules for target in rule.replaced]
        self._get_is_builtin = all(dotted(target) != "object.get" for target in replaced)
        self._input_is_fixed = not replaced

    def core(self) -> list[InputPath]:
        return self._paths(self._book.reach(self._book.at("kernos", "call", "decision"), into_policies=False))

    def policies(self) -> tuple[list[RuleReads], dict[str, list[int]]]:
        """Every rule that a policy can reach, and where each policy starts among them."""
        book = self._book
        starts = {name: book.deciding(name) for name in book.policies}
        reached = book.reach(rule for rules in starts.values() for rule in rules)
        at = {rule: position for position, rule in enumerate(rule for rule in book.rules if rule in reached)}
        rules = [
            RuleReads(
                self._paths([rule]),
                sorted(at[other] for other in book.needs(rule)),
                [*self._first_tests(rule)],
                *self._comparisons(rule),
            )
            for rule in at
        ]
        return rules, {name: [at[rule] for rule in rules] for name, rules in starts.items()}

    def _first_tests(self, rule: Rule) -> Iterator[tuple[InputPath, list[str | bool]]]:
        """Tests of `input` against constants, up to the first statement that is none, and so might fail."""
        for expression in rule.branches[0]["body"] if self._input_is_fixed and len(rule.branches) == 1 else ():
            operator, operands = call_of(expression) or ("", [expression["terms"]])
            path, others = whole_name(operands[0], "input") if operands else None, operands[1:]
            if operator == "internal.member_2" and len(others) == 1 and others[0]["type"] in ("set", "array"):
                others = others[0]["value"]
            elif not operator and path == ("call", "writes"):
                others = [{"type": "boolean", "value": True}]
            elif operator not in ("equal", "eq") or len(others) != 1:
                return
            is_constant = all(other["type"] in ("string", "boolean") for other in others)
            if expression.get("negated") or path is None or not is_constant:
                return
            yield path, [other["value"] for other in others]

    def _comparisons(self, rule: Rule) -> tuple[list[tuple[InputPath, float]], list[InputPath]]:
        """`RuleReads.bounds` and `RuleReads.besides`."""
        bounds, besides = [], set()
        for branch in rule.branches:
            found = [(expression, self._bound_in(expression)) for expression in branch["body"]]
            bounds += [bound for _, bound in found if bound]
            rest = [expression for expression, bound in found if not bound]
            besides |= self._of_branch({"head": [] if rule.decides else branch["head"], "body": rest})
        return bounds, sorted(besides)

    def _bound_in(self, expression: Node) -> tuple[InputPath, float] | None:
        operator, operands = call_of(expression) or ("", [])
        if operator in ("lt", "lte", "gt", "gte", "equal", "neq") and len(operands) == 2 and self._input_is_fixed:
            for one, other in (operands, operands[::-1]):
                if (path := whole_name(one, "input")) is not None and (number := self._number(other)) is not None:
                    return path, number
        return None

    def _number(self, term: Node) -> float | None:
        """A number that is written out, here or as the whole of a rule, and that a float holds with room to spare."""
        rules = [] if (name := whole_name(term, "data")) is None else self._book.at(*name)
        if len(rules) == 1 and rules[0].name == name and len(rules[0].branches) == 1 and not rules[0].is_keyed:
            term = rules[0].head.get("value", term)
        is_plain = term["type"] == "number" and abs(term["value"]) < 1e12 and round(term["value"], 2) == term["value"]
        return term["value"] if is_plain else None

    def of_rule(self, rule: Rule) -> set[InputPath]:
        """What this rule reads itself."""
        if rule not in self._own:
            self._own[rule] = {path for branch in rule.branches for path in self._of_branch(branch)}
        return self._own[rule]

    def _paths(self, rules: Iterable[Rule]) -> list[InputPath]:
        paths = {path for rule in rules for path in self.of_rule(rule)}
        return sorted(path for path in paths if not any(path[:size] in paths for size in range(len(path))))

    def _of_branch(self, branch: Node) -> set[InputPath]:
        aliases: dict[str, InputPath] = {"input": ()}
        rest: list[Node] = [branch["head"]]
        for expression in branch["body"]:
            call = call_of(expression)
            plain = call and call[0] == "assign" and call[1][0]["type"] == "var" and "with" not in expression
            if call and plain and (path := _whole_object(call[1][1], aliases)) is not None:
                aliases[call[1][0]["value"]] = path
            else:
                rest.append(expression)
        paths = set(self._scan(rest, aliases))
        # An alias is defined only if its object is sent, which any read below it sees to.
        del aliases["input"]
        return paths | {alias for alias in aliases.values() if all(path[: len(alias)] != alias for path in paths)}

    def _scan(self, tree: Any, aliases: dict[str, InputPath]) -> Iterator[InputPath]:
        if isinstance(tree, list):
            for node in tree:
                yield from self._scan(node, aliases)
            return
        root, steps = split_ref(tree)
        call = call_of(tree)
        if root in aliases:
            yield (*aliases[root], *constant_prefix(steps))
            yield from self._scan(steps, aliases)
        elif call and call[0] == "object.get" and (path := self._got(call[1], aliases)):
            yield path
            yield from self._scan([call[1][1:], tree.get("with", [])], aliases)
        elif "target" in tree:
            yield from self._scan(tree["value"], aliases)
        else:
            yield from self._scan(children(tree), aliases)

    def _got(self, operands: list[Node], aliases: dict[str, InputPath]) -> InputPath | None:
        holder, key = _whole_object(operands[0], aliases), operands[1]
        keys = constant_prefix(key["value"] if key["type"] == "array" else [key])
        return (*holder, *keys) if holder is not None and keys and self._get_is_builtin else None


def _whole_object(term: Node, aliases: dict[str, InputPath]) -> InputPath | None:
    root, steps = split_ref(term)
    names = constant_prefix(steps)
    if root not in aliases or len(names) < len(steps):
        return None
    path = (*aliases[root], *names)
    return path if path in _ALWAYS_OBJECTS else None
