"""What an adapter keeps of a paused run, and which charges were made. Both need the token, and go with the run."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from kernos.api import Note
from kernos.documents import digest, to_json
from kernos.errors import Refused
from kernos.remit.token import Remit
from kernos.store import counters, quota
from kernos.store.counters import Number
from kernos.store.database import Change, Database, Moved
from kernos.store.ledger import run_of
from kernos.store.sealed import seal, unseal


def write(change: Change, key: str, run: str, body: str) -> None:
    change.write(
        "INSERT INTO notes VALUES (?,?,?) ON CONFLICT (key) DO UPDATE SET body = excluded.body", key, run, body
    )


def claim_charge(
    database: Database, change: Change, remit: Remit, run: str, idempotency_key: str, spent: Mapping[str, Number]
) -> bool:
    """Have `change` use the key up. False if the same charge has done so already."""
    key = digest(remit.origin.secret + to_json(("charge", idempotency_key)))
    body = digest(to_json({name: counters.exact.normalize(amount) for name, amount in spent.items()}))
    for (earlier,) in database.read("SELECT body FROM notes WHERE key = ?", (key,)):
        if earlier != body:
            raise Refused("idempotency_conflict", "another amount was charged under this idempotency key")
        return False
    change.unless("SELECT 1 FROM notes WHERE key = ?", key)
    write(change, key, run, body)
    return True


def revise(
    database: Database, remit: Remit, run_id: str | None, call_id: str, how: Callable[[Note], Note] | None
) -> Note:
    """Without `how`, it is only read."""
    key, run = (
        digest(remit.origin.secret + to_json(("note", run_id, call_id))),
        run_of(remit, remit.document.get("run"), run_id),
    )
    while True:
        stored = next((body for (body,) in database.read("SELECT body FROM notes WHERE key = ?", (key,))), "{}")
        note = msgspec.json.decode(unseal(remit.origin.secret, stored), type=Note)
        if how is None:
            return note
        change = Change(run)
        change.unless("SELECT 1 FROM notes WHERE key = ? AND body <> ?", key, stored)
        write(change, key, run, body := seal(remit.origin.secret, to_json(note := how(note))))
        seen = counters.read(database.read, remit.rids[:1])
        quota.take(change, seen, remit.rids[0], quota.REPORTS, len(body) + quota.OVERHEAD)
        with suppress(Moved):
            database.commit(change)
            return note
