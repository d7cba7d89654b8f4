"""Respelling numbers around OPA's fault changes nothing else that Rego says."""

import json

import pytest

from kernos.policy.numerals import with_whole_numbers
from kernos.policy.program import run_opa

CASES = {
    "literal": ("r := [100.0 > 1, 100.00, 100.05, 1.0e2]", [True, 100, 100.05, 100]),
    "text": ('r := ["100.0 to_number(", `10.0 )`] # to_number( "', ["100.0 to_number(", "10.0 )"]),
    "statement": ('r if {\n\tx := "30.0"\n\tx\n\tto_number(x) > 3\n}', True),
    "negation": ('default r := false\n\nr if not to_number("30.0") > 3', False),
    "head": ('r contains to_number("30.0") > 3 if true', [True]),
    "output": ('r if {\n\tto_number("30.0", n)\n\tn > 3\n}', True),
    "trailing_comma": ('r if to_number(\n\t"30.0",\n) > 3', True),
    "nested": ('r if to_number(concat("", [format_int(to_number("3"), 10), "0.0"])) > 3', True),
    "of_template": ('r if {\n\tto_number($"{3}0.0") > 3\n\t100.0 > 1\n}', True),
    "in_template": ('r := $"10.0 \\{ \\" {to_number("30.0") > 3} {10.0 > 1}" if 10.0 > 1', '10.0 { " true true'),
    "raw_template": ("r := [$`\n10.0 \\{ {10.0 > 1}\n`, 10.0 > 1, `10.0`]", ["\n10.0 { true\n", True, "10.0"]),
    "own_function": ('to_number(_) := "mine"\n\nr := to_number("1")', "mine"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numerals")
    for name, (rules, _) in CASES.items():
        (folder / f"{name}.rego").write_text(with_whole_numbers(f"package cases.{name}\n\n{rules}\n"))
    done = run_opa("eval", "--format=raw", "--strict-builtin-errors", "--data=.", "data.cases", cwd=folder)
    assert not done.returncode, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_respelt_rego_means_what_its_author_wrote(results, name):
    rules, meant = CASES[name]
    assert results[name]["r"] == meant
    assert with_whole_numbers(rules).count("\n") == rules.count("\n")
