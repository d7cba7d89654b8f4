"""Signing in. A session lives in the store, so every worker and replica knows it.

Browsers send a host's cookies to all of its ports, and on loopback an agent may be serving pages on one. There, a
session's pages and its cookie therefore lie under a random path, which no other port ever learns.
"""

import hmac
import re
from secrets import token_hex, token_urlsafe
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from kernos.gateway.console.rendering import HEADERS
from kernos.gateway.http.service import Service
from kernos.network import is_loopback
from kernos.operations import Person

ROOT, COOKIE = "/console", "kernos_session"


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


def current(service: Service, request: Request) -> Session | None:
    base, cookie, kernel = base_of(request), request.cookies.get(COOKIE), service.kernel
    person = kernel.operations.person_by_session(f"{base} {cookie}", kernel.clock()) if cookie else None
    return Session(person, base, f"{base} {cookie}") if person else None


def sign_in(service: Service, request: Request, token: str, destination: str) -> Response:
    person, kernel, cookie = service.people.identify(token), service.kernel, token_urlsafe(32)
    host = request.url.hostname or ""
    base = f"{ROOT}/~{token_hex(16)}" if is_loopback(host) or host.endswith(".localhost") else ROOT
    kernel.operations.open_session(person, token, f"{base} {cookie}", kernel.clock(), service.settings.session_ttl)
    response = see(base + (destination if re.fullmatch(r"(/[\w-]+)+(\?[\w%&=.~-]*)?", destination, re.ASCII) else "/"))
    secure = request.url.scheme == "https" or service.origins.base_url(request).startswith("https:")
    lifetime = int(service.settings.session_ttl)
    response.set_cookie(COOKIE, cookie, lifetime, path=base, secure=secure, httponly=True, samesite="lax")
    return response


def sign_out(service: Service, session: Session) -> Response:
    service.kernel.operations.close_session(session.secret)
    response = see(ROOT)
    response.delete_cookie(COOKIE, path=session.base)
    return response


def see(path: str) -> Response:
    return RedirectResponse(path, 303, HEADERS)
