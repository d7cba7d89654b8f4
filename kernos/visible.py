"""Showing people text that a hostile model may have written."""

import re

# Unicode counts these as printable letters and marks, but they draw nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def is_invisible(character: str) -> bool:
    """Controls, direction changes, zero-width characters and every space but the plain one."""
    return not character.isprintable() or _BLANK.match(character) is not None


def visible(text: str) -> str:
    """The text with each such character written as its escape, such as `\\u202e`."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(ascii(character)[1:-1] if is_invisible(character) else character for character in text)
