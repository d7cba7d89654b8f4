"""Texts that may hold a secret, and that only the holder of a token or capability has to read again."""

from hashlib import sha256

from nacl.secret import SecretBox

from kernos.remit.keys import decode, encode


def seal(secret: bytes, text: bytes) -> str:
    """`secret` is one that the store does not have."""
    return encode(SecretBox(sha256(secret).digest()).encrypt(text))


def unseal(secret: bytes, stored: str) -> bytes:
    # Store format 1 kept notes and retries as plain JSON.
    return stored.encode() if stored.startswith("{") else SecretBox(sha256(secret).digest()).decrypt(decode(stored))
