"""What `kernos policy check` says about the sidecar."""

import json
import subprocess
import sys

import pytest

from kernos.engine.wasm.build import sidecar_uses
from tests.support.site import KERNOS
from tests.support.twins import Twins, call_input

NO = 'deny contains {"reason": "no"} if '
# The rules, the line at which they hand over, and why.
CASES = {
    "helper": (f"{NO}risky\n\nrisky if semver.is_valid(input.call.tool)", 4, "the function semver.is_valid"),
    "later": (f'{NO}{{\ninput.now > 0\nglob.match("a?", [], input.call.tool)\n}}', 4, "the function glob.match"),
    "mocked": (f"{NO}writes with input.call.writes as true\nwrites if input.call.writes", 2, "`with`"),
    "twice": (f"{NO}count([x | some x in {{input.call.tool, input.call.kind}}]) == 2", 2, "a set"),
    "whole": (f'{NO}data.kernos.supervision[input.call.tool] == "a"', 2, "a whole package"),
    "nested": (f"{NO}limit.a.b == 1\nlimit[x].b := 1 if some x in input.scopes", 3, "a head"),
    "keyed": ('deny[x] := {"reason": "no"} if some x in input.scopes', 2, "a head"),
    "indexed": (f"{NO}{{ some k in input.scopes; [abs(o) | some o in input.scopes; o == k] != [] }}", 2, "`==`"),
    "walked": (f"{NO}[x | x := input.call[_]] == []", 2, "a variable that a reference binds"),
    "pattern": (f"{NO}regex.match(input.call.tool, input.call.tool)", 2, "a pattern"),
    "folded": (f"{NO}regex.match(`(?i)é`, input.call.tool)", 2, "a pattern"),
    "template": (f'{NO}$"{{input.call.tool}}" == "a"', 2, "a template string"),
    "long": (f"{NO}input.now > 4999.999999999999999", 2, "a number"),
    "wide": (f"{NO}input.now == 18446744073709551617", 2, "a number"),
    "unified": (f"{NO}{{ k = input.now; data.frozen[k] }}", 2, "`=`"),
    "result": (f"{NO}count(input.scopes, 1)", 2, "count with its result as an operand"),
    "core": (f'{NO}data.kernos.scope.covers("a:*", input.call.tool)', 2, "the function data.kernos.scope.covers"),
    "constant": (f"{NO}{{ some 17, v in data.frozen; v }}", 2, "`some`"),
    "negation": (f"import future.keywords.not\n{NO}not input.call.writes", 3, "the keyword `not`"),
}
FINE = f'{NO}input.call.writes\nunused if semver.is_valid("1")'
KEYS = 'package kernos.policies.keys\n\ndeny contains {"reason": "key"} if glob.match("*.pem", [], input.call.tool)\n'


@pytest.fixture(scope="module")
def twins():
    with Twins({name: rules for name, (rules, _, _) in CASES.items()} | {"fine": FINE}) as twins:
        yield twins


@pytest.fixture(scope="module")
def uses(twins):
    return sidecar_uses(twins.bundle)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_hands_over_where_and_why_it_is_said_to(twins, uses, name):
    [use] = (use for use in uses if use.policy == name)
    assert (use.file, use.line) == (f"{name}.rego", CASES[name][1])
    assert use.why.startswith(CASES[name][2])
    assert not twins.in_wasm(call_input(name))


def test_a_rule_that_no_decision_reaches_does_not_count(twins, uses):
    assert "fine" not in {use.policy for use in uses}
    assert twins.in_wasm(call_input("fine"))


def check(site, *flags, program=(KERNOS,)):
    command = [*program, "policy", "check", *flags]
    return subprocess.run(command, cwd=site.folder, capture_output=True, text=True, check=True)


def test_check_lists_the_places_and_still_passes(new_site):
    site = new_site({"keys.rego": KEYS}, engine="wasm")
    assert "keys policies/keys.rego:3 the function glob.match" in " ".join(check(site).stdout.split())
    report = json.loads(check(site, "--json").stdout)
    assert (report["ok"], report["findings"]) == (True, [])
    assert report["sidecar"] == [
        {"policy": "keys", "file": "policies/keys.rego", "line": 3, "why": "the function glob.match"}
    ]


def test_check_says_when_there_are_none(new_site):
    assert "Every rule runs in Wasm." in check(new_site(engine="wasm")).stdout


def test_check_says_nothing_of_it_with_another_engine(new_site):
    assert "sidecar" not in json.loads(check(new_site({"keys.rego": KEYS}), "--json").stdout)


def test_check_passes_without_the_extra(new_site):
    code = 'import sys; sys.modules["wasmtime"] = None; from kernos.cli import main; main()'
    assert 'needs the extra "wasm"' in check(new_site(engine="wasm"), program=(sys.executable, "-c", code)).stderr
