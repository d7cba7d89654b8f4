"""Drawing text that a hostile model may have written, so that people read what a program will.

Every character is kept or stands as a mark. A mark is an element, so no text can pass itself off as one.
"""

import re
import unicodedata
from functools import lru_cache

from markupsafe import Markup, escape

from kernos.visible import is_invisible

_LAYOUT = {
    "\n": '<i class="break"></i>\n',
    "\t": '<i class="tab">\t</i>',
    "\r\n": '<i class="break crlf"></i>\n',
}
_CLASSES = {
    "s": "\u00a0\u202f\u2009\u3000",  # the spaces of ordinary typesetting
    "d": "\u200e\u200f\u061c",  # hints of direction
    "v": "\ufe0e\ufe0f",  # a pictograph's variants
    "j": "\u200c",  # the non-joiner
    "z": "\u200d",  # the joiner
    "b": "\ufeff",  # the byte order mark
    "p": ".!\u060c",  # punctuation of prose
    "r": "\r",
    "n": "\n",
    "t": "\t",
    " ": " ",
    ",": ",",
}
_NAMED = {character: name for name, characters in _CLASSES.items() for character in characters}

# These are matched against the text's classes; see `_class_of`.
_WORD = r"[AR](?:[ARM]|(?<=[AM])[jz](?=A))*+"
_PHRASE = rf"{_WORD}(?:p?\ (?:[DN]+(?:[p,][DN]+)*\ )?{_WORD})*"
"""Sentences, and a number between two of their words. A comma, quote or bracket ends it, as it may end a value."""
_MARKED = r"(?P<layout>[nt])|(?P<alarm>[xsdvjzbr])"
_IN_COMMAND = re.compile(rf"(?P<isolated>{_WORD}|N+)|{_MARKED}")
_IN_TEXT = re.compile(
    rf"""
        (?P<isolated>{_PHRASE}|N+)
      | (?P<spelling>(?<=E)v?(?:zEv?)+|(?<=E)v|(?<=V)[jz])
      | (?P<crlf>rn) | (?P<space>s) | (?P<quiet>\Ab|(?<=[AR])d|d(?=[AR])) | {_MARKED}
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=4096)
def _class_of(character: str) -> str:
    """`A` is an Arabic letter, `R` another that runs right to left, `N` an Arabic digit, `D` another digit, `V` a
    virama, `M` another combining mark, `E` a pictograph, and `x` is invisible."""
    if character in _NAMED or is_invisible(character):
        return _NAMED.get(character, "x")
    if unicodedata.combining(character) == 9:
        return "V"
    if directed := {"AL": "A", "R": "R", "AN": "N", "EN": "D", "NSM": "M"}.get(unicodedata.bidirectional(character)):
        return directed
    return "E" if character > "\u2000" and unicodedata.category(character) in ("So", "Sk") else "."


def lettered(value: object, command: bool = False) -> Markup:
    """For an element's content. Values are drawn from left to right in the order that they have.

    A browser would draw `('אבי', 'דנה', 5, 9000)` backwards, so each right-to-left phrase is isolated from what is
    around it. In a `command` a space parts two values and every odd character counts: each word is isolated, and
    nothing is taken for ordinary spelling.
    """
    text = "" if value is None else str(value)
    if text.isascii() and text.isprintable():
        return escape(text)
    pieces, done = [], 0
    for found in (_IN_COMMAND if command else _IN_TEXT).finditer("".join(map(_class_of, text))):
        pieces += [str(escape(text[done : found.start()])), _drawn(found.lastgroup, text[found.start() : found.end()])]
        done = found.end()
    return Markup("".join(pieces)) + text[done:]


def _drawn(kind: str | None, text: str) -> str:
    match kind:
        case "isolated":
            return f"<bdi>{text}</bdi>"
        case "spelling":
            return text
        case "space":
            return f'<i class="space">{text}</i>'
        case "quiet":
            return f'<i class="quiet">U+{ord(text):04X}</i>'
    return mark(text)


def mark(invisible: str) -> str:
    return _LAYOUT.get(invisible) or f"<mark>U+{ord(invisible):04X}</mark>"
