"""The constructs that the Wasm engine refuses, because opa's plan of them may not do what its interpreter does."""

from collections.abc import Container, Iterator

from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import Node, call_of, constant_prefix, line_of, spell, split_ref, walk
from kernos.policy.wasm.hosted.formatting import is_known_format
from kernos.policy.wasm.lowering import Unsupported


def unsupported(book: RuleBook, planned: Container[tuple[str, ...]]) -> Iterator[Unsupported]:
    """Among the users' rules that a decision can reach. `planned` holds the paths of the plan's rules."""
    for rule in book.reach([rule for rule in book.users if rule.decides]):
        if not rule.module.source.builtin:
            for line, what in _faults(book, rule, planned):
                yield Unsupported(rule.module.source.path, line, spell("data", rule.name), what)


def _faults(book: RuleBook, rule: Rule, planned: Container[tuple[str, ...]]) -> Iterator[tuple[int, str]]:
    if len(rule.head["ref"]) > 2 or (rule.decides and ("g0", *rule.name) not in planned):
        yield rule.line, "a head of this shape"
    for node in walk(rule.branches):
        call = call_of(node)
        if "with" in node:
            yield line_of(node), "`with`"
        elif call and call[0] == "sprintf" and call[1][0]["type"] == "string":
            if not is_known_format(call[1][0]["value"]):
                yield line_of(node), "the builtin sprintf with a verb other than %v, %s, %d, %q and %f"
        elif node.get("type") == "ref" and split_ref(node)[0] == "data" and _spans_rules(book, split_ref(node)[1]):
            yield line_of(node) or rule.line, "a reference to a whole package, or to a rule whose name is not written"


def _spans_rules(book: RuleBook, steps: list[Node]) -> bool:
    written = len(constant_prefix(steps))
    return any(len(rule.module.package) >= written for rule in book.root.matching(steps[:written]))
