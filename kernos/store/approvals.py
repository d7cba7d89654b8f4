"""Requests for approval. Each is for one exact call, which is kept unmasked only while somebody has to answer it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from kernos.api import ApprovalRequest
from kernos.command_masking import mask_request_args
from kernos.documents import to_json
from kernos.masking import mask_text
from kernos.store import inboxes
from kernos.store.database import Change, Database, Moved, Sql, marks
from kernos.store.ledger import LATEST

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
        "INSERT INTO approvals VALUES (?,?,?,?,?,?,?,?,?,NULL)", *keys, _body(request), to_json(request.args).decode()
    )
    inboxes.index(change, request)


def update(change: Change, request: ApprovalRequest, *, with_args: bool = False) -> None:
    """`with_args` says that the request holds its arguments, and that they are to be stored again."""
    request = as_kept(request)
    values = (request.state, request.expires_at, _body(request), request.id)
    change.write("UPDATE approvals SET state = ?, expires_at = ?, body = ? WHERE id = ?", *values)
    if with_args:
        change.write("UPDATE approvals SET args = ? WHERE id = ?", to_json(request.args).decode(), request.id)
    inboxes.index(change, request)


def note_use(change: Change, request: ApprovalRequest, kind: str) -> None:
    """Keep with the request which allow used it: the change's event of this kind."""
    change.write(f"UPDATE approvals SET used_by = {LATEST} WHERE id = ?", request.run, kind, request.id)


def used_by(sql: Sql, id: str) -> int:
    """The id of that event, or 0."""
    return next((event or 0 for (event,) in sql("SELECT used_by FROM approvals WHERE id = ?", (id,))), 0)


def close_replaced(change: Change, sql: Sql, request: ApprovalRequest) -> None:
    """Close what is pending for the same call as this new request. A yes to that could no longer be used."""
    for (body,) in sql(f"SELECT body {PENDING_IN_TREE}", (request.rids[0], request.opened_at)):
        older = decode(body)
        same = all(getattr(older, part) == getattr(request, part) for part in ("rids", "run", "tool", "args_digest"))
        if same and (whole := by_id(sql, older.id, 0)):
            require_unchanged(change, older.id, body)
            update(change, replace(whole, state="replaced", replaced_by=request.id), with_args=True)
            event = {"approval_id": older.id, "tool": older.tool, "replaced_by": request.id}
            change.append(older.run, "approval.replaced", event, tree=older.rids[0])


def as_kept(request: ApprovalRequest) -> ApprovalRequest:
    """Masked as an event is, unless it is pending."""
    if request.state == "pending":
        return request
    scopes, targets = (tuple(map(mask_text, texts)) for texts in (request.scopes, request.targets))
    needs = [replace(need, detail=need.detail and mask_text(need.detail)) for need in request.needs]
    return replace(request, args=mask_request_args(request), scopes=scopes, targets=targets, needs=needs, files=())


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


def close_revoked(database: Database, now: float, is_revoked: Callable[[ApprovalRequest], bool]) -> None:
    """This only tidies the inbox. Once a remit is revoked or fenced off, its requests cannot be answered or used."""
    unfinished = "SELECT body FROM approvals WHERE state IN ('pending', 'approved') AND expires_at > ?"
    for (body,) in database.read(unfinished, (now,)):
        if is_revoked(request := decode(body)) and (whole := by_id(database.read, request.id, now)):
            update(change := Change(*whole.rids, durable=False), replace(whole, state="revoked"), with_args=True)
            database.commit(change)


def count_pending(sql: Sql, now: float) -> int:
    return int(sql("SELECT count(*) FROM approvals WHERE state = 'pending' AND expires_at > ?", (now,))[0][0])


def by_id(sql: Sql, id: str, now: float) -> ApprovalRequest | None:
    found = with_body(sql, id, now)
    return found[0] if found else None


def without_args(sql: Sql, ids: Sequence[str], now: float) -> list[ApprovalRequest]:
    """In the order of `ids`."""
    bodies = dict(sql(f"SELECT id, body FROM approvals WHERE id IN ({marks(len(ids))})", ids)) if ids else {}
    return [as_of(bodies[id], now) for id in ids if id in bodies]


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
    condition, values = _matching(now, pending, run)
    for (id,) in database.read(f"SELECT id FROM approvals WHERE {condition} ORDER BY opened_at", values):
        if request := by_id(database.read, id, now):
            yield request


def page(
    sql: Sql,
    now: float,
    whose: tuple[str, list[Any]] | None,
    *,
    pending: bool,
    run: str | None,
    after: str | None,
    limit: int,
) -> list[ApprovalRequest]:
    """Oldest first, without their arguments. `whose` is from `inboxes.concerning`."""
    (concerns, people), (condition, values) = whose or ("true", []), _matching(now, pending, run, after)
    query = f"SELECT body FROM approvals WHERE {concerns} AND {condition} ORDER BY opened_at, id LIMIT {limit}"
    return [as_of(body, now) for (body,) in sql(query, [*people, *values])]


def _matching(now: float, pending: bool, run: str | None, after: str | None = None) -> tuple[str, list[Any]]:
    filters = {
        "state = 'pending' AND expires_at > ?": now if pending else None,
        "run = ?": run,
        "(opened_at, id) > (SELECT opened_at, id FROM approvals WHERE id = ?)": after,
    }
    stated = {condition: value for condition, value in filters.items() if value is not None}
    # PostgreSQL takes no NUL, and no id has one.
    if any("\0" in str(value) for value in stated.values()):
        return "false", []
    return " AND ".join(stated) or "true", list(stated.values())


def short_args(sql: Sql, approval_id: str, longest: int) -> dict[str, Any] | None:
    rows = sql("SELECT args FROM approvals WHERE id = ? AND length(args) <= ?", (approval_id, longest))
    return msgspec.json.decode(rows[0][0], type=dict[str, Any]) if rows else None


def _body(request: ApprovalRequest) -> str:
    return to_json(replace(request, args={})).decode()
