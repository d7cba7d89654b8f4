"""Endpoints for remits, their keys and their usage."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import msgspec
import requests
from starlette.responses import Response

from kernos.api import PROOF_HEADER, Usage
from kernos.documents import from_json
from kernos.errors import Refused
from kernos.gateway.http.endpoint import Endpoints, Incoming, Strict
from kernos.gateway.http.holders import Proven
from kernos.gateway.http.people import via_of
from kernos.gateway.http.wire import Refusal, json_response
from kernos.gateway.listening import bearer
from kernos.network import session_to
from kernos.remit.claims import Claims
from kernos.remit.drafting import lasting
from kernos.remit.keys import decode
from kernos.tracing import trace_headers

FORWARDED, ISSUER_TIMEOUT = "kernos-forwarded", 15

CLAIMS_SCHEMA = Claims.model_json_schema(ref_template="#/components/schemas/{model}")

endpoints = Endpoints()


def _claim(schema: dict[str, Any]) -> Any:
    """Any value passes here, since the Kernel checks claims. The schema is for the document."""
    return Annotated[Any, msgspec.Meta(extra_json_schema=schema)]


_ASKED = [
    ("ttl", _claim({"type": ["string", "number", "null"], "description": "Its lifetime, such as 15m"}), None),
    *(
        (name, _claim(schema), None)
        for name, schema in CLAIMS_SCHEMA["properties"].items()
        if name not in ("rid", "parent", "ancestors", "iss", "iat")
    ),
]
Root: Any = msgspec.defstruct("Root", [*_ASKED, ("rid", str | None, None)], bases=(Strict,))
Child: Any = msgspec.defstruct(
    "Child",
    [("remit_token", str), *(each for each in _ASKED if each[0] != "renewable_until"), ("proof", str | None, None)],
    bases=(Strict,),
)


class Signed(msgspec.Struct):
    remit_token: str
    rid: str
    claims: dict[str, Any]


class Revocation(Strict):
    """Give `rid` or `remit_token`."""

    rid: str | None = None
    remit_token: str | None = None
    reason: str = ""


class Revoked(msgspec.Struct):
    rid: str
    known: bool


class Surrender(Proven):
    """`rid` is the remit's own, or a descendant's. A child that no gateway has seen yet needs `child_token` too."""

    rid: str
    child_token: str | None = None
    reason: str = ""


class Reissue(Strict):
    remit_token: str
    ttl: str | float | None = None


class Renewal(Proven):
    ttl: str | float | None = None


class Exchange(Strict):
    template: str
    run: str | None = None
    holder: str | None = None


class Me(msgspec.Struct):
    id: str
    roles: list[str]
    operator: bool


class Charge(Proven):
    tokens: int = 0
    usd: float | str = 0
    idempotency_key: str | None = None


class Key(msgspec.Struct):
    key_id: str
    algorithm: str
    public_key: str


class Keys(Key):
    """The signing key, with the other trusted keys under `keys`."""

    keys: list[Key]


@endpoints.add("POST", "/v1/remits", "operator", status=201)
def issue(call: Incoming, body: Root) -> Signed:
    """Issue a remit."""
    if call.service.kernel.signing_key is None:
        raise Refused("not_an_issuer", "this gateway holds no signing key; ask the issuer")
    return _signed(call.service.kernel.issue(via=via_of(call.person), **msgspec.structs.asdict(body)))


@endpoints.add("POST", "/v1/remits/reissue", "person", replies={201: Signed}, threads=16)
def reissue(call: Incoming, body: Reissue) -> Response:
    """Renew a remit as its issuer: any for an operator, and for a person their own from a template with no lifetime."""
    kernel, person = call.service.kernel, call.person

    def sign() -> str:
        ttl = body.ttl
        if not person.operator:
            # They could obtain a new one. The same one keeps its budget and history.
            claims = kernel.verify(body.remit_token).claims
            templates = [each for each in kernel.config.remits.values() if not each.lifetime]
            if not (ttls := [each.ttl for each in templates if each.gave(claims, person.as_requester)]):
                raise Refused("operator_required", "only an operator renews a remit that this person could not obtain")
            ttl = min(ttls) if ttl is None else min(*ttls, lasting(ttl))
        return kernel.renew(body.remit_token, ttl=ttl, via=via_of(person))

    return _by_the_issuer(call, None, sign)


@endpoints.add("POST", "/v1/remits/obtain", "person", replies={201: Signed}, threads=16)
def obtain(call: Incoming, body: Exchange) -> Response:
    """Exchange a person's credential for a remit from a template, which then acts for that person."""
    person = call.person.as_requester
    asked: dict[str, Any] = {"person": person, "run": body.run, "holder": body.holder, "via": via_of(call.person)}
    return _by_the_issuer(call, None, partial(call.service.kernel.obtain, body.template, **asked))


@endpoints.add("POST", "/v1/remits/derive", replies={201: Signed}, threads=16)
def derive(call: Incoming, body: Child) -> Response:
    """Derive a narrower remit. What is left out is inherited."""
    claims = msgspec.structs.asdict(body)
    parent = claims.pop("remit_token")
    return _by_the_issuer(call, parent, partial(call.service.kernel.derive, parent, **claims))


@endpoints.add("POST", "/v1/remits/renew", replies={201: Signed}, threads=16)
def renew(call: Incoming, body: Renewal) -> Response:
    """Renew a remit as its holder, within its `renewable_until`."""
    token = body.remit_token
    return _by_the_issuer(
        call, token, partial(call.service.kernel.renew, token, ttl=body.ttl, trusted=False, proof=body.proof)
    )


def _by_the_issuer(call: Incoming, remit_token: str | None, sign: Callable[[], str]) -> Response:
    """A gateway without a signing key passes the request on, with its proof or its person's credential."""
    kernel, issuer = call.service.kernel, call.service.settings.issuer
    if kernel.signing_key:
        return json_response(_signed(sign()), 201)
    headers = {FORWARDED: "1", "content-type": "application/json", **trace_headers()}
    if remit_token is None:
        headers["authorization"] = call.request.headers["authorization"]
    else:
        kernel.verify(remit_token)
    if issuer is None or FORWARDED in call.request.headers:
        raise Refused("not_an_issuer", "this gateway holds no signing key; service.issuer must name one that does")
    try:
        with session_to(issuer, kernel.config.proxy) as session:
            url = issuer + call.request.scope["path"]
            reply = session.post(url, call.raw, headers=headers, timeout=ISSUER_TIMEOUT, allow_redirects=False)
        answer = msgspec.convert(from_json(reply.content), Signed if reply.status_code == 201 else Refusal)
    except (requests.RequestException, ValueError, msgspec.ValidationError) as error:
        raise Refused("issuer_unavailable", f"the issuer gave no answer ({type(error).__name__})") from None
    if isinstance(answer, Refusal):
        raise Refused(answer.reason, answer.detail, answer.field)
    return json_response(answer, 201)


@endpoints.add("POST", "/v1/remits/surrender")
def surrender(call: Incoming, body: Surrender) -> Revoked:
    """Revoke the holder's own remit, or a descendant."""
    named = body.child_token or body.rid
    return Revoked(
        body.rid, call.service.kernel.revoke(named, reason=body.reason, by=body.remit_token, proof=body.proof)
    )


@endpoints.add("GET", "/v1/me", "person")
def me(call: Incoming) -> Me:
    """Whose credential this is."""
    return Me(call.person.id, call.person.roles, call.person.operator)


@endpoints.add("POST", "/v1/remits/revoke", "operator")
def revoke(call: Incoming, body: Revocation) -> Revoked:
    """Revoke a remit with its descendants. It holds even for one that the store has not seen yet."""
    kernel = call.service.kernel
    if (body.rid is None) == (body.remit_token is None):
        raise Refused("request_invalid", "give either rid or remit_token")
    named = body.remit_token or body.rid or ""
    rid = kernel.verify(named).rids[-1] if body.rid is None or "krt1." in named else named
    return Revoked(rid, kernel.revoke(named, reason=body.reason, via=via_of(call.person)))


@endpoints.add("GET", "/v1/remits/{rid:path}/usage", "operator")
def usage_by_rid(call: Incoming, rid: str) -> Usage:
    """What a remit and its descendants have used."""
    return call.service.kernel.usage(rid)


@endpoints.add("GET", "/v1/usage", "remit")
def own_usage(call: Incoming) -> Usage:
    """What the bearer's remit and its descendants have used."""
    kernel, token = call.service.kernel, bearer(call.request.headers)
    if not token:
        raise Refused("credential_missing", "this needs a remit in the Authorization header")
    # Without this, a bare rid would do.
    kernel.verify(token)
    return kernel.usage(token, proof=call.request.headers.get(PROOF_HEADER))


@endpoints.add("POST", "/v1/usage")
def charge(call: Incoming, body: Charge) -> Usage:
    """Report model usage, against a remit and, as far as its own ceilings go, every ancestor."""
    return call.service.kernel.charge(
        body.remit_token,
        tokens=body.tokens,
        usd=body.usd,
        trusted=False,
        idempotency_key=body.idempotency_key,
        proof=body.proof,
    )


@endpoints.add("GET", "/v1/keys")
def keys(call: Incoming) -> Keys:
    """The public keys that verify remits."""
    kernel = call.service.kernel
    own = [kernel.signing_key.public] if kernel.signing_key else []
    documents = [key.document() for key in dict.fromkeys([*own, *kernel.keyring.keys()])]
    if not documents:
        raise Refused("issuer_unavailable", "no key is trusted at present; the service's log says why")
    return Keys(**documents[0], keys=[Key(**document) for document in documents[1:]])


def _signed(token: str) -> Signed:
    """For a token that was signed here just now. An issuer need not trust its own key, so it is not verified."""
    claims = from_json(decode(token.split(".")[1]))
    claims.pop("renews", None)
    return Signed(token, claims["rid"], claims)
