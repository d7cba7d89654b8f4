"""A statement without its literals, so that calls which differ only in values share one parse.

The shape has the reach of the text, in every dialect, because:

1. Only plain text has a shape. With no backslash, dollar quote, or unusual comment or quoted name, each `'` opens
   or closes a string for every engine in every mode, so text and shape are the same tokens but for literals' values.
2. No walk reads a literal's value, except where it stands for a name. In a shape such a name is `BLANK` or a
   number, which every walk refuses, and then the text itself is parsed.
"""

import re

# Two characters, because PostgreSQL's UESCAPE would take one as its escape character.
BLANK = "\x01\x01"

_PLAIN = re.compile(
    r"""(?: [\w \t\r\n,.()=<>!*+;:?%|&^~@']++ | -(?!-) | /(?!\*) | \$\d | "\w+" | `\w+` | \[\w*\]
          | --[ ][^'\r\n]*+(?:\r?\n|\Z) | /\*[^'*/!]*+\*/ )*+""",
    re.ASCII | re.VERBOSE,
)
_NUMBER = re.compile(r"\d(?<=[\s(,=<>+*/-]\d)\d*+(?:\.\d++)?+(?![^\s,);:])", re.ASCII)


def shape(text: str) -> str | None:
    """The text with each string blanked and each plain number made 1, or None if it is not plain."""
    pieces = text.split("'")
    code = "''".join(pieces[::2])
    if len(pieces) % 2 == 0 or "\\" in text or not _PLAIN.fullmatch(code):
        return None
    if "%" in code and code.count("%") != text.count("%"):
        # A driver that fills in %s does so inside strings too.
        return None
    return _NUMBER.sub("1", code).replace("''", f"'{BLANK}'")
