"""An operator's pages about runs, their remits and their events."""

from urllib.parse import quote

import msgspec
from starlette.responses import Response

from kernos.errors import Refused
from kernos.gateway.console import sessions
from kernos.gateway.console.timeline import lines_of
from kernos.gateway.console.visits import Visit
from kernos.gateway.http.people import via_of
from kernos.operations import Branch

RUNS_A_PAGE, EVENTS_A_PAGE = 25, 50
SEARCHED_FIRST, SEARCHED_LATER = 1_000, 50_000
"""How many runs' ids a page of a search looks into."""

_END = 2**62


def runs(visit: Visit) -> Response:
    store, query = visit.store, visit.request.query_params
    text, after = query.get("q", "").strip()[:300], (visit.number("at", _END), query.get("after", ""))
    is_first, is_current = after[0] == _END, store.catch_up()
    found, after_these = store.runs(text, after, RUNS_A_PAGE, SEARCHED_FIRST if is_first else SEARCHED_LATER)
    is_cut_short = after_these is not None and len(found) < RUNS_A_PAGE
    older = store.runs_starting(text, RUNS_A_PAGE) if is_first and is_cut_short else []
    return visit.show(
        "runs",
        is_current=is_current,
        text=text,
        runs=sorted({run.run: run for run in found + older}.values(), key=lambda run: -run.at),
        after=after_these,
        is_first=is_first,
        is_cut_short=is_cut_short,
        event=text and store.event(text),
        is_remit=text and store.remit_in_context(text).roots,
    )


def run(visit: Visit) -> Response:
    store, query = visit.store, visit.request.query_params
    if (head := store.last_event(name := query.get("id", ""))) is None:
        raise Refused("not_found", "no run has this id")
    is_current = store.catch_up()
    forest, kind, alone = store.forest(name), query.get("kind") or None, bool(query.get("alone"))
    below, forwards = forest.runs_below(name), "after" in query
    edge = visit.number("after", 0) if forwards else visit.number("before", _END)
    page = store.timeline([name] if alone else [name, *below], kind, edge, forwards, EVENTS_A_PAGE)
    return visit.show(
        "run",
        is_current=is_current,
        head=head,
        forest=forest,
        below=below,
        alone=alone,
        kind=kind,
        kinds=page.kinds,
        lines=lines_of(store, page.events),
        has_earlier=edge > 0 if forwards else page.has_more,
        has_later=page.has_more if forwards else edge != _END,
    )


def remit(visit: Visit) -> Response:
    forest = visit.store.remit_in_context(rid := visit.request.query_params.get("id", ""))
    return visit.show("remit", forest=forest, remit=_branch(forest.branches(), rid), comment=visit.draft())


def stop(visit: Visit) -> Response:
    forest = visit.store.remit_in_context(rid := visit.request.query_params.get("id", ""))
    # After a second tap, or a colleague's, the page says who was first.
    if not _branch(forest.branches(), rid).revocation:
        visit.service.kernel.revoke(rid, reason=visit.form.get("reason", ""), via=via_of(visit.session.person))
    return sessions.see(f"{visit.session.base}/remit?id={quote(rid, safe='')}")


def event(visit: Visit) -> Response:
    if (found := visit.store.event(visit.request.path_params["id"])) is None:
        raise Refused("not_found", "no event has this id")
    return visit.show("event", line=lines_of(visit.store, [found])[0], body=msgspec.json.format(found.body))


def _branch(branches: list[Branch], rid: str) -> Branch:
    if (found := next((branch for branch in branches if branch.rid == rid), None)) is None:
        raise Refused("not_found", "the store has never seen a remit with this id")
    return found
