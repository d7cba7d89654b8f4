"""The part of an answer that matters when two policies are compared, and which of two is looser."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self

import msgspec

from kernos.api import Approval, Caution, Verdict

Direction = Literal["loosened", "tightened", "renamed", "warned"]

_OPENNESS = {"deny": 0, "approval_required": 1, "allow": 2}


def _named(approver: Mapping[str, object]) -> str:
    return "".join(kind if name is True else f"{kind}:{name}" for kind, name in approver.items())


class Ruling(msgspec.Struct, frozen=True):
    verdict: Verdict
    reason: str
    approvers: tuple[tuple[str, ...], ...] = ()
    """For each approval that is needed, who can give it: `role:finance_admin`, then whom it escalates to.
    A second person in that role is `role:finance_admin#2`."""
    warnings: tuple[str, ...] = ()
    """Their reasons."""

    @classmethod
    def of(
        cls, verdict: Verdict, reason: str, approvals: tuple[Approval, ...], warnings: Iterable[Caution] = ()
    ) -> Self:
        needs = {
            tuple(_named(who) + f"#{nth}" * (nth > 1) for who in filter(None, (need.approver, need.escalate_to)))
            for need in approvals
            for nth in range(1, need.count + 1)
        }
        return cls(verdict, reason, tuple(sorted(needs)), tuple(sorted({each.reason for each in warnings})))

    @property
    def final(self) -> bool:
        """A deny that no approval would have lifted."""
        return self.verdict == "deny" and not self.approvers

    def turn_to(self, other: "Ruling") -> Direction | None:
        """How `other` differs. Putting one approver in the place of another loosens, as the first is not asked."""
        if self == other:
            return None
        if self.final != other.final:
            return "loosened" if self.final else "tightened"
        opened = _OPENNESS[other.verdict] - _OPENNESS[self.verdict]
        if opened > 0 or not other._asks_all_of(self):
            return "loosened"
        if opened < 0 or not self._asks_all_of(other):
            return "tightened"
        return "warned" if self.reason == other.reason and self.warnings != other.warnings else "renamed"

    def _asks_all_of(self, other: "Ruling") -> bool:
        return all(any(set(ours) <= set(theirs) for ours in self.approvers) for theirs in other.approvers)

    @property
    def who(self) -> str:
        said, waiting = [], list(self.approvers)
        while waiting:
            need, count = waiting.pop(0), 1
            while (further := tuple(f"{who}#{count + 1}" for who in need)) in waiting:
                waiting.remove(further)
                count += 1
            said.append(f"{count} people with " * (count > 1) + " or later ".join(need))
        return " and ".join(said)

    def __str__(self) -> str:
        return f"{self.verdict} {self.reason}" + (f" ({self.who})" if self.who else "")
