"""The `krt1.<payload>.<signature>.<key_id>` token.

Unverified text goes in and only a verified `Remit` comes out. The payload is parsed after its signature holds. Whether
a remit is valid now, and for this run, is not asked here: Rego decides that on every call.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any, Self

import msgspec
from pydantic import ValidationError

from kernos.documents import digest, from_json, from_json_whole, to_sorted_json
from kernos.errors import Refused, describe
from kernos.recent import Recent
from kernos.remit.claims import Claims
from kernos.remit.keys import KEY_ID, PrivateKey, PublicKey, decode, encode
from kernos.remit.patterns import normalised

MAX_TOKEN = 64 * 1024
CACHE_BYTES = 80 * 2**20
"""The memory for remits whose signature has been checked: about 65,000 of the usual size."""

Trust = Callable[[str], PublicKey | None]


class Remit(msgspec.Struct, frozen=True, gc=False):
    """Claims that a trusted key has signed. It holds nothing mutable, and is small, since a fleet has many."""

    key: PublicKey
    text: bytes
    """The claims as Rego sees them, in canonical JSON."""
    digest: str
    rids: tuple[str, ...]
    """Every known ancestor, root first, then this remit."""
    secret: bytes
    """Only the token's holder can compute this, since signatures are never stored."""

    @classmethod
    def of(cls, claims: Claims, key: PublicKey, signature: bytes) -> Self:
        text, rids = to_sorted_json(rego_claims(claims)), tuple(link.rid for link in claims.lineage())
        return cls(key, text, digest(text)[:32], rids, sha256(signature).digest())

    @property
    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.json.decode(self.text)
        return document

    @property
    def issued_at(self) -> float:
        """One that does not say may be of any age."""
        at: float = self.document.get("iat", 0)
        return at

    @property
    def claims(self) -> Claims:
        return Claims.model_validate_json(self.text)

    def __repr__(self) -> str:
        return f"Remit({self.rids[-1]!r})"


def rego_claims(claims: Claims) -> dict[str, Any]:
    """The claims as Rego sees them."""
    document: dict[str, Any] = from_json_whole(claims.model_dump_json(exclude_none=True))
    document["scopes"] = [normalised(pattern) for pattern in claims.scopes]
    return document


def sign(claims: Claims, key: PrivateKey) -> tuple[str, Remit]:
    payload = to_sorted_json(claims.model_dump(exclude_none=True, exclude=None if claims.ancestors else {"ancestors"}))
    signature = key.sign(payload)
    token = f"krt1.{encode(payload)}.{encode(signature)}.{key.key_id}"
    _check_size(token)
    return token, Remit.of(claims, key.public, signature)


def verify(token: str, trusted: Trust) -> Remit:
    _check_size(token)
    try:
        prefix, payload_text, signature_text, key_id = token.split(".")
        payload, signature = decode(payload_text), decode(signature_text)
        if prefix != "krt1" or not payload or not signature or not KEY_ID.fullmatch(key_id):
            raise ValueError
    except ValueError:
        raise Refused("token_malformed", "a remit is krt1.<payload>.<signature>.<key_id>, in base64url") from None

    key = trusted(key_id)
    if key is None:
        raise Refused("signature_invalid", "the token names a key that is not among the trusted keys")
    if not key.signed(payload, signature):
        raise Refused("signature_invalid", f"the token was not signed by {key_id}, or was changed since")

    try:
        claims = Claims.model_validate(from_json(payload))
    except ValidationError as error:
        raise Refused("token_malformed", f"the token's claims are not a remit's: {describe(error)}") from None
    except ValueError as error:
        raise Refused("token_malformed", f"the token's payload is not plain JSON: {error}") from None
    if claims.iss not in (None, key_id):
        raise Refused("signature_invalid", f"the token was signed by {key_id}, but its iss names another key")
    return Remit.of(claims, key, signature)


def _check_size(token: str) -> None:
    if len(token) > MAX_TOKEN:
        raise Refused("request_too_large", f"the token is {len(token)} characters long; the limit is 64 KiB")


class Verifier:
    """Checks each token's signature once, and its key's trust every time."""

    def __init__(self, trusted: Trust) -> None:
        self._trusted = trusted
        self._remits = Recent[Remit](CACHE_BYTES, lambda remit: len(remit.text) + 600 + 100 * len(remit.rids))

    def verify(self, token: str) -> Remit:
        _check_size(token)
        name = sha256(token.encode(errors="surrogatepass")).digest()
        remit = self._remits.get(name)
        if remit is None or (key := self._trusted(remit.key.key_id)) is None or key.raw != remit.key.raw:
            remit = verify(token, self._trusted)
            self._remits.put(name, remit)
        return remit
