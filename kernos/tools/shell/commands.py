"""`input.call.commands`: each command of a shell text or an argument list, followed by those that it starts.

What cannot be listed is never left out: a command that could be anything stands in its place.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kernos.api import Command, Redirection
from kernos.errors import Refused
from kernos.tools.deriver import Underivable
from kernos.tools.shell.grammar import Allowance
from kernos.tools.shell.script import Redirect, Simple, simple_commands
from kernos.tools.shell.words import ANYTHING, PLAIN, Unreadable, Word, as_bytes
from kernos.tools.shell.wrappers import program_of, started_by

_LONGEST_TEXT = 100_000
_DEEPEST = 16
_TOO_DEEP = "the shell text is nested too deeply; split it up"
_SETS_HOME = re.compile(r"(?<![\w$])HOME\b(?!\})")
_SETTERS = {"declare", "typeset", "local", "export", "readonly", "read", "mapfile", "readarray", "getopts", "printf"}


def of_text(text: str, *, with_constants: bool = False) -> tuple[Command, ...]:
    if len(text := as_bytes(text)) > _LONGEST_TEXT:
        raise Refused("request_too_large", "a shell text may be 100 kB; put a longer script in a file")
    allowance = Allowance()
    try:
        simples = simple_commands(text, allowance)
        if with_constants:
            _fill_in_constants(text, simples)
        return _with_home(text, (each for simple in simples for each in _listed(simple, allowance, 0)))
    except Unreadable as fault:
        line = text.count("\n", 0, fault.at) + 1
        raise Underivable(
            f"line {line} of the shell text is not bash, or is ambiguous; write it more plainly"
        ) from None
    except RecursionError:
        raise Refused("request_too_large", _TOO_DEEP) from None


def of_argv(argv: list[str], stdin: str | None) -> tuple[Command, ...]:
    """The list itself is certain, so a text in it that passes a limit does not refuse the call."""
    simple = Simple([Word(as_bytes(word)) for word in argv])
    try:
        return _with_home(
            stdin or "", _listed(simple, Allowance(), 0, ANYTHING if stdin is None else Word(as_bytes(stdin)))
        )
    except (Refused, RecursionError) as fault:
        if isinstance(fault, Refused) and fault.reason != "request_too_large":
            raise
        return _command(simple), _command(Simple([ANYTHING]))


def _fill_in_constants(text: str, simples: list[Simple]) -> None:
    """After `PY=python3`, the word `$PY` is that, if the text has the name nowhere else but to read it."""
    named = Counter(re.findall(r"(?<![\w$])(?<!\$\{)\w++|(?<=\$\{)\w++(?!\})", text))
    constants: dict[str, Word] = {}
    for simple in simples if "IFS" not in named else ():
        for at, word in enumerate(simple.words):
            if word.unknown and (value := constants.get(word.text)):
                simple.words[at] = word._replace(text=value.text) if value.unknown else value
        for name, value in simple.values if not (simple.words or simple.blocks) else ():
            if named[name] == len(simple.values) == 1 and re.fullmatch(r"[\w./:@+-]+|\$\([\w -]+\)", value.text):
                constants[f"${name}"] = constants[f"${{{name}}}"] = value


def _with_home(text: str, listed: Iterable[Command]) -> tuple[Command, ...]:
    """Rules take `~` for an absolute path. Where the call could set HOME, it is listed as the variable that it is."""
    commands = tuple(listed)
    if not any(command.argv[at][:1] == "~" for command in commands for at in command.unknown):
        return commands
    if not _SETS_HOME.search(text.replace("\\\n", "")) and not any(map(_could_set_home, commands)):
        return commands
    return tuple(
        replace(c, argv=tuple(re.sub("^~(?=/|$)", "$HOME", w) if at in c.unknown else w for at, w in enumerate(c.argv)))
        for c in commands
    )


def _could_set_home(command: Command) -> bool:
    argv = command.argv
    sets = bool(argv) and argv[0] in _SETTERS and (argv[0] != "printf" or "".join(argv[1:2])[:1] in "-$`")
    names_unknown = sets and any("-n" in argv or not re.match(r"\w+\+?=", argv[at]) for at in command.unknown)
    return names_unknown or any(map(_SETS_HOME.search, (*argv, *command.variables)))


def _listed(simple: Simple, allowance: Allowance, depth: int, stdin: Word = ANYTHING) -> Iterator[Command]:
    if depth > _DEEPEST:
        raise Refused("request_too_large", _TOO_DEEP)
    redirects = [*simple.outer, *simple.redirects]
    allowance.spend("characters", sum(len(word.text) + 8 for word in [*simple.words, *(r.target for r in redirects)]))
    yield _command(simple)
    for redirect in simple.redirects:
        if not redirect.descriptor.strip("0") and (redirect.descriptor or redirect.operator[0] == "<"):
            stdin = redirect.target if redirect.operator.startswith("<<") else ANYTHING
            stdin = Word("") if (redirect.operator, redirect.target) == ("<", Word("/dev/null")) else stdin
    for started in started_by(simple.words, stdin) if simple.words else ():
        if isinstance(started, list):
            allowance.spend("commands")
            yield from _listed(Simple(started, [], simple.variables, redirects), allowance, depth + 1, stdin)
            continue
        for inner in _script(started, allowance):
            inner.outer = [*(each for each in redirects if each.target is not started), *inner.outer]
            yield from _listed(inner, allowance, depth + 1)


def _script(script: Word, allowance: Allowance) -> list[Simple]:
    if script.unknown or len(script.text) > _LONGEST_TEXT or "\0" in script.text:
        return [Simple([ANYTHING])]
    try:
        return simple_commands(script.text, allowance)
    except Unreadable:
        return [Simple([ANYTHING])]


def _command(simple: Simple) -> Command:
    words = [_decoded(word) for word in simple.words]
    # An unknown program could be a shell or a wrapper.
    if words and program_of(words[0]) is None:
        words[0] = words[0]._replace(splits=True)
    targets = [(each, _decoded(each.target)) for each in (*simple.outer, *simple.redirects)]
    return Command(
        argv=tuple(word.text for word in words),
        unknown=tuple(at for at, word in enumerate(words) if word.unknown),
        splits=tuple(at for at, word in enumerate(words) if word.splits),
        variables=tuple(simple.variables),
        redirections=tuple(
            Redirection(each.descriptor, each.operator, _target(each, target), target.unknown, _writes(each, target))
            for each, target in targets
        ),
    )


def _target(redirect: Redirect, target: Word) -> str:
    """A path without `//`, `.` and `..`, as far as the text fixes it."""
    if redirect.operator.startswith("<<"):
        return target.text
    text, end = target.text, len(target.text)
    if target.unknown and (plain := PLAIN.match(text)):
        end = plain[0].rfind("/") + 1
    # Masking knows a URL's password by the slashes in front of it.
    if "://" in text[:end] and "/.." not in text:
        end = text.index("://")
    if "/" not in text[:end]:
        return text
    path = posixpath.normpath(re.sub("^/+", "/", text[:end]))
    return (path.rstrip("/") + "/" if text[end - 1] == "/" else path) + text[end:]


def _writes(redirect: Redirect, target: Word) -> bool:
    is_copy = redirect.operator == ">&" and not target.unknown and (target.text.rstrip("-") or "0").isdigit()
    return ">" in redirect.operator and not is_copy


def _decoded(word: Word) -> Word:
    """`$'\\xff'` is no text, so it is unknown from that byte on."""
    raw = word.text.encode("latin-1")
    try:
        return word._replace(text=raw.decode())
    except UnicodeDecodeError:
        return word._replace(text=raw.decode(errors="replace").replace("\ufffd", "?"), unknown=True)
