"""A host's settings file: reading it, finding Kernos's hook in it, and writing it as it was spelt."""

import json
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernos.documents import from_json
from kernos.errors import ConfigError
from kernos.gateway.hooks import client
from kernos.gateway.hooks.home import Home
from kernos.gateway.hooks.hosts import HOSTS

Settings = dict[str, Any]

NAME = "kernos-hook"
_BLOCKING = '"$@" || { echo "Kernos gave no answer, so calls are blocked. Tell the user." >&2; exit 2; }'
"""A host blocks only at status 2, and Codex only with a text. So this covers a Python that is gone or killed."""
_OURS = re.compile(rf"/bin/sh -c '.*' {NAME} ", re.DOTALL)


def content(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def read(file: Path) -> Settings:
    """A file that is missing or empty has no settings."""
    try:
        settings = from_json(content(file).decode("utf-8-sig").strip().encode() or b"{}")
    except ValueError as error:
        raise ConfigError(f"{file} is not plain JSON in UTF-8 ({error}); it was left as it is") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict) or not all(isinstance(entries, list) for entries in hooks.values()):
        raise ConfigError(f"{file}: expected an object whose `hooks` has a list for each event; it was left as it is")
    return dict(settings)


def spelt_like(model: bytes, settings: Settings) -> bytes:
    indent = re.search(rb"\n([ \t]+)", model)
    text = json.dumps(settings, indent=indent[1].decode() if indent else 2, ensure_ascii=False) + "\n"
    return text.replace("\n", "\r\n" if b"\r\n" in model else "\n").encode()


def with_hook(settings: Settings, name: str, home: Home) -> Settings:
    """The hook is one simple command, which every shell reads alike. It takes the place of any earlier one."""
    host, settings = HOSTS[name], without_hook(settings)
    program = [sys.executable, "-I", "-S", client.__file__, name, str(home.folder)]
    entry, hooks = host.entry(shlex.join(["/bin/sh", "-c", _BLOCKING, NAME, *program])), settings.get("hooks", {})
    added = {event: [*hooks.get(event, ()), entry] for event in host.events}
    return ({"version": 1} if host.is_flat else {}) | settings | {"hooks": hooks | added}


def without_hook(settings: Settings) -> Settings:
    """A list that held only Kernos's hook goes with it."""

    def kept(entries: list[Any]) -> Iterator[Any]:
        for entry in entries:
            fields = entry if isinstance(entry, dict) else {}
            if isinstance(group := fields.get("hooks"), list) and group:
                if rest := list(kept(group)):
                    yield fields | {"hooks": rest}
            elif not _OURS.match(str(fields.get("command"))):
                yield entry

    stated = settings.get("hooks", {})
    hooks = {event: rest for event, entries in stated.items() if (rest := list(kept(entries))) or not entries}
    return settings | {"hooks": hooks} if stated else settings


def say_the_same(one: Settings, other: Settings) -> bool:
    def bare(settings: Settings) -> Settings:
        hooks = {event: entries for event, entries in settings.get("hooks", {}).items() if entries}
        return {"version": 1, **settings, "hooks": hooks}

    return bare(one) == bare(other)


def is_hooked(name: str, repository: Path, home: Home) -> bool:
    """Whether the host asks this hook before a call. Its settings may have been changed or broken by hand."""
    host = HOSTS[name]
    with suppress(ConfigError, OSError):
        hooks = read(repository / host.settings).get("hooks", {})
        return any(home.folder.name in str(hooks.get(event)) for event, at in host.events.items() if at == "before")
    return False
