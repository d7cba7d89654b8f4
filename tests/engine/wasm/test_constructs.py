"""Generated policies: whatever Wasm answers, the sidecar answers too."""

import random
from itertools import count

import pytest

from kernos.errors import Refused
from tests.support.twins import DOUBT, SHOW, Twins, call_input, numbers

DATA = {"limits": {"a": 1, "b": {"a": [1, 2]}, "1": "one"}, "names": ["a", "b", "c"]}
LEAVES = [0, 1, 2, "a", "b", "1", True, False, None, *numbers("1.5")]
LITERALS = ["0", "1", "2", '"a"', '"b"', "true", "false", "null", "[]", "set()", "{}", '{"a", 1}', "[1, 2]"]
# T is a term, B a body, R a path into input or data, V a variable in scope, and X, Y are new variables.
TERMS = [
    *["R"] * 6,
    *["V"] * 6,
    *[
        "[T, T]",
        "({T, T} | set())",
        '{"a": T, "b": T}',
        "{R: T}",
        "R[T]",
        "count(R)",
        "(R + 1)",
        "(T == R)",
        "(R in R)",
    ],
    *[
        "[X | some X in R; B]",
        "{[X, Y] | some X, Y in R; B}",
        "{X: T | some X in R}",
        "{X: Y | Y := input.call.args.b[X]}",
    ],
    *["single", "fallback", "chain", "many", "keyed", "keyed[T]", "many[T]", "parts[R]", "parts.a", "twice(T)"],
    *[
        "partial(T)",
        "shaped(R)",
    ],
]
TESTS = [
    *["R", "not R", "R == T", "R != T", "R < R", "not R == T", "T in R", "not T in R", "R = R", "is_string(R)"],
    *[
        "some X in R; type_name(X); B",
        "some X, Y in R; X != Y; B",
        "X := T; X != R; B",
        "X := R[_]; X; B",
        "input.call.args.a[X] == R; B",
        "[X, Y] = R; B",
        "[X, X] = R",
    ],
    *[
        '{"a": X} = R; B',
        "some [X, _] in R; X != R; B",
        "every X in R { X; B }",
        "every X, Y in R { X != Y; B }",
        "not twice(T)",
    ],
    *["single", "not single", "not chain", "many[X]; B", "keyed[X] == R; B", "not many[R]", "not partial(R)"],
    *["some X in R; count([Y | some Y in R; Y == X]) > 0"],
]
# Each may use those before it.
HELPERS = {
    "single": "single := T if { B }\nsingle := T if { B }",
    "fallback": "default fallback := 1\nfallback := T if { B }",
    "chain": "chain := T if { B } else := T if { B } else := R",
    "many": "many contains T if { B }\nmany contains X if { some X in R; B }",
    "keyed": "keyed[X] := T if { some X in R; B }",
    "parts": 'parts["a"] := T if { B }\nparts["b"] := R',
    "twice": "twice(X) := T if { B }\ntwice(_) := R if { B }",
    "partial": "default partial(_) := false\npartial(X) := T if { B }",
    "shaped": 'shaped([X, _]) := X\nshaped({"a": Y}) := Y\nshaped("a") := R',
}
# Hides a term's type, or opa's checker would turn most of these policies away.
OPAQUE = 'object.get(input.call, "missing", %s)'


# What the generator does not write. Each defines `seen`, from the arguments a, b and c.
WRITTEN = [
    "seen := [x | [x, 1] = [a, b]]",
    'seen := [[x, y] | {"a": x, "b": [y, _]} := {"a": a, "b": b}]',
    "seen := [x | [x, b] = [a, x]]",
    "seen := [i | a[i] = b[i]]",
    "seen := [[i, j] | a[i][j]]",
    "seen := {x | some x; {a, b}[[x, _]]}",
    "seen := {[k, v] | some k, v in {a, b, 1}}",
    "seen := [1 | c in {a, b}]",
    "seen := [1 | every x in a { every y in x { y != c } }]",
    "seen := [1 | not a[c]]",
    "seen := [1 | not data.limits[a][b]]",
    "seen := [1 | not count(a.b) > 0]",
    "seen := [1 | a == a; not b != b]",
    "seen := [x | count(a, x)]",
    "seen := [1 | count(a, b)]",
    "seen := [1 | is_string(a, false)]",
    "seen := [1 | c, b in a]",
    "seen := [v | v := data.limits[k].a]",
    "seen := [data.names[c]]",
    "seen := [x | x := data.absent[a]]",
    "seen := [x | x := a[_]]",
    "seen := [1 | every x in [0] { some y in a; count(y) > x }]",
    "seen := [1 | r]\nr if { some y in a; count(y) > 0 }",
    "seen := [1 | not f(a)]\nf(x) if { some y in x; count(y) > 0 }",
    "seen := [x | x := r[c]]\nr := data.limits",
    "seen := [x | d := data.limits; x := d[c]]",
    'seen := [data.names["0"]]',
    "seen := [x | some x in r]\nr contains x if some x in a\nr contains b",
    "seen := [[k, x] | some k, x in r]\nr[k] := k if some k in a",
    "seen := [1 | r.a]\nr[k] := count(v) if some k, v in a",
    "seen := [1 | r[c]]\nr contains count(v) if some v in a",
    "seen := [1 | not data.absent[c] == count(a)]",
    "seen := [1 | count(a) + 1 > b.absent]",
    "seen := [n | to_number(a, n)]",
    "seen := [1 | not data.limits[a] == count(b)]",
    "seen := [1 | not count(a.a) + 1 > b.a]",
    "seen := [1 | every x in a { count(x) > 1 }]",
    'seen := [data.names[x] | some x in [a, "b"]]',
    'seen := ["\\u0000\\"\\\\ é😀" == a, `\\n`, -1.5, 1e3 > a, split("a b", " ")[0]]',
    "seen := {k: v | some k, v in a; k == c}",
    "seen := {x: i | some i, x in a}",
    "seen := object.union({}, {a: 1, b: 2})",
    "seen := [({a} | {b}) - ({c} & {a})]",
    "seen := [x | x := r[c]]\nr.a := a\nr.b := b",
    "seen := r\nr.a := 1\nr[k] := 2 if some k in a",
    "seen := [x | x := r.a.a]\nr[k] := v if some k, v in a",
    "seen := [k | r[k]]\nr[k] if some k in a",
    "seen := [x | r[[x, 1]]]\nr contains [k, v] if some k, v in a",
    "seen := [r]\ndefault r := false\nr if a == 1\nr if b == 1",
    "seen := [r]\nr := a.a if { b } else := false if { c } else := 3",
    "seen := [1 | not f(a, b)]\nf(x, x) := true\nf(1, _) := true",
    "seen := [f()]\nf() := a",
    "seen := [1 | f(a)]\nf(x) := x if x != 1",
    "seen := [data.kernos.supervision.manager, data.kernos.bundle.contract]",
]
READS = """
import input.call.args.a
import input.call.args.b
import input.call.args.c
deny contains {"reason": "seen", "detail": data.show.text(seen)}
"""


class Writer(random.Random):
    def policy(self):
        self.fresh, self.unwritten, rules = count(), list(HELPERS), []
        for name, form in HELPERS.items():
            rules += [self.fill(rule, [], 1) for rule in form.splitlines()]
            self.unwritten.remove(name)
        seen = self.fill("[[T | true], [T | true], [1 | B], [1 | B], [T | B]]", [], 0)
        return "\n".join([*rules, f'deny contains {{"reason": "seen", "detail": data.show.text({seen})}}'])

    def fill(self, form, scope, depth):
        new = {mark: f"v{next(self.fresh)}" for mark in "XY" if mark in form}
        pieces = []
        for position, mark in enumerate(form):
            # A new variable is used only in what follows the statement that binds it.
            bound = [*scope, *new.values()] if mark == "B" or form[position + 1 :].startswith((" |", " if")) else scope
            pieces.append(new.get(mark) or self.part(mark, bound, depth + 1))
        return "".join(pieces)

    def part(self, mark, scope, depth):
        if mark == "B":
            return self.fill(self.pick(TESTS if depth < 3 else TESTS[:10]), scope, depth)
        if mark == "T":
            term = self.fill(self.pick(TERMS), scope, depth) if depth < 4 else self.choice(LITERALS)
            return OPAQUE % term
        if mark in "RV":
            if scope and self.random() < (0.3 if mark == "R" else 1):
                return self.choice(scope) if mark == "V" else OPAQUE % self.choice(scope)
            root = self.choice(["input.call.args.a", "input.call.args.b", "input.call.args.c"] * 2 + ["data.limits"])
            return root + self.choice(["", "", "", "", "", "", ".a", "[0]", "[input.call.args.c]"])
        return mark

    def pick(self, forms):
        return self.choice([form for form in forms if not any(name in form for name in self.unwritten)])

    def value(self, depth=0):
        shape = self.randrange(1 if depth > 1 else 3)
        values = [self.value(depth + 1) for _ in range(self.randrange(4) if shape else 0)]
        return [self.choice(LEAVES), values, dict(zip("ab1", values, strict=False))][shape]

    def args(self):
        return {"a": self.value(), "b": self.value(), "c": self.value(1)}


@pytest.fixture(scope="module")
def generated():
    writer = Writer(1)
    policies = {f"p-{number}": writer.policy() for number in range(30)}
    policies |= {f"w-{number}": READS + rules for number, rules in enumerate(WRITTEN)}
    with Twins(policies, DATA, SHOW) as twins:
        yield twins, list(policies)


def test_generated_policies_get_the_sidecars_answer_or_a_policy_error(generated):
    twins, names = generated
    writer, answered = Writer(2), 0
    for name in names:
        for _ in range(15):
            answered += not isinstance(twins.no_looser(call_input(name, **writer.args())), Refused)
    assert answered > len(names) * 10


def test_a_failure_beside_a_match_is_met_in_any_order(generated):
    twins, names = generated
    lists = [["a", 1], [1, "a"], ["ab", 1, "a"], ["b", "c", "a", "1"]]
    values = [*lists, *(dict(zip(keys, one, strict=False)) for one in lists for keys in ("abcd", "zyxw"))]
    for name in names[-len(WRITTEN) :]:
        for value in values:
            twins.no_looser(call_input(name, a=value, b=["b"], c=1))


def test_a_number_that_opa_would_take_for_a_key_of_data_is_not_passed_over():
    rules = 'deny contains {"reason": "frozen"} if data.frozen[input.call.args.account]'
    with Twins({"by-key": rules}, {"frozen": {"17": True}}) as twins:
        assert twins.agreed(call_input("by-key", account="17")).reason == "frozen"
        assert twins.agreed(call_input("by-key", account=18)).verdict == "allow"
        wasm, sidecar = twins.both(call_input("by-key", account=17))
    assert (wasm.reason, sidecar.reason) == ("policy_error", "frozen")
    assert DOUBT in wasm.detail
