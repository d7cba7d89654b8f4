"""People's credentials and the fence, whose events are on the system's run."""

from collections.abc import Iterator

import msgspec

from kernos.reconcile.damage import DAMAGE
from kernos.remit.claims import folded_id
from kernos.store import ledger, users
from kernos.store.database import BEHIND, SYSTEM_RUN, Readable
from kernos.store.fence import FENCED


def faults(store: Readable) -> Iterator[str]:
    try:
        yield from _of_users(store)
        yield from _of_removals(store)
        events = list(ledger.events(store, run=SYSTEM_RUN, kinds=[FENCED, BEHIND]))
        fenced_at = max((event.details()["before"] for event in events if event.kind == FENCED), default=0)
        is_behind = bool(events) and events[-1].kind == BEHIND
        if store.read("SELECT at, behind <> 0 FROM fence", ()) != [(fenced_at, is_behind)]:
            yield "the fence was edited"
    except DAMAGE:
        yield "the users or the fence, or the events about them, cannot be read"


def _of_users(store: Readable) -> Iterator[str]:
    added = {}
    for event in ledger.events(store, run=SYSTEM_RUN, kinds=["user.added", "user.removed", FENCED]):
        body = event.details()
        if event.kind == "user.added":
            added[body["id"]] = body
        else:
            for person in body.get("users", [body]):
                added.pop(person["id"], None)
    tokens = dict(store.read("SELECT id, token FROM users", ()))
    for person in users.listed(store.read):
        told = added.get(person.id)
        if told is None or msgspec.convert(told | {"via": person.via}, users.Person) != person:
            yield f"user {person.id}: no event gave this credential, with these roles and this end"
        # Store format 1 kept no fingerprint.
        elif told.get("fingerprint") not in (None, users.fingerprint(tokens[person.id])):
            yield f"user {person.id}: the token was replaced"


def _of_removals(store: Readable) -> Iterator[str]:
    """A removal in store format 1 kept nobody out."""
    kinds = ["user.added", "user.removed", "user.readmitted"]
    bodies = (event.details() for event in ledger.events(store, run=SYSTEM_RUN, kinds=kinds))
    latest = {folded_id(body["id"]): body for body in bodies}
    told = {folded: body["id"] for folded, body in latest.items() if body.get("kept_out")}
    kept = dict(store.read("SELECT folded, id FROM removed", ()))
    yield from (f"user {id}: the removal was undone" for folded, id in told.items() if folded not in kept)
    yield from (f"user {id}: no event removed this person" for folded, id in kept.items() if folded not in told)
