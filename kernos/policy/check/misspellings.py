"""A constant or a field that is spelt almost as the data or the configuration spells it."""

import json
import re
from collections.abc import Iterable

from kernos.policy.check.shapes import MOST_OPTIONS
from kernos.policy.check.spelling import is_typo, near_miss
from kernos.policy.check.traces import Trace
from kernos.policy.check.values import CURRENCY, KEY_OF, METHOD, SQL_TABLES, SQL_TYPE, TOTALS, Value, unmarked

_MOST_CONSTANTS = 32
_NO_CURRENCIES = ("all", "any", "max", "min")
_SQL_TYPES = """select insert update delete merge truncate create alter drop begin commit rollback savepoint release
    analyze comment copy lock optimize pragma set show unlock vacuum"""
_USUAL = {
    SQL_TYPE: frozenset(_SQL_TYPES.split()),
    METHOD: frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "UNKNOWN"}),
}


def read_of(value: Value) -> str:
    """Its text, with any position in a list as `_`."""
    return re.sub(r"\[[^]]*\]", "[_]", value.text)


def check_parsed(value: Value, texts: Value, trace: Trace, *, is_prefix: bool) -> None:
    """Report a constant that a part of the call's SQL or request is never spelt as."""
    read = read_of(value)
    if not (read in _USUAL or read in SQL_TABLES):
        return
    words = _words(texts.options[:MOST_OPTIONS])
    for word in words:
        if read in SQL_TABLES:
            meant = word.removeprefix("sql:table:")
        else:
            meant = word if is_prefix or word in _USUAL[read] else near_miss(word, _USUAL[read]) or word
        if meant != word and meant not in words:
            fix = f"write {json.dumps(meant)[:80]}" + ", as tables have no `sql:table:` here" * (read in SQL_TABLES)
            trace.fault("impossible_value", f"{value.name} never matches {json.dumps(word)[:80]}", fix, [texts])


def check_constants(value: Value, texts: Value, trace: Trace) -> None:
    """Report a constant that this value was meant to equal, and does not."""
    if value.text in (CURRENCY, TOTALS):
        _check_currencies(value, texts, trace)
    elif trace.notes.general and not (texts.shape.stored or texts.shape.is_enum or texts.text.startswith(KEY_OF)):
        known = trace.notes.names.get(unmarked(value.text), ())
        for word in _words(texts.options[:_MOST_CONSTANTS]):
            if word not in known and (meant := near_miss(word, known)):
                message = f"{value.name} is compared with `{word}`, a name that the configuration lacks"
                trace.fault("impossible_value", message, f"did you mean `{meant}`?", [])
            elif value.shape.stored and (stored := _stored_as(word, value, texts)):
                message = f"{value.name} is {json.dumps(stored)} in the data, which does not match {json.dumps(word)}"
                trace.fault("impossible_value", message, "spell it alike in the rule and in every row", [])


def check_rows(rows: Value, name: str, trace: Trace) -> None:
    """Report a row that misspells a field of the other rows."""
    shape = rows.shape
    if not (trace.notes.general and shape.stored) or name in shape.required or len(shape.declared) > MOST_OPTIONS:
        return
    for other in _words(shape.declared):
        having = (
            [row for row in shape.options if isinstance(row, dict) and other in row] if is_typo(other, name) else []
        )
        if having and not any(name in row for row in having):
            message = f"{rows.name} has `{name}` in some rows and `{other}` in others"
            trace.fault("misspelt_field", message, "spell it alike in the rule and in every row", [])


def _stored_as(word: str, value: Value, texts: Value) -> str | None:
    others = [text for _, text in value.shape.hashed - texts.shape.hashed if isinstance(text, str)]
    if ("string", word) in value.shape.hashed:
        # Some row matches, so one that is a letter away may well be another name.
        return min((text for text in others if text.casefold() == word.casefold()), default=None)
    return min((text for text in others if is_typo(word, text)), default=None)


def _check_currencies(value: Value, texts: Value, trace: Trace) -> None:
    """A list or table may name currencies that no tool takes, and a table may have a row such as `default`."""
    codes, is_table = _words(value.options), texts.text.startswith(KEY_OF)
    is_single = texts.is_constant and not is_table
    for word in _words(texts.options[:MOST_OPTIONS]):
        name = f"{value.text} {word}"
        if word != word.upper():
            is_code = is_single or (re.fullmatch("[A-Za-z]{3}", word) and word not in _NO_CURRENCIES)
            if is_code and ("string", word.upper()) not in texts.shape.hashed:
                message = f"currencies are in upper case, so {value.name} never matches {json.dumps(word)[:80]}"
                trace.fault("impossible_value", message, f"write {json.dumps(word.upper())[:80]}", [texts])
        elif word in codes or (not codes and "string" in value.shape.types):
            trace.notes.cleared.add((trace.file, trace.line, name))
        elif not (is_table or texts.shape.stored):
            meant = near_miss(word, codes) or next((code for code in codes if sorted(code) == sorted(word)), None)
            if meant:
                message = f"{value.name} is never {json.dumps(word)}"
                trace.fault("impossible_value", message, f"did you mean `{meant}`?", [value], name)


def _words(options: Iterable[object]) -> list[str]:
    return sorted({option for option in options if isinstance(option, str)})
