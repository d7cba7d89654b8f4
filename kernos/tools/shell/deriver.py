"""`from: shell`: the programs of an argument list or a shell text, and all that a sandbox opens."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kernos.api import Command, Reach
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.patterns import HOST_SCOPE, normalised
from kernos.settings import LocalPath
from kernos.tools.deriver import Deriver, Underivable, combined
from kernos.tools.files.deriver import PATH_SCOPE, PathDeriver
from kernos.tools.http.deriver import UrlDeriver

COMMAND_SCOPE = "shell:command:"
NAMES = ("argv", "command")
_LONGEST_ARGUMENT, _LONGEST_LIST = 100_000, 1_000_000


class Folder(NamedTuple):
    path: str
    tree: bool


class ShellDeriver(Deriver):
    """A program can do whatever its sandbox lets it, so that is its reach."""

    arg: str | None = None
    """Without it, a call may use `argv` or `command`."""
    root: LocalPath | None = None
    """Where a command starts, and a relative `cwd` too."""

    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        from kernos.tools.shell.commands import of_argv, of_text

        start = Reach()
        if "cwd" in args or self.root:
            entry = {"arg": "cwd", "as": "directory", "root": self.root, "default": "."}
            start = PathDeriver.model_validate(entry).derive(args, False, remit)
        if isinstance(text := self._given(args), str):
            if not text.strip() or "\0" in text:
                raise Refused("args_invalid", "a shell text cannot be empty or hold a NUL")
            commands = of_text(text)
            programs = program_scopes(commands)
        else:
            argv, stdin = self.argv(args), args.get("stdin")
            programs = (COMMAND_SCOPE + _program(argv[0], start.targets),)
            commands = of_argv(argv, stdin if isinstance(stdin, str) else None)
        opened = (*programs, *_folder_scopes(remit.scopes), *(_host_scopes(remit.scopes) if writes else ()))
        return combined([Reach(opened, opened if writes else (), commands=commands), start])

    def reads(self) -> list[str]:
        return list(dict.fromkeys([*NAMES, self.arg or "argv"]))

    def _given(self, args: Mapping[str, Any]) -> Any:
        given = [name for name in self.reads() if name in args]
        return args[given[0]] if len(given) == 1 and self.arg in (None, given[0]) else None

    def argv(self, args: Mapping[str, Any]) -> list[str]:
        argv = self._given(args)
        if not isinstance(argv, list) or not argv or not all(isinstance(word, str) for word in argv):
            wanted = 'one list, such as ["ls", "-l"], or a shell text if the tool takes one'
            raise Refused("args_invalid", f"the argument {self.arg or 'argv'!r} must be {wanted}")
        if any("\0" in word for word in argv):
            raise Refused("args_invalid", "a program's argument cannot hold a NUL")
        sizes = [len(word.encode()) + 9 for word in argv]
        if max(sizes) > _LONGEST_ARGUMENT or sum(sizes) > _LONGEST_LIST:
            raise Refused("request_too_large", "a program takes 100 kB in one argument and 1 MB in all; use `stdin`")
        return argv


def _program(program: str, cwd: tuple[str, ...]) -> str:
    if "/" in program:
        if ".." in program.split("/") or not (program.startswith("/") or cwd):
            raise Underivable("give the program as a name, as a whole path without `..`, or with a `cwd`")
        whole = program if program.startswith("/") else f"{cwd[0]}/{program}"
        program = "".join(f"/{name}" for name in whole.split("/") if name not in ("", "."))
    if not program or program[0] == "-" or "*" in program or not program.isprintable():
        raise Underivable("the program's name is empty, starts with `-`, or holds `*` or a control character")
    return program


def program_scopes(commands: Iterable[Command]) -> tuple[str, ...]:
    """Of a shell text. One that only assigns or redirects counts as `true`."""
    return tuple(COMMAND_SCOPE + each for each in [_in_text(c) for c in commands if c.argv] or ["true"])


def _in_text(command: Command) -> str:
    """A text can change its folder, so a relative path could be any program."""
    with suppress(Underivable):
        return "*" if 0 in command.unknown else _program(command.argv[0], ())
    return "*"


def shell_deriver(derivers: Iterable[Deriver]) -> ShellDeriver:
    return next(deriver for deriver in derivers if isinstance(deriver, ShellDeriver))


def _folder_scopes(patterns: Iterable[str]) -> list[str]:
    """What is not a plain absolute path matches no file, and opens none."""
    scopes = []
    for pattern in patterns:
        if pattern in ("*", "fs:*", f"{PATH_SCOPE}*"):
            scopes.append(f"{PATH_SCOPE}/*")
        elif pattern.startswith(f"{PATH_SCOPE}/"):
            path = pattern.removeprefix(PATH_SCOPE).removesuffix("*").removesuffix("/")
            if "*" not in path and "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/")[1:]):
                scopes.append(PATH_SCOPE + (f"{path}/*" if pattern.endswith("*") else path or "/"))
    return scopes


def _host_scopes(patterns: Iterable[str]) -> list[str]:
    """A sandbox is held to addresses. Those of `*.example.com` cannot be listed, so it stays closed."""
    scopes = []
    for pattern in map(normalised, patterns):
        scope = pattern.removesuffix("*").removesuffix(":")
        if not scope.startswith(HOST_SCOPE):
            continue
        urls = [f"{scheme}://{scope.removeprefix(HOST_SCOPE)}" for scheme in ("http", "https")]
        with suppress(Underivable):
            if any(scope in UrlDeriver(arg="url").reach(url, False).scopes for url in urls):
                scopes.append(scope)
    return scopes


def folders_of(remit: Claims) -> list[Folder]:
    paths = [scope.removeprefix(PATH_SCOPE) for scope in _folder_scopes(remit.scopes)]
    return [Folder(path.removesuffix("/*") or "/", path.endswith("/*")) for path in paths]


def hosts_of(remit: Claims) -> list[str]:
    return sorted({scope.removeprefix(HOST_SCOPE) for scope in _host_scopes(remit.scopes)})
