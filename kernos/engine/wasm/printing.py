"""A body of a user's rule as Rego again, with guards wherever Wasm could fail in silence or differ.

Only what is known to run alike is printed, and all else raises `Doubt`. A variable must be bound before it is used, so
opa runs the statements in the order written, and those that come before a doubt can rule a call out.
"""

import json
import re
from collections.abc import Set
from decimal import Decimal
from pathlib import Path

from kernos.documents import whole
from kernos.engine.wasm.doubt import NEW_LETTERS, Doubt
from kernos.policy.check.rules import RuleBook
from kernos.policy.check.syntax import SCALARS, Node, call_of, constant_prefix, split_ref, walk
from kernos.policy.sources import Source

PACKAGE = "data.kernos.guards"
GUARDS = Path(__file__).with_name("guards.rego").read_text().replace("NEW_LETTERS", NEW_LETTERS)
GUARDED = {name: operands.count(",") + 1 for name, operands in re.findall(r"(?m)^guarded_(\w+)\((.*?)\)", GUARDS)}
NEVER_FAIL = {
    **dict.fromkeys(["is_array", "is_boolean", "is_null", "is_number", "is_object", "is_set", "is_string"], 1),
    **dict.fromkeys(["equal", "neq", "lt", "lte", "gt", "gte", "internal.member_2"], 2),
    "type_name": 1,
    "internal.member_3": 3,
}
"""Both give the number of each builtin's operands."""

# Go and RE2 may know different versions of Unicode, and so fold the case of other letters differently.
_PATTERN = re.compile(
    r"(?s)(?!.*\(\?[ms]*i.*[^\0-\x7f])(?:[^\\(\0]|\\[dDsSwWbAznrt!-/:-@\[-`{-~]|\((?!\?)|\(\?[ims]*[:)])*"
)
_COMPOSITES = ("array", "set", "object")
_LONG_DECIMAL = re.compile(r"[\d.]{17}|\d[eE][-+]?\d\d")


def is_guarded(source: Source) -> bool:
    """The users' Rego is, and the library that it calls with values of its own."""
    return not source.builtin or source.path.startswith("core/kernos/shell/")


class Body:
    """Gathers `statements`. Where it builds an array, `in_order`, the order in which it walks a collection shows."""

    def __init__(self, book: RuleBook, lines: list[str], bound: Set[str], *, in_order: bool = False) -> None:
        self._book, self._lines, self._bound, self._in_order = book, lines, set(bound), in_order
        self.statements: list[str] = []

    def __str__(self) -> str:
        return "; ".join(self.statements)

    def add(self, expression: Node) -> None:
        terms = expression["terms"]
        if "with" in expression:
            raise Doubt("`with`")
        if isinstance(terms, list):
            text = self._call(terms)
        elif "symbols" in terms:
            text = self._some(terms["symbols"][0])
        else:
            text = self._every(terms) if "domain" in terms else self.term(terms)
        self.statements.append(f"not {text}" if expression.get("negated") else text)

    def bind(self, patterns: list[Node]) -> str:
        self._bound |= _variables(patterns)
        return self._list(patterns)

    def term(self, term: Node) -> str:
        kind, value = term["type"], term.get("value", "")
        match kind:
            case "var":
                return self._variable(value)
            case "ref":
                return self._reference(term)
            case "call":
                return self._call(value)
            case "array":
                return f"[{self._list(value)}]"
            case "set":
                _check_keys(value)
                return f"{{{self._list(value)}}}" if value else "set()"
            case "object":
                _check_keys([key for key, _ in value])
                return "{" + ", ".join(": ".join(map(self.term, pair)) for pair in value) + "}"
            case "arraycomprehension" | "setcomprehension" | "objectcomprehension":
                return self._comprehension(value, is_array=kind == "arraycomprehension")
            case "number":
                return self._number(term)
            case "string" | "boolean":
                return json.dumps(value, ensure_ascii=False).replace("\ufeff", "\\ufeff")
            case "null":
                return "null"
        raise Doubt("a template string" if kind == "templatestring" else f"the keyword `{kind}`")

    def _list(self, terms: list[Node]) -> str:
        return ", ".join(map(self.term, terms))

    def _some(self, symbol: Node) -> str:
        *names, collection = (call_of(symbol) or ("", [symbol]))[1]
        if {name["type"] for name in names} != {"var"}:
            raise Doubt("`some` in another form than `some x in` or `some key, x in`")
        walked, bound = self.term(collection), self.bind(names)
        if self._in_order:
            return f"some [{'_, ' if len(names) == 1 else ''}{bound}] in {PACKAGE}.pairs({walked})"
        return f"some {bound} in {walked}"

    def _every(self, parts: Node) -> str:
        """Where `every` stops decides which failures it meets. Its body is run to the end, to meet them all."""
        domain, body = self.term(parts["domain"]), Body(self._book, self._lines, self._bound)
        pair = body.bind([parts["key"] or {"type": "var", "value": "$"}, parts["value"]])
        for expression in parts["body"]:
            body.add(expression)
        return f"every __pair__ in {PACKAGE}.pairs({domain}) {{ some [{pair}] in [__pair__]; [1 | {body}] != [] }}"

    def _comprehension(self, parts: Node, *, is_array: bool) -> str:
        body = Body(self._book, self._lines, self._bound, in_order=is_array)
        for expression in parts["body"]:
            name, operands = call_of(expression) or ("", [])
            # The interpreter works such a one out for every value of the variable at once, and so can fail on any.
            if name == "equal" and _variables([x for x in operands if x["type"] not in ("ref", "call")]) & self._bound:
                raise Doubt("`==` with a variable from outside the comprehension; `x in {outer}` stays in Wasm")
            body.add(expression)
        head = ": ".join(body.term(parts[name]) for name in ("term", "key", "value") if name in parts)
        return f"[{head} | {body}]" if is_array else f"{{{head} | {body}}}"

    def _call(self, terms: list[Node]) -> str:
        name, operands = call_of({"terms": terms}) or ("", [])
        if name == "assign":
            value = self.term(operands[1])
            return f"{self.bind(operands[:1])} := {value}"
        if name == "regex.match" and not (operands[0]["type"] == "string" and _PATTERN.fullmatch(operands[0]["value"])):
            raise Doubt("a pattern that is not written out, or that RE2 may read differently")
        function, arity = self._function(name, terms[0])
        if len(operands) != arity:
            raise Doubt(f"{name} with its result as an operand")
        return f"{function}({self._list(operands)})"

    def _function(self, name: str, operator: Node) -> tuple[str, int]:
        """What to call in its place, and with how many operands."""
        if (guard := name.replace(".", "_")) in GUARDED:
            return f"{PACKAGE}.guarded_{guard}", GUARDED[guard]
        if name in NEVER_FAIL:
            return name, NEVER_FAIL[name]
        root, steps = split_ref(operator)
        rule = next(self._book.root.matching(steps), None) if root == "data" else None
        # The core has no guards, and so is safe only on the facts that Kernos gives it.
        if rule is None or not is_guarded(rule.module.source):
            raise Doubt("`=`; `:=` and `==` stay in Wasm" if name == "eq" else f"the function {name}")
        return self._reference(operator), len(rule.head.get("args", ()))

    def _variable(self, name: str) -> str:
        is_wildcard = name.startswith("$")
        if name not in self._bound and (self._in_order or not is_wildcard):
            raise Doubt("a variable that a reference binds; `some x in` stays in Wasm")
        return "_" if is_wildcard else name.partition("#")[0]

    def _reference(self, reference: Node) -> str:
        (root, named), (first, *steps) = split_ref(reference), reference["value"]
        written = len(constant_prefix(named))
        if root == "data" and any(len(r.module.package) >= written for r in self._book.root.matching(steps[:written])):
            raise Doubt("a whole package, or a rule whose name is not written out")
        is_stored = root == "data" and not any(self._book.root.matching(steps))
        text = root if root in ("input", "data") else self.term(first)
        for step in steps:
            key = self.term(step)
            # opa runs an expression's calls before its references, so a call in the key's place would change the order.
            if is_stored and key != "_" and step["type"] not in _COMPOSITES and not re.match(r'"[^\d+-]', key):
                self.statements.append(f"_ = [1 | {PACKAGE}.check_key({text}, {key})]")
            text += f"[{key}]"
        return text

    def _number(self, number: Node) -> str:
        """The syntax tree has a decimal only as a float, and Wasm wraps an integer round at 64 bits."""
        value, row = number["value"], number.get("location", {}).get("row")
        lines = self._lines[row - 1 : row] if row else self._lines
        if abs(value) >= 2**63 or (isinstance(value, float) and any(map(_LONG_DECIMAL.search, lines))):
            raise Doubt("a number with more digits than Wasm is sure to keep")
        return f"{Decimal(repr(whole(value))):f}"


def _variables(terms: list[Node]) -> set[str]:
    return {node["value"] for node in walk(terms) if node.get("type") == "var"}


def _check_keys(keys: list[Node]) -> None:
    """The interpreter walks `{a, b}` by the names of the variables, and meets a value twice if a equals b."""
    if len(keys) > 1 and any(part.get("type") not in (*SCALARS, *_COMPOSITES) for part in walk(keys)):
        raise Doubt("a set, or an object's keys, with several members that are not all constant")
