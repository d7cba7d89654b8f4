"""Each builtin gives the sidecar's value or fails where it fails. On some operands, Wasm alone gives up."""

import random
import re
from decimal import Decimal

import pytest

from kernos.documents import to_json
from kernos.engine.wasm.guards import GUARDS, NEVER_FAIL, NEW_LETTERS
from kernos.errors import Refused
from tests.support.twins import SHOW, Twins, call_input, numbers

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
    "0 1 -1 2 3 7 10 255 256 5000 -5000 4999.99 0.1 0.2 2.5 -2.5 1.25 12.0 1.50 1234567.5 2147483648 1800000000 "
    "4999.999999999999999 5000.000000000000001 9007199254740993 999999999999999999 1e21 1e-7 123456789012345678901234"
)
ODD = numbers(
    "5 5000.0 10.0 1.0 0.0 -0 -0.5 1e3 1e400 1e-400 9223372036854775807 9223372036854775808 -9223372036854775808 "
    "18446744073709551617 1000000000000000000 1.10000000000000000010 1.10 0.99999999999999999999 9007199254740992.0"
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
FORMATS = ["%v", "%s is %d", "%d%%", "%v and %v", "é%s", "none"]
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
COMPARED = {f"compared-{name}": f"[{name}(a, b) < c, c <= {name}(a, b)]" for name in ("plus", "minus", "mul", "div")}
WRITTEN = {
    **COMPARED,
    "nested": "(a * 1.2 - b) / 4 + a >= c",
    **{f"format-{n}": f'sprintf("{form}", a)' for n, form in enumerate(FORMATS)},
    **{f"pattern-{n}": f"regex.match(`{pattern}`, a)" for n, pattern in enumerate(PATTERNS + BAD_PATTERNS)},
    "member": "[a in {x | some x in b}, count({x | some x in b} | {a})]",
}
# JSON has no sets, so {"set": [...]} stands for one.
RULES = """
members(value) := {member | some member in value.set} if is_array(value.set) else := value
operand(value) := {members(member) | some member in value.set} if is_array(value.set) else := value
deny contains {"reason": "seen", "detail": data.show.text([result |
    a := operand(input.call.args.a); b := operand(input.call.args.b); c := operand(input.call.args.c)
    result := %s
])}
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
    with Twins(policies(), library=SHOW) as twins:
        yield twins


def answered(twins, name, a, b=0, c=0):
    return not isinstance(twins.no_looser(call_input(name, a=a, b=b, c=c)), Refused)


def test_no_builtin_is_offered_untried():
    assert {*CALLS, "sprintf", "regex.match", "assign", "eq"} == GUARDS.keys() | NEVER_FAIL


@pytest.mark.parametrize("name", CALLS)
def test_a_builtin_gives_the_sidecars_value_or_a_policy_error(twins, name):
    draw = Draw(name)
    assert sum(answered(twins, name, **draw.operands(name)) for _ in range(ROUNDS)) >= ROUNDS / 8
    draw.odd = True
    for _ in range(ROUNDS // 2):
        answered(twins, name, **draw.operands(name))


@pytest.mark.parametrize("name", COMPARED)
def test_arithmetic_that_is_only_compared_takes_any_amounts_but_a_tie(twins, name):
    draw = Draw(name)
    for _ in range(ROUNDS):
        a, b, c = (Decimal(draw.randrange(10**6) * 10 + 1) / 100 for _ in range(3))
        assert answered(twins, name, a, b, c)
        for tie in (a + b, a - b, a * b):
            answered(twins, name, a, b, tie)


def test_rounding_in_a_longer_sum_never_turns_a_comparison(twins):
    draw = Draw("nested")
    for _ in range(ROUNDS):
        a, b = draw.number(), draw.number()
        tie = ((a * Decimal("1.2") - b) / 4 + a).normalize()
        assert answered(twins, "nested", a, b, int(abs(a) + abs(b)) * 3 + 1)
        answered(twins, "nested", a, b, tie)


@pytest.mark.parametrize("name", ["equal", "lt"])
def test_ordinary_amounts_compare_alike(twins, name):
    assert all(answered(twins, name, a, b) for a in ORDINARY for b in numbers("3 0.1 4999.999999999999999 5000 1e21"))


def test_a_number_is_itself_however_it_is_spelt(twins):
    spellings = [b"1e3", b"1000", b"1E-7", b"0.0000001", b"1", b"18446744073709551617", b"-0", b"0", b"1e21", b"1.50"]
    for a in spellings:
        for b in [*spellings, b"1.5", b"1" + b"0" * 21]:
            document = to_json(call_input("member", a="@", b=["#"], c='1e3 "-0'))
            assert twins.agreed(document.replace(b'"@"', a).replace(b'"#"', b)).reason == "seen"


@pytest.mark.parametrize("number", range(len(FORMATS)))
def test_sprintf_writes_what_the_sidecar_writes(twins, number):
    draw = Draw(number)
    lists = [[], ["é", 3], [7], *([draw.operand("x") for _ in range(draw.choice([1, 1, 2]))] for _ in range(ROUNDS))]
    assert sum(answered(twins, f"format-{number}", operands) for operands in lists)


def test_sprintf_takes_any_text_and_everyday_amounts(twins):
    values = [*TEXTS, *numbers("0 -3 5000 4999.99 1.50 0.0001 0.00001 1234567.5"), None, ["a", 1], {"b": 1, "a": []}]
    assert all(answered(twins, "format-0", [value]) for value in values)


@pytest.mark.parametrize("pattern", PATTERNS + BAD_PATTERNS)
def test_a_pattern_matches_alike_or_fails_alike(twins, pattern):
    name = f"pattern-{(PATTERNS + BAD_PATTERNS).index(pattern)}"
    assert {answered(twins, name, text) for text in TEXTS} == {pattern in PATTERNS}
    assert not answered(twins, name, 7)


@pytest.mark.parametrize("name", ["lower", "upper"])
def test_every_letter_changes_case_as_in_the_sidecar_or_fails(twins, name):
    letters = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))
    assert answered(twins, name, re.sub(NEW_LETTERS, "", letters))
    assert not answered(twins, name, "\u2c2f")


@pytest.mark.parametrize(("left", "right"), [("5000.0", "5"), ("10.0", "100.0"), ("1.5e300", "1.5e3")])
def test_numbers_that_opa_takes_for_equal_by_mistake_decide_nothing(twins, left, right):
    assert not answered(twins, "gt", Decimal(left), Decimal(right))
