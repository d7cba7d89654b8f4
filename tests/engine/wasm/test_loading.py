import subprocess
import sys
from pathlib import Path

import pytest

from kernos.engine.active import start_engine
from kernos.engine.wasm import build
from kernos.policy.loading import bundle_from_folders
from tests.support.twins import bundle_of, call_input, outcome

CLOSED = {"closed": 'deny contains {"reason": "closed"} if input.call.tool in data.closed'}


def reason(data):
    return outcome(start_engine(bundle_of(CLOSED, data), "wasm"), "call", call_input("closed")).reason


@pytest.mark.parametrize("folder", ["bundles/finance", "kernos/cli/starter/policies"])
def test_the_policies_that_ship_run_in_wasm(folder):
    bundle = bundle_from_folders([Path(__file__).parents[3] / folder])
    engine = start_engine(bundle, "wasm")
    assert engine.check() == bundle.revision
    assert engine.sidecar.process is None
    assert build.sidecar_uses(bundle) == []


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
