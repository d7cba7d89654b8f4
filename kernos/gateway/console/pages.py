"""The console's pages."""

from importlib.resources import files

from starlette.responses import Response
from starlette.routing import Route

from kernos.gateway.console import cards, inbox, refusals, runs
from kernos.gateway.console.rendering import HEADERS
from kernos.gateway.console.sessions import BASES, ROOT
from kernos.gateway.console.sign_in import sign_in_routes
from kernos.gateway.console.visits import Page, page_route
from kernos.gateway.http.service import Service

_ASSETS = {"style.css": "text/css", "operate.css": "text/css", "icon.svg": "image/svg+xml"}
_PAGES: list[tuple[str, str, Page]] = [
    *(("GET", path, inbox.waiting) for path in ("", "/", "/approvals")),
    ("GET", "/history", inbox.history),
    ("GET", "/approvals/{id}", cards.card),
    ("GET", "/approvals/{id}/value", cards.value),
    ("GET", "/approvals/{id}/changes", cards.changes),
    ("GET", "/approvals/{id}/arguments", cards.download),
    ("GET", "/approvals/{id}/answer", cards.card),
    ("POST", "/approvals/{id}/answer", cards.answer),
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
