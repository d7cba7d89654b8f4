"""Masking the secrets of commands, which are known by their place and can be quoted in pieces.

A text is split into words loosely, and not parsed: one that is refused as no bash is recorded too.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from kernos.api import ApprovalRequest, Command
from kernos.documents import to_json
from kernos.masking import MASK, MAX_TEXT, looks_harmless, mask_args, mask_text, names_secret, secret_start, shortened

# After each of these words, the option that takes a password. A space says that the value can be the next word.
_OPTIONS = {
    r"mysql\w*|mariadb[\w-]*|7z[az]?": "-p",
    r"login|sshpass|mongo\w*": "-p ",
    r"(?:redis|valkey)-(?:cli|benchmark)": "-a ",
    r"zip|unzip|sqlcmd|mosquitto_[ps]ub": "-P ",
    r"ldap[a-z]+": "-w ",
}
_PROGRAM = re.compile("|".join(f"({names})" for names in _OPTIONS))
_HINT = re.compile("|".join([*_OPTIONS, "sudo"]))
_READS_SECRET = re.compile(
    r"--(?:pass\w*-(?:stdin|fd)|with-token)\b|\bchpasswd\b|\bsudo(?: -\S+(?: \w+)?)* -(?:[a-z]*S|-stdin)"
)
_PART = re.compile(r"""[^\s;&|<>()`'"\\]+|\\.|\$?'[^']*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_TOKEN = re.compile(rf"(?P<word>(?:{_PART.pattern})++)|<<<|<<-?|[\n;&|()`]", re.DOTALL)
_LINE = re.compile(r"(?:[^\\\n]|\\.)++", re.DOTALL)
_IN_DOUBLE_QUOTES = re.compile(r'\\[$`"\\\n]|.', re.DOTALL)
_DEEPEST = 3

_Spelling = list[range]
"""Where each character of a word is written."""


def mask_shell_args(args: dict[str, Any]) -> dict[str, Any]:
    """As `mask_args`, for a call that may hold a shell text or an argument list."""
    return mask_args({name: _argument(name, value, args) for name, value in args.items()} if len(args) < 64 else args)


def has_commands(request: ApprovalRequest) -> bool:
    return any(scope.startswith("shell:command:") for scope in request.scopes)


def mask_request_args(request: ApprovalRequest) -> dict[str, Any]:
    return mask_shell_args(request.args) if has_commands(request) else mask_args(request.args)


def mask_commands(commands: Sequence[Command], args: dict[str, Any], kept_args: dict[str, Any]) -> tuple[Command, ...]:
    """A word that is masked in the arguments is masked here too, though it may have lost the label beside it."""
    given, shown = to_json(args), to_json(kept_args)
    inputs = [[each.target for each in command.redirections if each.operator[:2] == "<<"] for command in commands]
    secret_inputs = {text for c, texts in zip(commands, inputs, strict=True) if _reads_secret(c.argv) for text in texts}
    lists = [(*command.argv, *("<<" for _ in texts[:1])) for command, texts in zip(commands, inputs, strict=True)]

    def kept(word: str, start: int | None) -> str:
        spelt = to_json(word)[1:-1]
        is_hidden = (masked := _word(word, start)) == word and spelt not in shown and spelt in given
        return MASK if is_hidden else masked

    return tuple(
        replace(
            command,
            argv=tuple(map(kept, command.argv, starts)),
            variables=tuple(kept(name, None) for name in command.variables),
            redirections=tuple(
                replace(
                    each, target=kept(each.target, 0 if each.target in secret_inputs else secret_start(each.target))
                )
                for each in command.redirections
            ),
        )
        for command, starts in zip(commands, _starts(lists), strict=True)
    )


def _argument(name: str, value: Any, args: dict[str, Any]) -> Any:
    if name == "stdin" and any(_reads_secret(each if _is_argv(each) else [str(each)]) for each in args.values()):
        return MASK
    if isinstance(value, str):
        return _text(value)
    if _is_argv(value) and len(value) <= 1024:
        starts = _starts([value])[0]
        return [_word(word, None if _is_script(value, at) else starts[at]) for at, word in enumerate(value)]
    return value


def _is_argv(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _is_script(words: Sequence[str], at: int) -> bool:
    """A secret in it ends where its own word does."""
    return at > 0 and words[at - 1] in ("-c", "-lc", "-ec", "eval")


def _reads_secret(words: Sequence[str]) -> bool:
    return _READS_SECRET.search(" ".join(words)[:MAX_TEXT]) is not None


def _word(word: str, start: int | None) -> str:
    return mask_text(_text(word)) if start is None else mask_text(_text(word[:start])) + MASK


def _text(text: str) -> str:
    head = text[:MAX_TEXT]
    bare = re.sub(r"""\\\n|['"\\]""", "", head)
    if looks_harmless(f" {bare}".encode(errors="replace")) and not _HINT.search(bare):
        return text
    # An apostrophe in a comment or here-document upsets the quotes after it, so each line is also read alone.
    hidden = set(_hidden(head, 0))
    if "\n" in head:
        hidden.update(line.start() + at for line in _LINE.finditer(head) for at in _hidden(line[0], 0))
    kept = "".join(char if at not in hidden else "" if at - 1 in hidden else MASK for at, char in enumerate(head))
    return shortened(kept, text) if hidden and len(text) > MAX_TEXT else kept if hidden else text


def _hidden(text: str, depth: int) -> Iterator[int]:
    """The offsets of the characters that spell a secret. Its quotes stay."""
    commands: list[list[tuple[str, _Spelling]]] = [[]]
    for token in _TOKEN.finditer(text):
        if token["word"]:
            if spelling := _spelling(token):
                commands[-1].append(("".join(text[each[-1]] for each in spelling), spelling))
        elif token[0].startswith("<<"):
            commands[-1].append((token[0], [range(token.start(), token.end())] * len(token[0])))
        else:
            commands.append([])
    lists = [[word for word, _ in command] for command in commands]
    for command, words, starts in zip(commands, lists, _starts(lists), strict=True):
        for at, (word, spelling) in enumerate(command):
            if at and words[at - 1] in ("<<", "<<-") and _reads_secret(words):
                body = re.compile(rf"\n(.*?)(?:\n\t*{re.escape(word)}$|\Z)", re.DOTALL | re.MULTILINE)
                yield from range(*found.span(1)) if (found := body.search(text, spelling[-1].stop)) else ()
            secret = [] if starts[at] is None or _is_script(words, at) else spelling[starts[at] :]
            if depth < _DEEPEST and " " in word:
                secret += [spelling[inner] for inner in _hidden(word, depth + 1)]
            yield from (offset for each in secret for offset in each)


def _spelling(word: re.Match[str]) -> _Spelling:
    text, spelling = word.string, []
    for part in _PART.finditer(text, *word.span()):
        start, end = part.span()
        if part[0][0] == "\\":
            spelling.append(range(start, end))
        elif part[0][0] == '"':
            spelling += [range(*each.span()) for each in _IN_DOUBLE_QUOTES.finditer(text, start + 1, end - 1)]
        else:
            quote = part[0].find("'") + 1
            spelling += [range(at, at + 1) for at in range(start + quote, end - bool(quote))]
    return [each for each in spelling if text[each.start : each.stop] != "\\\n"]


def _starts(commands: Sequence[Sequence[str]]) -> list[list[int | None]]:
    """Where a secret starts in each word of each command."""
    found: list[list[int | None]] = []
    printed: tuple[list[int | None], int] | None = None
    for words in commands:
        found.append(starts := list(_in_command(words)))
        if _reads_secret(words):
            if printed and not any(word.startswith("<<") for word in words):
                printed[0][printed[1] :] = [0] * len(printed[0][printed[1] :])
            for at in range(1, len(words)):
                starts[at] = 0 if words[at - 1] == "<<<" else starts[at]
        elif printers := [at for at, word in enumerate(words) if word.rpartition("/")[2] in ("echo", "printf")]:
            printed = starts, printers[0] + 1
    return found


def _in_command(words: Sequence[str]) -> Iterator[int | None]:
    option, sets = "", False
    for before, word in zip(("", *words), words, strict=False):
        if (option.endswith(" ") and before == option[:2]) or (sets and names_secret(before) and "=" not in before):
            yield 0
        elif option and word.startswith(option[:2]) and word[2:]:
            yield 2
        else:
            yield secret_start(word, before)
        name = word.rpartition("/")[2]
        if program := _PROGRAM.fullmatch(name):
            option = list(_OPTIONS.values())[(program.lastindex or 1) - 1]
        elif name in ("ssh", "scp", "sftp", "rsync") and before != option[:2]:
            option = ""
        sets = sets or word in ("set", "config", "setenv")
