"""What a server is given to prove itself with, and keeping that from the agent and from other servers."""

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernos.config.mcp import ServerSettings
from kernos.documents import expand, to_json
from kernos.errors import ConfigError
from kernos.masking import mask_text, names_secret

_OWN = ("KERNOS_REMIT", "KERNOS_KEY", "KERNOS_CREDENTIAL")
_SHORTEST = 12
"""A shorter one may be an ordinary word, whose masking would spoil results."""


def passed_environment(entries: Sequence[str]) -> dict[str, str]:
    """Read `NAME=VALUE`, or `NAME` for this process's value."""
    passed = {}
    for entry in entries:
        name, stated, value = entry.partition("=")
        if not name or (not stated and name not in os.environ):
            raise ConfigError(f"--env {mask_text(name)}: no such variable is set; set it, or write NAME=VALUE")
        passed[name] = value if stated else os.environ[name]
    return _without_remit(passed, "--env ")


def configured(name: str, settings: ServerSettings, file: Path) -> dict[str, str]:
    """Variables are read only now, so that commands which start no server need none of them."""
    key, stated = ("headers", settings.headers) if settings.url else ("env", settings.env)
    where = f"servers.{name}.{key}."
    values = {each: expand(it.get_secret_value(), file, ("servers", name, key, each)) for each, it in stated.items()}
    if settings.url:
        values = {each: value.strip() for each, value in values.items()}
        for each, value in values.items():
            if not re.fullmatch(r"[\w-]+", each, re.ASCII) or not (value.isascii() and value.isprintable()):
                raise ConfigError(f"{where}{each}: a header is one line of ASCII")
    return _without_remit(values, where)


def _without_remit(values: dict[str, str], where: str) -> dict[str, str]:
    for name, value in values.items():
        if name in _OWN or "krt1." in value or (value and value in map(os.environ.get, _OWN)):
            raise ConfigError(f"{where}{name}: the proxy's remit, key or credential is never given to the server")
    return values


def is_secret(name: str, value: str) -> bool:
    return names_secret(name) or bool(re.search(r"(?i)[_-](key|pat)$", name)) or mask_text(value) != value


def spellings(credentials: Mapping[str, str]) -> list[bytes]:
    """How the secrets among them stand in a message, as a text or inside JSON in a text. The longest is first."""
    secrets = {value for name, value in credentials.items() if is_secret(name, value)}
    secrets |= {re.sub(r"(?i)^(bearer|basic|token) +", "", value) for value in secrets}
    once = {to_json(secret)[1:-1] for secret in secrets if len(secret) >= _SHORTEST}
    return sorted(once | {to_json(each.decode())[1:-1] for each in once}, key=len, reverse=True)


def wipe(name: str) -> None:
    """Take a variable from where `ps` and /proc would show it to a server."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    ctypes.memset(getenv(os.fsencode(name)), 0, len(os.fsencode(os.environ[name])))
    del os.environ[name]


def take(name: str) -> str:
    """A variable of the proxy's own, if it is set, which no server will see."""
    if value := os.environ.get(name, "").strip():
        wipe(name)
    return value


def wipe_sources(credentials: Sequence[Mapping[str, str]]) -> None:
    """One server's secrets are no business of another's."""
    secrets = [value for each in credentials for name, value in each.items() if is_secret(name, value)]
    for name, value in list(os.environ.items()):
        if any(value in (secret, secret.partition(" ")[2] or secret) for secret in secrets):
            wipe(name)
            os.environ[name] = value  # For this process's own use. A copy that is set now is not shown.
