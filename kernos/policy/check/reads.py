"""The parts of `input` that rules can read. Only those are sent to the engine, so every doubt widens.

A reference reads all that lies below its constant prefix. Two forms are narrower, and only for the objects that every
input has: an alias (`call := input.call`) reads what its uses read, and `object.get` reads its constant key.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import Node, call_of, children, constant_prefix, dotted, split_ref, walk
from kernos.policy.input import InputPath

_ALWAYS_OBJECTS = {(), ("call",), ("call", "args"), ("remit",), ("usage",), ("usage", "amounts"), ("core",)}


class Reader:
    def __init__(self, book: RuleBook) -> None:
        self._book = book
        self._own: dict[Rule, set[InputPath]] = {}
        replaced = (node["target"] for rule in book.rules for node in walk(rule.branches) if "target" in node)
        self._get_is_builtin = all(dotted(target) != "object.get" for target in replaced)

    def core(self) -> list[InputPath]:
        return self._paths(self._book.reach(self._book.at("kernos", "call", "decision"), into_policies=False))

    def policy(self, name: str) -> list[InputPath]:
        return self._paths(self._book.reach(self._book.deciding(name)))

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
