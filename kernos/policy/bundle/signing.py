"""Keys and signatures, in the form that a stock OPA verifies too. Bytes go in; only a verified bundle comes out.

RS256 is the one algorithm that OPA takes for downloaded bundles and whose signatures are the same every time.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import jwt
import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPublicKey, generate_private_key

from kernos.errors import ConfigError
from kernos.policy.bundle.archive import BadBundle, pack, unpack
from kernos.policy.bundle.contents import DATA, MANIFEST, SIGNATURES, Bundle

ALGORITHM = "RS256"
_FEWEST_BITS = 2048
_PEM, _PUBLIC = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo


class Verified(NamedTuple):
    bundle: Bundle
    key_id: str
    archive: bytes


class _Listed(msgspec.Struct):
    name: str
    hash: str
    algorithm: str


class _Listing(msgspec.Struct):
    files: list[_Listed]


class _Signatures(msgspec.Struct):
    signatures: tuple[str]


def public_pem(key: RSAPublicKey) -> str:
    return key.public_bytes(_PEM, _PUBLIC).decode()


def key_id(key: RSAPublicKey) -> str:
    return hashlib.sha256(key.public_bytes(serialization.Encoding.DER, _PUBLIC)).hexdigest()[:16]


def generate_keys(private: Path, public: Path) -> str:
    """Write a new pair, never over an old one, and return its id."""
    for file in (private, public):
        if os.path.lexists(file):
            raise ConfigError(f"{file} exists already; choose another name, as bundles may depend on it")
    key = generate_private_key(65537, 3072)
    try:
        private.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(private, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as handle:
            handle.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        public.write_text(public_pem(key.public_key()))
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}") from None
    return key_id(key.public_key())


def read_private_key(file: Path) -> RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(_read(file), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey) or key.key_size < _FEWEST_BITS:
        raise ConfigError(_wrong_key(file, "an unencrypted private", ".key"))
    return key


def read_public_keys(files: Iterable[Path]) -> dict[str, RSAPublicKey]:
    keys = {}
    for file in files:
        try:
            key = serialization.load_pem_public_key(_read(file))
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPublicKey) or key.key_size < _FEWEST_BITS:
            raise ConfigError(_wrong_key(file, "a public", ".pub"))
        keys[key_id(key)] = key
    return keys


def _read(file: Path) -> bytes:
    try:
        return file.read_text(encoding="utf-8-sig").encode()
    except OSError as error:
        raise ConfigError(
            f"cannot read the key {file}: {error.strerror}; `kernos bundle keygen` makes a pair"
        ) from None


def _wrong_key(file: Path, kind: str, suffix: str) -> str:
    return (
        f"{file} is not {kind} RSA key of {_FEWEST_BITS} bits or more in PEM form; "
        f"use the {suffix} file from `kernos bundle keygen`"
    )


def sign(files: Mapping[str, bytes], key: RSAPrivateKey) -> bytes:
    """The signed archive of these files."""
    listing = _Listing([_Listed(name, _digest(name, files[name]), "SHA-256") for name in sorted(files)])
    header = {"kid": key_id(key.public_key())}
    token = jwt.PyJWS().encode(msgspec.json.encode(listing), jwt.Key.load(key, ALGORITHM), ALGORITHM, header)
    return pack({**files, SIGNATURES: msgspec.json.encode(_Signatures((token,)))})


def verify(archive: bytes, keys: Mapping[str, RSAPublicKey]) -> Verified:
    files = unpack(archive)
    if SIGNATURES not in files:
        raise BadBundle("it is not signed")
    signer, listing = _read_listing(files.pop(SIGNATURES), keys)
    listed = {entry.name.removeprefix("/"): entry for entry in listing.files}
    for name in sorted(files.keys() | listed.keys()):
        if name not in listed:
            raise BadBundle(f"{name[:200]!r} was added after it was signed")
        if name not in files:
            raise BadBundle(f"{name[:200]!r} was removed after it was signed")
        if (listed[name].algorithm, listed[name].hash) != ("SHA-256", _digest(name, files[name])):
            raise BadBundle(f"{name[:200]!r} was changed after it was signed")
    return Verified(Bundle.from_files(files), signer, archive)


def _read_listing(signatures: bytes, keys: Mapping[str, RSAPublicKey]) -> tuple[str, _Listing]:
    try:
        (token,) = msgspec.json.decode(signatures, type=_Signatures).signatures
        for signer, key in keys.items():
            try:
                payload = jwt.PyJWS().decode(token, jwt.Key.load(key, ALGORITHM), [ALGORITHM])
            except jwt.InvalidSignatureError:
                continue
            return signer, msgspec.json.decode(payload, type=_Listing)
    except (jwt.PyJWTError, msgspec.DecodeError, ValueError, RecursionError):
        raise BadBundle(f"it does not have exactly one well-formed {ALGORITHM} signature") from None
    raise BadBundle(f"it is not signed by a trusted key (trusted: {', '.join(keys)})")


def _digest(name: str, content: bytes) -> str:
    """Kernos writes JSON in the spelling that OPA hashes, so no file is parsed before it is trusted."""
    return hashlib.sha256(content.rstrip(b"\n") if name in (MANIFEST, DATA) else content).hexdigest()
