"""People's tokens, of which only digests are kept, and the people who have been removed."""

import secrets
import string
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from kernos.documents import digest, to_json
from kernos.errors import Refused
from kernos.remit.claims import folded_id, is_name
from kernos.store import ledger
from kernos.store.database import Change, Database, Moved, Sql

TOKEN_PREFIX = "kusr1."

_COLUMNS = "id, roles, operator, expires_at"
_REMOVED = "FROM removed WHERE folded = ?"


class Person(msgspec.Struct, frozen=True):
    id: str
    roles: list[str]
    operator: bool
    """May issue and revoke remits, and read every event and approval."""
    expires_at: float | None
    via: str = "token"
    """How they were identified, for the ledger."""
    manager: str | None = None

    @property
    def as_requester(self) -> dict[str, object]:
        """As a template takes them."""
        return {"id": self.id, "roles": self.roles, "manager": self.manager}


def add(database: Database, person: Person, now: float, via: str) -> str:
    """Returns the token, which cannot be had again."""
    if not all(is_name(name) and name == name.strip() for name in (person.id, *person.roles)):
        raise Refused("request_invalid", "an id or role is 1 to 256 printable characters, with no space at its ends")
    token = TOKEN_PREFIX + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(43))
    row = (
        person.id,
        to_json(person.roles).decode(),
        int(person.operator),
        person.expires_at,
        secret_digest(token),
        now,
    )

    change = Change()
    change.unless("SELECT 1 FROM users WHERE id = ?", person.id)
    told = msgspec.structs.asdict(person) | {"via": via, "fingerprint": fingerprint(secret_digest(token))}
    change.append(ledger.SYSTEM_RUN, "user.added", told)
    change.write(f"INSERT INTO users ({_COLUMNS}, token, added_at) VALUES (?,?,?,?,?,?)", *row)
    change.write(f"DELETE {_REMOVED}", folded_id(person.id))
    try:
        database.commit(change)
    except Moved:
        replace = "to replace it, `kernos users remove` it first"
        raise Refused("user_exists", f"{person.id} has a credential; {replace}") from None
    return token


def remove(database: Database, id: str, via: str, has_provider: bool = False) -> None:
    """End the person's token and sessions, and refuse whatever an identity provider says of them from now on.

    With a provider, people have access whom the store has never seen, so any id can be removed.
    """
    change, places = Change(), ("FROM users WHERE id = ?", "FROM sessions WHERE person = ?")
    if not has_provider:
        change.unless(f"SELECT 1 WHERE NOT EXISTS (SELECT 1 {places[0]} UNION ALL SELECT 1 {places[1]})", id, id)
    change.append(ledger.SYSTEM_RUN, "user.removed", {"id": id, "via": via, "kept_out": True})
    change.write("INSERT INTO removed VALUES (?,?) ON CONFLICT DO NOTHING", folded_id(id), id)
    for place in places:
        change.write(f"DELETE {place}", id)
    for (spelling,) in database.read("SELECT DISTINCT person FROM sessions WHERE person NOT IN (SELECT id FROM users)"):
        if folded_id(spelling) == folded_id(id):
            change.write(f"DELETE {places[1]}", spelling)
    _commit_for(database, id, change, "nobody has this id; `kernos users list` shows them all")


def readmit(database: Database, id: str, via: str) -> None:
    """Believe the identity provider about this person again."""
    change = Change()
    change.unless(f"SELECT 1 WHERE NOT EXISTS (SELECT 1 {_REMOVED})", folded_id(id))
    change.append(ledger.SYSTEM_RUN, "user.readmitted", {"id": id, "via": via})
    change.write(f"DELETE {_REMOVED}", folded_id(id))
    _commit_for(database, id, change, "nobody with this id is removed; `kernos users list --removed` shows who is")


def _commit_for(database: Database, id: str, change: Change, otherwise: str) -> None:
    with suppress(Moved):
        if is_name(id):
            database.commit(change)
            return
    raise Refused("user_not_found", otherwise)


def removed(sql: Sql) -> list[str]:
    return [id for (id,) in sql("SELECT id FROM removed ORDER BY id", ())]


def is_removed(sql: Sql, id: str) -> bool:
    return bool(sql(f"SELECT 1 {_REMOVED}", (folded_id(id),)))


def require_present(change: Change, person: Person, token: str) -> None:
    """Unless the person was removed after `token` had identified them."""
    if token.startswith(TOKEN_PREFIX):
        change.unless("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM users WHERE token = ?)", secret_digest(token))
    else:
        change.unless(f"SELECT 1 {_REMOVED}", folded_id(person.id))


def listed(sql: Sql) -> list[Person]:
    return [_person(row) for row in sql(f"SELECT {_COLUMNS} FROM users ORDER BY id", ())]


def by_token(sql: Sql, token: str, now: float) -> Person | None:
    query = f"SELECT {_COLUMNS} FROM users WHERE token = ? AND (expires_at IS NULL OR expires_at > ?)"
    return next(map(_person, sql(query, (secret_digest(token), now))), None)


def fingerprint(token_digest: str) -> str:
    """What the ledger keeps, so that a token which was swapped in the table shows."""
    return secret_digest(token_digest)[:32]


def secret_digest(secret: str) -> str:
    """The secrets are 256 random bits, so a slow hash would add nothing."""
    return digest(secret.encode(errors="replace"))


def _person(row: Sequence[Any]) -> Person:
    id, roles, operator, expires_at = row
    return Person(id, msgspec.json.decode(roles), bool(operator), expires_at)
