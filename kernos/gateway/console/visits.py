"""What comes before every page: the session, the form and its CSRF token. Every failure becomes a page too."""

import hmac
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kernos.errors import Refused
from kernos.gateway.console import sessions
from kernos.gateway.console.rendering import render
from kernos.gateway.console.sessions import Session
from kernos.gateway.http.inbox import Inbox
from kernos.gateway.http.people import require_operator
from kernos.gateway.http.service import Service
from kernos.gateway.http.wire import read_body, status_of
from kernos.operations import Operations

MAX_FORM = 64 * 1024


@dataclass(repr=False)
class Visit:
    service: Service
    request: Request
    session: Session
    form: dict[str, str]

    @property
    def inbox(self) -> Inbox:
        return Inbox(self.service.kernel, self.session.person)

    @property
    def store(self) -> Operations:
        """For the pages of an operator. Anybody else is refused."""
        require_operator(self.session.person)
        return self.service.kernel.operations

    def number(self, name: str, default: int) -> int:
        text = self.request.query_params.get(name, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) < 18 else default

    def draft(self) -> str:
        """The comment that this browser sent from this page when its sign-in had ended."""
        kernel = self.service.kernel
        return kernel.operations.draft(sessions.browser_of(self.request), _page_of(self.request), kernel.clock())

    def show(self, template: str, /, **facts: Any) -> Response:
        return render(template, session=self.session, now=self.service.kernel.clock(), **facts)


Page = Callable[[Visit], Response]


def route(method: str, path: str, handle: Callable[[Request, bytes], Response]) -> Route:
    async def respond(request: Request) -> Response:
        raw = await read_body(request.receive, MAX_FORM) if method == "POST" else b""
        return await to_thread.run_sync(handle, request, raw)

    return Route(path, respond, methods=[method])


def page_route(service: Service, method: str, path: str, page: Page) -> Route:
    """A form posts to its page's address with one more segment, and calls its comment `reason`."""
    return route(method, path, partial(_visit, service, page))


def form_in(raw: bytes) -> dict[str, str]:
    if len(raw) > MAX_FORM:
        raise Refused("request_too_large", "the form is larger than the limit of 64 KiB")
    return dict(parse_qsl(raw.decode(errors="replace")))


def ask_to_sign_in(service: Service, destination: str, refusal: Refused | None = None, **facts: Any) -> Response:
    facts = {"session": None, "comment": "", "kept": False} | facts
    status, destination = status_of(refusal.reason) if refusal else 200, sessions.within_console(destination)
    return render("sign_in", status, next=destination, refusal=refusal, settings=service.settings, **facts)


def _visit(service: Service, page: Page, request: Request, raw: bytes) -> Response:
    session = None
    try:
        session, form = sessions.current(service, request), form_in(raw)
        if request.method == "POST" and not (
            session and hmac.compare_digest(form.get("csrf", "").encode(), session.csrf.encode())
        ):
            return _not_done(service, request, session, form.get("reason", ""))
        return page(Visit(service, request, session, form)) if session else ask_to_sign_in(service, _page_of(request))
    except Exception as error:  # noqa: BLE001 - every failure becomes a page
        refusal = service.refusing(error)
        return render("refused", status_of(refusal.reason), session=session, refusal=refusal)


def _not_done(service: Service, request: Request, session: Session | None, comment: str) -> Response:
    """The comment waits on the form's page. Nothing is sent again by itself, since the page may have changed."""
    page, browser, kept = _page_of(request), sessions.browser_of(request), False
    if comment and browser:
        with suppress(Refused):
            service.kernel.operations.keep_draft(browser, page, comment, service.kernel.clock())
            kept = True
    if session:
        refusal = Refused("cross_site", "Nothing was done: this form belongs to another sign-in.")
    else:
        refusal = Refused("credential_missing", "Nothing was done: your sign-in has ended.")
    return ask_to_sign_in(service, page, service.refusing(refusal), session=session, comment=comment, kept=kept)


def _page_of(request: Request) -> str:
    """The address, within the console, of the page that is asked for or whose form is sent."""
    path = request.scope["path"].removeprefix(sessions.base_of(request))
    path = path.rpartition("/")[0] if request.method == "POST" else path.rstrip("/")
    query = urlencode(request.query_params.multi_items(), quote_via=quote)
    return f"{path or '/'}?{query}" if query else path or "/"
