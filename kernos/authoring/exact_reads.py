"""What rules can read of a call, told more finely than an engine's input needs, to say which records can be replayed.

A key that is a variable reads all its object, unless the variable can only be one of some texts that the bundle holds.
Then `input.call.args[field]` reads what `[input.call.args.to, input.call.args.cc]` would. Every doubt widens.
"""

from collections import defaultdict
from typing import Any

from kernos.policy.bundle.contents import Bundle
from kernos.policy.check.reads import Reader
from kernos.policy.check.rules import RuleBook
from kernos.policy.check.syntax import Node, call_of, split_ref, string_term, walk, whole_name
from kernos.policy.input import Reads


def exact_reads(bundle: Bundle) -> Reads:
    book = RuleBook(bundle.analysis.modules)
    # `with` can put anything in the place of a constant.
    if any(rule.replaced for rule in book.rules):
        return bundle.reads
    constants = _Constants(book, bundle.documents)
    for branch, keys in [(branch, constants.keys_in(branch)) for rule in book.users for branch in rule.branches]:
        for node in list(walk(branch)):
            _spell_out(node, keys)
    return Reads(bundle.reads.core, *Reader(book).policies(), bundle.label.always)


def _spell_out(node: Node, keys: dict[str, list[str]]) -> None:
    """Turn a look-up by one of these variables into the list of the look-ups that it can stand for."""
    name, _ = call_of(node) or ("", [])
    if name != "object.get" and (node.get("type") != "ref" or split_ref(node)[0] in (None, "data")):
        return
    terms = node["terms" if "terms" in node else "value"]
    for at in [2] if name else range(1, len(terms)):
        if texts := keys.get(_variable(terms[at])):
            spelt = [[*terms[:at], string_term(text), *terms[at + 1 :]] for text in texts]
            each = {"type": "array", "value": [{"type": "call" if name else "ref", "value": one} for one in spelt]}
            node.update({"terms": each} if "terms" in node else each)
            return


class _Constants:
    def __init__(self, book: RuleBook, data: dict[str, Any]) -> None:
        self._book, self._data = book, data
        self._keys: dict[int, dict[str, list[str]]] = {}
        self._functions = {
            id(branch): ".".join(("data", *rule.name))
            for rule in book.users
            for branch in rule.branches
            if rule.head.get("args") and all(step.isidentifier() for step in rule.name)
        }
        self._calls: dict[str, list[tuple[Node, list[Node]]]] = defaultdict(list)
        for branch in (branch for rule in book.rules for branch in rule.branches):
            for name, operands in filter(None, map(call_of, walk(branch))):
                self._calls[name].append((branch, operands))

    def keys_in(self, branch: Node) -> dict[str, list[str]]:
        """The variables that can only be certain texts. Each declared variable has a name of its own."""
        if id(branch) in self._keys:
            return self._keys[id(branch)]
        keys = self._keys[id(branch)] = {}
        calls = self._calls[self._functions.get(id(branch), "?")]
        for at, parameter in enumerate(branch["head"].get("args", ())):
            given = [self._texts(operands[at], self.keys_in(caller)) for caller, operands in calls]
            keys |= {_variable(parameter): _union(given)} if _variable(parameter) else {}
        for node in walk([branch["body"], branch["head"]]):
            keys |= {_variable(variable): texts for variable, texts in self._bound(node, keys) if _variable(variable)}
        return keys

    def _bound(self, node: Node, keys: dict[str, list[str]]) -> list[tuple[Node, list[str]]]:
        """What `every x in`, `some x in` or `x :=` declares."""
        if "domain" in node:
            return [(node["value"], self._members(node["domain"]))]
        if "symbols" in node:
            calls = filter(None, map(call_of, node["symbols"]))
            return [(operands[-2], self._members(operands[-1])) for _, operands in calls]
        name, operands = call_of(node) or ("", [])
        return [(operands[0], self._texts(operands[1], keys))] if name == "assign" else []

    def _texts(self, term: Node, keys: dict[str, list[str]]) -> list[str]:
        """Every text that the term can be, or none if that is not known."""
        if term["type"] == "string":
            return [term["value"]]
        if term["type"] == "ref" and _variable(term["value"][-1]).startswith("$"):
            holder = term["value"][:-1]
            return self._members({"type": "ref", "value": holder} if holder[1:] else holder[0])
        return keys.get(_variable(term), [])

    def _members(self, collection: Node) -> list[str]:
        """Every member of a list or set of texts, or none if they are not known."""
        members: Any = None
        if collection["type"] in ("array", "set"):
            members = [member["value"] if member["type"] == "string" else None for member in collection["value"]]
        elif (name := whole_name(collection, "data")) is not None:
            if rules := self._book.at(*name):
                whole = all(rule.name == name and "value" in rule.head and not rule.is_keyed for rule in rules)
                each = [self._members(b["head"]["value"]) for rule in rules for b in rule.branches] if whole else [[]]
                return _union(each)
            members = self._data
            for step in name:
                members = members.get(step) if isinstance(members, dict) else None
        return members if isinstance(members, list) and all(isinstance(member, str) for member in members) else []


def _union(each: list[list[str]]) -> list[str]:
    return sorted({text for texts in each for text in texts}) if all(each) else []


def _variable(term: Node) -> str:
    return str(term["value"]) if term["type"] == "var" else ""
