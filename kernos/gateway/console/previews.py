"""Argument previews for an approver, cut so that a long argument can neither stall a page nor bury a short one."""

from typing import Any, NamedTuple

import msgspec

from kernos.api import ApprovalRequest
from kernos.command_masking import has_commands
from kernos.documents import to_json

EXCERPT, PART = 2_000, 100_000
"""Characters of one value on a request's page, and on each of the value's own pages."""
_MOST_NAMES, _LONGEST_NAME, _MOST_INDENTATION = 100, 200, 4 * 2**20

_KINDS = {str: "text", bool: "Boolean", int: "number", float: "number", list: "list", dict: "object"}


class Preview(NamedTuple):
    name: str
    kind: str
    """So that the text "5" does not pass for the number 5."""
    text: str
    is_command: bool = False
    size: int | None = None
    """How many items a list has."""

    @property
    def parts(self) -> int:
        return max(1, -(-len(self.text) // PART))

    def part(self, number: int) -> str:
        return self.text[(number - 1) * PART : number * PART]


class Previews(NamedTuple):
    args: list[Preview]
    reach: list[Preview]
    facts: list[Preview]

    def all(self) -> list[Preview]:
        return self.args + self.reach + self.facts


def previews_of(request: ApprovalRequest) -> Previews:
    args, is_command = request.args, has_commands(request)
    if len(args) > _MOST_NAMES or any(len(name) > _LONGEST_NAME for name in args):
        args = {"(all arguments)": args}
    reach = {"targets": request.targets, "scopes": request.scopes}
    return Previews(
        [_preview(name, value)._replace(is_command=is_command) for name, value in args.items()],
        [_preview(name, items[0] if len(items) == 1 else list(items)) for name, items in reach.items() if items],
        [_preview(name, value) for name, value in request.facts.items()],
    )


def _preview(name: str, value: Any) -> Preview:
    if isinstance(value, str):
        return Preview(name, "text" if value.isascii() else "text, not all ASCII", value)
    text = msgspec.json.format(to_json(value)) if _can_be_indented(value) else to_json(value)
    size = len(value) if isinstance(value, list) else None
    return Preview(name, _KINDS.get(type(value), "null"), text.decode(), size=size)


def _can_be_indented(value: Any) -> bool:
    """Indenting deep nesting multiplies its size."""
    level, depth, spaces = [value], 0, 0
    while nested := [each for each in level if isinstance(each, list | dict)]:
        depth += 1
        spaces += 2 * depth * (sum(map(len, nested)) + len(nested))
        if spaces > _MOST_INDENTATION:
            return False
        level = [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
    return True
