"""Requests for approval. Each is for one exact call."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from kernos.documents import to_json
from kernos.store.database import Database, Sql

State = Literal["pending", "approved", "rejected", "used", "revoked", "expired"]


class Need(msgspec.Struct):
    reason: str
    approver: dict[str, str]
    detail: str | None = None
    escalate_to: dict[str, str] | None = None
    given: bool = False


class Reply(msgspec.Struct):
    """One person's yes or no."""

    actor: str
    roles: list[str]
    approved: bool
    reason: str
    at: float
    needs: list[str]
    """The reasons of the needs that it answered."""
    via: str
    """How the actor was identified: the OS user who had access to the store, or a gateway's credential."""


class ApprovalRequest(msgspec.Struct, kw_only=True):
    id: str
    state: State
    run: str
    rids: tuple[str, ...]
    """The remit's lineage, root first."""
    remit_expires_at: float
    requested_by: dict[str, Any]
    tool: str
    args: dict[str, Any] = {}
    scopes: tuple[str, ...]
    targets: tuple[str, ...]
    needs: list[Need]
    replies: list[Reply] = []
    opened_at: float
    expires_at: float

    def __repr__(self) -> str:
        """Without the arguments, which are not masked."""
        return f"ApprovalRequest({self.id}, {self.state}, tool={self.tool!r})"


_decode = msgspec.json.Decoder(ApprovalRequest).decode


def insert(sql: Sql, call: str, request: ApprovalRequest) -> None:
    keys = (request.id, call, request.rids[0], request.run, request.state, request.opened_at, request.expires_at)
    sql("INSERT INTO approvals VALUES (?,?,?,?,?,?,?,?,?)", (*keys, _body(request), to_json(request.args).decode()))


def update(sql: Sql, request: ApprovalRequest) -> None:
    values = (request.state, request.expires_at, _body(request), request.id)
    sql("UPDATE approvals SET state = ?, expires_at = ?, body = ? WHERE id = ?", values)


def standing_for(sql: Sql, call: str, now: float) -> ApprovalRequest | None:
    """The request that bears on this call now, without its arguments."""
    live = "state IN ('pending', 'approved', 'rejected') AND expires_at > ?"
    rows = sql(f"SELECT body FROM approvals WHERE call = ? AND {live} ORDER BY opened_at DESC LIMIT 1", (call, now))
    return _decode(rows[0][0]) if rows else None


def unfinished(sql: Sql, now: float) -> list[ApprovalRequest]:
    """Requests that could still lead to an effect, without their arguments."""
    rows = sql("SELECT body FROM approvals WHERE state IN ('pending', 'approved') AND expires_at > ?", (now,))
    return [_decode(body) for (body,) in rows]


def count_pending(sql: Sql, now: float, tree: str | None = None) -> int:
    query = "SELECT count(*) FROM approvals WHERE state = 'pending' AND expires_at > ?"
    return int((sql(query, (now,)) if tree is None else sql(f"{query} AND tree = ?", (now, tree)))[0][0])


def by_id(sql: Sql, id: str, now: float) -> ApprovalRequest | None:
    rows = sql("SELECT body, args FROM approvals WHERE id = ?", (id,)) if re.fullmatch(r"apr_[0-9a-f]+", id) else []
    if not rows:
        return None
    request = _decode(rows[0][0])
    request.args = msgspec.json.decode(rows[0][1])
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
    return to_json(msgspec.structs.replace(request, args={})).decode()
