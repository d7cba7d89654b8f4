"""A browser's sessions. They live in the store, so every worker and replica knows them.

Browsers send a host's cookies to all of its ports, and on loopback an agent may be serving pages on one. There, a
session's pages and its cookie therefore lie under a random path, which no other port ever learns.

So one browser can hold several sessions. A second cookie, which only the sign-in gets and which signs nobody in, names
the browser. Each session's cookie repeats that name and outlives the session, so that any page can end them all.
"""

import hmac
import re
from secrets import token_hex, token_urlsafe
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from kernos.gateway.console.rendering import HEADERS
from kernos.gateway.http.service import Service
from kernos.network import is_loopback
from kernos.operations import Person

ROOT, SIGN_IN = "/console", "/console/sign-in"
BASES = (ROOT, ROOT + "/~{key}")
COOKIE, BROWSER, SIGNED_OUT = "kernos_session", "kernos_browser", "kernos_signed_out"

_LINGERING = 7 * 86400
_DESTINATION = re.compile(r"(?=/)(/[\w-]+)*/?(\?[\w%&=.~+*:/-]*)?", re.ASCII)


class Session(NamedTuple):
    person: Person
    base: str
    """The path under which its pages lie."""
    secret: str

    @property
    def csrf(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf", "sha256").hexdigest()

    def __repr__(self) -> str:
        return f"Session({self.person.id})"


def base_of(request: Request) -> str:
    return f"{ROOT}/~{key}" if (key := request.path_params.get("key")) else ROOT


def browser_of(request: Request) -> str:
    """Empty if it has never signed in here."""
    name = request.cookies.get(BROWSER) or request.cookies.get(COOKIE, "").rpartition(".")[0]
    return name if re.fullmatch(r"[0-9a-f]{64}", name) else ""


def current(service: Service, request: Request) -> Session | None:
    secret, kernel = _secret(request), service.kernel
    person = kernel.operations.person_by_session(secret, kernel.clock()) if COOKIE in request.cookies else None
    return Session(person, base_of(request), secret) if person else None


def begin(service: Service, request: Request, person: Person, token: str, destination: str) -> Response:
    kernel, lifetime, browser = service.kernel, service.settings.session_ttl, browser_of(request) or token_hex(32)
    # Not `Host`, in which a proxy may have put the address of this service.
    host = urlsplit(request.headers.get("origin") or service.origins.base_url(request)).hostname or ""
    base = f"{ROOT}/~{token_hex(16)}" if is_loopback(host) or host.endswith(".localhost") else ROOT
    cookie = f"{browser}.{token_urlsafe(32)}"
    kernel.operations.open_session(person, token, f"{base} {cookie}", browser, kernel.clock(), lifetime)
    response = see(base + within_console(destination))
    set_cookie(service, request, response, COOKIE, cookie, base, lifetime + _LINGERING)
    set_cookie(service, request, response, BROWSER, browser, SIGN_IN, lifetime + _LINGERING)
    if SIGNED_OUT in request.cookies:
        response.delete_cookie(SIGNED_OUT, SIGN_IN)
    return response


def end_all(service: Service, request: Request) -> Response:
    response = see(ROOT)
    if COOKIE in request.cookies:
        service.kernel.operations.close_sessions(_secret(request), browser := browser_of(request))
        set_cookie(service, request, response, COOKIE, f"{browser}.", base_of(request), _LINGERING)
    set_cookie(service, request, response, SIGNED_OUT, "1", SIGN_IN, 365 * 86400)
    return response


def within_console(destination: str) -> str:
    return destination if len(destination) <= 2048 and _DESTINATION.fullmatch(destination) else "/"


def set_cookie(
    service: Service, request: Request, response: Response, name: str, value: str, path: str, lifetime: float
) -> None:
    secure = request.url.scheme == "https" or service.origins.base_url(request).startswith("https:")
    response.set_cookie(name, value, int(lifetime), path=path, secure=secure, httponly=True, samesite="lax")


def see(path: str) -> Response:
    return RedirectResponse(path, 303, HEADERS)


def _secret(request: Request) -> str:
    return f"{base_of(request)} {request.cookies.get(COOKIE)}"
