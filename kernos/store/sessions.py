"""Console sessions, and the comments that were sent after one had ended.

A session is known by a secret, and so is the browser that it was opened in. Of each only a digest is kept.
"""

from contextlib import suppress

import msgspec

from kernos.documents import to_json
from kernos.store.database import Change, Database, Moved, Sql
from kernos.store.ledger import SYSTEM_RUN
from kernos.store.sealed import seal, unseal
from kernos.store.users import Person, require_present, secret_digest

MAX_SESSIONS = 20
"""For each person. A further sign-in ends the oldest."""
MAX_DRAFTS, DRAFT_LIFETIME = 200, 3600
"""In the whole store, since whoever leaves a draft is not signed in."""


def begin(
    database: Database, person: Person, token: str, secret: str, browser: str, now: float, lifetime: float
) -> None:
    """`token` is the credential that identified the person, if they showed one."""
    ends = min(now + lifetime, person.expires_at or 2**53)
    row = (secret_digest(secret), person.id, to_json(person).decode(), now, ends, secret_digest(browser))
    change = Change(SYSTEM_RUN)
    require_present(change, person, token)
    change.write("INSERT INTO sessions VALUES (?,?,?,?,?,?)", *row)
    newest = f"SELECT digest FROM sessions WHERE person = ? ORDER BY opened_at DESC LIMIT {MAX_SESSIONS}"
    change.write(f"DELETE FROM sessions WHERE person = ? AND digest NOT IN ({newest})", person.id, person.id)
    for table in ("sessions", "drafts"):
        change.write(f"DELETE FROM {table} WHERE expires_at <= ?", now)
    with suppress(Moved):
        database.commit(change)


def person_in(sql: Sql, secret: str, now: float) -> Person | None:
    rows = sql("SELECT body FROM sessions WHERE digest = ? AND expires_at > ?", (secret_digest(secret), now))
    return msgspec.json.decode(rows[0][0], type=Person) if rows else None


def end(database: Database, secret: str, browser: str) -> None:
    """This session and every other of the browser, whoever opened them."""
    change = Change(SYSTEM_RUN)
    change.write("DELETE FROM sessions WHERE digest = ? OR browser = ?", secret_digest(secret), secret_digest(browser))
    change.write("DELETE FROM drafts WHERE browser = ?", secret_digest(browser))
    database.commit(change)


def keep_draft(database: Database, browser: str, page: str, text: str, now: float) -> None:
    """Sealed, because nothing in it has been masked yet."""
    row = (secret_digest(browser), secret_digest(page), seal(_key(browser), text.encode()), now + DRAFT_LIFETIME)
    change = Change("kernos:drafts", durable=False)
    change.write("DELETE FROM drafts WHERE browser = ? AND page = ?", *row[:2])
    change.write("INSERT INTO drafts VALUES (?,?,?,?)", *row)
    surplus = f"SELECT expires_at FROM drafts ORDER BY expires_at DESC LIMIT 1 OFFSET {MAX_DRAFTS}"
    change.write(f"DELETE FROM drafts WHERE expires_at <= ({surplus})")
    database.commit(change)


def draft(sql: Sql, browser: str, page: str, now: float) -> str:
    query = "SELECT body FROM drafts WHERE browser = ? AND page = ? AND expires_at > ?"
    rows = sql(query, (secret_digest(browser), secret_digest(page), now))
    return unseal(_key(browser), rows[0][0]).decode() if rows else ""


def _key(browser: str) -> bytes:
    """Not the secret alone, whose digest the store has."""
    return f"draft {browser}".encode()
