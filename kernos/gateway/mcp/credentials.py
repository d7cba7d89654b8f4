"""What a server is given to prove itself with, and keeping that from the agent and from other servers."""

import ctypes
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from kernos.config.mcp import ServerSettings
from kernos.documents import expand
from kernos.errors import ConfigError
from kernos.gateway.mcp.secrets import among, is_secret, may_be_secret
from kernos.gateway.mcp.upstream import Server
from kernos.masking import mask_text
from kernos.network import Proxy, protected_url

_OWN = ("KERNOS_REMIT", "KERNOS_KEY", "KERNOS_CREDENTIAL")


def on_command_line(settings: ServerSettings, entries: Sequence[str], timeout: float) -> Server:
    """Each entry is `NAME=VALUE`, or `NAME` for this process's value."""
    passed = {}
    for entry in entries:
        name, stated, value = entry.partition("=")
        if not name or (not stated and name not in os.environ):
            raise ConfigError(f"--env {mask_text(name)}: no such variable is set; set it, or write NAME=VALUE")
        passed[name] = value if stated else os.environ[name]
    return Server("", settings, _without_remit(passed, "--env "), _secrets(settings, passed), timeout)


def configured(name: str, settings: ServerSettings, file: Path, timeout: float, proxy: Proxy | None) -> Server:
    """Variables are read only now, so that commands which start no server need none of them."""
    variables: set[str] = set()

    def read(text: str, key: str, member: object = "") -> str:
        variables.update(re.findall(r"\$\{(\w+)\}", text))
        return str(expand(text, file, (f"servers.{name}.{key}.{member}".rstrip("."),)))

    key, stated = ("headers", settings.headers) if settings.url else ("env", settings.env)
    where = f"servers.{name}.{key}."
    values = {each: read(it.get_secret_value(), key, each) for each, it in stated.items()}
    if settings.url:
        url, values = read(settings.url, "url").strip(), {each: value.strip() for each, value in values.items()}
        for each, value in values.items():
            if not re.fullmatch(r"[\w-]+", each, re.ASCII) or not (value.isascii() and value.isprintable()):
                raise ConfigError(f"{where}{each}: a header is one line of ASCII")
        try:
            settings = settings.model_copy(update={"url": protected_url(url)})
        except ValueError as error:
            raise ConfigError(f"servers.{name}.url: {error}") from None
    else:
        command = tuple(read(word, "command", at) for at, word in enumerate(settings.command))
        # A desktop client starts the gateway in any folder.
        settings = settings.model_copy(update={"command": command, "cwd": settings.cwd or file.absolute().parent})
    sources = {value for each in variables if may_be_secret(each, value := os.environ.get(each, "").strip())}
    secrets = _secrets(settings, values) | sources
    return Server(name, settings, _without_remit(values, where), secrets, settings.timeout or timeout, proxy)


def _secrets(settings: ServerSettings, values: dict[str, str]) -> set[str]:
    found = {value for name, value in values.items() if is_secret(name, value)}
    found |= {*among([*settings.command, settings.url or "", *values.values()])}
    return found | {re.sub(r"(?i)^(bearer|basic|token) +", "", value) for value in found}


def _without_remit(values: dict[str, str], where: str) -> dict[str, str]:
    for name, value in values.items():
        if name in _OWN or "krt1." in value or (value and value in map(os.environ.get, _OWN)):
            raise ConfigError(f"{where}{name}: the gateway's remit, key or credential is never given to the server")
    return values


def wipe(name: str) -> None:
    """Take a variable from where `ps` and /proc would show it to a server."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    ctypes.memset(getenv(os.fsencode(name)), 0, len(os.fsencode(os.environ[name])))
    del os.environ[name]


def take(name: str) -> str:
    """A variable of the gateway's own, if it is set, which no server will see."""
    if value := os.environ.get(name, "").strip():
        wipe(name)
    return value


def wipe_sources(secrets: Collection[str]) -> None:
    """One server's secrets are no business of another's."""
    for name, value in list(os.environ.items()):
        if value and value.strip() in secrets:
            wipe(name)
            os.environ[name] = value  # For this process's own use. A copy that is set now is not shown.
