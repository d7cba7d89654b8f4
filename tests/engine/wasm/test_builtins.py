"""Each builtin gives the sidecar's value or error, and on ordinary operands it does so in Wasm."""

import random
import re
from decimal import Decimal

import pytest

from kernos.documents import to_json
from kernos.engine.wasm.doubt import NEW_LETTERS
from kernos.engine.wasm.printing import GUARDED, NEVER_FAIL
from tests.support.twins import Twins, call_input, numbers

ROUNDS = 40
TEXTS = [
    *["", "a", "b", "ab", "aab", "abab", "A", "aB/c", "/", " a\t", "a\x00b", "\x00", "a\nb", '"\\', "<&>\x7f\x1f\b\f"],
    *[
        "é",
        "aéb",
        "Éé",
        "e\u0301",
        "ßẞİıſǅ",
        "ΟΔΟΣ",
        "😀a",
        "\u2028\u2029",
        "\xa0a\u3000",
        "\x1ca\x85",
        "\ufffd",
        "\uffee",
    ],
    *["abcdefgh", "abcdefghi", "abcdefghj", "abcdefgh\x00", "0123456789abcdefghij" * 2, "@AZ[`az{"],
]
ORDINARY = numbers(
    "0 1 -1 2 3 7 10 255 256 5000 -5000 4999.99 0.1 0.2 2.5 -2.5 1.25 1.50 1234567.5 2147483648 1800000000 "
    "4999.999999999999999 5000.000000000000001 9007199254740993 999999999999999999"
)
ODD = numbers(
    "5 5000.0 10.0 1.0 0.0 -0 -0.5 1e3 1e400 1e-400 9223372036854775807 9223372036854775808 -9223372036854775808 "
    "18446744073709551617 1000000000000000000 1.10000000000000000010 1.10 0.99999999999999999999 9007199254740992.0 "
    "12.0 1e21 1e-7 123456789012345678901234"
)
SPELT = [
    "3",
    "-3",
    "30.0",
    "0.10",
    "-0",
    "12345678.25",
    "+5",
    "007",
    ".5",
    "5.",
    "1e3",
    "1E+2",
    "4.50",
    " 3",
    "3\n",
    "abc",
    "",
    "inf",
    "NaN",
    "1e400",
    "٣",
]
PATTERNS = [
    *["^a", "b$", "^[a-z]+$", "(?i)^s", r"\d{2,}", r"\w\b", r"^\S+$", "a.b", "(?s)a.b", "(?m)^b", "^.$", "", "é+"],
    *["[[:upper:]]", "(a|b)*c", r"a\z", "[^a]", "😀", r"\\", "(?i)[^k]$"],
]
BAD_PATTERNS = ["(", "a{1001}", "a**", "[b-a]", "(a{50}){50}"]

# The kinds of operands: text, number, integer, array, set, list (array or set), object, anything; and see `Draw`.
CALLS = {
    **dict.fromkeys(["contains", "startswith", "endswith", "indexof", "split"], "tt"),
    **dict.fromkeys(["trim", "trim_left", "trim_right", "trim_prefix", "trim_suffix"], "tt"),
    **dict.fromkeys(["lower", "upper", "trim_space"], "t"),
    **dict.fromkeys(["equal", "neq", "lt", "lte", "gt", "gte"], "xx nn tt"),
    **dict.fromkeys(["plus", "mul", "div", "rem"], "nn ii ee"),
    **dict.fromkeys(["abs", "floor", "ceil", "round"], "n e"),
    **dict.fromkeys([f"is_{kind}" for kind in ("null", "boolean", "number", "string", "array", "object", "set")], "x"),
    **dict.fromkeys(["type_name", "count"], "x"),
    **dict.fromkeys(["max", "min", "sort"], "l N T"),
    **dict.fromkeys(["and", "or"], "ss"),
    "sum": "N",
    "minus": "nn ee ss",
    "concat": "tT",
    "replace": "tut",
    "substring": "tii",
    "to_number": "P x",
    "array.concat": "aa",
    "array.reverse": "a",
    "array.slice": "aii",
    "numbers.range": "ii",
    "object.get": "otx oKx",
    "object.keys": "o",
    "object.union": "oo",
    "internal.member_2": "xl tT nN xo",
    "internal.member_3": "ixa tto",
}
WRITTEN = {
    **{f"pattern-{n}": f"regex.match(`{pattern}`, a)" for n, pattern in enumerate(PATTERNS + BAD_PATTERNS)},
    "member": "[a in {x | some x in b}, count({x | some x in b} | {a})]",
}
# JSON has no sets, so {"set": [...]} stands for one.
RULES = """
members(value) := {member | some member in value.set} if is_array(value.set) else := value
operand(value) := {members(member) | some member in value.set} if is_array(value.set) else := value
seen := [result |
    a := operand(input.call.args.a); b := operand(input.call.args.b); c := operand(input.call.args.c)
    result := %s
]
"""


class Draw(random.Random):
    odd = False

    def some(self, kind, depth=0, most=4):
        return [self.operand(kind, depth + 1) for _ in range(self.randrange(20 if self.random() < 0.1 else most))]

    def number(self):
        if self.random() < 0.3:
            return Decimal(self.randrange(-(10**9), 10**9) * 10 + 1).scaleb(-self.randrange(7)) + 3
        return self.choice(ORDINARY + ODD * self.odd)

    def listed(self, values):
        return self.choice([values, {"set": values}])

    def operand(self, kind, depth=0):
        if self.odd and self.random() < 0.1:
            kind = "x"
        if kind == "x":
            kind = self.choice("tnb" if depth > 1 else "ttnnbaos")
        return {
            "t": lambda: self.choice(TEXTS[: self.choice([6, None])]),
            "u": lambda: self.choice(TEXTS[not self.odd : self.choice([6, None])]),
            "n": self.number,
            "i": lambda: self.choice([-1, 0, 1, 2, 3, 9, *numbers("1.0 1.5 -0") * self.odd]),
            "b": lambda: self.choice([True, False, None if self.odd or not depth else True]),
            "a": lambda: self.some("x", depth),
            "s": lambda: {"set": self.some("x", depth)},
            "l": lambda: self.listed(self.some("x", depth)),
            "o": lambda: {self.choice(TEXTS[: self.choice([4, None])]): value for value in self.some("x", depth)},
            "T": lambda: self.listed(self.some("t")),
            "N": lambda: self.listed(self.some("n" if self.odd else self.choice("ni"))),
            "K": lambda: [self.choice(["", "a", "b", 0, 1, *["0", Decimal("1.0")] * self.odd]) for _ in self.some("b")],
            "e": lambda: Decimal(self.randrange(-(10**5), 10**7)) / self.choice([1, 1, 2, 4, 256]),
            "P": lambda: self.choice(SPELT + ["0x1p2", "1_0"] * self.odd),
        }[kind]()

    def operands(self, name):
        values = [self.operand(kind) for kind in self.choice(CALLS[name].split())]
        return dict(zip("abc", [*values, 0, 0], strict=False))


def policies():
    calls = {name: f"{name}({', '.join('abc'[: len(kinds.split()[0])])})" for name, kinds in CALLS.items()}
    return {name: RULES % call for name, call in (calls | WRITTEN).items()}


@pytest.fixture(scope="module")
def twins():
    with Twins(policies()) as twins:
        yield twins


def in_wasm(twins, name, a, b=0, c=0):
    return twins.in_wasm(call_input(name, a=a, b=b, c=c))


def test_no_builtin_is_offered_untried():
    offered = [*GUARDED, *NEVER_FAIL]
    assert {name.replace(".", "_") for name in offered} == {name.replace(".", "_") for name in [*CALLS, "regex.match"]}


@pytest.mark.parametrize("name", CALLS)
def test_a_builtin_gives_the_sidecars_value_or_error(twins, name):
    draw = Draw(name)
    assert sum(in_wasm(twins, name, **draw.operands(name)) for _ in range(ROUNDS)) >= ROUNDS / 8
    draw.odd = True
    for _ in range(ROUNDS // 2):
        in_wasm(twins, name, **draw.operands(name))


@pytest.mark.parametrize("name", ["equal", "lt"])
def test_ordinary_amounts_compare_alike(twins, name):
    assert all(in_wasm(twins, name, a, b) for a in ORDINARY for b in numbers("3 0.1 4999.999999999999999 5000"))


def test_a_number_is_itself_however_it_is_spelt(twins):
    spellings = [b"1e3", b"1000", b"1E-7", b"0.0000001", b"1", b"18446744073709551617", b"-0", b"0", b"1e21", b"1.50"]
    for a in spellings:
        for b in [*spellings, b"1.5", b"1" + b"0" * 21]:
            document = to_json(call_input("member", a="@", b=["#"], c='1e3 "-0'))
            assert twins.agreed(document.replace(b'"@"', a).replace(b'"#"', b)).reason == "seen"


@pytest.mark.parametrize("pattern", PATTERNS + BAD_PATTERNS)
def test_a_pattern_matches_alike_or_fails_alike(twins, pattern):
    name = f"pattern-{(PATTERNS + BAD_PATTERNS).index(pattern)}"
    assert {in_wasm(twins, name, text) for text in TEXTS} == {pattern in PATTERNS}
    assert not in_wasm(twins, name, 7)


@pytest.mark.parametrize("name", ["lower", "upper"])
def test_every_letter_changes_case_as_in_the_sidecar(twins, name):
    letters = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))
    assert in_wasm(twins, name, re.sub(NEW_LETTERS, "", letters))
    assert not in_wasm(twins, name, "\u2c2f")


@pytest.mark.parametrize(("left", "right"), [("5000.0", "5"), ("10.0", "100.0"), ("1.5e300", "1.5e3")])
def test_numbers_that_opa_takes_for_equal_by_mistake_go_to_the_sidecar(twins, left, right):
    assert not in_wasm(twins, "gt", Decimal(left), Decimal(right))
