"""Decisions that came out otherwise, counted in groups so that any number of them fits in memory."""

from collections.abc import Callable
from typing import Any, get_args

import msgspec

from kernos.authoring.cases import Unasked
from kernos.decision.ruling import Direction, Ruling

_MOST_GROUPS = 1000
_DIRECTIONS: tuple[Direction, ...] = get_args(Direction)


class Flip(msgspec.Struct):
    id: str
    direction: Direction
    tool: str
    before: Ruling
    after: Ruling
    detail: str
    """The candidate's."""
    args: dict[str, Any] | None = None


class Group(msgspec.Struct):
    direction: Direction
    before: str
    after: str
    count: int = 0
    examples: list[Flip] = []


class Gap(msgspec.Struct):
    """Decisions that could not be compared, for one cause."""

    cause: str
    count: int = 0
    examples: list[str] = []
    detail: str = ""
    """The first one's."""


class Differences:
    def __init__(self, examples: int, on_flip: Callable[[Flip], None] = lambda _: None) -> None:
        self.compared = 0
        self.totals: dict[Direction, int] = dict.fromkeys(_DIRECTIONS, 0)
        self.unfaithful: dict[str, Gap] = {}
        """What may have changed unseen: by the masked parts that the rules read, or by what else is missing."""
        self.skipped: dict[str, Gap] = {}
        """What no policy has a say in."""
        self._groups: dict[tuple[Direction, str, str], Group] = {}
        self._examples, self._on_flip = examples, on_flip

    def add(self, flip: Flip) -> None:
        before, after = (
            (", ".join(each.warnings) or "no warning")
            if flip.direction == "warned"
            else f"{each.verdict} {each.reason}"
            for each in (flip.before, flip.after)
        )
        key = (flip.direction, before, after)
        if key not in self._groups and len(self._groups) >= _MOST_GROUPS:
            key = (flip.direction, "other reasons", "other reasons")
        group = self._groups.setdefault(key, Group(*key))
        group.count += 1
        self.totals[flip.direction] += 1
        if len(group.examples) < self._examples:
            group.examples.append(flip)
        self._on_flip(flip)

    def note(self, call: Unasked) -> None:
        gaps, cause = (self.unfaithful, call.lost) if call.lost else (self.skipped, call.reason)
        cause = cause if cause in gaps or len(gaps) < _MOST_GROUPS else "other"
        gap = gaps.setdefault(cause, Gap(cause, detail=call.detail))
        gap.count += 1
        if len(gap.examples) < self._examples:
            gap.examples.append(call.name)

    @property
    def groups(self) -> list[Group]:
        """The loosened first, then the largest."""
        return sorted(self._groups.values(), key=lambda group: (_DIRECTIONS.index(group.direction), -group.count))

    def document(self) -> dict[str, Any]:
        totals = {str(direction): count for direction, count in self.totals.items()}
        gaps = {"unfaithful": list(self.unfaithful.values()), "skipped": list(self.skipped.values())}
        return {"compared": self.compared, **totals, "groups": self.groups, **gaps}
