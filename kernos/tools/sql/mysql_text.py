"""MySQL text, cut into tokens as the server cuts it and respelt so that a general parser cannot misread it.

Comments go, literals are emptied, and each name becomes a numbered one in backticks. So only MySQL's own keywords
reach the parser, and the walk can tell that no name was lost on the way.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sqlglot.dialects.mysql import MySQL

from kernos.tools.deriver import Underivable
from kernos.tools.sql.harmless import MYSQL
from kernos.tools.sql.walk import FORMAT_PLACEHOLDER, check_not_filled_in, unparsable, unsupported, words

PREFIX = "kernos_name_"
RESERVED = frozenset(MySQL.Generator.RESERVED_KEYWORDS)

# Keywords that are not reserved, so may also be names. Only the first set is syntax before a parenthesis.
_OWN_ARGUMENTS = words("""
    against any bit cast char columns convert datetime enum extract group_concat interval json_table json_value mod
    nchar nvarchar position some substr substring text time timestamp trim value year
""")
KEYWORDS = (
    RESERVED
    | _OWN_ARGUMENTS
    | words("""
    action after always auto_increment bool boolean btree comment current date day duplicate empty end engine
    error escape expansion first following hash hour json language locked member microsecond minute mode modify month
    nested no nowait offset ordinality path preceding quarter query rollup row_format second serial share
    quick signed skip sounds sql_buffer_result sql_cache sql_no_cache temporary unbounded unknown view week
""")
)
DEFINITION_KEYWORDS = KEYWORDS | {"charset"}
# Options that have no bearing on reach are left out.
_VERB_OPTIONS = {
    "select": words("""
        all distinct distinctrow high_priority sql_big_result sql_buffer_result sql_cache sql_calc_found_rows
        sql_no_cache sql_small_result straight_join
    """),
    "delete": words("ignore low_priority quick"),
    **dict.fromkeys(["insert", "replace", "update"], words("delayed high_priority ignore low_priority")),
}

_WORD = r"[0-9A-Za-z_$\x80-\U0010ffff]"
# In every mode, a string after one of these is an alias if it is anything.
_BEFORE_ALIAS = re.compile(rf"as|end|null|1|\)|`{PREFIX}\d+`", re.IGNORECASE)
_HINT_HAZARD = re.compile(r"""set_var|resource_group|['"`]""", re.IGNORECASE)


def _lexer(escapes_in: str) -> re.Pattern[str]:
    strings = "|".join(
        rf"{q}(?:[^{q}\\]++|\\.|{q}{q})*+{q}" if q in escapes_in else f"(?:{q}[^{q}]*+{q})++" for q in "'\""
    )
    return re.compile(
        rf"""[ \t\n\r\f\v]++
        | (?P<comment>(?:\#|--(?=[\x00-\x20\x7f]|\Z))[^\n]*+|/\*.*?\*/)
        | (?P<string>(?:[nNxXbB]|_(?:utf8|utf8mb3|utf8mb4|latin1|ascii|binary)\ *)?(?:{strings}))
        | (?P<quoted>(?:`[^`]*+`)++)
        | (?P<member>(?:(?<={_WORD})\.|\.(?![0-9])){_WORD}++)
        | (?P<number>(?>0x[0-9a-fA-F]++|0b[01]++|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)(?!{_WORD}))
        | (?P<unclear>[0-9]++(?:\.|[eE][+-]?[0-9])|\.[0-9]|\$|:=|/\*.*)
        | (?P<word>{_WORD}++)
        | (?P<format>{FORMAT_PLACEHOLDER}(?!{_WORD}))
        | (?P<value>\?|:[A-Za-z_]{_WORD}*+|@@?(?:{_WORD}|\.)++)
        | (?P<broken>(?:['"`]|\\(?!N)).*)
        | (?P<sign><=>|->>|->|<<|>>|<=|>=|<>|!=|&&|\|\||%%|[-+*/%=<>!~^&|(),.;])
        | (?P<other>.)""",
        re.VERBOSE | re.DOTALL,
    )


# A backslash escapes in both kinds of quotes by default, not in double ones under ANSI_QUOTES, and in neither under
# NO_BACKSLASH_ESCAPES.
_DEFAULT, *_OTHER_MODES = (_lexer(quotes) for quotes in ("'\"", "'", ""))


class Name(NamedTuple):
    text: str
    bare: bool


class Statement(NamedTuple):
    tokens: list[re.Match[str]]

    def words(self) -> str:
        """The statement in lower case, with one space between tokens and none inside them."""
        return " ".join(token[0].replace(" ", "_") for token in self.tokens).lower()

    def after(self, opening: str) -> "Statement":
        """What follows the words that it opens with, each of which ends in a space."""
        return Statement(self.tokens[opening.count(" ") :])

    def respelt(self, keywords: frozenset[str]) -> tuple[str, list[Name]]:
        spelling: list[str] = []
        names: list[Name] = []
        for token, following in zip(self.tokens, [*self.tokens[1:], None], strict=False):
            kind, text = token.lastgroup, token[0]
            if kind == "word" and text.lower() in keywords and _is_keyword(token, following):
                if text.lower() not in _VERB_OPTIONS.get(spelling[-1].lower() if spelling else "", ()):
                    # It keeps its case unless reserved, for it may yet turn out to be a table's name.
                    spelling.append(text.lower() if text.lower() in RESERVED else text)
            elif kind in ("word", "member", "quoted"):
                spelling += [".", f"`{PREFIX}{len(names)}`"] if kind == "member" else [f"`{PREFIX}{len(names)}`"]
                inner = text[1:-1].replace("``", "`") if kind == "quoted" else text.removeprefix(".")
                names.append(Name(inner, kind == "word"))
            elif kind == "string" and text[0] in "'\"" and spelling and _BEFORE_ALIAS.fullmatch(spelling[-1]):
                spelling.append(f"`{PREFIX}{len(names)}`")
                names.append(Name(text[1:-1].replace(text[0] * 2, text[0]), bare=False))
            else:
                spelling.append(_BLANKS.get(kind) or text.replace("%%", "%"))
        return " ".join(spelling), names


_BLANKS: dict[str | None, str] = {"string": "''", "number": "1", "format": "?", "value": "?"}


def _is_keyword(token: re.Match[str], following: re.Match[str] | None) -> bool:
    word = token[0].lower()
    if not token[0].isascii() or (following and following.lastgroup == "member" and following.start() == token.end()):
        return False
    if following and following[0] == "(":
        return word in _OWN_ARGUMENTS or (word in RESERVED and word not in MYSQL)
    return True


def statements(text: str) -> Iterator[Statement]:
    tokens = list(_DEFAULT.finditer(text))
    _check(text, tokens)
    if "\\" in text:
        _check_other_modes(text, tokens)
    current: list[re.Match[str]] = []
    for token in tokens:
        if token[0] == ";":
            if current:
                yield Statement(current)
            current = []
        elif token.lastgroup not in (None, "comment"):
            current.append(token)
    if current:
        yield Statement(current)


def _check(text: str, tokens: list[re.Match[str]]) -> None:
    filled_in = any(token.lastgroup == "format" for token in tokens)
    for token in tokens:
        kind, written = token.lastgroup, token[0]
        if written == ":=":
            raise unsupported("setting a variable")
        if kind in ("unclear", "broken", "other"):
            raise unparsable("MySQL", text, token.start())
        if written.startswith(("/*!", "/*M!")):
            raise unsupported("an executable comment")
        if written.startswith("/*+") and _HINT_HAZARD.search(written):
            raise unsupported("a hint that holds quotes or changes a setting")
        if filled_in and kind in ("string", "quoted", "comment"):
            check_not_filled_in(written)


def _check_other_modes(text: str, tokens: list[re.Match[str]]) -> None:
    """In every other mode the server must see the same tokens, or reject the first statement that differs."""
    usual = {token.span() for token in tokens}
    for lexer in _OTHER_MODES:
        differs = False
        for token in lexer.finditer(text):
            if token.lastgroup == "broken":
                differs = False
                break
            differs = differs or token.span() not in usual
            if differs and (token[0] == ";" or token[0].startswith(("/*!", "/*M!"))):
                break
        if differs:
            raise Underivable("where a string in the SQL ends depends on sql_mode; write a quote as '' and not \\'")
