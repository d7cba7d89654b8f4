"""Numbers mean what they say, on each OPA that has a fault in them, and mending changes nothing else."""

import base64
import json
import random
from decimal import Decimal

import pytest

from kernos.authoring.workbench import Workbench
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import compose
from kernos.policy.check import cache
from kernos.policy.numerals import FAULTS, HELPERS, mended, probed_faults
from kernos.policy.program import PINNED, conda_install, find_opa
from kernos.policy.sources import Source

LONG = 40817810099910004313
JWT = ".".join(base64.urlsafe_b64encode(part).decode() for part in (b'{"alg":"none"}', b'{"n":100.0}', b""))
YAML = f"a: [{LONG}, -{LONG}, '{LONG}', x{LONG}]\nb: |-\n  {LONG}\nc: 100.0"
CASES = {
    "literal": ("r := [100.0 > 1, 100.00, 100.05, 1.0e2, 1.5e10 > 1.5e1, 3 in {3.0}]", [1, 100, 100.05, 100, 1, 1]),
    "text": ('r := ["100.0 to_number(", `10.0 )`] # to_number( "', ["100.0 to_number(", "10.0 )"]),
    "statement": ('r if {\n\tx := "30.0"\n\tx\n\tto_number(x) > 3\n}', True),
    "negation": ('default r := false\n\nr if not to_number("30.0") > 3', False),
    "head": ('r contains to_number("30.0") > 3 if true', [True]),
    "output": ('r if {\n\tto_number("30.0", n)\n\tyaml.unmarshal("3", m)\n\tjson.unmarshal("3", m)\n\tn > m\n}', True),
    "trailing_comma": ('r if to_number(\n\t"30.0",\n) > 3', True),
    "iterating": ('r := [n | n := to_number(["30.0", "3"][_]); n > 3]', [30]),
    "nested": ('r if to_number(concat("", [format_int(to_number("3"), 10), "0.0"])) > 3', True),
    "not_text": ("r := [to_number(null), to_number(true), to_number(2.5)]", [0, 1, 2.5]),
    "odd_text": (
        'r := [to_number("30.") > 3, to_number("+007"), to_number("-.50"), to_number("0.0")]',
        [1, 7, -0.5, 0],
    ),
    "json": ('r if json.unmarshal(`{"qty": 100.0}`).qty > 1', True),
    "json_text": ('r := json.unmarshal(`{"1.0": ["1.0", 1.0, null, false]}`)', {"1.0": ["1.0", 1, None, False]}),
    "json_false": ('r := [json.unmarshal("false"), yaml.unmarshal("false"), yaml.unmarshal("")]', [False, False, None]),
    "jwt": (f'r if io.jwt.decode("{JWT}")[1].n > 1', True),
    "units": ('r := [units.parse("10000m") > 1, units.parse("1500m"), units.parse_bytes("10.0") > 1]', [1, 1.5, 1]),
    "long": (
        f'r := [to_number("{LONG}") == {LONG}, to_number("0{LONG}.0"), to_number("{LONG}0.0") > {LONG}]',
        [1, LONG, 1],
    ),
    "long_yaml": (
        f"r := yaml.unmarshal({json.dumps(YAML)})",
        {"a": [LONG, -LONG, str(LONG), f"x{LONG}"], "b": str(LONG), "c": 100},
    ),
    "long_digits": (
        f"r := [format_int({LONG}, 10), format_int(-{LONG}, 16), format_int(15.9, 2)]",
        [str(LONG), f"-{LONG:x}", "1111"],
    ),
    "sum": (f"r := [sum([{2**63 - 1}, 1]), sum({{1, 2}}), sum([]), sum([0.5, 9.5]) > 1]", [2**63, 3, 0, True]),
    "own_function": ('to_number(_) := "mine"\n\nr := to_number("1.0")', "mine"),
    "own_import": ("import data.cases.own_units as units\n\nr := units.parse(1, 2)", 3),
    "own_units": ("  parse(a, b) := sum(a, b)\n\n  sum(a, b) := a + b\n\nr := 1", 1),
}
TEMPLATES = {
    "of_template": ('r if {\n\tto_number($"{3}0.0") > 3\n\t100.0 > 1\n}', True),
    "in_template": ('r := $"10.0, \\{ \\" {to_number("30.0") > 3} {10.0 > 1}" if 10.0 > 1', '10.0, { " true true'),
    "raw_template": ("r := [$`\n10.0 \\{ {10.0 > 1}\n`, 10.0 > 1, `10.0`]", ["\n10.0 { true\n", True, "10.0"]),
}


@pytest.fixture(params=[PINNED, "1.9.0"])
def version(request, monkeypatch):
    """One trims zeros when it compares, and the other misses 3 in a set that holds 3.0."""
    monkeypatch.setenv("KERNOS_OPA", str(conda_install(f"opa=={request.param}") / "opa"))
    return request.param


def bundle_of(rules):
    sources = [Source(f"{name}.rego", f"package cases.{name}\n\n{text}\n", name, False) for name, text in rules.items()]
    return Bundle.assemble(sources, compose({}, {}))


def evaluated(rules, document=None):
    done = Workbench(bundle_of(rules)).evaluate("data.cases", json.dumps(document or {}).encode())
    assert not done.faults
    return {name: package.get("r") for name, package in done.value.items()}


def test_mended_rego_means_what_its_author_wrote(version):
    cases = CASES | (TEMPLATES if version == PINNED else {})
    rules = {name: text for name, (text, _) in cases.items()}
    assert evaluated(rules) == {name: meant for name, (_, meant) in cases.items()}
    sources = bundle_of(rules).sources
    texts = mended(sources)
    assert all(texts.get(source.path, source.text).count("\n") == source.text.count("\n") for source in sources)


def test_numbers_of_any_spelling_and_origin_compare_as_decimals_do(version):
    parts = (
        ("", "-"),
        ("0", "1", "10", "100", "15"),
        ("", ".0", ".00", ".5", ".50"),
        ("", "", "e1", "e10", "E+100", "e-10"),
    )
    pick = random.Random(1).choice
    texts = sorted(
        {"".join(map(pick, parts)) for _ in range(40)} | {"1", "1.0", "15", "100.0", "1e2", "1.5e1", "1.5e10"}
    )
    origins = {
        "literal": f"[{', '.join(texts)}]",
        "converted": "[to_number(text) | some text in input.texts]",
        "from_json": "json.unmarshal(input.list)",
        "from_yaml": "yaml.unmarshal(input.list)",
    }
    table = "r := [[[a < b, a == b, a in {b}] | some b in array.concat(n, data.cases.literal.n)] | some a in n]"
    rules = {name: f"n := {origin}\n\n{table}" for name, origin in origins.items()}
    numbers = list(map(Decimal, texts))
    meant = [[[a < b, a == b, a == b] for b in numbers * 2] for a in numbers]
    for name, rows in evaluated(rules, {"texts": texts, "list": origins["literal"]}).items():
        assert (name, [text for text, row, right in zip(texts, rows, meant, strict=True) if row != right]) == (name, [])


def test_a_builtin_still_fails_on_bad_text_and_at_the_authors_line():
    calls = ['to_number("1.0.0")', 'to_number(".")', 'json.unmarshal("1.0.0")', 'yaml.unmarshal("[")', "sum(input)"]
    bundle = bundle_of({"bad": "\n".join(f"r{row} := {call}" for row, call in enumerate(calls))})
    faults = Workbench(bundle).evaluate("data.cases").faults
    assert sorted((fault.file, fault.line, fault.message.partition(":")[0]) for fault in faults) == [
        ("bad", row, call.partition("(")[0]) for row, call in enumerate(calls, 3)
    ]


def test_a_bundle_of_the_first_release_loads_with_its_own_rewrite_and_gains_this_one():
    built = bundle_of({"old": 'r := [plus(0, to_number("30.0")) > 3, json.unmarshal("30.0") > 3]'})
    manifest = json.loads(built.files()[".manifest"])
    del manifest["metadata"]["kernos"]["written"]
    files = {"data.json": built.files()["data.json"], "old.rego": built.sources[0].text.encode()}
    read = Bundle.from_files({**files, ".manifest": json.dumps(manifest).encode()})
    assert Workbench(read).evaluate("data.cases.old.r").value == [True, True]


def test_only_what_a_probe_shows_is_mended_here_and_a_bundle_is_the_same_everywhere(tmp_path, monkeypatch):
    rules = {"a": 'r := sum([10.0, to_number("1")])'}
    here, key = bundle_of(rules), cache.digest("same")
    files = here.files()
    assert probed_faults() == list(FAULTS)

    # No build without the faults is to be had everywhere, so this one only says that it has none but that of `sum`.
    opa, probes = tmp_path / "opa", tmp_path / "probes"
    opa.write_text(
        f"#!/bin/sh\ncase $1 in\nversion) echo Version: 1.20.1; echo {tmp_path};;\n"
        f"eval) echo >> {probes}; echo '{json.dumps([name == 'sum' for name in FAULTS])}';;\n"
        f'*) exec {find_opa()} "$@";;\nesac\n'
    )
    opa.chmod(0o755)
    monkeypatch.setenv("KERNOS_OPA", str(opa))
    there = Bundle.from_files(files)
    assert cache.digest("same") != key
    assert (there.revision, there.sources[0].text) == (bundle_of(rules).revision, here.sources[0].text)
    assert there.files() == files
    assert b'sum(data.kernos.numerals.addends([10.0, to_number("1")]))' in there.files(for_any_opa=False)["a.rego"]
    assert HELPERS not in bundle_of({"a": 'r := to_number("10.0") > 10.0'}).files(for_any_opa=False)
    assert probes.read_text() == "\n"
