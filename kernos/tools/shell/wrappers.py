"""What a command starts in its turn: another command, or a shell text. Where that is in doubt, it is `ANYTHING`."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from kernos.tools.shell.words import ANYTHING, PLAIN, Word

Started = list[Word] | Word
"""A command's words, or a shell text."""


class _Usage(NamedTuple):
    valued: str = ""
    """The short options that take a value."""
    long: str = ""
    """And the long ones."""
    operands: int = 0
    """How many words come between the options and the command."""
    attached: str = ""
    """Short options whose value, if they have one, is in the same word."""


_USAGES = {
    **dict.fromkeys(("builtin", "busybox", "command", "coproc", "nohup", "setsid", "unbuffer"), _Usage()),
    "chroot": _Usage("", "userspec groups", 1),
    "chrt": _Usage("TPD", "sched-runtime sched-period sched-deadline", 1),
    "doas": _Usage("aCu"),
    "env": _Usage("aCPSu", "argv0 chdir split-string unset"),
    "exec": _Usage("a"),
    "flock": _Usage("wE", "timeout wait conflict-exit-code", 1),
    "ionice": _Usage("cnpPu", "class classdata pid pgid uid"),
    "nice": _Usage("n", "adjustment"),
    "ssh": _Usage("BbcDEeFIiJLlmOoPpQRSWw", "", 1),
    "stdbuf": _Usage("ioe", "input output error"),
    "strace": _Usage("abeEIoOpPsSuUX", "output env attach user trace"),
    "sudo": _Usage(
        "aCcDghpRrTtUu",
        "auth-type close-from login-class chdir group host prompt chroot role command-timeout type other-user user",
    ),
    "taskset": _Usage("", "", 1),
    "time": _Usage("fo", "format output"),
    "timeout": _Usage("ks", "kill-after signal", 1),
    "watch": _Usage("nq", "interval equexit", attached="d"),
    "xargs": _Usage("adEIJLnPRSs", "arg-file delimiter max-args max-procs max-chars process-slot-var", attached="eil"),
}
_SHELLS = {"sh", "bash", "rbash", "dash", "ash", "ksh", "mksh", "zsh"}
_BASH_ONLY = re.compile(r"(?<!\$)\(\(|\$\[|\[\[[^]]{0,999}[|&\n]|\$'[^']{0,999}\\'|&>>? *[^\s;&|]++[ \t]+[^\s;&|)]")
"""Where another shell can see a command and bash sees none."""
_OPAQUE = {"csh", "tcsh", "fish", "parallel"}
"""They run commands, in a language of their own."""
_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_INPUT = Word("{}", True, True)


class _Doubt(Exception):
    pass


def program_of(word: Word) -> str | None:
    """Its name without the folder, if the text fixes that."""
    _, slash, name = word.text.rpartition("/")
    is_fixed = not word.unknown or (slash and not word.splits and re.fullmatch(r"[\w.+-]+", name))
    return name if is_fixed else None


def started_by(words: list[Word], stdin: Word) -> list[Started]:
    # Some file systems ignore letter case.
    name, rest = (program_of(words[0]) or "").lower(), words[1:]
    try:
        if name in _USAGES:
            return _wrapped(name, rest, stdin)
        if name in _SHELLS:
            texts = _shell(rest, stdin)
            differs = "bash" not in name and any(_BASH_ONLY.search(text.text) for text in texts)
            return [*texts, ANYTHING] if differs else [*texts]
        return [*_find(rest)] if name == "find" else [*_texts(name, rest, stdin)]
    except _Doubt:
        return [ANYTHING]


def _texts(name: str, words: list[Word], stdin: Word) -> list[Word]:
    operands = words[1:] if words[:1] == [Word("--")] else words
    match name:
        case "eval":
            return [_line(operands)]
        case "trap" if operands and (operands[0].splits or operands[1:]) and not operands[0].text.startswith("-"):
            return [operands[0]]
        case "alias":
            defined = [word for word in operands if word.unknown or "=" in word.text]
            return [word._replace(text=f"{word.text.partition('=')[2]} $@") for word in defined]
        case "source" | "." if operands:
            return _file(operands[0], stdin)
        case "git":
            settings = [_start(value).lower() for option, value in pairwise(words) if option.text == "-c"]
            return [ANYTHING] if any(setting.startswith("alias.") for setting in settings) else []
        case "su" | "runuser":
            given = [at for at, word in enumerate(words[:-1]) if word.text in ("-c", "-lc", "--command")]
            return [words[at + 1] for at in given] if given and not any(w.unknown for w in words) else [ANYTHING]
    return [ANYTHING] if name in _OPAQUE else []


def _line(words: list[Word]) -> Word:
    return Word(" ".join(word.text for word in words), any(word.unknown for word in words))


def _start(word: Word) -> str:
    """What it surely starts with."""
    return found[0] if word.unknown and (found := PLAIN.match(word.text)) else word.text


def _file(script: Word, stdin: Word) -> list[Word]:
    """A script in a file is a program like any other. One that comes through a descriptor is part of the call."""
    if script == Word("/dev/stdin"):
        return [stdin]
    name = program_of(script)
    return [ANYTHING] if name is None or name.isdigit() or name in ("stdin", "stdout", "stderr") else []


def _shell(words: list[Word], stdin: Word) -> list[Word]:
    at, letters = 0, ""
    while at < len(words) and (text := words[at].text).startswith(("-", "+")):
        is_long = text.startswith("--")
        values = text in ("--rcfile", "--init-file") if is_long else text.lower().count("o")
        if words[at].unknown or any(word.splits for word in words[at : at + 1 + values]):
            raise _Doubt
        if text in ("--version", "--help"):
            return []
        at, letters = at + 1 + values, letters + ("" if is_long else text)
        if text in ("-", "--"):
            break
    if "c" in letters:
        return list(words[at : at + 1])
    return [stdin] if "s" in letters or at >= len(words) else _file(words[at], stdin)


def _options(usage: _Usage, words: list[Word]) -> tuple[dict[str, Word], list[Word]]:
    """The options at the start, as getopt reads them, and the words that follow."""
    options: dict[str, Word] = {}
    at = 0
    while at < len(words) and (word := words[at]).text.startswith("-"):
        at += 1
        if word.text == "--":
            break
        if word.text.startswith("--"):
            name, equals, value = word.text[2:].partition("=")
            takes = not equals and name != "login" and any(each.startswith(name) for each in usage.long.split())
            name, sure = f"--{name}", "=" in _start(word)
        else:
            cut = next((i for i, char in enumerate(word.text) if char in usage.valued + usage.attached), len(word.text))
            options |= dict.fromkeys(word.text[1:cut], Word(""))
            name, value = word.text[cut : cut + 1], word.text[cut + 1 :]
            takes, sure = bool(name) and name in usage.valued and not value, len(_start(word)) > cut + 1
        options[name] = words[at] if takes and at < len(words) else word._replace(text=value)
        if options[name].splits or (word.unknown and not sure):
            raise _Doubt
        at += takes
    return options, words[at:]


def _wrapped(name: str, words: list[Word], stdin: Word) -> list[Started]:
    usage = _USAGES[name]
    options, rest = _options(usage, words)
    if any(word.splits or (word.unknown and not _start(word)) for word in rest[: usage.operands]):
        raise _Doubt
    rest = rest[usage.operands :]
    if name in ("env", "sudo", "time", "coproc"):
        settings = (not word.splits and ("=" in _start(word) or word.text == "!") for word in rest)
        rest = rest[next((at for at, is_setting in enumerate(settings) if not is_setting), len(rest)) :]
    match name:
        case "command" if options.keys() & {"v", "V"}:
            return []
        case "env" if _option(options, "S", "--split-string"):
            raise _Doubt
        case "xargs":
            return [_fed(rest or [Word("echo")], options)]
        case "watch" if not _option(options, "x", "--exec"):
            return [_line(rest)]
        case "flock" if rest and rest[0].text in ("-c", "--command"):
            return list(rest[1:2])
        case "ssh":
            rest = _options(usage, rest)[1]
            return [_line(rest) if rest else stdin]
    opens_shell = name == "chroot" or (name in ("sudo", "doas") and _option(options, "s", "i", "--shell", "--login"))
    return [rest] if rest else [stdin] if opens_shell else []


def _option(options: dict[str, Word], *names: str) -> Word | None:
    """A long option may be cut short."""
    return next((options[given] for given in options if given and any(n.startswith(given) for n in names)), None)


def _fed(words: list[Word], options: dict[str, Word]) -> list[Word]:
    """xargs puts its input in place of a marker, or else at the end. A later `-L` or `-n` cancels the marker."""
    marker = _option(options, "I", "i", "J", "--replace")
    if marker is None:
        return [*words, _INPUT]
    if marker.unknown or "J" in options:
        raise _Doubt
    filled = _filled(words, marker.text or "{}", False)
    return [*filled, _INPUT] if _option(options, "L", "l", "n", "--max-lines", "--max-args") else filled


def _filled(words: list[Word], marker: str, splits: bool) -> list[Word]:
    return [
        Word(word.text.replace(marker, "{}"), True, word.splits or splits) if marker in word.text else word
        for word in words
    ]


def _find(words: list[Word]) -> Iterator[Started]:
    """An unknown word could be an action too, or a whole one if it splits."""
    if any(word.splits and (word == _INPUT or re.search("[$`]", word.text)) for word in words):
        raise _Doubt
    ends = [at for at, word in enumerate(words) if word.text == ";" or (word.text, words[at - 1].text) == ("+", "{}")]
    inside = 0
    for at, word in enumerate(words[:-1]):
        could_act = word.unknown and at >= inside and ends and at < ends[-1] and words[at + 1].text[:1] not in "-(!"
        if word.text in _ACTIONS or could_act:
            inside = next((end for end in ends if end > at), len(words))
            if command := words[at + 1 : inside]:
                yield _filled(command, "{}", words[inside : inside + 1] == [Word("+")])
