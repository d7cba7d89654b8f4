"""What must be settled before PostgreSQL's parser sees a text: driver placeholders, and trees that would explode."""

import re
from collections.abc import Iterator

from kernos.errors import Refused
from kernos.tools.sql.walk import FORMAT_PLACEHOLDER, MAX_BYTES, check_not_filled_in

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_ESCAPED = r"'(?:[^'\\]++|\\.|'')*+'?"
_NEXT_LINE = r"(?:[ \t\f\v]|--[^\n\r]*+)*+[\n\r](?:[ \t\f\v\n\r]|--[^\n\r]*+)*+"
_TOKEN = re.compile(
    rf"""[eE]{_ESCAPED}(?:{_NEXT_LINE}{_ESCAPED})*+ | '[^']*+'? | "[^"]*+"? | --[^\n\r]*+ | (?P<comment>/\*)
    | (?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$).*?(?:(?P=tag)|\Z) | (?P<word>[{_LETTER}][{_LETTER}0-9$]*+)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_FORMAT = re.compile(rf"%%|(?P<before_list>\b(?i:in|values)\s++)?{FORMAT_PLACEHOLDER}(?![\w$])")
_OTHER_STYLES = (re.compile(r"(?<![\w\]):]):[A-Za-z_]\w*"), re.compile(r"\?(?![|&?])"))
_SET = re.compile("set", re.IGNORECASE)
_PUNCTUATION = re.compile(r"(?P<targets>(?:set|,)\s*+\()|\)\s*+=|[()\[\],;]", re.IGNORECASE)


def readings(text: str) -> Iterator[str]:
    """The text as the server might get it from a driver, likeliest first. A value in place of a placeholder adds no
    table or function, so the first reading that parses has the reach of any other."""
    if "%" in text and _FORMAT.search(text):
        pieces = split_text(text)
        filled = _fill(pieces, _FORMAT)
        if filled != text:
            for quoted in pieces[1::2]:
                check_not_filled_in(quoted)
            yield filled
    yield text
    # `?` is also an operator and `:` also slices arrays, so these come only after the text itself has failed.
    pieces = split_text(text)
    for style in _OTHER_STYLES:
        if (filled := _fill(pieces, style)) != text:
            yield filled


def check_growth(text: str) -> None:
    """The parser copies the right side of `SET (a, b) = ...` for each column, so a short text can fill all memory."""
    if "(" not in text or not _SET.search(text):
        return
    # A string or name is copied too, so it keeps its length. A comment is not.
    code = "".join(
        piece if position % 2 == 0 else " " if piece[0] in "-/" else "_" * len(piece)
        for position, piece in enumerate(split_text(text))
    )
    size, done, copies = 0, 0, 1
    # For each open bracket: the copies made of it, whether it may list columns to set, and how many.
    brackets = [[1, False, 1]]
    for mark in _PUNCTUATION.finditer(code + ";"):
        size, done = size + copies * (mark.end() - done), mark.end()
        if size > 2 * MAX_BYTES:
            raise Refused("request_too_large", "the SQL assigns too many columns at once; set them one by one")
        if mark[0][0] in ",;":
            copies = brackets[-1][0]
            brackets[-1][2] += 1
        if mark[0][-1] in "([":
            brackets.append([copies, bool(mark["targets"]), 1])
        elif mark[0][0] in ")]" and len(brackets) > 1:
            copies, targets, width = brackets.pop()
            if targets and mark[0][-1] == "=":
                copies *= width


def _fill(pieces: list[str], style: re.Pattern[str]) -> str:
    filled = pieces.copy()
    filled[::2] = [style.sub(_parameter, code) for code in pieces[::2]]
    return "".join(filled)


def _parameter(found: re.Match[str]) -> str:
    if found.lastgroup == "before_list":
        return f"{found['before_list']}($1)"
    return "%%" if found[0] == "%%" else " $1 "


def split_text(text: str) -> list[str]:
    """Code at even positions; strings, quoted names and comments at odd ones."""
    pieces, start, position = [], 0, 0
    while token := _TOKEN.search(text, position):
        position = _comment_end(text, token.start()) if token["comment"] else token.end()
        if not token["word"]:
            pieces += [text[start : token.start()], text[token.start() : position]]
            start = position
    return [*pieces, text[start:]]


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(text)
