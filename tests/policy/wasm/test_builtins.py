"""Each builtin gives the sidecar's value or fails where it fails. On a few odd operands, Wasm alone gives up."""

import random
from decimal import Decimal

import pytest

from kernos.errors import Refused
from kernos.policy.wasm.catalogue import HOSTED, NATIVE
from tests.support.twins import DOUBT, Twins, call_input, numbers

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
SPELT = ["3", "-3", "+5", "007", ".5", "5.", "1e3", "1E+2", "4.50", " 3", "3\n", "abc", "", "inf", "NaN", "1e400", "٣"]
FORMATS = ["%v", "%s is %d", "%d%%", "%.2f", "%f", "%q", "%v and %v", "é%s", "none", "%.0f"]
ODD_FORMATS = ["%5v|%-5s|%05d", "%08.3f", "%x", "%", "%[1]v", "%+d"]
PATTERNS = [
    *["^a", "b$", "^[a-z]+$", "(?i)É", "(?i)^s", r"\d{2,}", r"\w\b", r"^\S+$", "a.b", "(?s)a.b", "(?m)^b", "^.$", ""],
    *[r"\pL\PL", "[[:upper:]]", "(a|b)*c", "(?P<n>a)", r"\x00", r"\Qa\E", r"a\z", "[^a]", "😀"],
    *["(", "a{1001}", r"\1", "(?=a)", "a**", "[b-a]", r"\Z", r"\8", "(?P<n>a)(?P<n>b)", "(a{50}){50}", r"\p{Nope}"],
]
ADDRESSES = [
    *["10.0.0.0/8", "10.1.2.3/16", "10.1.2.3", "11.0.0.1", "0.0.0.0/0", "::1", "::/0", "fd00::/8", "fd00::1"],
    *["::ffff:10.1.2.3", "::ffff:10.0.0.0/104", "010.0.0.1", "10.0.0.0/33", "10.0.0.0/08", "host", "fe80::1%eth0"],
]
DATES = [
    *["2027-01-02T09:00:00Z", "2027-01-02T09:00:00.1234567891+05:30", "1969-12-31T23:59:59.5Z", "2027-01-02"],
    *["2027-02-30T00:00:00Z", "2027-01-02T24:00:00Z", "2027-01-02T23:59:60Z", "2300-01-01T00:00:00Z"],
]
NANOSECONDS = [0, -1, 1_800_000_000 * 10**9, 1_815_000_000_999_999_999, 2**63, Decimal("1.5"), Decimal("1.8e18")]

# The kinds of operands: text, number, integer, array, set, list (array or set), object, anything; and see `Draw`.
CALLS = {
    **dict.fromkeys(["contains", "startswith", "endswith", "indexof", "indexof_n", "split", "strings.count"], "tt"),
    **dict.fromkeys(["trim", "trim_left", "trim_right", "trim_prefix", "trim_suffix"], "tt"),
    **dict.fromkeys(["lower", "upper", "trim_space", "strings.reverse"], "t"),
    **dict.fromkeys(["equal", "neq", "lt", "lte", "gt", "gte"], "xx nn tt"),
    **dict.fromkeys(["plus", "mul", "div", "rem"], "nn"),
    **dict.fromkeys(["abs", "floor", "ceil", "round"], "n"),
    **dict.fromkeys([f"is_{kind}" for kind in ("null", "boolean", "number", "string", "array", "object", "set")], "x"),
    **dict.fromkeys(["type_name", "count", "json.marshal", "walk", "internal.template_string"], "x"),
    **dict.fromkeys(["strings.any_prefix_match", "strings.any_suffix_match"], "tt TT tT"),
    **dict.fromkeys(["object.filter", "object.remove"], "oT oo"),
    **dict.fromkeys(["time.clock", "time.date", "time.weekday"], "M"),
    **dict.fromkeys(["max", "min", "sort"], "l N T"),
    **dict.fromkeys(["sum", "product"], "N"),
    **dict.fromkeys(["and", "or"], "ss"),
    **dict.fromkeys(["union", "intersection"], "S"),
    "minus": "nn ss",
    "concat": "tT",
    "replace": "tut",
    "strings.replace_n": "Rt",
    "substring": "tii",
    "format_int": "nB",
    "to_number": "P x",
    "sprintf": "Fa",
    "regex.match": "Xt",
    "glob.match": "GLt",
    "array.concat": "aa",
    "array.reverse": "a",
    "array.slice": "aii",
    "numbers.range": "ii",
    "object.get": "otx oKx",
    "object.keys": "o",
    "object.union": "oo",
    "internal.member_2": "xl tT nN xo",
    "internal.member_3": "ixa tto",
    "net.cidr_contains": "AA",
    "time.parse_rfc3339_ns": "D",
}
SPELLINGS = {
    "walk": "[[path, value] | walk(a, [path, value])]",
    "internal.template_string": '$"<{a}|{input.missing}|{1.50}|{true}>"',
    "contains": "contains(a, b)",
}
# JSON has no sets, so {"set": [...]} stands for one.
RULES = """
members(value) := {member | some member in value.set} if is_array(value.set) else := value
operand(value) := {members(member) | some member in value.set} if is_array(value.set) else := value
deny contains {"reason": "seen", "detail": sprintf("%%v", [[result |
    a := operand(input.call.args.a); b := operand(input.call.args.b); c := operand(input.call.args.c)
    result := %s
]])}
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
            "S": lambda: {"set": [{"set": self.some("t")} for _ in range(self.randrange(4))]},
            "R": lambda: {self.choice(TEXTS[not self.odd : 17]): value for value in self.some("t")},
            "K": lambda: [self.choice(["", "a", "b", 0, 1, *["0", Decimal("1.0")] * self.odd]) for _ in self.some("b")],
            "B": lambda: self.choice([2, 8, 10, 16, 3]),
            "P": lambda: self.choice(SPELT + ["0x1p2", "1_0"] * self.odd),
            "F": lambda: self.choice(FORMATS + ODD_FORMATS * self.odd),
            "X": lambda: self.choice(PATTERNS + [r"\C", r"\B", r"\p{greek}", "(?P<é>a)"] * self.odd),
            "G": lambda: self.choice(
                ["*", "**", "a*", "*b", "a**b", "a*/*", "*é*", "a**a", *["?", "{a,b}"] * self.odd]
            ),
            "L": lambda: self.choice([None, [], ["/"], ["/", "\n"], ["ab"]]),
            "A": lambda: self.choice(ADDRESSES),
            "D": lambda: self.choice(DATES),
            "Z": lambda: self.choice(["", "UTC", "Europe/Paris", "Asia/Kolkata", "Nowhere/Land"]),
            "M": lambda: self.choice([(moment := self.choice(NANOSECONDS)), [moment], [moment, self.operand("Z")]]),
        }[kind]()

    def operands(self, name):
        values = [self.operand(kind) for kind in self.choice(CALLS[name].split())]
        return dict(zip("abc", [*values, 0, 0], strict=False))


def policies():
    calls = {name: f"{name}({', '.join('abc'[: len(kinds.split()[0])])})" for name, kinds in CALLS.items()}
    return {name: RULES % call for name, call in (calls | SPELLINGS).items()}


@pytest.fixture(scope="module")
def twins():
    with Twins(policies()) as twins:
        yield twins


def test_no_builtin_is_offered_untried():
    assert CALLS.keys() == NATIVE.keys() | HOSTED.keys()


@pytest.mark.parametrize("name", CALLS)
def test_a_builtin_agrees_with_the_sidecar(twins, name):
    draw, answered = Draw(name), 0
    for _ in range(30):
        document = call_input(name, **draw.operands(name))
        wasm, sidecar = twins.both(document)
        answered += not isinstance(wasm, Refused)
        if not isinstance(wasm, Refused) or not (isinstance(sidecar, Refused) or DOUBT in wasm.detail):
            assert wasm == sidecar, document["call"]["args"]
    assert answered >= 4


@pytest.mark.parametrize("name", CALLS)
def test_odd_operands_get_the_same_value_or_a_policy_error(twins, name):
    draw = Draw(name)
    draw.odd = True
    for _ in range(15):
        document = call_input(name, **draw.operands(name))
        wasm, sidecar = twins.both(document)
        assert wasm.reason == "policy_error" if isinstance(wasm, Refused) else wasm == sidecar, document["call"]["args"]


@pytest.mark.parametrize("name", ["equal", "lt", "plus", "minus", "mul", "div"])
def test_ordinary_amounts_are_never_in_doubt(twins, name):
    for left in ORDINARY:
        for right in numbers("3 0.1 4999.999999999999999 5000 1e21"):
            assert twins.agreed(call_input(name, a=left, b=right, c=0)).reason == "seen"


@pytest.mark.parametrize("name", ["lower", "upper"])
def test_every_letter_changes_case_as_in_the_sidecar(twins, name):
    letters = "".join(
        letter for letter in map(chr, range(0x110000)) if letter.isalpha() and letter.swapcase() != letter
    )
    assert twins.agreed(call_input(name, a=letters, b=0, c=0)).reason == "seen"


@pytest.mark.parametrize(("left", "right"), [("5000.0", "5"), ("10.0", "100.0"), ("1.10000000000000000010", "1.10")])
def test_numbers_that_opa_takes_for_equal_by_mistake_decide_nothing(twins, left, right):
    wasm, _ = twins.both(call_input("gt", a=Decimal(left), b=Decimal(right), c=0))
    assert wasm.reason == "policy_error"
    assert DOUBT in wasm.detail
