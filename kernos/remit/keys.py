"""Ed25519 keys, and the JSON files that hold them."""

import json
import os
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from kernos.documents import digest
from kernos.errors import ConfigError

KEY_ID = re.compile(r"[!-\-/-~]{1,128}")
"""Printable ASCII without the dot, which separates a token's parts."""


def encode(raw: bytes) -> str:
    return urlsafe_b64encode(raw).rstrip(b"=").decode()


def decode(text: str) -> bytes:
    """Read unpadded base64url. Any other spelling of the same bytes is a `ValueError`."""
    raw = urlsafe_b64decode(text + "==")
    if encode(raw) != text:
        raise ValueError("not unpadded base64url")
    return raw


@dataclass(frozen=True)
class PublicKey:
    key_id: str
    raw: bytes

    def signed(self, message: bytes, signature: bytes) -> bool:
        try:
            VerifyKey(self.raw).verify(message, signature)
        except (BadSignatureError, ValueError):
            return False
        return True

    def document(self) -> dict[str, str]:
        return {"key_id": self.key_id, "algorithm": "ed25519", "public_key": encode(self.raw)}


@dataclass(frozen=True)
class PrivateKey:
    key_id: str
    _key: SigningKey = field(repr=False)

    @classmethod
    def generate(cls, key_id: str | None = None) -> Self:
        if key_id is not None and not KEY_ID.fullmatch(key_id):
            raise ConfigError("a key id is 1 to 128 ASCII characters, without dots or spaces")
        key = SigningKey.generate()
        return cls(key_id or f"key_{digest(bytes(key.verify_key))[:16]}", key)

    @classmethod
    def read(cls, path: Path) -> Self:
        key_id, seed = _parse(_load(path), "private_key", str(path))
        # A mounted secret belongs to root, and is read through a group.
        found = path.stat()
        if found.st_mode & (0o037 if found.st_gid in (os.getegid(), *os.getgroups()) else 0o077):
            raise ConfigError(f"{path}: other users can reach this private key; run: chmod 600 {path}")
        return cls(key_id, SigningKey(seed))

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.key_id, bytes(self._key.verify_key))

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message).signature

    def write(self, stem: Path) -> tuple[Path, Path]:
        """Create `<stem>.key` and `<stem>.pub`. An existing key is never replaced."""
        private, public = Path(f"{stem}.key"), Path(f"{stem}.pub")
        for path in (private, public):
            if os.path.lexists(path):
                raise ConfigError(f"{path} exists, and a key is never overwritten; choose another name")
        stem.parent.mkdir(parents=True, exist_ok=True)
        private.touch(0o600, exist_ok=False)
        secret = {"key_id": self.key_id, "algorithm": "ed25519", "private_key": encode(bytes(self._key))}
        private.write_text(json.dumps(secret, indent=2) + "\n")
        public.write_text(json.dumps(self.public.document(), indent=2) + "\n")
        return private, public


def read_public_keys(path: Path) -> list[PublicKey]:
    return public_keys(_load(path), str(path))


def public_keys(document: Any, origin: str) -> list[PublicKey]:
    """The key at the top of a key document, and any further ones under `keys`."""
    further = document.get("keys") if isinstance(document, dict) else None
    entries: Iterable[Any] = [document, *(further if isinstance(further, list) else [])]
    return [PublicKey(*_parse(entry, "public_key", origin)) for entry in entries]


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}; `kernos keys generate` makes a key") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path}: not a JSON key file; `kernos keys generate` makes one") from None


def _parse(document: Any, name: str, origin: str) -> tuple[str, bytes]:
    if not isinstance(document, dict) or not isinstance(document.get(name), str):
        raise ConfigError(f"{origin}: holds no {name}; name the {'.pub' if name == 'public_key' else '.key'} file here")
    if str(document.get("algorithm")).lower() != "ed25519":
        raise ConfigError(f'{origin}: algorithm must be "ed25519"')
    key_id = document.get("key_id")
    if not isinstance(key_id, str) or not KEY_ID.fullmatch(key_id):
        raise ConfigError(f"{origin}: key_id must be 1 to 128 ASCII characters, without dots or spaces")
    try:
        raw = decode(document[name].rstrip("="))
    except ValueError:
        raw = b""
    if len(raw) != 32:
        raise ConfigError(f"{origin}: {name} must be 32 bytes in base64url")
    return key_id, raw
