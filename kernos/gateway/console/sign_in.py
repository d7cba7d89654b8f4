"""Signing in, with a token or at the identity provider, and signing out."""

from functools import partial
from secrets import token_hex
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kernos.errors import Refused
from kernos.gateway.console import sessions
from kernos.gateway.console.oidc import Attempt, RelyingParty
from kernos.gateway.console.rendering import render
from kernos.gateway.console.sessions import BASES, ROOT, SIGN_IN, SIGNED_OUT
from kernos.gateway.console.visits import ask_to_sign_in, form_in, route
from kernos.gateway.http.service import Service
from kernos.gateway.http.wire import status_of

CALLBACK = f"{SIGN_IN}/callback"
ATTEMPT_LIFETIME = 15 * 60


def sign_in_routes(service: Service) -> list[Route]:
    routes = [
        route("GET", SIGN_IN, lambda *_: sessions.see(ROOT)),
        route("POST", SIGN_IN, partial(_with_token, service)),
        *(route("POST", f"{base}/sign-out", partial(_sign_out, service)) for base in BASES),
    ]
    if service.settings.oidc:
        party = RelyingParty(service.settings.oidc, service.kernel.config.proxy)
        routes.append(route("GET", f"{SIGN_IN}/provider", partial(_to_provider, service, party)))
        routes.append(route("GET", CALLBACK, partial(_from_provider, service, party)))
    return routes


def _with_token(service: Service, request: Request, raw: bytes) -> Response:
    destination = ""
    try:
        form = form_in(raw)
        destination, token = form.get("next", ""), form.get("token", "").strip()
        return sessions.begin(service, request, service.people.identify(token), token, destination)
    except Exception as error:  # noqa: BLE001 - every failure becomes a page
        return ask_to_sign_in(service, destination, service.refusing(error))


def _to_provider(service: Service, party: RelyingParty, request: Request, _: bytes) -> Response:
    """Reached by a link, since the pages' policy lets no form lead to another site.

    The attempt is kept in a cookie of its own, so any replica can finish it, and several tabs can each have one.
    """
    destination = sessions.within_console(request.query_params.get("next", ""))
    attempt = Attempt(token_hex(32), service.origins.base_url(request) + CALLBACK)
    try:
        response = sessions.see(party.address_for(attempt, afresh=SIGNED_OUT in request.cookies))
    except Exception as error:  # noqa: BLE001 - every failure becomes a page
        return ask_to_sign_in(service, destination, service.refusing(error))
    value = f"{attempt.secret}.{quote(destination, safe='')}"[:4000]
    sessions.set_cookie(service, request, response, f"kernos_{attempt.state}", value, CALLBACK, ATTEMPT_LIFETIME)
    return response


def _from_provider(service: Service, party: RelyingParty, request: Request, _: bytes) -> Response:
    state = request.query_params.get("state")
    secret, _dot, destination = request.cookies.get(f"kernos_{state}", "").partition(".")
    attempt, destination = Attempt(secret, service.origins.base_url(request) + CALLBACK), unquote(destination)
    try:
        with service.people.recording_refusals():
            if not secret or attempt.state != state:
                raise Refused("credential_invalid", "this sign-in is over, or began in another browser; start again")
            person = service.people.admit(party.identify(attempt, request.query_params))
        response = sessions.begin(service, request, person, "", destination)
    except Exception as error:  # noqa: BLE001 - every failure becomes a page
        response = ask_to_sign_in(service, destination, service.refusing(error))
    response.delete_cookie(f"kernos_{attempt.state}", CALLBACK)
    return response


def _sign_out(service: Service, request: Request, _: bytes) -> Response:
    """It needs no CSRF token, so a page of an ended sign-in works too. Other sites' pages are refused by `Origin`."""
    try:
        return sessions.end_all(service, request)
    except Exception as error:  # noqa: BLE001 - every failure becomes a page
        refusal = service.refusing(error)
        still = Refused(refusal.reason, f"you are still signed in: {refusal.detail}")
        return render("refused", status_of(refusal.reason), session=None, refusal=still)
