"""Walking Rego's syntax tree. Nodes are the JSON objects of `opa parse`, and a `location` holds `row` and `col`.

A term has `type` and `value`. An expression has `terms`: a term, a call (a list, the operator first), `some`
(`symbols`), `every` (`domain`) or a negated body (type `not`). A rule has `head`, `body` and perhaps `else`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kernos.policy.sources import Source

Node = dict[str, Any]
Name = tuple[str, ...]
"""A place under `data` or `input`, without that root."""

SCALARS = ("null", "boolean", "number", "string")
POLICIES = ("kernos", "policies")
DECIDING = ("deny", "require_approval", "warn")


class Module(NamedTuple):
    """A parsed file."""

    source: Source
    package: Name
    line: int
    """The line of `package`."""
    imports: list[Node]
    rules: list[Node]


def walk(tree: Any) -> Iterator[Node]:
    """Every rule, head, expression and term in a node or a list of nodes, parents first."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting.extend(reversed(node))
        elif isinstance(node, dict):
            yield node
            waiting.extend(reversed(children(node)))


def children(node: Node) -> list[Any]:
    """The nodes, and lists of nodes, directly inside `node`."""
    if node.get("type") in SCALARS:
        return []
    return [
        child
        for key, child in node.items()
        if key not in ("location", "annotations") and isinstance(child, dict | list)
    ]


def line_of(tree: Any) -> int:
    """The line on which a node starts."""
    return next((node["location"]["row"] for node in walk(tree) if "location" in node), 0)


def branches(rule: Node) -> Iterator[Node]:
    """A rule, then each of its `else` branches."""
    branch: Node | None = rule
    while branch:
        yield branch
        branch = branch.get("else")


def call_of(node: Node) -> tuple[str, list[Node]] | None:
    """The dotted operator and the operands, if this term or expression is a call. `a == b` calls `equal`."""
    terms = node["value"] if node.get("type") == "call" else node.get("terms")
    return (dotted(terms[0]), terms[1:]) if isinstance(terms, list) else None


def dotted(term: Node) -> str:
    """A variable or reference as `a.b.c`, as far as it is constant."""
    root, steps = split_ref(term)
    return ".".join((root or "", *constant_prefix(steps)))


def split_ref(term: Node) -> tuple[str | None, list[Node]]:
    """The variable at the root of a reference and the steps after it. A bare variable has no steps."""
    if term.get("type") == "var":
        return term["value"], []
    if term.get("type") == "ref" and term["value"][0]["type"] == "var":
        return term["value"][0]["value"], term["value"][1:]
    return None, []


def constant_prefix(steps: Sequence[Node]) -> Name:
    """The leading steps of a reference that are written as strings."""
    names = []
    for step in steps:
        if step["type"] != "string":
            break
        names.append(step["value"])
    return tuple(names)


def whole_name(term: Node, root: str) -> Name | None:
    """The place under `root` that a reference names, if it starts there and all its steps are written as strings."""
    start, steps = split_ref(term)
    return name if start == root and len(name := constant_prefix(steps)) == len(steps) else None


def string_term(text: str) -> Node:
    return {"type": "string", "value": text}


def spell(root: str, name: Sequence[str]) -> str:
    """A reference as an author would write it."""
    steps = (
        "[_]"
        if step == "_"
        else f".{step}"
        if re.fullmatch(r"[A-Za-z_]\w*", step, re.ASCII)
        else f"[{json.dumps(step)}]"
        for step in name
    )
    return (root + "".join(steps)).lstrip(".")
