"""A reference to a rule or data that does not exist. opa takes it as undefined, which skips the rule."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernos.policy.check.finding import Finding
from kernos.policy.check.rules import Place, RuleBook
from kernos.policy.check.spelling import suggestion
from kernos.policy.check.syntax import Name, constant_prefix, line_of, spell

_ADDED_BY_THE_BUILD = (("kernos", "bundle"), ("kernos", "floor"))


def check(book: RuleBook, data: Mapping[str, Any]) -> Iterator[Finding]:
    for rule in book.users:
        replaced = set(map(id, rule.replaced))
        for ref in rule.data_refs:
            name = constant_prefix(ref["value"][1:])
            if id(ref) in replaced or name[:2] in _ADDED_BY_THE_BUILD:
                continue
            if missing := _first_missing(name, book.root, data):
                size, known = missing
                message = f"{spell('data', name[:size])} is neither a rule nor data"
                fix = suggestion(name[size - 1], known, "define it, or put it in a data.json beside the policies")
                yield Finding(rule.module.source.path, line_of(ref), "unknown_reference", message, fix, True)


def _first_missing(name: Name, place: Place, stored: Any) -> tuple[int, set[str]] | None:
    """How many steps it takes to leave all that exists, and the names that were there to choose from."""
    for size, step in enumerate(name, 1):
        if place.rules:
            return None  # opa's type check knows a rule's keys.
        keys = stored if isinstance(stored, Mapping) else {}
        if step not in place.below and step not in keys:
            return size, {*place.below, *map(str, keys)}
        place, stored = place.below.get(step, Place()), keys.get(step)
    return None
