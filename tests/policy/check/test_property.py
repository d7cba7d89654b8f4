"""In a policy that loads, removing a field or a row, or changing a type, lifts a deny only through a plain test.

The generator notes each plain test that it writes, and which way it pulls. Real opa evaluates the policy and those
tests on whole and on damaged calls and data. Where damage lifts a deny, one of the tests must have turned that way.
"""

import json
import os
import random
from copy import deepcopy
from functools import reduce
from operator import getitem

from kernos.policy.check.rules import RuleBook
from kernos.policy.check.survey import survey
from kernos.policy.input import ToolShape
from kernos.policy.program import run_opa
from tests.support.rego import analyse_files, arguments

NUMBER, TEXT, GONE = {"type": "number"}, {"type": "string"}, object()
ITEMS = {"type": "array", "items": arguments({"n": NUMBER}, {"m": NUMBER})}
REQUIRED = {"req": NUMBER, "any": {}, "nul": {"type": ["number", "null"]}, "key": TEXT, "one": {"enum": ["a", "b"]}}
OPTIONAL = {"opt": NUMBER, "who": TEXT, "box": arguments({"n": NUMBER}, {"m": NUMBER}), "items": ITEMS}
TOOLS = {"t.t": ToolShape(None, True, arguments(REQUIRED, OPTIONAL))}
DATA = {"caps": {"a": 3, "b": 7}, "rows": {"a": {"n": 3, "m": 7, "on": True}, "b": {"n": 7, "on": False}}, "cap": 5}

ARGS = ("input", "call", "args")
# A call is damaged only as its schema allows, since the core refuses any other. Damaged data is checked again.
DAMAGE = [
    *(((*ARGS, *name.split(".")), GONE) for name in ("opt", "who", "box", "box.m", "items")),
    *(((*ARGS, "any"), other) for other in (None, True, "5", [5])),
    ((*ARGS, "nul"), None),
    ((*ARGS, "items", 0, "m"), GONE),
    *((("input", "remit", *name.split(".")), GONE) for name in ("spend", "requested_by", "requested_by.id")),
    *((("data", *name.split(".")), GONE) for name in ("caps.a", "rows.b", "rows.a.n", "cap")),
    *((("data", *name.split(".")), other) for name, other in (("caps.b", "7"), ("rows.a.n", None), ("cap", "5"))),
]
FIELDS = [f"input.call.args.{name}" for name in ("req", "any", "nul", "opt", "box.n", "box.m")]
KEYS = ["input.call.args.key", "input.call.args.one", "input.call.args.who", "input.remit.requested_by.id"]


class Writer:
    """Writes one policy. `pull` is 1 where a test's holding leads to a deny, -1 where its failing does, else 0."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.rules, self.tests = [], []
        rows = [f"data.w.{row.format(self.pick(KEYS))}" for row in ("caps[{}]", "rows[{}].n", "rows[{}].m")]
        # Few places, so that one rule's tests bear on another's.
        self.places = self.random.sample([*FIELDS, *rows, "data.w.cap", "input.remit.spend.usd"], 2)
        for _ in range(self.pick([1, 1, 2])):
            detail = self.pick(['"no"', '"no"', f'sprintf("%v", [{self.number(1)}])'])
            self.rules.append(f'deny contains {{"reason": "no", "detail": {detail}}} if {{ {self.body(1, 2)} }}')
        turns = [f"[{pull}, count([1 | {test}])]" for pull, test in self.tests]
        self.text = "\n".join([*self.rules, ""])
        self.answer = f"answer := [count(deny), [{', '.join(turns)}]]\n"

    def name(self):
        return f"h{self.random.randrange(10**9)}"

    def helper(self, *forms):
        name = self.name()
        self.rules += [form.replace("NAME", name) for form in forms]
        return name

    def plain(self, test, pull):
        self.tests.append((pull, test))
        return test

    def number(self, depth):
        place, form = self.pick(self.places), self.random.randrange(14) if depth else 0
        if form == 7:
            self.plain(f'type_name({place}) != "number"', -1)  # Such a call is denied with policy_error.
            return f"({place} + 1)"
        if form == 8:
            return self.helper(f"NAME := {place}")
        if form == 9:
            return self.helper(self.pick(["NAME(x) := x", "NAME(x) := x if x > 4\nelse := 1"])) + f"({place})"
        if form == 10:
            self.plain(f"is_number({place})", 1)  # The author's default.
            holder, _, key = place.rpartition(".")
            got = f'object.get({holder}, "{key}", 5)' if key.isalpha() else place
            return self.pick([got, self.helper("default NAME := 5", f"NAME := {place}")])
        if form == 11:
            ending = self.pick(["", "\nelse := 3", "\nelse := 9"])
            return self.helper(f"NAME := 7 if {{ {self.body(0, depth - 1)} }}{ending}")
        if form == 12:
            return f"count([1 | {self.body(0, depth - 1)}; some _ in numbers.range(1, 7)])"
        return place

    def body(self, pull, depth):
        return "; ".join(self.statement(pull, depth) for _ in range(self.pick([1, 1, 2, 3])))

    def statement(self, pull, depth):
        form, order, name = self.random.randrange(10), self.pick(["<", ">=", "!="]), self.name()
        if form == 0:
            return f"{name} := {self.number(depth)}; {self.pick(['', 'not '])}{name} {order} 5"
        if form == 1:
            test, loop = f"{name}.{self.pick('nm')} {order} 5", f"{name} in input.call.args.items"
            return self.pick([f"some {self.plain(f'some {loop}', pull)[5:]}; {test}", f"every {loop} {{ {test} }}"])
        return f"not {self.condition(-pull, depth)}" if form < 5 else self.condition(pull, depth)

    def condition(self, pull, depth):
        form, order = self.random.randrange(12 if depth else 8), self.pick(["<", "<=", ">", ">=", "!="])
        if form == 0 and depth == 1:
            for place in self.places:
                self.plain(f"{place} == 3", pull)
            return f"3 in [{', '.join(self.places)}]"
        if form < 3:
            return f"{self.number(depth)} {order} {self.pick(['3', '5', self.pick(self.places)])}"
        if form < 7:
            test = self.pick(["{}", "{}", "{} == 3", "is_number({})", "is_number({})", "{} in {{3, 5}}"])
            return self.plain(test.format(self.pick(self.places)), pull)
        if form == 7:
            return self.plain(self.pick(["data.w.caps[{}]", "data.w.rows[{}].on"]).format(self.pick(KEYS)), pull)
        if form == 8:
            return self.helper(f"NAME(x) if x {order} 5") + f"({self.number(depth - 1)})"
        bodies = [self.body(pull, depth - 1) for _ in range(self.pick([1, 1, 2]))]
        if form == 9:
            return f"count({self.helper(*(f'NAME contains 1 if {{ {body} }}' for body in bodies))}) > 0"
        return self.helper(*self.pick([[], ["default NAME := false"]]), *(f"NAME if {{ {body} }}" for body in bodies))


def world(seed):
    pick = random.Random(seed).choice
    args = {name: pick([3, 7]) for name in ("req", "any", "nul", "opt")} | {
        n: pick("ab") for n in ("key", "one", "who")
    }
    args |= {"box": {"n": pick([3, 7]), "m": pick([3, 7])}, "items": [{"n": pick([3, 7]), "m": pick([3, 7])}]}
    remit = {"spend": {"usd": pick([3, 7])}, "requested_by": {"id": pick("ab")}}
    return {"input": {"call": {"args": args}, "remit": remit}, "data": DATA}


def damaged(whole, path, value):
    copy = deepcopy(whole)
    holder = reduce(getitem, path[:-1], copy)
    if value is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return copy


def test_damage_lifts_a_deny_only_through_a_plain_test(tmp_path):
    # For a longer run: the first seed, and how many policies.
    first, size = map(int, os.environ.get("KERNOS_POLICY_SEEDS", "0 400").split())
    writers = {f"p{seed}": Writer(seed) for seed in range(first, first + size)}
    files = {name: f"package kernos.policies.{name}\n{writer.text}" for name, writer in writers.items()}
    modules = analyse_files(files).modules

    def loading(names, data):
        book = RuleBook([each for each in modules if each.source.builtin or each.package[-1] in names])
        found = survey(book, {"w": data}, TOOLS, {module.source.path: 0 for module in modules}, {})
        return sorted(set(names) - {each.file[len("policies/") : -len(".rego")] for each in found if each.fails_open})

    passed = loading(writers, DATA)
    assert size / 10 < len(passed) < size * 0.9
    for name in passed:
        (tmp_path / f"{name}.rego").write_text(files[name] + writers[name].answer)
    wholes = [world(seed) for seed in range(5)]
    worlds = [[whole, *(damaged(whole, *damage) for damage in DAMAGE)] for whole in wholes]
    query = f"""[row | some worlds in input; row := [answers | some {{"input": call, "data": stored}} in worlds
        answers := [data.kernos.policies[name].answer | some name in {json.dumps(passed)}]
            with input as call with data.w as stored]]"""
    done = run_opa("eval", "-f", "raw", "-I", "-d", tmp_path, query, stdin=json.dumps(worlds).encode())
    assert done.returncode == 0, done

    lifts, unexplained = 0, {}
    for before, *afters in json.loads(done.stdout):
        for at, after in enumerate(afters):
            for name, (denied, tests), (still, now) in zip(passed, before, after, strict=True):
                if denied and not still:
                    lifts += 1
                    if not any(a != b and pull * (a - b) >= 0 for (pull, a), (_, b) in zip(tests, now, strict=True)):
                        unexplained.setdefault(at, set()).add(name)
    assert lifts > size / 4
    for at, names in unexplained.items():
        still_loading = loading(names, damaged(wholes[0], *DAMAGE[at])["data"])
        assert not still_loading, f"{DAMAGE[at]} lifts the deny of:\n{files[still_loading[0]]}"
