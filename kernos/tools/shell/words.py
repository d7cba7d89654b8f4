"""Shell words: quote removal as bash does it, and which words the text does not fix.

Text is held one byte to a character, so that offsets are the parser's.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

PLAIN = re.compile(r"[^$`*?\[{~<>(]*")
"""What precedes a word's first expansion. `data.kernos.shell` finds it by the same characters."""

_UNQUOTED = re.compile(r"""[^ \t\n;&|<>()'"\\$`]+""")
_ORDINARY = re.compile(r"""[^'"\\$`<>(){}\[\]]+""")
_SINGLE = re.compile(r"'([^']*)'")
_ANSI = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[-\d@*#?$!])", re.ASCII)
_ESCAPE = re.compile(r"\\([0-7]{1,3}|x[0-9A-Fa-f]{1,2}|.)", re.DOTALL)
_ESCAPED = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_TILDE = re.compile(r"~|\w+\+?=(?:.*:)?~", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Unreadable(Exception):
    """The text is no shell text, or the parser and bash could read it differently."""

    def __init__(self, at: int) -> None:
        self.at = at


class Word(NamedTuple):
    text: str
    """Without its quotes. An expansion stays as it is written."""
    unknown: bool = False
    splits: bool = False
    """It can become any number of words."""


ANYTHING = Word("$@", True, True)


def as_bytes(text: str) -> str:
    return text.encode().decode("latin-1")


def as_text(held: str) -> str:
    return held.encode("latin-1").decode(errors="replace")


class Words:
    """Reads from `at`. What runs inside a word is reported to `substitution`, which returns its end, or to `script`."""

    def __init__(self, text: str, substitution: Callable[[int], int], script: Callable[[Word], None]) -> None:
        self.text, self.at = text, 0
        self._substitution, self._script = substitution, script

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def word(self) -> Word | None:
        parts, bare = [], []
        while True:
            if plain := self.take(_UNQUOTED):
                parts.append(Word(plain[0]))
                bare.append(plain[0])
            elif self.text.startswith("\\\n", self.at):
                self.at += 2
            elif part := self._part():
                parts.append(part)
                bare.append("\0")
            else:
                break
        if not parts:
            return None
        word, unquoted = _joined(parts), "".join(bare)
        if _is_pattern(unquoted):
            return Word(word.text, True, True)
        return word._replace(unknown=True) if _TILDE.match(unquoted) else word

    def quoted(self, closer: str) -> Word:
        """What is between double quotes, or with no `closer` all of a here-document."""
        parts = []
        while (char := self.text[self.at : self.at + 1]) != closer:
            following = self.text[self.at + 1 : self.at + 2]
            if not char:
                raise Unreadable(self.at)
            if char == "\\" and following and following in f"$`\\\n{closer}":
                parts.append(Word(following.strip("\n")))
                self.at += 2
            elif char in "$`":
                parts.append(self._expansion(closer, quoted=True))
            elif plain := self.take(_ORDINARY):
                parts.append(Word(plain[0]))
            else:
                parts.append(Word(char))
                self.at += 1
        self.at += len(closer)
        return _joined(parts)

    def enclosed(self) -> None:
        """Pass a bracket and all up to its partner. Arithmetic expands what is in single quotes too."""
        opener, depth = self.text[self.at], 0
        while char := self.text[self.at : self.at + 1]:
            if self.take(_ORDINARY):
                continue
            if part := self._part():
                if not part.unknown and char in "'$" and re.search(r"\$\(|`", part.text):
                    self._script(ANYTHING)
                continue
            # `${` ends at the first `}`, whatever braces it holds.
            depth += (char == opener and (opener != "{" or not depth)) - (char == _CLOSERS[opener])
            self.at += 1
            if not depth:
                return
        raise Unreadable(self.at)

    def _part(self) -> Word | None:
        start, pair = self.at, self.text[self.at : self.at + 2]
        if single := self.take(_SINGLE):
            return Word(single[1])
        if ansi := self.take(_ANSI):
            return _ansi(ansi)
        if pair == '$"' or pair[:1] == '"':
            self.at += pair.index('"') + 1
            return self.quoted('"')
        if pair[:1] == "\\":
            self.at += len(pair)
            return Word(pair[-1])
        if pair in ("<(", ">("):
            self.at = self._substitution(start)
            return Word(self.text[start : self.at], True)
        if pair[:1] == "'":
            raise Unreadable(start)
        return self._expansion("", quoted=False) if pair[:1] in ("$", "`") else None

    def _expansion(self, closer: str, quoted: bool) -> Word:
        start, text = self.at, self.text
        if ticks := self.take(_BACKTICKS):
            self._script(Word(re.sub(rf"\\([$`\\{closer}])", r"\1", ticks[1])))
        elif text.startswith(("`", "$\\\n"), start):
            raise Unreadable(start)
        elif text.startswith(("${", "$[", "$(("), start):
            self._bracketed()
        elif text.startswith("$(", start):
            self.at = self._substitution(start)
        elif not self.take(_PARAMETER):
            self.at += 1
            return Word("$")
        written = text[start : self.at]
        is_list = written.startswith(("$@", "${")) and ("@" in written or "!" in written)
        return Word(written, True, is_list or not quoted)

    def _bracketed(self) -> None:
        start = self.at
        if self.text.startswith("$((", start):
            self.at += 1
            self.arithmetic()
            return
        self.at += 1
        self.enclosed()
        # A prompt expansion runs what a variable holds, and `${ …; }` is a command since bash 5.3.
        if self.text.endswith("@P}", start, self.at) or self.text[start + 2] in " \t\n|":
            self._script(ANYTHING)

    def arithmetic(self) -> None:
        """Pass `((…))`. With anything between the last two brackets, bash would run it as commands."""
        self.at += 1
        self.enclosed()
        if not self.text.startswith(")", self.at):
            raise Unreadable(self.at)
        self.at += 1


def _joined(parts: list[Word]) -> Word:
    text = "".join(part.text for part in parts)
    return Word(text, any(part.unknown for part in parts), any(part.splits for part in parts))


def _is_pattern(unquoted: str) -> bool:
    """Whether it is a glob, or holds a brace expansion."""
    braced = unquoted.partition("{")[2].rpartition("}")[0]
    return "*" in unquoted or "?" in unquoted or "]" in unquoted.partition("[")[2] or "," in braced or ".." in braced


def _ansi(quoted: re.Match[str]) -> Word:
    """`$'…'`. A NUL ends it, and what `\\u` and `\\c` give depends on the locale."""

    def value(escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] in "01234567":
            return chr(int(code, 8) % 256)
        if len(code) > 1:
            return chr(int(code[1:], 16))
        return "\0" if code in "uUcx" else _ESCAPED.get(code, escape[0])

    text = _ESCAPE.sub(value, quoted[1])
    return Word(quoted[0], True) if "\0" in text else Word(text)


def unbraced(text: str) -> Iterator[str]:
    if found := re.search(r"\{([^{}]*,[^{}]*)\}", text):
        for choice in found[1].split(","):
            yield from unbraced(text[: found.start()] + choice + text[found.end() :])
    else:
        yield text
