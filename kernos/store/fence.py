"""Voiding all authority that was issued so far, since a store that went back in time has forgotten what became of it.

A remit whose `iat` is before the fence counts as revoked, and with it all that is derived, renewed or allowed under it.
"""

from time import time

import msgspec

from kernos.store import approvals, users
from kernos.store.database import Change, Database, Moved
from kernos.store.ledger import SYSTEM_RUN

FENCED = "store.fenced"


class Fenced(msgspec.Struct):
    before: int
    """Remits that were issued before this epoch second are void."""
    users: list[users.Person]
    """Those whose tokens were removed."""
    via: str


def fence(database: Database, via: str, keep_users: bool = False) -> Fenced:
    """`iat` has whole seconds, so the rest of this second is fenced off too, and more if the store is slow."""
    people, lead = [] if keep_users else users.listed(database.read), 0.0
    while True:
        fenced = Fenced(int(time() + lead) + 1, people, via)
        try:
            database.commit(_raising(fenced))
            break
        except Moved:
            lead = 2 * lead + 0.25
    approvals.close_revoked(database, time(), lambda request: request.opened_at < fenced.before)
    return fenced


def _raising(fenced: Fenced) -> Change:
    change = Change()
    change.even_behind = True
    # Any later, and a child that was derived in between would outlive its parent.
    change.time_left = lambda: fenced.before - time()
    change.append(SYSTEM_RUN, FENCED, fenced)
    for person in fenced.users:
        change.write("DELETE FROM users WHERE id = ?", person.id)
    change.write("DELETE FROM sessions")
    # The clock of the gateway that missed an event may have been ahead of this one.
    change.write("UPDATE fence SET forgotten = behind WHERE forgotten < behind")
    change.write("UPDATE fence SET behind = 0")
    for column, value in (("at", fenced.before), ("forgotten", int(time() * 1e6))):
        change.write(f"UPDATE fence SET {column} = ? WHERE {column} < ?", value, value)
    return change
