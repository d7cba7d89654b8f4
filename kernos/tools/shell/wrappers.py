"""What a command starts in its turn: another command, or a shell text. Where that is in doubt, it is `ANYTHING`."""

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile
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
# Programs that run a command in a project's environment: the words that ask for it, and the short options with a value.
_RUNNERS = {
    **dict.fromkeys(("pipenv", "pipx", "rye", "hatch"), ("run", "")),
    **dict.fromkeys(("conda", "mamba", "micromamba"), ("run", "np")),
    **dict.fromkeys(("asdf", "bundle", "bundler", "direnv", "pyenv", "rbenv"), ("exec", "")),
    **dict.fromkeys(("npx", "pnpx", "bunx", "uvx"), ("", "p")),
    "npm": ("exec x", "w"),
    "pdm": ("run", "p"),
    "pixi": ("run", "e"),
    "pnpm": ("exec dlx", "CF"),
    "poetry": ("run", "CP"),
    "uv": ("run", "pw"),
    "yarn": ("exec dlx", "p"),
}
_RUNNER_VALUE = re.compile(
    r"--(?:with|python|project|directory|extra|group|package|env-file|from|name|prefix|cwd|filter|dir|workspace|spec)"
)
_RUNNER_SWITCH = re.compile(
    r"-[qvym]+|--(?:no-(?:sync|dev|project|cache|install|capture-output)|all-(?:extras|groups|packages)"
    r"|frozen|locked|isolated|offline|active|quiet|verbose|yes|live-stream|recursive|module|script)|--[\w-]+=.*",
    re.DOTALL,
)
_GIT = _Usage("Cc", "git-dir work-tree namespace config-env attr-source")
_SSH_COMMAND = re.compile(
    r"(?:-\w*?o)?\s*(?:proxy|local|remote|knownhosts)command[\s=]+(.*)", re.IGNORECASE | re.DOTALL
)
_FORGES = {f"git@{host}" for host in ("github.com", "ssh.github.com", "gitlab.com", "bitbucket.org", "codeberg.org")}
"""They offer no shell."""
_TIMEOUT_VALUE = re.compile(
    r"[\s+-].*|\.?\d.*|(?:inf|infinity|nan)[smhd]?|(?:sig)?(?:exit|hup|int|quit|ill|trap|abrt|iot|bus|emt|fpe|kill|usr."
    r"|segv|pipe|alrm|term|stkflt|ch?ld|cont|stop|tstp|ttin|ttou|urg|xcpu|xfsz|vtalrm|prof|winch|io|poll|pwr|sys|info"
    r"|rtm.*|\d+)",
    re.IGNORECASE | re.DOTALL,
)
"""A duration, a signal or an option."""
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
        if name in _RUNNERS:
            return [*_run(name, rest)]
        if name == "git":
            return _git(rest)
        if name == "runuser" and rest[:1] == [Word("-u")] and rest[2:3] == [Word("--")] and not rest[1].splits:
            return [rest[3:] or stdin]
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
        case "su" | "runuser":
            given = [at for at, word in enumerate(words[:-1]) if word.text in ("-c", "-lc", "--command")]
            return [words[at + 1] for at in given] if given and not any(w.unknown for w in words) else [ANYTHING]
    return [ANYTHING] if name in _OPAQUE else []


def _run(name: str, words: list[Word]) -> Iterator[Started]:
    """An option that is not known might take a value, so both readings are listed."""
    verbs, valued = _RUNNERS[name]
    # Each reading is a place in the words, and how many operands still come before the command.
    readings = {(0, bool(verbs) + (name == "direnv"))}
    for at, word in enumerate(words):
        for ahead in [ahead for ahead in range(3) if (at, ahead) in readings]:
            text, following = word.text, words[at + 1 : at + 2]
            if word.splits and not (ahead and _start(word) and not re.search("[$`]", text)):
                raise _Doubt
            if text.partition("=")[0] in ("-c", "--call", "--shell-mode") and name in ("npx", "npm", "pnpm"):
                yield word._replace(text=text.partition("=")[2]) if "=" in text else _shell_mode(words[at + 1 :])
            elif text == "--" or _RUNNER_SWITCH.fullmatch(_start(word)) or (name, text, ahead) == ("uv", "tool", 1):
                readings.add((at + 1, ahead))
            elif text.startswith("-"):
                takes = _RUNNER_VALUE.fullmatch(text) or (len(text) == 2 and text[1] in valued)
                if any(value.splits for value in following):
                    raise _Doubt
                readings |= {(at + 2, ahead)} if takes else {(at + 1, ahead), (at + 2, ahead)}
            elif not ahead:
                yield _with_arguments(words[at:])
            elif word.unknown or text in verbs.split() or (name, ahead) == ("direnv", 1):
                readings.add((at + 1, ahead - 1))
                if word.unknown and name != "direnv":
                    readings |= {(at + 1, ahead), (at + 2, ahead)}


def _shell_mode(words: list[Word]) -> Word:
    """pnpm takes `-c` before `exec` too."""
    rest = words[1:] if words[:1] in ([Word("exec")], [Word("dlx")]) else words
    return ANYTHING if rest and rest[0].text.startswith("-") else _line(rest)


def _with_arguments(words: list[Word]) -> Started:
    """A first word that is more than a name goes to a shell, with the others after it."""
    if words[0].unknown or not re.search(r"""[\s;&|<>()$`'"\\*?\[=]""", words[0].text):
        return words
    return Word(" ".join([words[0].text, *("$@" if word.unknown else shlex.quote(word.text) for word in words[1:])]))


def _git(words: list[Word]) -> list[Started]:
    if any(_start(value).lower().startswith("alias.") for option, value in pairwise(words) if option.text == "-c"):
        raise _Doubt
    if {word.text for word in words}.isdisjoint(("submodule", "bisect", "rebase")):
        return []
    subcommand, *rest = _options(_GIT, words)[1] or [Word("")]
    if subcommand.text == "rebase":
        apart = [value for option, value in pairwise(rest) if re.fullmatch("-[ikqv]*x|--ex(?:ec?)?", option.text)]
        joined = ((word, re.fullmatch("(?s)(?:-[ikqv]*x|--ex(?:ec?)?=)(.+)", word.text)) for word in rest)
        return [*apart, *(word._replace(text=found[1]) for word, found in joined if found)]
    verb, *rest = _options(_Usage(), rest)[1] or [Word("")]
    if subcommand.text in ("submodule", "bisect") and verb.unknown:
        raise _Doubt
    if (subcommand.text, verb.text) not in (("submodule", "foreach"), ("bisect", "run")):
        return []
    command = _options(_Usage(), rest)[1]
    return [_with_arguments(command)] if command else []


def _ssh(words: list[Word], stdin: Word) -> list[Started]:
    """Options can follow the host too. Without a command, the host's shell reads the input."""
    before, rest = _options(_USAGES["ssh"], words)
    after, command = _options(_USAGES["ssh"], rest[1:])
    options, given = before.keys() | after.keys(), words[: len(words) - len(command)]
    if any(value.unknown and "=" not in _start(value) for option, value in pairwise(given) if option.text == "-o"):
        raise _Doubt
    texts = [word._replace(text=found[1]) for word in given if (found := _SSH_COMMAND.fullmatch(word.text))]
    if command:
        return [*texts, _line(command)]
    is_rerouted = "F" in options or any("hostname" in word.text.lower() for word in given)
    has_no_shell = not rest or options & {*"GNOQVWn"} or (rest[0].text in _FORGES and not is_rerouted)
    return [*texts] if has_no_shell else [*texts, stdin]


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
    # If timeout's duration turned out to be an option, it would take the program for a value, and fail.
    is_fixed = name == "timeout" and not any(word.unknown or _TIMEOUT_VALUE.fullmatch(word.text) for word in rest[1:2])
    if any(word.splits or (word.unknown and not _start(word) and not is_fixed) for word in rest[: usage.operands]):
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
            return _ssh(words, stdin)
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
                many = words[inside : inside + 1] == [Word("+")]
                roots = _roots(words) if word.text in ("-exec", "-ok") and Word("{}") in command else [""]
                for group in [roots] if many else [[root] for root in roots]:
                    paths = [Word(f"{root}{{}}", True, many) for root in group]
                    yield [
                        w for each in command for w in (paths if each == Word("{}") else _filled([each], "{}", many))
                    ]


def _roots(words: list[Word]) -> list[str]:
    """What each path that find passes on starts with."""
    paths = dropwhile(lambda word: word.text in ("-H", "-L", "-P"), words)
    roots = list(takewhile(lambda word: word.text[:1] not in "-(!", paths))
    has_others = any(word.text in ("-f", "-files0-from") for word in words)
    is_fixed = 0 < len(roots) <= 8 and not has_others and not any(root.unknown for root in roots)
    return [root.text for root in roots] if is_fixed else [""]
