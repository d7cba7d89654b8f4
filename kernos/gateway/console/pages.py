"""The console's pages."""

import json
from importlib.resources import files

from starlette.responses import Response
from starlette.routing import Route

from kernos.errors import Refused
from kernos.gateway.console import refusals, runs, sessions
from kernos.gateway.console.previews import EXCERPT, previews_of
from kernos.gateway.console.rendering import HEADERS
from kernos.gateway.console.sessions import BASES, ROOT
from kernos.gateway.console.sign_in import sign_in_routes
from kernos.gateway.console.visits import Page, Visit, page_route
from kernos.gateway.http.service import Service

_REQUESTS_A_PAGE = 20
_ASSETS = {"style.css": "text/css", "operate.css": "text/css", "icon.svg": "image/svg+xml"}


def approvals(visit: Visit) -> Response:
    after = visit.request.query_params.get("after")
    entries, after = visit.inbox.page(pending=True, run=None, after=after, limit=_REQUESTS_A_PAGE)
    cards = [(entry, previews_of(entry.request, entry.args or {})) for entry in entries]
    return visit.show("approvals", cards=cards, after=after, excerpt=EXCERPT)


def approval(visit: Visit) -> Response:
    entry = visit.inbox.open(visit.request.path_params["id"])
    return visit.show("approval", entry=entry, previews=previews_of(entry.request, entry.request.args), excerpt=EXCERPT)


def value(visit: Visit) -> Response:
    request = visit.inbox.open(visit.request.path_params["id"]).request
    previews, index, part = previews_of(request, request.args).all(), visit.number("index", 0), visit.number("part", 1)
    if index >= len(previews) or not 1 <= part <= previews[index].parts:
        raise Refused("not_found", "the request has no such part")
    return visit.show("value", request=request, preview=previews[index], index=index, part=part)


def download(visit: Visit) -> Response:
    """In ASCII, so that nothing hides in an editor either."""
    request = visit.inbox.open(visit.request.path_params["id"]).request
    saved_as = {"content-disposition": f'attachment; filename="{request.id}.json"'}
    return Response(json.dumps(request.args), 200, HEADERS | saved_as, "application/json")


def answer(visit: Visit) -> Response:
    if (choice := visit.form.get("answer")) not in ("approve", "reject"):
        raise Refused("request_invalid", "choose Approve or Reject")
    request = visit.inbox.answer(visit.request.path_params["id"], choice == "approve", visit.form.get("reason", ""))
    return sessions.see(f"{visit.session.base}/approvals/{request.id}")


_PAGES: list[tuple[str, str, Page]] = [
    ("GET", "", approvals),
    ("GET", "/", approvals),
    ("GET", "/approvals/{id}", approval),
    ("GET", "/approvals/{id}/value", value),
    ("GET", "/approvals/{id}/arguments", download),
    ("POST", "/approvals/{id}/answer", answer),
    ("GET", "/runs", runs.runs),
    ("GET", "/run", runs.run),
    ("GET", "/remit", runs.remit),
    ("POST", "/remit/stop", runs.stop),
    ("GET", "/events/{id}", runs.event),
    ("GET", "/refusals", refusals.refusals),
]


def console_routes(service: Service) -> list[Route]:
    return [
        *(_asset(name, kind) for name, kind in _ASSETS.items()),
        *sign_in_routes(service),
        *(page_route(service, verb, base + path, page) for base in BASES for verb, path, page in _PAGES),
    ]


def _asset(name: str, kind: str) -> Route:
    content = files(__package__).joinpath(name).read_bytes()
    return Route(f"{ROOT}/{name}", lambda _: Response(content, 200, HEADERS | {"cache-control": "max-age=300"}, kind))
