"""Results kept by content, so that a warm start runs no opa command."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kernos.folders import private_folder
from kernos.policy.program import cache_folder, opa_build
from kernos.policy.sources import Source

_T = TypeVar("_T")
_KEPT_SECONDS = 30 * 86400
_HERE = Path(__file__).parent
CODE = (
    *sorted(_HERE.glob("*.py")),
    *(_HERE.parents[1] / file for file in ("policy/input.py", "remit/claims.py", "remit/limits.py")),
)
"""The checks, and the models of the input that they check against."""


def digest(*parts: Any) -> str:
    """A key that changes with these JSON values, with the code that checks them, and with the OPA in use."""
    whole = msgspec.json.encode([version_of(CODE), opa_build(), parts], order="deterministic")
    return hashlib.sha256(whole).hexdigest()


def of_sources(sources: Iterable[Source]) -> list[tuple[str, str, bool]]:
    """For a key: without their origins, so that moving a folder changes none."""
    return [(source.path, source.text, source.builtin) for source in sources]


@cache
def version_of(code: tuple[Path, ...]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in code)).hexdigest()


def recall(key: str, shape: type[_T]) -> _T | None:
    try:
        seal, _, body = (_folder() / key).read_bytes().partition(b"\n")
        return msgspec.json.decode(body, type=shape) if seal == _seal(key, body) else None
    except (OSError, msgspec.DecodeError):
        return None


def keep(key: str, value: Any) -> None:
    # A full disk costs speed only.
    with suppress(OSError):
        folder = _folder()
        _prune(folder)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            body = msgspec.json.encode(value)
            draft.write(_seal(key, body) + b"\n" + body)
        Path(draft.name).replace(folder / key)


def remembered(key: str, shape: type[_T], compute: Callable[[], _T]) -> _T:
    value = recall(key, shape)
    if value is None:
        value = compute()
        keep(key, value)
    return value


def _seal(key: str, body: bytes) -> bytes:
    """Damage that leaves valid JSON could drop an argument from what a policy is sent."""
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


def _folder() -> Path:
    return private_folder(cache_folder() / "checks")


@cache
def _prune(folder: Path) -> None:
    oldest = time.time() - _KEPT_SECONDS
    for entry in os.scandir(folder):
        if entry.stat().st_mtime < oldest:
            Path(entry).unlink(missing_ok=True)
