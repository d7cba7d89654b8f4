"""Finding requests for approval for a person, and what they should know before they answer one."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from kernos.api import ApprovalRequest
from kernos.approvals import answers
from kernos.engine.active import ActivePolicy
from kernos.errors import Refused
from kernos.policy.input import Actor
from kernos.store import approvals, counters, effects, inboxes, ledger
from kernos.store.database import Database
from kernos.store.users import Person

MOST_PRECEDENTS = 5


class Precedent(NamedTuple):
    """Another request for the same call, or for the same amount to the same place."""

    request: ApprovalRequest
    is_exact: bool
    outcome: str | None
    """How its effect ended, if that has been reported."""


class Requests:
    def __init__(self, database: Database, policy: ActivePolicy, clock: Callable[[], float]) -> None:
        self._read, self._policy, self._clock = database.read, policy, clock
        self.waiting = partial(inboxes.waiting, self._read)
        self.answered = partial(inboxes.answered, self._read)
        self.repeating = partial(inboxes.repeating, self._read)
        self.without_args = partial(approvals.without_args, self._read)
        self.short_args = partial(approvals.short_args, self._read)

    def oldest(
        self, person: Person, *, pending: bool, run: str | None, after: str | None, limit: int
    ) -> list[ApprovalRequest]:
        """For an operator any, and otherwise those that wait for this person or that they have answered."""
        now = self._clock()
        whose = None if person.operator else inboxes.concerning(person.id, person.roles, now)
        return approvals.page(self._read, now, whose, pending=pending, run=run, after=after, limit=limit)

    def obstacle(self, request: ApprovalRequest, person: Person) -> Refused | None:
        """Why this person cannot answer the request now."""
        ruling = answers.ruling(self._policy.engine, request, Actor(id=person.id, roles=person.roles), self._clock())
        return ruling if isinstance(ruling, Refused) else None

    def not_asked(self, request: ApprovalRequest, person: Person) -> Refused | None:
        """Why it was never this person's to answer."""
        return answers.asked_of(self._policy.engine, request, Actor(id=person.id, roles=person.roles), self._clock())

    def precedents(self, request: ApprovalRequest) -> list[Precedent]:
        """Of any remit, since an agent that starts again has a new one. What ran comes first, then the latest."""
        ids = inboxes.precedents(self._read, request, MOST_PRECEDENTS)
        others = approvals.without_args(self._read, ids, self._clock())
        others.sort(key=lambda other: (other.state != "used", other.args_digest != request.args_digest))
        return [
            Precedent(other, other.args_digest == request.args_digest, self.outcome(other))
            for other in others[:MOST_PRECEDENTS]
        ]

    def outcome(self, request: ApprovalRequest) -> str | None:
        """How the effect of the call that used it ended, if that has been reported."""
        effect = (
            effects.read(self._read, approvals.used_by(self._read, request.id)) if request.state == "used" else None
        )
        ended = ledger.by_id(self._read, effect.outcome) if effect and effect.outcome else None
        return ended.details().get("status") if ended else None

    def tree_total(self, request: ApprovalRequest) -> dict[str, Decimal]:
        """By currency, the amounts of its kind that its delegation tree has been allowed so far."""
        tree = request.rids[0]
        return counters.amounts(counters.read(self._read, [tree]), tree).get(request.kind or "", {})
