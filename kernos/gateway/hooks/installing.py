"""Adding the hook to a host's settings, and taking it out. All else in them stays."""

import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from kernos.errors import ConfigError
from kernos.folders import replace_file
from kernos.gateway.hooks import settings
from kernos.gateway.hooks.home import Home
from kernos.gateway.hooks.hosts import HOSTS, Host
from kernos.kernel import Kernel


def repository_of(folder: Path) -> Path:
    found = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if found is None:
        raise ConfigError(f"{folder} is not in a git repository; go to one, or run `git init`")
    # A repository of dotfiles: the agent could write in all of it, and its hook settings are those of every project.
    if found != folder and found == Path.home().resolve():
        raise ConfigError(f"the only git repository that holds {folder} is your whole home folder; run `git init`")
    return found


def install(name: str, repository: Path) -> list[str]:
    """Returns what the user should know. The host's settings change last, once a Kernel has been seen to start."""
    host, home = HOSTS[name], Home.of(repository)
    file, original = repository / host.settings, home.original(name)
    stated, is_tracked = settings.read(file), _git(repository, "ls-files", "--", host.settings)
    had_hook = settings.without_hook(stated) != stated
    _refuse_switched_off(host, repository)
    if had_hook and not file.resolve().is_relative_to(repository) and not settings.is_hooked(name, repository, home):
        raise ConfigError(
            f"{file} is a link to {file.resolve()}, which has the hook of another repository; give this one a file "
            f"of its own, or run `kernos hook uninstall {name}` first"
        )
    if file.parent.is_file():
        raise ConfigError(f"{file.parent} is a file, and {host.title} needs a folder there; remove or rename it")
    home.lay_out(repository)
    Kernel.from_config(home.config).close()
    # It may be of an older release.
    home.stop_server()
    if not file.exists():
        original.unlink(missing_ok=True)
    elif not had_hook:
        replace_file(original, file.read_bytes())
    _write(file, settings.spelt_like(settings.content(file), settings.with_hook(stated, name, home)))
    if is_tracked:
        return [f"git tracks {host.settings}, and the hook names paths of this machine; do not commit that change."]
    _exclude(repository, host.settings, True)
    return []


def uninstall(name: str, repository: Path) -> bool:
    """Whether there was a hook. If nothing else has changed, the settings are put back byte for byte."""
    host, home = HOSTS[name], Home.of(repository)
    file, original = repository / host.settings, home.original(name)
    kept = settings.without_hook(stated := settings.read(file))
    if had_hook := kept != stated:
        if not settings.say_the_same(kept, settings.read(original)):
            _write(file, settings.spelt_like(file.read_bytes(), kept))
        elif original.exists() or file.is_symlink():
            _write(file, settings.content(original))
        else:
            file.unlink()
            with suppress(OSError):  # It holds more, or is a link.
                file.parent.rmdir()
    _exclude(repository, host.settings, False)
    original.unlink(missing_ok=True)
    home.stop_server()
    return had_hook


def _refuse_switched_off(host: Host, repository: Path) -> None:
    """The first file that has the switch decides. One that cannot be read has none for the host either."""
    for file in (repository / Path(each).expanduser() for each in (host.settings, *host.wider_settings)):
        try:
            is_off = settings.read(file)["disableAllHooks"]
        except (ConfigError, OSError, KeyError):
            continue
        if is_off:
            raise ConfigError(f"{file} has disableAllHooks, so no hook would run; remove that first")
        return


def _exclude(repository: Path, path: str, wanted: bool) -> None:
    """Keep the settings out of commits, and out of the way of `git clean` and `git stash`."""
    if not (named := _git(repository, "rev-parse", "--git-path", "info/exclude")):
        return
    # Each worktree has its own lines, as they all share the file.
    lines = f"\n# {settings.NAME} of {Home.of(repository).folder.name}\n/{path}\n".encode()
    before = settings.content(file := repository / named)
    if (after := before.replace(lines, b"") + lines * wanted) != before:
        _write(file, after)


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(exist_ok=True)
    replace_file(file.resolve(), content, stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o644)


def _git(repository: Path, *words: str) -> str:
    return subprocess.run(["git", *words], cwd=repository, capture_output=True, text=True, check=False).stdout.strip()
