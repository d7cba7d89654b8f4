import subprocess
import sys
from pathlib import Path

import pytest

from kernos.engine.active import start_engine
from kernos.engine.wasm import build
from kernos.errors import ConfigError
from kernos.policy.loading import bundle_from_folders
from tests.support.twins import bundle_of, call_input, outcome

CLOSED = {"closed": 'deny contains {"reason": "closed"} if input.call.tool in data.closed'}


def reason(data):
    return outcome(start_engine(bundle_of(CLOSED, data), "wasm"), "call", call_input("closed")).reason


@pytest.fixture(scope="module")
def refusal():
    deny = 'deny contains {"reason": "no"} if '
    policies = {
        "builtin": f'{deny}risky\n\nrisky if semver.compare(input.call.args.version, "2.0.0") < 0',
        "mocked": f"{deny}writes with input.call.writes as true\nwrites if input.call.writes",
        "verb": f'{deny}sprintf("%x", [input.call.tool]) == "61"',
        "wild": f'{deny}glob.match("a?", ["/"], input.call.tool)',
        "twice": f"{deny}count([x | some x in {{input.call.tool, input.call.kind}}]) == 2",
        "whole": f'{deny}data.kernos.supervision[input.call.tool] == "a"',
        "nested": f"{deny}limit.a.b == 1\nlimit[x].b := 1 if some x in input.scopes",
        "indexed": f"{deny}{{ some k in input.scopes; [abs(o.v) | some o in input.call.args.list; o.k == k] != [] }}",
        "pattern": f"{deny}regex.match(input.call.tool, input.call.kind)",
        "folded": f"{deny}regex.match(`(?i)é`, input.call.tool)",
        "template": f'{deny}$"{{input.call.tool}}" == "a"',
        "long": f"{deny}input.call.amount > 4999.999999999999999",
        "wide": f"{deny}input.call.amount == 18446744073709551617",
        "key": f"{deny}{{ k = input.call.amount; data.frozen[k] }}",
        "marshal": f'{deny}json.marshal(input.call.args) == "{{}}"',
        "traced": f'{deny}trace("a")',
        "core": f'{deny}data.kernos.scope.covers("a:*", input.call.args.a)',
        "constant": f"{deny}{{ some 17, v in data.frozen; v }}",
        "fine": f"{deny}{{ some k in input.scopes; [abs(o.v) | some o in input.call.args.list; o.k in {{k}}] != [] }}\n"
        'unused if semver.is_valid("1")',
    }
    with pytest.raises(ConfigError) as refused:
        start_engine(bundle_of(policies), "wasm")
    return str(refused.value)


@pytest.mark.parametrize(
    "line",
    [
        "builtin.rego:4: rule data.kernos.policies.builtin.risky uses the builtin semver.compare",
        "mocked.rego:2: rule data.kernos.policies.mocked.deny uses `with`",
        "verb.rego:2: rule data.kernos.policies.verb.deny uses the builtin sprintf with a format",
        "wild.rego:2: rule data.kernos.policies.wild.deny uses the builtin glob.match",
        "twice.rego:2: rule data.kernos.policies.twice.deny uses a set with variables",
        "pattern.rego:2: rule data.kernos.policies.pattern.deny uses the builtin regex.match with a pattern",
        "folded.rego:2: rule data.kernos.policies.folded.deny uses the builtin regex.match with a pattern",
        "template.rego:2: rule data.kernos.policies.template.deny uses a template string",
        "long.rego:2: rule data.kernos.policies.long.deny uses a number",
        "wide.rego:2: rule data.kernos.policies.wide.deny uses a number",
        "key.rego:2: rule data.kernos.policies.key.deny uses a key of `data`",
        "marshal.rego:2: rule data.kernos.policies.marshal.deny uses the builtin json.marshal",
        "traced.rego:2: rule data.kernos.policies.traced.deny uses the builtin trace",
        "core.rego:2: rule data.kernos.policies.core.deny uses the core's function data.kernos.scope.covers",
        "constant.rego:2: rule data.kernos.policies.constant.deny uses a call, a reference or a constant key",
        "whole.rego:2: rule data.kernos.policies.whole.deny uses a reference to a whole package",
        "nested.rego:3: rule data.kernos.policies.nested.limit uses a head",
        "indexed.rego:2: rule data.kernos.policies.indexed.deny uses a comprehension",
    ],
)
def test_what_could_differ_is_refused_by_file_line_and_rule(refusal, line):
    assert line in refusal


def test_a_refusal_gives_the_way_out_and_blames_nothing_else(refusal):
    assert "engine: sidecar" in refusal
    assert "fine.rego" not in refusal


@pytest.mark.parametrize("folder", ["bundles/finance", "kernos/cli/starter/policies"])
def test_the_policies_that_ship_load(folder):
    bundle = bundle_from_folders([Path(__file__).parents[3] / folder])
    assert start_engine(bundle, "wasm").check() == bundle.revision


def test_a_warm_start_compiles_nothing_and_sees_new_data(monkeypatch):
    assert reason({"closed": []}) == "within_remit"
    monkeypatch.delattr(build, "build")
    assert reason({"closed": ["a.read"]}) == "closed"


def test_a_damaged_cache_is_built_again(monkeypatch, tmp_path):
    monkeypatch.setenv("KERNOS_CACHE", str(tmp_path))
    assert reason({"closed": ["a.read"]}) == "closed"
    (entry,) = (file for file in (tmp_path / "checks").iterdir() if b'"pages"' in file.read_bytes())
    whole = entry.read_bytes()
    start = whole.index(b'"pages"') // 2
    damaged = whole[:start] + whole[start : start + 400].swapcase() + whole[start + 400 :]
    entry.write_bytes(damaged)
    assert reason({"closed": ["a.read"]}) == "closed"
    assert entry.read_bytes() != damaged


def test_without_the_extra_the_message_says_what_to_install():
    code = """if True:
        import sys; sys.modules["wasmtime"] = None
        from kernos.engine.active import start_engine
        from kernos.policy.loading import bundle_from_folders
        start_engine(bundle_from_folders([]), "wasm")"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'ConfigError: `engine: wasm` needs the extra "wasm"' in done.stderr


@pytest.mark.parametrize("data", [{"kernos": {"floor": {"credentials": ["\u2c2f"]}}}, {"limit": 1.5e300}])
def test_data_that_the_engines_would_read_differently_is_refused(data):
    with pytest.raises(ConfigError, match="engine: sidecar"):
        reason(data)
