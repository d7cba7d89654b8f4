"""Wasm's own instructions. The docstring of each is its text, with `{0}` for the first operand."""

# mypy: disable-error-code="empty-body"


def byte(address: int) -> int:
    """(i64.load8_u (i32.wrap_i64 {0}))"""


def word(address: int) -> int:
    """(i64.load32_u (i32.wrap_i64 {0}))"""


def wide(address: int) -> int:
    """(i64.load (i32.wrap_i64 {0}))"""


def put_byte(address: int, value: int) -> None:
    """(i64.store8 (i32.wrap_i64 {0}) {1})"""


def put_word(address: int, value: int) -> None:
    """(i64.store32 (i32.wrap_i64 {0}) {1})"""


def put_wide(address: int, value: int) -> None:
    """(i64.store (i32.wrap_i64 {0}) {1})"""


def move(target: int, source: int, length: int) -> None:
    """(memory.copy (i32.wrap_i64 {0}) (i32.wrap_i64 {1}) (i32.wrap_i64 {2}))"""


def trailing_zeros(bits: int) -> int:
    """(i64.ctz {0})"""


def grow(pages: int) -> int:
    """(i64.extend_i32_s (memory.grow (i32.wrap_i64 {0})))"""


def charge(steps: int) -> None:
    """(global.set $steps (i64.sub (global.get $steps) {0}))"""


def set_steps(steps: int) -> None:
    """(global.set $steps {0})"""


def call_host() -> None:
    """(call $host)"""


def trap() -> None:
    """(unreachable)"""
