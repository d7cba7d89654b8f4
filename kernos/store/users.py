"""People's credentials, and their console sessions. Of each secret only a digest is kept."""

import re
import secrets
import string
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from kernos.documents import digest, to_json
from kernos.errors import Refused
from kernos.remit.claims import ID_PATTERN
from kernos.store import ledger
from kernos.store.database import Change, Database, Moved, Sql

TOKEN_PREFIX = "kusr1."
MAX_SESSIONS = 20
"""For each person. A further sign-in ends the oldest."""

_COLUMNS = "id, roles, operator, expires_at"


class Person(msgspec.Struct, frozen=True):
    id: str
    roles: list[str]
    operator: bool
    """May issue and revoke remits, and read every event and approval."""
    expires_at: float | None
    via: str = "token"
    """How they were identified, for the ledger."""


def is_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and re.fullmatch(ID_PATTERN, name) is not None


def add(database: Database, person: Person, now: float, via: str) -> str:
    """Returns the token, which cannot be had again."""
    if not all(is_name(name) and name == name.strip() for name in (person.id, *person.roles)):
        raise Refused("request_invalid", "an id or role is 1 to 256 printable characters, with no space at its ends")
    token = TOKEN_PREFIX + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(43))
    row = (person.id, to_json(person.roles).decode(), int(person.operator), person.expires_at, _digest(token), now)

    change = Change()
    change.unless("SELECT 1 FROM users WHERE id = ?", person.id)
    told = msgspec.structs.asdict(person) | {"via": via, "fingerprint": fingerprint(_digest(token))}
    change.append(ledger.SYSTEM_RUN, "user.added", told)
    change.write(f"INSERT INTO users ({_COLUMNS}, token, added_at) VALUES (?,?,?,?,?,?)", *row)
    try:
        database.commit(change)
    except Moved:
        replace = "to replace it, `kernos users remove` it first"
        raise Refused("user_exists", f"{person.id} has a credential; {replace}") from None
    return token


def remove(database: Database, id: str, via: str) -> None:
    """End the person's token and every session of theirs, however it was opened."""
    change, places = Change(), ("FROM users WHERE id = ?", "FROM sessions WHERE person = ?")
    change.unless(f"SELECT 1 WHERE NOT EXISTS (SELECT 1 {places[0]} UNION ALL SELECT 1 {places[1]})", id, id)
    change.append(ledger.SYSTEM_RUN, "user.removed", {"id": id, "via": via})
    for place in places:
        change.write(f"DELETE {place}", id)
    with suppress(Moved):
        if is_name(id):
            database.commit(change)
            return
    raise Refused("user_not_found", "nobody has this id; `kernos users list` shows them all")


def listed(sql: Sql) -> list[Person]:
    return [_person(row) for row in sql(f"SELECT {_COLUMNS} FROM users ORDER BY id", ())]


def by_token(sql: Sql, token: str, now: float) -> Person | None:
    query = f"SELECT {_COLUMNS} FROM users WHERE token = ? AND (expires_at IS NULL OR expires_at > ?)"
    return next(map(_person, sql(query, (_digest(token), now))), None)


def open_session(database: Database, person: Person, token: str, secret: str, now: float, lifetime: float) -> None:
    """The session lasts no longer than `token`, the credential that identified the person."""
    row = (_digest(secret), person.id, to_json(person).decode(), now, min(now + lifetime, person.expires_at or 2**53))
    change = Change(ledger.SYSTEM_RUN)
    if token.startswith(TOKEN_PREFIX):
        # A removal may have come in between.
        change.unless("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM users WHERE token = ?)", _digest(token))
    change.write("INSERT INTO sessions VALUES (?,?,?,?,?)", *row)
    newest = f"SELECT digest FROM sessions WHERE person = ? ORDER BY opened_at DESC LIMIT {MAX_SESSIONS}"
    change.write(f"DELETE FROM sessions WHERE person = ? AND digest NOT IN ({newest})", person.id, person.id)
    change.write("DELETE FROM sessions WHERE expires_at <= ?", now)
    with suppress(Moved):
        database.commit(change)


def by_session(sql: Sql, secret: str, now: float) -> Person | None:
    rows = sql("SELECT body FROM sessions WHERE digest = ? AND expires_at > ?", (_digest(secret), now))
    return msgspec.json.decode(rows[0][0], type=Person) if rows else None


def close_session(database: Database, secret: str) -> None:
    change = Change(ledger.SYSTEM_RUN)
    change.write("DELETE FROM sessions WHERE digest = ?", _digest(secret))
    database.commit(change)


def fingerprint(token_digest: str) -> str:
    """What the ledger keeps, so that a token which was swapped in the table shows."""
    return _digest(token_digest)[:32]


def _digest(secret: str) -> str:
    """The secrets are 256 random bits, so a slow hash would add nothing."""
    return digest(secret.encode(errors="replace"))


def _person(row: Sequence[Any]) -> Person:
    id, roles, operator, expires_at = row
    return Person(id, msgspec.json.decode(roles), bool(operator), expires_at)
