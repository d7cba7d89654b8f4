"""Requests for approval. Each is for one exact call, which is kept unmasked only while somebody has to answer it."""

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from kernos.api import ApprovalRequest
from kernos.command_masking import mask_request_args
from kernos.documents import to_json
from kernos.masking import mask_text
from kernos.store.database import Change, Database, Moved, Sql

STANDING = "state IN ('pending', 'approved', 'rejected')"
"""A request in one of these states bears on its call until it expires."""
PENDING_IN_TREE = "FROM approvals WHERE tree = ? AND state = 'pending' AND expires_at > ?"

decode = msgspec.json.Decoder(ApprovalRequest).decode


def insert(change: Change, call: str, request: ApprovalRequest, most_pending: int) -> None:
    """Unless another request stands for this call by then, or its tree has too many pending."""
    tree, now = request.rids[0], request.opened_at
    change.unless(f"SELECT 1 FROM approvals WHERE call = ? AND {STANDING} AND expires_at > ?", call, now)
    change.unless(f"SELECT 1 WHERE (SELECT count(*) {PENDING_IN_TREE}) >= ?", tree, now, most_pending)
    keys = (request.id, call, tree, request.run, request.state, request.opened_at, request.expires_at)
    change.write(
        "INSERT INTO approvals VALUES (?,?,?,?,?,?,?,?,?)", *keys, _body(request), to_json(request.args).decode()
    )


def update(change: Change, request: ApprovalRequest, *, with_args: bool = False) -> None:
    """`with_args` says that the request holds its arguments, and that they are to be stored again."""
    request = as_kept(request)
    values = (request.state, request.expires_at, _body(request), request.id)
    change.write("UPDATE approvals SET state = ?, expires_at = ?, body = ? WHERE id = ?", *values)
    if with_args:
        change.write("UPDATE approvals SET args = ? WHERE id = ?", to_json(request.args).decode(), request.id)


def as_kept(request: ApprovalRequest) -> ApprovalRequest:
    """Masked as an event is, unless it is pending."""
    if request.state == "pending":
        return request
    scopes, targets = (tuple(map(mask_text, texts)) for texts in (request.scopes, request.targets))
    needs = [replace(need, detail=need.detail and mask_text(need.detail)) for need in request.needs]
    return replace(request, args=mask_request_args(request), scopes=scopes, targets=targets, needs=needs)


def close_expired(database: Database, now: float) -> None:
    """Mask the requests that nobody answered in time."""
    for (id,) in database.read("SELECT id FROM approvals WHERE state = 'pending' AND expires_at <= ?", (now,)):
        if (found := with_body(database.read, id, now)) and found[0].state == "expired":
            change = Change(*found[0].rids, durable=False)
            require_unchanged(change, id, found[1])
            update(change, found[0], with_args=True)
            with suppress(Moved):
                database.commit(change)


def require_unchanged(change: Change, id: str, body: str) -> None:
    change.unless("SELECT 1 FROM approvals WHERE id = ? AND body <> ?", id, body)


def unfinished(sql: Sql, now: float) -> list[ApprovalRequest]:
    """Requests that could still lead to an effect, without their arguments."""
    rows = sql("SELECT body FROM approvals WHERE state IN ('pending', 'approved') AND expires_at > ?", (now,))
    return [decode(body) for (body,) in rows]


def count_pending(sql: Sql, now: float) -> int:
    return int(sql("SELECT count(*) FROM approvals WHERE state = 'pending' AND expires_at > ?", (now,))[0][0])


def by_id(sql: Sql, id: str, now: float) -> ApprovalRequest | None:
    found = with_body(sql, id, now)
    return found[0] if found else None


def with_body(sql: Sql, id: str, now: float) -> tuple[ApprovalRequest, str] | None:
    """The request, and its text as stored, for `require_unchanged`."""
    rows = sql("SELECT body, args FROM approvals WHERE id = ?", (id,)) if re.fullmatch(r"apr_[0-9a-f]+", id) else []
    if not rows:
        return None
    request = as_of(rows[0][0], now)
    request.args = msgspec.json.decode(rows[0][1])
    return as_kept(request) if request.state == "expired" else request, rows[0][0]


def as_of(body: str, now: float) -> ApprovalRequest:
    request = decode(body)
    if request.state in ("pending", "approved") and request.expires_at <= now:
        request.state = "expired"
    return request


def listed(database: Database, now: float, *, pending: bool, run: str | None) -> Iterator[ApprovalRequest]:
    """Oldest first, and one at a time, since arguments can be large."""
    filters = {"state = 'pending' AND expires_at > ?": now if pending else None, "run = ?": run}
    stated = {condition: value for condition, value in filters.items() if value is not None}
    if run and "\0" in run:
        return
    query = f"SELECT id FROM approvals WHERE {' AND '.join(stated) or 'true'} ORDER BY opened_at"
    for (id,) in database.read(query, list(stated.values())):
        if request := by_id(database.read, id, now):
            yield request


def _body(request: ApprovalRequest) -> str:
    return to_json(replace(request, args={})).decode()
