"""What a service needs of its Kernel beyond `kernos.api`: health, people's credentials, and the ledger for people."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from kernos.approvals.lookup import Requests
from kernos.decision import voiding
from kernos.documents import to_json
from kernos.effects import capabilities
from kernos.effects.stories import History
from kernos.engine.active import ActivePolicy
from kernos.errors import ConfigError, Refused
from kernos.remit.claims import is_name as is_name
from kernos.remit.keyring import Keyring
from kernos.store import (
    activity,
    approvals,
    counters,
    ledger,
    notes,
    overview,
    quota,
    sessions,
    timeline,
    users,
)
from kernos.store.activity import Period as Period
from kernos.store.database import Change, Database
from kernos.store.export import POLL as POLL
from kernos.store.export import Export
from kernos.store.inboxes import Filter as Filter
from kernos.store.ledger import Event as Event
from kernos.store.overview import Branch as Branch
from kernos.store.users import TOKEN_PREFIX as TOKEN_PREFIX
from kernos.store.users import Person as Person


class Operations:
    def __init__(self, database: Database, policy: ActivePolicy, keyring: Keyring, clock: Callable[[], float]) -> None:
        self._database, self._policy, self._keyring, self._clock = database, policy, keyring, clock
        read = database.read

        self.requests = Requests(database, policy, clock)

        self.person_by_token = partial(users.by_token, read)
        self.is_removed = partial(users.is_removed, read)
        self.person_by_session = partial(sessions.person_in, read)
        self.open_session = partial(sessions.begin, database)
        self.close_sessions = partial(sessions.end, database)
        self.keep_draft = partial(sessions.keep_draft, database)
        self.draft = partial(sessions.draft, read)

        self.events = partial(ledger.events, database)
        self.export = partial(Export, database)
        self.history = partial(History, database)
        self.event = partial(ledger.by_name, read)
        self.last_event = partial(ledger.head, read)
        self.catch_up = partial(activity.catch_up, database)
        self.runs = partial(activity.runs, read)
        self.runs_starting = partial(activity.runs_starting, read)
        self.refusals = partial(activity.refusals, read)
        self.most_refused = partial(activity.most_refused, read)
        self.timeline = partial(timeline.page, read)
        self.events_named = partial(timeline.named, read)
        self.forest = partial(overview.forest, read)
        self.remit_in_context = partial(overview.in_context, read)

    def require_capability(self, capability: str) -> None:
        capabilities.look_up(self._database, capability)

    def give_back(self, capability: str) -> None:
        """Within the tree's quota, since an allow that is given back costs its remit nothing."""
        allow = capabilities.look_up(self._database, capability).allow
        change, tree = Change(durable=False), allow.rids[0]
        size = len(to_json(allow.record)) + 4 * quota.OVERHEAD
        quota.take(change, counters.read(self._database.read, [tree]), tree, quota.REPORTS, size)
        self._database.commit(change)
        voiding.withdraw_unreceived(self._database, allow.name)

    def refuse_credential(self, refusal: Refused) -> None:
        """Recorded in the capped run, with nothing that the caller sent."""
        body = {"detail": refusal.detail}
        ledger.record(self._database, ledger.UNVERIFIED_RUN, "credential.refused", body, refusal.reason)

    def examine(self, checks: dict[str, str]) -> tuple[dict[str, Any], int | None]:
        """Set each part to `ok` or a reason, as it is found. Returns the policy's status and the pending requests."""
        checks["keys"] = "ok" if self._keyring.keys() else "no_trusted_key"
        try:
            self._policy.engine.check()
            checks.update(engine="ok", bundle="ok")
        except Refused as refusal:
            stale = refusal.reason == "policy_stale"
            checks.update(engine="ok" if stale else refusal.reason, bundle=refusal.reason if stale else "unknown")
        policy, pending = self._policy.status(), None
        if policy["bundle"]:
            checks["bundle"] = "policy_stale" if policy["bundle"]["expired"] else "ok"
        try:
            probe(self._database)
            self._database.postpone(partial(approvals.close_expired, self._database, self._clock()))
            pending = approvals.count_pending(self._database.read, self._clock())
            checks["store"] = "ok"
        except (Refused, ConfigError):
            checks["store"] = "store_unavailable"
        return policy, pending


def probe(database: Database) -> None:
    """Raise unless the store could record a decision. The text is too long to fit in room that happens to be left."""
    change = Change("kernos:probe", durable=False)
    notes.write(change, "probe", ledger.SYSTEM_RUN, os.urandom(4096).hex())
    database.check_room()
    database.commit(change)
