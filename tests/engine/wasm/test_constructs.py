"""Generated policies: the engines never differ, whether Wasm decides or hands over."""

import random
from itertools import count

import pytest

from tests.support.twins import Twins, call_input, numbers

DATA = {"limits": {"a": 1, "b": {"a": [1, 2]}, "1": "one"}, "names": ["a", "b", "c"]}
LEAVES = [0, 1, 2, "a", "b", "1", True, False, None, *numbers("1.5")]
LITERALS = ["0", "1", "2", '"a"', '"b"', "true", "false", "null", "[]", "set()", "{}", '{"a", 1}', "[1, 2]"]
# T is a term, B a body, R a path into input or data, V a variable in scope, and X, Y are new variables.
TERMS = [
    *["R"] * 6,
    *["V"] * 6,
    *[
        "[T, T]",
        "({T} | {T})",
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
        "{X: Y | some X, Y in R}",
    ],
    *["single", "fallback", "chain", "many", "keyed", "keyed[T]", "many[T]", "parts[R]", "parts.a", "twice(T)"],
    *[
        "partial(T)",
        "shaped(R)",
    ],
]
TESTS = [
    *["R", "not R", "R == T", "R != T", "R < R", "not R == T", "T in R", "not T in R", "R <= R", "is_string(R)"],
    *[
        "some X in R; type_name(X); B",
        "some X, Y in R; X != Y; B",
        "X := T; X != R; B",
        "X := R[_]; X; B",
        "[X, Y] := R; X != Y; B",
    ],
    *[
        '{"a": X} := R; X; B',
        "every X in R { X; B }",
        "every X, Y in R { X != Y; B }",
        "not twice(T)",
    ],
    *["single", "not single", "not chain", "some X in many; X; B", "keyed[_] == R; B", "not many[R]", "not partial(R)"],
    *["some X in R; count([Y | some Y in R; Y in {X}]) > 0"],
]
# Wasm takes none of these, so a rule is cut short at them.
OTHER_TERMS = ["({T, T} | set())", "{X: Y | Y := input.call.args.b[X]}", "json.marshal(R)", 'sprintf("%v", [R])']
OTHER_TESTS = [
    *["R = R", "input.call.args.a[X] == R; B", "[X, Y] = R; B", "[X, X] = R", "some [X, _] in R; X != R; B"],
    *["many[X]; B", "some X in R; count([Y | some Y in R; Y == X]) > 0", "R; not semver.is_valid(R)"],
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
    "seen := [1 | r.a.b]\nr[k].b := 1 if some k in a\nr.z := 2",
    "seen := [x | some x in r.a]\nr[k] contains b if some k in a",
    "seen := [r]\ndefault r := 18446744073709551617\nr := 1 if a == 1",
    "seen := [1 | f(a)]\nf(18446744073709551617) := true\nf(1) := true",
    "seen := [1 | f.g.h(a)]\nf.g.h(x) := x",
    "seen := r\nr[json.marshal(k)] := 1 if some k in a\nr.z := 2",
    "seen := [r]\nr := 1 if a == 1 else := json.marshal(b) if is_array(b) else := 3",
    "seen := [1 | r with input.call.args.a as b]\nr if a == 1",
    "seen := [x | some k in a; x := [count(v) | some v in b; v == k]]",
    "seen := {x | x := data.limits[_][c]}",
    "seen := [data.limits[data.names[c]]]",
    "seen := [1 | r]\nr if { some equal in a; equal != b }",
    "seen := [f(a, b)]\nf(x, y) := 1 if { z := x; z == y } else := [y, x] if { w := y; w } else := x",
    "seen := [data.kernos.supervision.manager, data.kernos.bundle.contract]",
]
READS = """
import input.call.args.a
import input.call.args.b
import input.call.args.c
"""


class Writer(random.Random):
    def policy(self, terms, tests):
        self.terms, self.tests = terms, tests
        self.fresh, self.unwritten, rules = count(), list(HELPERS), []
        for name, form in HELPERS.items():
            rules += [self.fill(rule, [], 1) for rule in form.splitlines()]
            self.unwritten.remove(name)
        seen = self.fill("[[T | true], [T | true], [1 | B], [1 | B], [T | B]]", [], 0)
        return "\n".join([*rules, f"seen := {seen}"])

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
            return self.fill(self.pick(self.tests if depth < 3 else TESTS[:10]), scope, depth)
        if mark == "T":
            term = self.fill(self.pick(self.terms), scope, depth) if depth < 4 else self.choice(LITERALS)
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
    policies = {f"p-{number}": writer.policy(TERMS, TESTS) for number in range(30)}
    policies |= {f"o-{number}": writer.policy(TERMS + OTHER_TERMS, TESTS + OTHER_TESTS) for number in range(15)}
    policies |= {f"w-{number}": READS + rules for number, rules in enumerate(WRITTEN)}
    with Twins(policies, DATA) as twins:
        yield twins, list(policies)


def test_generated_policies_get_the_sidecars_answer_and_mostly_in_wasm(generated):
    twins, names = generated
    writer, answered = Writer(2), 0
    for name in names:
        for _ in range(15):
            answered += twins.in_wasm(call_input(name, **writer.args()))
    assert answered > len(names) * 15 / 2


def test_a_failure_beside_a_match_is_met_in_any_order(generated):
    twins, names = generated
    lists = [["a", 1], [1, "a"], ["ab", 1, "a"], ["b", "c", "a", "1"]]
    values = [*lists, *(dict(zip(keys, one, strict=False)) for one in lists for keys in ("abcd", "zyxw"))]
    for name in names[-len(WRITTEN) :]:
        for value in values:
            twins.agreed(call_input(name, a=value, b=["b"], c=1))


def test_a_number_that_opa_would_take_for_a_key_of_data_is_not_passed_over():
    rules = 'deny contains {"reason": "frozen"} if data.frozen[input.call.args.account]'
    with Twins({"by-key": rules}, {"frozen": {"17": True}}) as twins:
        assert twins.agreed(call_input("by-key", account="17")).reason == "frozen"
        assert twins.agreed(call_input("by-key", account=18)).verdict == "allow"
        assert twins.wasm.sidecar.process is None
        assert twins.agreed(call_input("by-key", account=17)).reason == "frozen"
