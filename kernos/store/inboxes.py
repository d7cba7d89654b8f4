"""An index of the requests for approval: whom each waits for, who has answered it, and which calls it is like.

A request's rows are a function of the request, and are written again with it. They only say where to look: whether a
person may answer is still asked of Rego.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kernos.api import ApprovalRequest
from kernos.documents import digest, to_json
from kernos.masking import mask_text
from kernos.remit.claims import folded_id
from kernos.store.database import Change, Sql, marks
from kernos.visible import visible

_LONGEST_WORDS, _BOXES_A_QUERY, _ROWS_A_WRITE = 1000, 100, 100
_PRECEDENTS = ("used", "approved", "rejected")
_FOR_PERSON = "since <= ? AND instr(barred, ?) = 0"


class Filter(NamedTuple):
    tool: str = ""
    words: str = ""
    """Each is in the tool's id, the requester's, the run's, the amount, a reason, a target or a scope."""
    before: float | None = None


class Found(NamedTuple):
    at: float
    """When it expires, in a box of waiting requests. Otherwise when it was answered."""
    id: str
    tool: str


def _box(*name: object) -> str:
    """A digest, since a policy can name any text and an index cannot hold any."""
    return digest(to_json(name))[:24]


EVERYONE = _box("everyone")


def _mark(person: str) -> str:
    return _box(folded_id(person)) + " "


def _confirming(person: str) -> str:
    return _box("requester", person.strip().encode().lower().decode())


def answered_by(person: str) -> str:
    return _box("answered", person)


def _boxes_of(person: str, roles: Sequence[str]) -> list[str]:
    return [_box("user", person), _confirming(person), *(_box("role", role) for role in dict.fromkeys(roles))]


def _boxes_like(request: ApprovalRequest, state: str) -> list[str]:
    """That of the same call, and that of the same amount to the same place."""
    boxes = [_box("call", state, request.tool, request.args_digest)] if request.args_digest else []
    if request.amount:
        place = [mask_text(text) for text in (*request.scopes, *request.targets)]
        boxes.append(_box("amount", state, request.tool, float(request.amount), request.currency, place))
    return boxes


def _rows(request: ApprovalRequest) -> Iterator[tuple[str, float, float, str]]:
    """Each is a box, the time that orders it, the time from which it counts, and the people for whom it does not."""
    answered = {reply.actor: reply.at for reply in request.replies}
    for person, at in answered.items():
        yield answered_by(person), at, 0, ""
    if request.state in _PRECEDENTS:
        for box in _boxes_like(request, request.state):
            yield box, max(answered.values(), default=request.opened_at), 0, ""
    if request.state != "pending":
        return
    ends, requester = request.expires_at, request.requested_by.get("id") or ""
    yield EVERYONE, ends, 0, ""
    for need in (need for need in request.needs if not need.given):
        given = "".join(map(_mark, need.given_by))
        for approver, since in ((need.approver, 0), (need.escalate_to or {}, (request.opened_at + ends) / 2)):
            for kind, name in approver.items():
                if kind == "requester":
                    yield _confirming(requester), ends, since, given
                else:
                    yield _box(kind, name), ends, since, given + _mark(requester)


def index(change: Change, request: ApprovalRequest) -> None:
    named = (request.tool, request.requested_by.get("id"), request.run, request.amount, request.currency)
    told = (*named, *(need.reason for need in request.needs), *request.targets[:20], *request.scopes[:20])
    words = _searchable(" ".join(str(each) for each in told if each)[:_LONGEST_WORDS])
    rows = [
        (box, float(at), request.id, number, float(since), barred, request.tool, words)
        for number, (box, at, since, barred) in enumerate(dict.fromkeys(_rows(request)))
    ]
    change.write("DELETE FROM inboxes WHERE id = ?", request.id)
    for first in range(0, len(rows), _ROWS_A_WRITE):
        some = rows[first : first + _ROWS_A_WRITE]
        cells: list[Any] = [cell for row in some for cell in row]
        change.write(f"INSERT INTO inboxes VALUES {marks(len(some), f'({marks(8)})')}", *cells)


def _searchable(text: str) -> str:
    """Without commas, so that an amount is found as it is shown."""
    return visible(text.casefold().replace(",", ""))


def waiting(
    sql: Sql, person: str | None, roles: Sequence[str], now: float, only: Filter, after: tuple[float, str], limit: int
) -> list[Found]:
    """The requests that wait for this person, or for anybody, soonest to expire first."""
    conditions: dict[str, Sequence[Any]] = {"(at, id) > (?, ?)": max(after, (now, "~"))}
    if person is not None:
        conditions[_FOR_PERSON] = (now, _mark(person))
    boxes = [EVERYONE] if person is None else _boxes_of(person, roles)
    return sorted(set(_first_of_each(sql, boxes, _conditions(only) | conditions, "", limit)))[:limit]


def answered(sql: Sql, person: str, only: Filter, before: tuple[float, str], limit: int) -> list[Found]:
    """Latest first."""
    found = _first_of_each(sql, [answered_by(person)], {"(at, id) < (?, ?)": before} | _conditions(only), "DESC", limit)
    return sorted(found, reverse=True)


def precedents(sql: Sql, request: ApprovalRequest, limit: int) -> list[str]:
    """The ids of the latest other requests for a call like this one that were used, approved or rejected."""
    boxes = [box for state in _PRECEDENTS for box in _boxes_like(request, state)]
    found = _first_of_each(sql, boxes, {"id <> ?": [request.id]}, "DESC", limit)
    return list(dict.fromkeys(each.id for each in sorted(found, reverse=True)))


def repeating(sql: Sql, requests: Sequence[ApprovalRequest]) -> set[str]:
    """The ids of those that are for a call like one that was approved."""
    boxes = {each.id: [*_boxes_like(each, "used"), *_boxes_like(each, "approved")] for each in requests}
    wanted = list({box for some in boxes.values() for box in some})
    first = "SELECT id FROM inboxes WHERE box = column1 ORDER BY at LIMIT 1"
    rows = sql(f"SELECT column1, ({first}) FROM (VALUES {marks(len(wanted), '(?)')}) boxes", wanted) if wanted else []
    filled = {box for box, id in rows if id}
    return {id for id, some in boxes.items() if filled.intersection(some)}


def concerning(person: str, roles: Sequence[str], now: float) -> tuple[str, list[Any]]:
    """A condition on `approvals`: that it waits for this person, or that they have answered it."""
    boxes = [answered_by(person), *_boxes_of(person, roles)]
    rows = f"SELECT id FROM inboxes WHERE box IN ({marks(len(boxes))}) AND {_FOR_PERSON}"
    return f"id IN ({rows})", [*boxes, now, _mark(person)]


def _conditions(only: Filter) -> dict[str, Sequence[Any]]:
    conditions: dict[str, Sequence[Any]] = {}
    if only.tool:
        conditions["tool = ?"] = [visible(only.tool)]
    if only.before is not None:
        conditions["at <= ?"] = [only.before]
    if patterns := [_pattern(word) for word in only.words[:_LONGEST_WORDS].split()[:10]]:
        conditions[" AND ".join(["words LIKE ? ESCAPE '!'"] * len(patterns))] = patterns
    return conditions


def _pattern(word: str) -> str:
    """For LIKE, which SQLite runs faster than `instr`. An amount is shown with zeros that the index does not have."""
    text = re.sub(r"^(\d+)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2", _searchable(word))
    return "%" + re.sub(r"[!%_]", r"!\g<0>", text) + "%"


def _first_of_each(
    sql: Sql, boxes: Sequence[str], conditions: dict[str, Sequence[Any]], direction: str, limit: int
) -> Iterator[Found]:
    """Each box is read by itself, in the order of its index, so that none is read past `limit`."""
    values = [value for some in conditions.values() for value in some]
    rows = f"SELECT at, id, min(tool) FROM inboxes WHERE box = ? AND {' AND '.join(conditions)} GROUP BY at, id"
    # Given a plain number, PostgreSQL sorts a whole box whenever its statistics take that for small.
    one = f"SELECT * FROM ({rows} ORDER BY at {direction}, id {direction} LIMIT (SELECT {limit})) one"
    for first in range(0, len(boxes), _BOXES_A_QUERY):
        some = boxes[first : first + _BOXES_A_QUERY]
        query = " UNION ALL ".join([one] * len(some))
        yield from map(Found._make, sql(query, [value for box in some for value in (box, *values)]))
