"""Endpoints for people: approvals and the ledger."""

from itertools import islice
from typing import Annotated, Any, Literal

import msgspec

from kernos.api import ApprovalRequest
from kernos.errors import Refused
from kernos.gateway.http.endpoint import Endpoints, Incoming, Strict
from kernos.gateway.http.inbox import Entry, Inbox

endpoints = Endpoints()

Limit = Annotated[int, msgspec.Meta(ge=1, le=500)]
Seq = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Approval(ApprovalRequest, kw_only=True):
    """In a list, `args` is null where they are longer than 16 KiB."""

    args: dict[str, Any] | None  # type: ignore[assignment]
    may_answer: bool


class ApprovalFilter(Strict):
    state: Literal["pending", "all"] = "pending"
    run: str | None = None
    after: str | None = None
    limit: Limit = 100


class Approvals(msgspec.Struct):
    approvals: list[Approval]
    next: str | None


class Comment(Strict):
    """Who answers comes from the credential, never from the body."""

    reason: str


class EventFilter(Strict):
    kind: str | None = None
    reason: str | None = None
    after: Seq = 0
    limit: Limit = 100


class Events(msgspec.Struct):
    events: list[dict[str, Any]]
    next: int | None


@endpoints.add("GET", "/v1/approvals", "person")
def approvals(call: Incoming, query: ApprovalFilter) -> Approvals:
    """The requests that the caller may see, oldest first. While `next` is not null, pass it as `after`."""
    entries, after = _inbox(call).page(
        pending=query.state == "pending", run=query.run, after=query.after, limit=query.limit
    )
    return Approvals([_described(entry) for entry in entries], after)


@endpoints.add("GET", "/v1/approvals/{approval_id}", "person")
def approval(call: Incoming, approval_id: str) -> Approval:
    """One request, with its exact arguments."""
    return _described(_inbox(call).open(approval_id))


@endpoints.add("POST", "/v1/approvals/{approval_id}/approve", "person")
def approve(call: Incoming, approval_id: str, body: Comment) -> ApprovalRequest:
    """Give every approval that the caller can."""
    return _inbox(call).answer(approval_id, True, body.reason)


@endpoints.add("POST", "/v1/approvals/{approval_id}/reject", "person")
def reject(call: Incoming, approval_id: str, body: Comment) -> ApprovalRequest:
    """Say no. That stands for as long as the remit does."""
    return _inbox(call).answer(approval_id, False, body.reason)


@endpoints.add("GET", "/v1/runs/{run:path}/events", "operator")
def events(call: Incoming, run: str, query: EventFilter) -> Events:
    """A run's events, in order. While `next` is not null, pass it as `after`."""
    store, kinds = call.service.kernel.operations, [query.kind] if query.kind else []
    found = list(islice(store.events(run=run, reason=query.reason, kinds=kinds, after=query.after), query.limit + 1))
    if not found and store.last_event(run) is None:
        raise Refused("not_found", "no run has this id")
    page = found[: query.limit]
    return Events([event.document() for event in page], page[-1].seq if len(found) > len(page) else None)


def _inbox(call: Incoming) -> Inbox:
    return Inbox(call.service.kernel, call.person)


def _described(entry: Entry) -> Approval:
    fields: dict[str, Any] = msgspec.structs.asdict(entry.request) | {"args": entry.args}
    return Approval(**fields, may_answer=entry.obstacle is None)
