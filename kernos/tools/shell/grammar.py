"""What tree-sitter is given of a shell text, and how much work the texts of one call may cause.

It is only ever given a text of the same length, so its offsets hold for the real one.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from kernos import deadline
from kernos.errors import Refused

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_CHUNK = 256
_LIMITS = {"chunks": 10_000, "commands": 2_000, "words": 20_000, "characters": 4_000_000, "pipes": 2_000**2}

DELIMITER = re.compile(r"""(?:[\w.+-]|\\\w|'[^'\n]*'|"[^"\\$`\n]*")++(?![^ \t\n;&|<>)])""")
_TABLE_ROW = re.compile(r"(?<!\\)\n\|.*")
_DOCUMENT_OR_END = re.compile(rf"(?<!<)<<(-?)[ \t]*({DELIMITER.pattern})|(?<!\\)\n")
TIMED_START = re.compile(r"(?:for|select|while|until|if|case|\{)[ \t\n]")
TIMED = re.compile(rf"\btime(?:[ \t]+-p)?(?=[ \t]+{TIMED_START.pattern})")
_ASSIGNED_AND_REDIRECTED = re.compile(
    r"""(?<![^\s;&|(])(\w++)=(?=(?:[^\s;&|()<>"']|"[^"\n]*+"|'[^'\n]*+')*+[ \t]*+\d*+[<>])"""
)


@cache
def _bash() -> "Language":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


class Allowance:
    """What all the texts of one call may use between them."""

    def __init__(self) -> None:
        self._left = dict(_LIMITS)

    def spend(self, what: str, amount: int = 1) -> None:
        deadline.check()
        self._left[what] -= amount
        if self._left[what] < 0:
            raise Refused("request_too_large", "the shell text is too long or intricate to read; split it up")

    def parse(self, text: str) -> "Node":
        """The parser reads some broken texts over and over, so it is fed in chunks, and starved at the limit."""
        from tree_sitter import Parser

        # A broken pipeline costs it the square of its length, in time and in memory. A table's row is no pipeline.
        text = _TABLE_ROW.sub(lambda row: row[0].replace("|", "."), text)
        self.spend("pipes", (text.count("|") - 2 * text.count("||")) ** 2)
        # The grammar lacks `<>`, and trips over some escapes. It is given others of the same length.
        encoded = re.sub(r"\\[\\ \t\r\v\f]", "..", text).replace("<>", ">>").encode("latin-1") + b"\n"

        def chunk(at: int, _: object) -> bytes:
            self._left["chunks"] -= 1
            return encoded[at : at + _CHUNK] if self._left["chunks"] >= 0 and deadline.left() > 0 else b""

        root = Parser(_bash()).parse(chunk).root_node
        self.spend("chunks")
        return root


def unquoted(delimiter: str) -> str:
    return re.sub(r"""'([^']*)'|"([^"]*)"|\\""", r"\1\2", delimiter)


def eased(text: str) -> str:
    """For the parser alone: the forms that its grammar lacks, as others of the same length and structure.

    A wrong guess here leaves characters that the parser does not account for, so the text stays `Unreadable`.
    """
    parts, at = [], 0
    ends: list[re.Pattern[str]] = []
    while found := _DOCUMENT_OR_END.search(text, at):
        deadline.check()
        parts += [text[at : found.start()], "<".ljust(len(found[0]), ".") if found[2] else "\n"]
        at = found.end()
        if found[2]:
            tabs = r"\t*" if found[1] else ""
            ends.append(re.compile(rf"^{tabs}{re.escape(unquoted(found[2]))}$", re.MULTILINE))
        while ends and not found[2]:
            if end := ends.pop(0).search(text, at):
                parts.append(" " * (end.end() - at))
                at = end.end()
            else:
                return text
    text = TIMED.sub(lambda time: f"{time[0][:-1]};", "".join(parts) + text[at:])
    text = re.sub(r"\\[\\()]", "..", re.sub(r"(?<=\d)#(?=\$)", "+", text))
    text = re.sub(r"(?<![^\s;&|(])\[(?= )", ".", text)
    return _ASSIGNED_AND_REDIRECTED.sub(r"\1.", text)
