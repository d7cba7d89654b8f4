"""Resolving the names in rules as opa resolves them.

In a resolved rule, an import or a rule's name has become a full reference under `input` or `data`, and each declared
variable has a name of its own (`x#3`), so that shadowing needs no further thought.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from kernos.policy.check.syntax import (
    SCALARS,
    Module,
    Name,
    Node,
    branches,
    call_of,
    constant_prefix,
    split_ref,
    string_term,
)

_Scope = dict[str, list[Node]]
"""What each name stands for, as the terms of a reference."""


def resolved_rules(modules: Sequence[Module]) -> Iterator[tuple[Module, list[Node]]]:
    """The branches of each rule, in the order written."""
    exports: dict[Name, _Scope] = defaultdict(dict)
    for module in modules:
        for rule in module.rules:
            name = rule["head"]["ref"][0]["value"]
            exports[module.package][name] = [_variable("data"), *map(string_term, (*module.package, name))]
    for module in modules:
        scope = {"input": [_variable("input")], "data": [_variable("data")]} | exports[module.package]
        scope |= _imported(module)
        for rule in module.rules:
            yield module, [_Resolver().branch(branch, scope) for branch in branches(rule)]


class _Resolver:
    def __init__(self) -> None:
        self._numbers = count()

    def branch(self, branch: Node, scope: _Scope) -> Node:
        head = branch["head"]
        scope = self._declare(scope, [*_pattern_names(head.get("args", [])), *_declared(branch["body"])])
        resolved = self._copy({key: value for key, value in head.items() if key != "ref"}, scope)
        # The first step is the rule's own name, not a use of it.
        resolved["ref"] = [*head.get("ref", [])[:1], *self._copy(head.get("ref", [])[1:], scope)]
        rest = {key: value for key, value in branch.items() if key in ("location", "default")}
        return {**rest, "head": resolved, "body": self._copy(branch["body"], scope)}

    def _declare(self, scope: _Scope, names: Iterable[str]) -> _Scope:
        return scope | {name: [_variable(f"{name}#{next(self._numbers)}")] for name in names}

    def _copy(self, node: Any, scope: _Scope) -> Any:
        if isinstance(node, list):
            return [self._copy(child, scope) for child in node]
        if not isinstance(node, dict) or node.get("type") in SCALARS:
            return node
        root, steps = split_ref(node)
        if root is not None:
            terms = [*scope.get(root, [_variable(root)]), *self._copy(steps, scope)]
            is_local = len(terms) == 1 and terms[0]["value"] not in ("input", "data")
            return {**node, **terms[0]} if is_local else {**node, "type": "ref", "value": terms}
        inner = scope
        if "body" in node:
            bound = [node["key"], node["value"]] if "domain" in node else []
            inner = self._declare(scope, [*_pattern_names(bound), *_declared(node["body"])])
        return {
            key: value if key == "location" else self._copy(value, scope if key == "domain" else inner)
            for key, value in node.items()
        }


def _imported(module: Module) -> _Scope:
    scope = {}
    for statement in module.imports:
        root, steps = split_ref(statement["path"])
        if root in ("input", "data"):
            names = constant_prefix(steps)
            scope[statement.get("alias") or (root, *names)[-1]] = [_variable(root), *map(string_term, names)]
    return scope


def _declared(body: list[Node]) -> Iterator[str]:
    for expression in body:
        call = call_of(expression)
        if call and call[0] == "assign":
            yield from _pattern_names(call[1][0])
        elif not call:
            for symbol in expression["terms"].get("symbols", []):
                membership = call_of(symbol)
                yield from _pattern_names(membership[1][:-1] if membership else symbol)


def _pattern_names(pattern: Any) -> Iterator[str]:
    """The variables that a pattern binds. An object's keys bind nothing."""
    if isinstance(pattern, list):
        for item in pattern:
            yield from _pattern_names(item)
    elif pattern and pattern["type"] == "var":
        yield pattern["value"]
    elif pattern and pattern["type"] == "array":
        yield from _pattern_names(pattern["value"])
    elif pattern and pattern["type"] == "object":
        yield from _pattern_names([value for _, value in pattern["value"]])


def _variable(name: str) -> Node:
    return {"type": "var", "value": name}
