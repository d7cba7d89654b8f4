"""The `kprf1.<time>.<nonce>.<signature>` proof that a remit's holder makes this one request.

It is signed over the token, the tool, the arguments' digest and the run, so it serves for nothing else. That it is
accepted only once is the store's part.
"""

import re
from hashlib import sha256
from secrets import token_hex
from typing import NamedTuple

from kernos.documents import to_json
from kernos.errors import Refused
from kernos.remit.keys import PrivateKey, PublicKey, decode, encode

LIFETIME, CLOCK_SKEW = 60, 30
"""Seconds for which a proof is good, and by which its holder's clock may be ahead."""

_parts = re.compile(r"kprf1\.([1-9][0-9]{0,11})\.([A-Za-z0-9_-]{16,64})\.([A-Za-z0-9_-]{85}[AQgw])").fullmatch


class Proof(NamedTuple):
    """A proof whose signature holds."""

    at: int
    id: str


def _message(at: int, nonce: str, token: str, tool: str, args_digest: str, run_id: str | None) -> bytes:
    return b"kernos-proof-1\n" + to_json((at, nonce, sha256(token.encode()).hexdigest(), tool, args_digest, run_id))


def make(key: PrivateKey, token: str, tool: str, args_digest: str, run_id: str | None, now: float) -> str:
    at, nonce = int(now), token_hex(12)
    return f"kprf1.{at}.{nonce}.{encode(key.sign(_message(at, nonce, token, tool, args_digest, run_id)))}"


def check(
    proof: object, holder: PublicKey, token: str, tool: str, args_digest: str, run_id: str | None, now: float
) -> Proof:
    if proof is None or proof == "":
        raise Refused("proof_missing", "this remit is bound to a holder's key, so each request needs its proof")
    if not isinstance(proof, str) or not (parts := _parts(proof)):
        raise Refused("proof_invalid", "a proof is kprf1.<time>.<nonce>.<signature>")
    at, signature = int(parts[1]), decode(parts[3])
    if not holder.signed(_message(at, parts[2], token, tool, args_digest, run_id), signature):
        raise Refused("proof_invalid", "the proof is not the holder's for this token, tool, arguments and run")
    if not at - CLOCK_SKEW <= now < at + LIFETIME:
        age = f"{int(now - at)} s ago" if now > at else f"{int(at - now)} s from now"
        raise Refused("proof_invalid", f"a proof is good for a minute, and this one is dated {age}; check the clocks")
    # The first half of a signature follows from the key and the message, and nobody else can respell it.
    return Proof(at, signature[:16].hex())
