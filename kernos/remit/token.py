"""The `krt1.<payload>.<signature>.<key_id>` token, and the `.<link>.<signature>` pairs that holders add to it.

Unverified text goes in and only a verified `Remit` comes out. A payload or link is parsed after its signature holds.
Whether a remit is valid now, and for this run, is not asked here: Rego decides that on every call. Nor is it asked
whether a link narrows: a `Verifier` has Rego say so before it gives the remit out.
"""

from collections.abc import Callable
from hashlib import sha256
from secrets import token_hex
from typing import Annotated, Any, Self

import msgspec
from pydantic import ValidationError

from kernos.documents import digest, from_json, from_json_whole, to_sorted_json
from kernos.errors import Refused, describe
from kernos.recent import Recent
from kernos.remit.claims import Claims
from kernos.remit.drafting import draft_child
from kernos.remit.keys import KEY_ID, PrivateKey, PublicKey, decode, encode
from kernos.remit.patterns import normalised

MAX_TOKEN = 64 * 1024
CACHE_BYTES = 80 * 2**20
"""The memory for remits whose signature has been checked: about 65,000 of the usual size."""
_LINK = b"kernos-link-1\n"
"""Signed in front of a link, so that no other signature of its key can pass for one."""

Trust = Callable[[str], PublicKey | None]


class Origin(msgspec.Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """What a remit keeps from its first token through every renewal. It travels as `renews`, which is never stored."""

    digest: str
    secret: bytes
    """Only who has one of its tokens knows this, since signatures are never stored."""
    ttl: Annotated[float, msgspec.Meta(ge=0)]


class Remit(msgspec.Struct, frozen=True, gc=False):
    """Claims that a trusted key stands behind. It holds nothing mutable, and is small, since a fleet has many."""

    key: PublicKey
    text: bytes
    """The claims as Rego sees them, in canonical JSON."""
    digest: str
    rids: tuple[str, ...]
    """Every known ancestor, root first, then this remit."""
    origin: Origin
    holder: PublicKey | None

    @classmethod
    def of(cls, claims: Claims, key: PublicKey, signature: bytes, origin: Origin | None = None, made: int = 0) -> Self:
        """`made` is the time of a link, whose `iat` is its root's."""
        text, rids = to_sorted_json(rego_claims(claims)), claims.rids
        name, began = digest(text)[:32], max(claims.nbf or 0, claims.iat or 0, made)
        origin = origin or Origin(name, sha256(signature).digest(), max(0, claims.exp - began) if began else 0)
        return cls(key, text, name, rids, origin, PublicKey("holder", decode(claims.holder)) if claims.holder else None)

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


class _Link(msgspec.Struct, forbid_unknown_fields=True):
    parent: str
    """The SHA-256 of the token that it is added to."""
    at: Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
    nonce: str
    claims: dict[str, Any]
    """As `derive` takes them. `ttl` counts from `at`."""


def rego_claims(claims: Claims) -> dict[str, Any]:
    """The claims as Rego sees them."""
    document: dict[str, Any] = from_json_whole(claims.model_dump_json(exclude_none=True))
    for scoped in (document, *document.get("limits", ())):
        if "scopes" in scoped:
            scoped["scopes"] = [normalised(pattern) for pattern in scoped["scopes"]]
    return document


def sign(claims: Claims, key: PrivateKey, origin: Origin | None = None) -> tuple[str, Remit]:
    stated = claims.model_dump(exclude_none=True, exclude=None if claims.ancestors else {"ancestors"})
    signature = key.sign(payload := to_sorted_json(stated | {"renews": origin} if origin else stated))
    token = f"krt1.{encode(payload)}.{encode(signature)}.{key.key_id}"
    _check_size(token)
    return token, Remit.of(claims, key.public, signature, origin)


def extend(token: str, claims: dict[str, Any], key: PrivateKey, now: int) -> str:
    """The token with one more link, which states these claims."""
    link = to_sorted_json(_Link(digest(token.encode()), now, token_hex(12), claims))
    return f"{token}.{encode(link)}.{encode(key.sign(_LINK + link))}"


def verify(token: str, trusted: Trust | None) -> list[Remit]:
    """The issued remit, and then that of each link. Without `trusted`, the first is taken at its word."""
    _check_size(token)
    try:
        prefix, payload_text, signature_text, key_id, *links = token.split(".")
        payload, signature = decode(payload_text), decode(signature_text)
        if prefix != "krt1" or not payload or not signature or not KEY_ID.fullmatch(key_id) or len(links) % 2:
            raise ValueError
        signed = [(decode(link), decode(its)) for link, its in zip(links[::2], links[1::2], strict=True)]
    except ValueError:
        raise Refused("token_malformed", "a remit is krt1.<payload>.<signature>.<key_id>, in base64url") from None

    key = trusted(key_id) if trusted else PublicKey(key_id, b"")
    if key is None:
        raise Refused("signature_invalid", "the token names a key that is not among the trusted keys")
    if trusted and not key.signed(payload, signature):
        raise Refused("signature_invalid", f"the token was not signed by {key_id}, or was changed since")
    claims, origin = _read_payload(payload)
    if claims.iss not in (None, key_id):
        raise Refused("signature_invalid", f"the token was signed by {key_id}, but its iss names another key")

    chain, parent = [Remit.of(claims, key, signature, origin)], f"{prefix}.{payload_text}.{signature_text}.{key_id}"
    for link, signature in signed:
        if not ((holder := chain[-1].holder) and holder.signed(_LINK + link, signature)):
            raise Refused("signature_invalid", f"link {len(chain)} was not signed by the holder of the remit before it")
        claims, made = _read_link(link, parent, claims, len(chain))
        chain.append(Remit.of(claims, key, signature, made=made))
        parent = f"{parent}.{encode(link)}.{encode(signature)}"
    return chain


def _read_payload(payload: bytes) -> tuple[Claims, Origin | None]:
    try:
        stated = from_json(payload)
        origin = msgspec.convert(stated.pop("renews", None) if isinstance(stated, dict) else None, Origin | None)
        return Claims.model_validate(stated), origin
    except ValidationError as error:
        raise Refused("token_malformed", f"the token's claims are not a remit's: {describe(error)}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise Refused("token_malformed", f"the token's payload is not plain JSON: {error}") from None


def _read_link(text: bytes, parent_token: str, parent: Claims, number: int) -> tuple[Claims, int]:
    try:
        link = msgspec.convert(from_json(text), _Link)
    except (ValueError, msgspec.ValidationError) as error:
        raise Refused("token_malformed", f"link {number} is no link: {str(error)[:200]}") from None
    if link.parent != digest(parent_token.encode()):
        raise Refused("signature_invalid", f"link {number} was made for another parent than the one that it follows")
    # Its holder picks neither its rid nor the time of issue.
    stamp = {"rid": f"rem_{digest(text)[:32]}", "iss": parent.iss, "iat": parent.iat}
    return draft_child(parent, link.claims, stamp, link.at), link.at


def _check_size(token: str) -> None:
    if len(token) > MAX_TOKEN:
        raise Refused("request_too_large", f"the token is {len(token)} characters long; the limit is 64 KiB")


class Verifier:
    """Checks each token's signatures and links once, and its key's trust every time."""

    def __init__(self, trusted: Trust, admit: Callable[[list[Remit]], None]) -> None:
        """`admit` raises `Refused` unless each remit of a chain may be derived from the one before it."""
        self._trusted, self._admit = trusted, admit
        self._remits = Recent[Remit](CACHE_BYTES, lambda remit: len(remit.text) + 700 + 100 * len(remit.rids))

    def verify(self, token: str) -> Remit:
        _check_size(token)
        name = sha256(token.encode(errors="surrogatepass")).digest()
        remit = self._remits.get(name)
        if remit is None or (key := self._trusted(remit.key.key_id)) is None or key.raw != remit.key.raw:
            if len(chain := verify(token, self._trusted)) > 1:
                self._admit(chain)
            self._remits.put(name, remit := chain[-1])
        return remit
