"""Adding the hook to a host's settings, and taking it out. All else in them stays."""

import json
import re
import shlex
import stat
import subprocess
import sys
from pathlib import Path
from typing import Any

from kernos.documents import from_json
from kernos.errors import ConfigError
from kernos.folders import replace_file
from kernos.gateway.hooks import client
from kernos.gateway.hooks.home import Home
from kernos.gateway.hooks.hosts import HOSTS
from kernos.kernel import Kernel

_NAME = "kernos-hook"
_BLOCKING = '"$@" || { echo "Kernos gave no answer, so calls are blocked. Tell the user." >&2; exit 2; }'
"""A host blocks only at status 2, and Codex only with a text. So this covers a Python that is gone or killed."""
_OURS = re.compile(rf"/bin/sh -c '.*' {_NAME} ", re.DOTALL)


def repository_of(folder: Path) -> Path:
    found = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if found is None:
        raise ConfigError(f"{folder} is not in a git repository; go to one, or run `git init`")
    return found


def command_for(host: str, home: Home) -> str:
    """One simple command, which every shell reads alike."""
    program = [sys.executable, "-I", "-S", client.__file__, host, str(home.folder)]
    return shlex.join(["/bin/sh", "-c", _BLOCKING, _NAME, *program])


def install(name: str, repository: Path) -> list[str]:
    """Returns what the user should know. The host's settings change last, once a Kernel has been seen to start."""
    host, home = HOSTS[name], Home.of(repository)
    file = repository / host.settings
    before = file.read_bytes() if file.exists() else b""
    settings = _without_ours(_read(file, before))
    if settings.get("disableAllHooks"):
        raise ConfigError(f"{file} has disableAllHooks, so no hook would run; remove that first")
    home.lay_out(repository)
    Kernel.from_config(home.config).close()
    # It may be of an older release.
    home.stop_server()
    if not home.record_of(name).exists():
        replace_file(home.record_of(name), before)
    if host.is_flat:
        settings.setdefault("version", 1)
    for event in host.events:
        settings.setdefault("hooks", {}).setdefault(event, []).append(host.entry(command_for(name, home)))
    file.parent.mkdir(exist_ok=True)
    _write(file, _spelt_like(before, settings))
    if _git(repository, "ls-files", "--", host.settings):
        return [f"git tracks {host.settings}, and the hook names paths of this machine; do not commit that change."]
    _exclude(repository, host.settings, True)
    return []


def uninstall(name: str, repository: Path) -> bool:
    """Whether there was a hook. If nothing else has changed, the settings are put back byte for byte."""
    host, home = HOSTS[name], Home.of(repository)
    file, record = repository / host.settings, home.record_of(name)
    now = file.read_bytes() if file.exists() else b""
    before = record.read_bytes() if record.exists() else b""
    kept = _without_ours(_read(file, now))
    if was_there := _NAME.encode() in now and kept != _read(file, now):
        if _bare(kept) != _bare(_read(record, before)):
            _write(file, _spelt_like(now, kept))
        elif before or file.is_symlink():
            _write(file, before)
        else:
            file.unlink()
            if not file.parent.is_symlink() and not any(file.parent.iterdir()):
                file.parent.rmdir()
    _exclude(repository, host.settings, False)
    record.unlink(missing_ok=True)
    if not home.hosts():
        home.stop_server()
    return was_there


def _read(file: Path, raw: bytes) -> dict[str, Any]:
    try:
        settings = from_json(raw.decode("utf-8-sig").strip().encode() or b"{}")
    except ValueError as error:
        raise ConfigError(f"{file} is not plain JSON in UTF-8 ({error}); it was left as it is") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict) or not all(isinstance(entries, list) for entries in hooks.values()):
        raise ConfigError(f"{file}: expected an object whose `hooks` has a list for each event; it was left as it is")
    return dict(settings)


def _without_ours(settings: dict[str, Any]) -> dict[str, Any]:
    """A list that held only Kernos's hook goes with it."""

    def kept(entries: list[Any]) -> list[Any]:
        others = []
        for entry in entries:
            fields = entry if isinstance(entry, dict) else {}
            if isinstance(group := fields.get("hooks"), list) and group:
                others += [fields | {"hooks": rest}] if (rest := kept(group)) else []
            elif not _OURS.match(str(fields.get("command"))):
                others.append(entry)
        return others

    hooks = {
        event: kept(entries) for event, entries in settings.get("hooks", {}).items() if kept(entries) or not entries
    }
    return settings | {"hooks": hooks} if "hooks" in settings else settings


def _bare(settings: dict[str, Any]) -> dict[str, Any]:
    """Without what says nothing."""
    hooks = {event: entries for event, entries in settings.get("hooks", {}).items() if entries}
    return {"version": 1, **settings, "hooks": hooks}


def _spelt_like(model: bytes, settings: dict[str, Any]) -> bytes:
    indent = re.search(rb"\n([ \t]+)", model)
    text = json.dumps(settings, indent=indent[1].decode() if indent else 2, ensure_ascii=False) + "\n"
    return text.replace("\n", "\r\n" if b"\r\n" in model else "\n").encode()


def _write(file: Path, content: bytes) -> None:
    replace_file(file.resolve(), content, stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o644)


def _exclude(repository: Path, path: str, wanted: bool) -> None:
    """Keep the settings out of commits, and out of the way of `git clean` and `git stash`."""
    if not (named := _git(repository, "rev-parse", "--git-path", "info/exclude")):
        return
    # Each worktree has its own lines, as they all share the file.
    file, lines = repository / named, f"\n# {_NAME} of {Home.of(repository).folder.name}\n/{path}\n".encode()
    before = file.read_bytes() if file.exists() else b""
    if (after := before.replace(lines, b"") + lines * wanted) != before:
        file.parent.mkdir(exist_ok=True)
        _write(file, after)


def _git(repository: Path, *words: str) -> str:
    return subprocess.run(["git", *words], cwd=repository, capture_output=True, text=True, check=False).stdout.strip()
