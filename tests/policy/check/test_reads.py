"""A policy gives the same answer, in real opa, on the whole input and on the parts that it is said to read."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernos.policy.program import run_opa
from tests.support.rego import analyse_files

LIBRARY = """package lib
import input.call.args as given
first := given.a
second(call) := call.args.b
by_key[key] := value if some key, value in input.usage.amounts
"""
OTHER = "package kernos.policies.other\ndeny contains input.call.args.c\n"

# Each form makes `deny` hold what it reads. {0} and {1} stand for keys. Then: what it reads for the keys a and b.
FORMS = [
    ("deny contains input.call.args.{0}.{1}", ["call.args.a.b"]),
    ("deny contains input.call.args.{0}[0].{1}", ["call.args.a"]),
    ("import input.call as c\ndeny contains c.args.{0}", ["call.args.a"]),
    ("import input as i\ndeny contains i.call.args.{0}", ["call.args.a"]),
    ("import input.call.args\ndeny contains args.{0}\ndeny contains f({{}})\nf(args) := args.{1}", ["call.args.a"]),
    ("import input.call.args\ndeny contains [[1 | some args in [1]], args.{0}]", ["call.args.a"]),
    ("deny contains {{input.call.args.{0}: 1}}", ["call.args.a"]),
    ("deny contains g.{0} if {{ c := input.call; g := c.args }}", ["call.args.a"]),
    ("deny contains c if {{ c := input.call; c.args.{0} }}", ["call"]),
    ("deny contains 1 if {{ u := input.usage }}", ["usage"]),
    ("deny contains c.args.{0} if c = input.call", ["call"]),
    ("deny contains x.{1} if x := input.call.args.{0}", ["call.args.a"]),
    ("deny contains [x, c.args.{1}] if {{ c := input.call; x := [c.a | c := input.usage.amounts] }}", None),
    ("deny contains input.call.args[input.call.tool]", ["call.args", "call.tool"]),
    ("deny contains input[_].args.{0}", [""]),
    ('deny contains object.get(input.call.args, "{0}", input.now)', ["call.args.a", "now"]),
    ('deny contains object.get(input, ["call", "args", "{0}", 0], 7)', ["call.args.a"]),
    ('deny contains object.get(input.call.args, ["{0}", "{1}"], 7)', ["call.args.a.b"]),
    ("deny contains object.get(input.call.args, [], 7)", ["call.args"]),
    ('deny contains object.get(input.call.args.{0}, "{1}", 7)', ["call.args.a"]),
    ('deny contains x if object.get(input.usage.amounts, "{0}", 7, x)', ["usage.amounts.a"]),
    ('deny contains object.get(input.call.args, "{0}", 7)\nobject.get(all, _, _) := all', ["call.args"]),
    ("deny contains x if x := data.lib.first with input.call.args as input.usage.amounts", None),
    ("deny contains c.args.{0} if c := input.call with input.call as input.remit", ["call", "remit"]),
    ("deny contains x if x := count([]) with count as f\nf(_) := count(input.call.args.{0})", ["call.args.a"]),
    ("deny contains p\np[input.call.tool].x := input.call.args.{0}", ["call.args.a", "call.tool"]),
    ('deny contains $"{{input.call.args.{0}}} {{count(input.usage.amounts)}}"', ["call.args.a", "usage.amounts"]),
    ("deny contains {{k: v | some k, v in input.call.args.{0}}}", ["call.args.a"]),
    ("deny contains 1 if every x in [1] {{ input.call.args.{0} == x }}", ["call.args.a"]),
    ("deny contains 1 if not input.call.args.{0}.{1}", ["call.args.a.b"]),
    ("import future.keywords.not\ndeny contains 1 if not {{ c := input.call; c.args.{0} }}", ["call"]),
    ("deny contains p\np := 1 if input.call.args.{0} else := input.call.args.{1}", ["call.args.a", "call.args.b"]),
    ("deny contains data.lib.second(input.call)", ["call"]),
    ("deny contains data.lib.by_key.{0}", ["usage.amounts"]),
    ("deny contains data.lib[input.call.tool]", ["call.args.a", "call.tool", "usage.amounts"]),
    ("deny contains data[_].first", ["call.args.a"]),
    ("import data.lib\ndeny contains lib", ["call.args.a", "usage.amounts"]),
    ("deny contains data.kernos.policies.other.deny", ["call.args.c"]),
    ("deny contains 1\nunused := input", []),
]
VARIANTS = [(form, keys) for form, _ in FORMS for keys in ("ab", "ba")]
FILES = {f"p{n}": f"package kernos.policies.p{n}\n{form.format(*keys)}\n" for n, (form, keys) in enumerate(VARIANTS)}
FILES |= {"library": LIBRARY, "other": OTHER}

keys = st.sampled_from(["a", "b", "c", "first"])
values = st.recursive(
    st.sampled_from([None, False, True, 1, 2, "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(keys, values, max_size=4)
inputs = st.fixed_dictionaries(
    {
        "now": st.integers(0, 3),
        "call": st.fixed_dictionaries({"tool": keys, "args": objects}),
        "usage": st.fixed_dictionaries({"amounts": objects}),
        "remit": st.fixed_dictionaries({"args": objects}),
    }
)


def project(value, paths):
    if () in paths or not isinstance(value, dict):
        return value
    wanted = {path[0] for path in paths} & value.keys()
    return {key: project(value[key], {path[1:] for path in paths if path[0] == key}) for key in wanted}


@pytest.fixture(scope="module")
def reads():
    return analyse_files(FILES).reads(["other"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rego")
    for name, text in FILES.items():
        (folder / f"{name}.rego").write_text(text)
    return folder


@settings(derandomize=True, max_examples=6, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(inputs, min_size=12, max_size=12))
def test_a_policy_answers_the_same_on_the_parts_it_reads(reads, folder, documents):
    names = [name for name in FILES if name in reads.policies]
    cases = [
        [name, whole, project(whole, reads._replace(always=()).of([name], {}))] for name in names for whole in documents
    ]
    query = """[answers | some [name, whole, part] in input
        answers := [answer | some one in [whole, part]; answer := data.kernos.policies[name].deny with input as one]]"""
    done = run_opa("eval", "-f", "raw", "-I", "-d", folder, query, stdin=json.dumps(cases).encode())
    assert done.returncode == 0, done
    for case, (on_whole, on_part) in zip(cases, json.loads(done.stdout), strict=True):
        assert on_whole == on_part, (FILES[case[0]], case)


@pytest.mark.parametrize("number", [number for number, (_, paths) in enumerate(FORMS) if paths is not None])
def test_a_policy_reads_no_more_than_it_must(reads, number):
    assert sorted(map(".".join, reads._replace(always=()).of([f"p{2 * number}"], {}))) == FORMS[number][1], FORMS[
        number
    ][0]


def test_the_core_reads_neither_arguments_nor_what_other_entry_points_read(reads):
    assert {("call", "tool"), ("core", "revoked"), ("remit", "exp")} <= reads.core
    assert not [path for path in reads.core if path in ((), ("call",)) or path[:2] == ("call", "args")]
    assert not {path[0] for path in reads.core} & {"parent", "actor", "tools"}
    assert reads.always == ("other",)


def test_object_get_is_not_narrowed_where_it_may_be_replaced():
    text = """package kernos.policies.a
    got := object.get(input.call.args, "a", 0)
    whole(all, _, _) := all
    deny contains x if x := got with object.get as whole"""
    assert analyse_files({"a": text}).reads().of(["a"], {}) == {("call", "args")}
