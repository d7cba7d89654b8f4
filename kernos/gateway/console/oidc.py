"""OpenID Connect's authorization code flow, with PKCE. No token of the provider's is kept, logged or shown."""

import hmac
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

import jwt
from pydantic import BaseModel

from kernos.config.service import IdentityProvider, OpenIdConnect
from kernos.errors import ConfigError, Refused
from kernos.gateway.http.provider import CLOCK_SKEW, REFETCH, Provider, claim_at, person_in
from kernos.network import ProtectedUrl, Proxy, session_to, shown
from kernos.operations import Person

if TYPE_CHECKING:
    from authlib.integrations.requests_client import OAuth2Session

TIMEOUT = 10.0

log = logging.getLogger("kernos")


class Attempt(NamedTuple):
    """One browser's try at signing in. All that ties the provider's answer to it follows from the secret."""

    secret: str
    redirect_uri: str

    def derived(self, use: str) -> str:
        return hmac.new(self.secret.encode(), use.encode(), "sha256").hexdigest()

    @property
    def state(self) -> str:
        return self.derived("state")[:32]

    def __repr__(self) -> str:
        return "Attempt()"


class _Metadata(BaseModel):
    issuer: str
    authorization_endpoint: ProtectedUrl
    token_endpoint: ProtectedUrl
    jwks_uri: ProtectedUrl
    userinfo_endpoint: ProtectedUrl | None = None
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]


class RelyingParty:
    def __init__(self, settings: OpenIdConnect, proxy: Proxy | None) -> None:
        self._settings, self._proxy = settings, proxy
        self._known: tuple[float, _Metadata, Provider] | None = None

    def address_for(self, attempt: Attempt, afresh: bool) -> str:
        """With `afresh` the provider asks who is there, even if it remembers somebody."""
        metadata, _ = self._discovered()
        asked: dict[str, Any] = {"nonce": attempt.derived("nonce")} | ({"prompt": "login"} if afresh else {})
        with self._client(metadata, attempt) as client:
            url = metadata.authorization_endpoint
            return client.create_authorization_url(url, attempt.state, attempt.derived("verifier"), **asked)[0]

    def identify(self, attempt: Attempt, answer: Mapping[str, str]) -> Person:
        """`answer` is the query that the browser came back with. Its `state` is known to be the attempt's."""
        from authlib.common.errors import AuthlibBaseError

        settings, (metadata, keys) = self._settings, self._discovered()
        if answer.get("iss", metadata.issuer) != metadata.issuer:
            raise Refused("credential_invalid", "the answer is from another identity provider")
        if "code" not in answer:
            raise _declined(answer.get("error"))
        with _reaching(url := metadata.token_endpoint), self._client(metadata, attempt) as client:
            try:
                tokens = client.fetch_token(
                    url, code=answer["code"], code_verifier=attempt.derived("verifier"), allow_redirects=False
                )
            except AuthlibBaseError as error:
                raise _declined(error.error) from None
        claims = self._id_token(keys, attempt, tokens)
        # In this flow a provider may keep all but `sub` out of the ID token.
        lacking = any(claim_at(claims, name) is None for name in (settings.id_claim, settings.roles_claim))
        if lacking and metadata.userinfo_endpoint:
            more = self._get(metadata.userinfo_endpoint, {"authorization": f"Bearer {tokens.get('access_token')}"})
            if more.get("sub") != claims["sub"]:
                raise Refused("credential_invalid", "the identity provider described somebody else")
            claims = more | claims
        if settings.id_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise Refused("credential_invalid", "the identity provider has not verified your email address")
        # An ID token's few minutes limit when it may be accepted, not how long the sign-in lasts.
        return person_in(claims, settings, None, f"oidc:{metadata.issuer}")

    def _id_token(self, keys: Provider, attempt: Attempt, tokens: Mapping[str, Any]) -> dict[str, Any]:
        from authlib.oidc.core import CodeIDToken
        from joserfc.errors import JoseError

        claims = keys.verified(token := tokens.get("id_token", ""))
        expected = {"nonce": attempt.derived("nonce"), "client_id": self._settings.client_id}
        try:
            CodeIDToken(claims, jwt.get_unverified_header(token), params=expected).validate(leeway=CLOCK_SKEW)
        except JoseError:
            raise Refused("credential_invalid", "the ID token was not made for this sign-in") from None
        return claims

    def _client(self, metadata: _Metadata, attempt: Attempt) -> "OAuth2Session":
        from authlib.integrations.requests_client import OAuth2Session

        settings, basic = self._settings, "client_secret_basic" in metadata.token_endpoint_auth_methods_supported
        secret = settings.client_secret.get_secret_value() if settings.client_secret else None
        client = OAuth2Session(
            settings.client_id,
            secret,
            token_endpoint_auth_method="client_secret_post" if secret and not basic else None,
            scope=list(dict.fromkeys(("openid", *settings.scopes))),
            redirect_uri=attempt.redirect_uri,
            code_challenge_method="S256",
            default_timeout=TIMEOUT,
        )
        with session_to(metadata.token_endpoint, self._proxy) as way:
            client.trust_env, client.verify, client.proxies = way.trust_env, way.verify, way.proxies
        return client

    def _discovered(self) -> tuple[_Metadata, Provider]:
        if self._known is None or monotonic() - self._known[0] > REFETCH:
            issuer = self._settings.issuer.rstrip("/")
            with _reaching(url := f"{issuer}/.well-known/openid-configuration"):
                metadata = _Metadata.model_validate(self._get(url, {}))
            if metadata.issuer.rstrip("/") != issuer:
                raise Refused("identity_unavailable", f"service.oidc.issuer must be {metadata.issuer[:200]}")
            keys = IdentityProvider(
                jwks_url=metadata.jwks_uri, issuer=metadata.issuer, audience=self._settings.client_id
            )
            self._known = monotonic(), metadata, Provider(keys, self._proxy)
        return self._known[1:]

    def _get(self, url: str, headers: dict[str, str]) -> dict[str, Any]:
        with _reaching(url), session_to(url, self._proxy) as session:
            response = session.get(url, headers=headers, timeout=TIMEOUT, allow_redirects=False)
            response.raise_for_status()
            return dict(response.json())


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    """An error's text can quote what was sent or received, so only its type is told."""
    try:
        yield
    except (OSError, ConfigError, ValueError, TypeError) as error:
        log.warning("service.oidc: no usable answer came from %s (%s)", shown(url), type(error).__name__)
        raise Refused("identity_unavailable", "the identity provider gave no usable answer; try again later") from None


def _declined(code: str | None) -> Refused:
    """Only the code is shown, since a link can put any words in the description."""
    code = code if re.fullmatch(r"[a-z_]{1,40}", str(code)) else "no reason given"
    hint = "; check service.oidc.client_id and client_secret" if code == "invalid_client" else ""
    return Refused("credential_invalid", f"the identity provider did not sign you in ({code}){hint}")
