"""JWTs from the team's identity provider.

Claims come out only if a key of the provider's has signed them, for this issuer and audience, and they still hold.
Keys that could not be fetched again for `LAPSE` seconds verify nothing. No error quotes the token.
"""

import logging
import threading
from contextlib import suppress
from time import monotonic
from typing import Any

import jwt
from msgspec.structs import replace

from kernos.config.service import IdentityProvider, PersonClaims
from kernos.errors import ConfigError, Refused
from kernos.network import Proxy, session_to, shown
from kernos.operations import Person, is_name

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
"""With a symmetric one, whoever can read the key could sign."""
REFETCH, REFETCH_SOONEST, LAPSE, FETCH_TIMEOUT, CLOCK_SKEW = 300.0, 10.0, 3600.0, 3.0, 30

_FAULTS = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.MissingRequiredClaimError: "lacks exp, iss or aud",
}

log = logging.getLogger("kernos")


class Provider:
    def __init__(self, settings: IdentityProvider, proxy: Proxy | None = None) -> None:
        self._settings, self._proxy = settings, proxy
        self._keys: list[dict[str, Any]] = []
        self._fetched_at = self._tried_at = float("-inf")
        self._fetching = threading.Lock()

    def identify(self, token: str) -> Person:
        claims = self.verified(token)
        ends = min(float(claims["exp"]) + CLOCK_SKEW, 2**53)
        person, name = (
            person_in(claims, self._settings, ends, f"jwt:{self._settings.issuer}"),
            self._settings.manager_claim,
        )
        return replace(person, manager=manager) if name and is_name(manager := claim_at(claims, name)) else person

    def verified(self, token: str) -> dict[str, Any]:
        # PyJWT's messages can quote the token, and it lets odd values escape as built-in errors.
        try:
            header = jwt.get_unverified_header(token)
            if (algorithm := header.get("alg")) not in ALGORITHMS:
                raise _invalid("is not signed with an asymmetric algorithm")
            for key in self._keys_for(header.get("kid")):
                if key.get("alg", algorithm) == algorithm:
                    with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
                        return self._decode(token, jwt.PyJWK(key, algorithm))
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise _invalid(_FAULTS.get(type(error), "cannot be read")) from None
        raise _invalid("is not signed by a key of the identity provider")

    def _decode(self, token: str, key: jwt.PyJWK) -> dict[str, Any]:
        return jwt.decode(
            token,
            key,
            ALGORITHMS,
            options={"require": ["exp", "iss", "aud"]},
            audience=self._settings.audience,
            issuer=self._settings.issuer,
            leeway=CLOCK_SKEW,
        )

    def _keys_for(self, key_id: object) -> list[dict[str, Any]]:
        def matching() -> list[dict[str, Any]]:
            return [key for key in self._keys if key_id in (None, key.get("kid"))]

        if monotonic() - self._fetched_at > REFETCH or not matching():
            with self._fetching:
                if monotonic() - self._tried_at > REFETCH_SOONEST:
                    self._fetch()
                    self._tried_at = monotonic()
        if monotonic() - self._fetched_at > LAPSE:
            raise Refused("identity_unavailable", "the identity provider's keys cannot be fetched; try again later")
        return matching()

    def _fetch(self) -> None:
        url = self._settings.jwks_url
        try:
            with session_to(url, self._proxy) as session:
                response = session.get(url, timeout=FETCH_TIMEOUT, allow_redirects=False)
            response.raise_for_status()
            self._keys = [key for key in response.json()["keys"] if key.get("use", "sig") == "sig"]
            self._fetched_at = monotonic()
        except (OSError, ConfigError, KeyError, TypeError, AttributeError) as error:
            log.warning("no key set came from the identity provider at %s (%s)", shown(url), type(error).__name__)


def person_in(claims: dict[str, Any], settings: PersonClaims, ends: float | None, via: str) -> Person:
    id, stated = claim_at(claims, settings.id_claim), claim_at(claims, settings.roles_claim)
    if not is_name(id):
        raise _invalid(f"names nobody in its {settings.id_claim} claim")
    roles = list(dict.fromkeys(filter(is_name, _roles(stated))))
    return Person(id, roles, settings.operator_role in roles, ends, via)


def claim_at(claims: Any, name: str) -> Any:
    """A claim's name, or a path such as `realm_access.roles`. Any key on it may hold dots, and the longest is meant."""
    if not isinstance(claims, dict):
        return None
    if name in claims:
        return claims[name]
    keys = sorted((key for key in claims if name.startswith(f"{key}.")), key=len, reverse=True)
    return next((found for key in keys if (found := claim_at(claims[key], name[len(key) + 1 :])) is not None), None)


def _roles(stated: Any) -> list[Any]:
    if isinstance(stated, dict):
        return [role for role, held in stated.items() if held or isinstance(held, dict | list)]
    if isinstance(stated, str):
        # Some providers separate roles by spaces. Others give a lone role as a text, and its name may hold one.
        return [*stated.split(" "), stated]
    return stated if isinstance(stated, list) else []


def _invalid(fault: str) -> Refused:
    return Refused("credential_invalid", f"the JWT {fault}")
