"""The life of the module: what is set up once, and the start and end of each evaluation."""

from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.runtime.instructions import put_wide, put_word, set_steps, wide, word
from kernos.policy.wasm.runtime.memory import allocate, body, fail, kind, size
from kernos.policy.wasm.runtime.numerals import SMALL_COUNT, spell_integer, whole
from kernos.policy.wasm.runtime.reading import read_json
from kernos.policy.wasm.runtime.values import check_conflicts, equal, item, settle_all
from kernos.policy.wasm.runtime.writing import json_marshal


def read_document() -> int:
    return read_json(allocate(word(at.DOCUMENT_SIZE) + 1), word(at.DOCUMENT_SIZE))


def set_up() -> None:
    """The document is `[constants, rules by path, data]`."""
    put_word(at.NULL, at.KIND_NULL)
    put_word(at.FALSE, at.BOOLEAN)
    put_word(at.TRUE, at.BOOLEAN)
    parts = read_document()
    put_word(at.SMALL, allocate(SMALL_COUNT * 4))
    for amount in range(SMALL_COUNT):
        put_word(word(at.SMALL) + amount * 4, spell_integer(amount))
    settle_all(item(parts, 1), False)
    settle_all(item(parts, 2), True)
    put_word(at.CONSTANTS, body(item(parts, 0)))
    put_word(at.RULES, item(parts, 1))
    put_word(at.DATA, item(parts, 2))
    put_wide(at.GENERATION, at.FOR_EVER)


def begin() -> int:
    """Forget the last evaluation, and give `input`."""
    set_steps(at.STEPS_BETWEEN_CLOCKS)
    put_word(at.HEAP, word(at.FLOOR))
    put_word(at.UNCHECKED, 0)
    put_word(at.SITE, 0)
    put_wide(at.GENERATION, wide(at.GENERATION) + 1)
    return read_document()


def finish(result: int) -> None:
    check_conflicts()
    text = json_marshal(result or fail(at.UNDEFINED))
    put_word(at.ANSWER, body(text))
    put_word(at.ANSWER_SIZE, size(text))


def is_remembered(memo: int) -> bool:
    return wide(memo) >= wide(at.GENERATION)


def remember(memo: int, value: int) -> int:
    if word(at.UNCHECKED):
        check_conflicts()
    # What lasts must not change later, when an evaluation may be cut short.
    if value and wide(at.GENERATION) == at.FOR_EVER:
        settle_all(value, False)
    put_wide(memo, wide(at.GENERATION))
    put_wide(memo + 8, value)
    return value


def only_value(old: int, new: int, site: int) -> int:
    if old and not equal(old, new):
        put_word(at.SITE, site)
        fail(at.CONFLICT)
    return old or new


def rule_number(found: int) -> int:
    """From what a path leads to in RULES."""
    return whole(found) if found and kind(found) == at.NUMBER else 0
