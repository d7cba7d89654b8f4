"""The console's pages."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kernos.errors import Refused
from kernos.gateway.console import cards, inbox, sessions
from kernos.gateway.console.rendering import HEADERS, render
from kernos.gateway.console.runs import forest_of, line_of
from kernos.gateway.console.sessions import ROOT, Session
from kernos.gateway.http.inbox import Inbox
from kernos.gateway.http.people import require_operator
from kernos.gateway.http.service import Service
from kernos.gateway.http.wire import read_body, status_of
from kernos.operations import COUNTED_REFUSALS

MAX_FORM = 64 * 1024
WINDOWS = {"1h": 3600, "24h": 86400, "7d": 7 * 86400}

_EVENTS_A_PAGE, _RUNS, _BARS, _EXAMPLES = 100, 50, 15, 20
_ASSETS = {"style.css": "text/css", "icon.svg": "image/svg+xml"}


@dataclass(repr=False)
class Visit:
    service: Service
    request: Request
    session: Session
    form: dict[str, str]

    @property
    def inbox(self) -> Inbox:
        return Inbox(self.service.kernel, self.session.person)

    def number(self, name: str, default: int) -> int:
        text = self.request.query_params.get(name, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) < 16 else default

    def show(self, template: str, /, **facts: Any) -> Response:
        return render(template, session=self.session, now=self.service.kernel.clock(), **facts)


def runs(visit: Visit) -> Response:
    require_operator(visit.session.person)
    return visit.show("runs", runs=visit.service.kernel.operations.recent_runs(_RUNS))


def run(visit: Visit) -> Response:
    require_operator(visit.session.person)
    store, name = visit.service.kernel.operations, visit.request.query_params.get("id", "")
    if (head := store.last_event(name)) is None:
        raise Refused("not_found", "no run has this id")
    after = visit.number("after", max(0, head.seq - _EVENTS_A_PAGE))
    events = list(islice(store.events(run=name, after=after), _EVENTS_A_PAGE))
    lines, forest = [line_of(event) for event in events], forest_of(store, events)
    return visit.show("run", head=head, lines=lines, forest=forest, step=_EVENTS_A_PAGE)


def event(visit: Visit) -> Response:
    require_operator(visit.session.person)
    if (found := visit.service.kernel.operations.event(visit.request.path_params["id"])) is None:
        raise Refused("not_found", "no event has this id")
    return visit.show("event", line=line_of(found), body=msgspec.json.format(found.body))


def refusals(visit: Visit) -> Response:
    require_operator(visit.session.person)
    kernel, query = visit.service.kernel, visit.request.query_params
    window, reason = query["window"] if query.get("window") in WINDOWS else "24h", query.get("reason")
    since = kernel.clock() - WINDOWS[window]
    counts = kernel.operations.refusals_by_reason(since)
    total = sum(count for _, count in counts)
    return visit.show(
        "refusals",
        windows=WINDOWS,
        window=window,
        reason=reason,
        bars=counts[:_BARS],
        others=counts[_BARS:],
        total=total,
        capped=total == COUNTED_REFUSALS,
        lines=[line_of(found) for found in kernel.operations.latest_refusals(since, reason, _EXAMPLES)],
    )


def sign_out(visit: Visit) -> Response:
    return sessions.sign_out(visit.service, visit.session)


Page = Callable[[Visit], Response]
_PAGES: list[tuple[str, str, Page]] = [
    *(("GET", path, inbox.waiting) for path in ("", "/", "/approvals")),
    ("GET", "/history", inbox.history),
    ("GET", "/approvals/{id}", cards.card),
    ("GET", "/approvals/{id}/value", cards.value),
    ("GET", "/approvals/{id}/changes", cards.changes),
    ("GET", "/approvals/{id}/arguments", cards.download),
    ("GET", "/approvals/{id}/answer", cards.card),
    ("POST", "/approvals/{id}/answer", cards.answer),
    ("GET", "/runs", runs),
    ("GET", "/run", run),
    ("GET", "/events/{id}", event),
    ("GET", "/refusals", refusals),
    ("POST", "/sign-out", sign_out),
]


def console_routes(service: Service) -> list[Route]:
    return [
        *(_asset(name, kind) for name, kind in _ASSETS.items()),
        _route(service, "POST", f"{ROOT}/sign-in", None),
        *(_route(service, verb, base + path, page) for base in (ROOT, ROOT + "/~{key}") for verb, path, page in _PAGES),
    ]


def _asset(name: str, kind: str) -> Route:
    content = files(__package__).joinpath(name).read_bytes()
    return Route(f"{ROOT}/{name}", lambda _: Response(content, 200, HEADERS | {"cache-control": "max-age=300"}, kind))


def _route(service: Service, method: str, path: str, page: Page | None) -> Route:
    """Without a page, it signs in."""

    async def respond(request: Request) -> Response:
        raw = await read_body(request.receive, MAX_FORM) if method == "POST" else b""
        if page is None:
            return await to_thread.run_sync(_sign_in, service, request, raw)
        return await to_thread.run_sync(_visit, service, request, raw, page)

    return Route(path, respond, methods=[method])


def _sign_in(service: Service, request: Request, raw: bytes) -> Response:
    destination = ""
    try:
        form = _form(raw)
        destination = form.get("next", "")
        return sessions.sign_in(service, request, form.get("token", "").strip(), destination)
    except Exception as error:  # noqa: BLE001 - every failure becomes a page
        refusal = service.refusing(error)
        return render("sign_in", status_of(refusal.reason), session=None, next=destination, refusal=refusal)


def _visit(service: Service, request: Request, raw: bytes, page: Page) -> Response:
    session = None
    try:
        if (session := sessions.current(service, request)) is None:
            return _ask_to_sign_in(request)
        form = _form(raw)
        if request.method == "POST" and not hmac.compare_digest(form.get("csrf", "").encode(), session.csrf.encode()):
            raise Refused("cross_site", "this form does not belong to your session; load its page again")
        return page(Visit(service, request, session, form))
    except Exception as error:  # noqa: BLE001 - every failure becomes a page
        refusal = service.refusing(error)
        return render("refused", status_of(refusal.reason), session=session, refusal=refusal)


def _ask_to_sign_in(request: Request) -> Response:
    destination, query = request.scope["path"].removeprefix(sessions.base_of(request)), request.url.query
    if request.method == "POST":
        lost = Refused("credential_missing", "your session has ended, so nothing was done")
        return render("sign_in", 401, session=None, next=destination.rpartition("/")[0], refusal=lost)
    return render("sign_in", session=None, next=f"{destination}?{query}" if query else destination, refusal=None)


def _form(raw: bytes) -> dict[str, str]:
    if len(raw) > MAX_FORM:
        raise Refused("request_too_large", "the form is larger than the limit of 64 KiB")
    return dict(parse_qsl(raw.decode(errors="replace")))
