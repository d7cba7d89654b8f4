"""The life of the sidecar that stands by."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from time import monotonic

import pytest

from kernos.deadline import Deadline
from kernos.engine.active import start_engine
from kernos.engine.wasm.build import sidecar_uses
from kernos.policy.program import find_opa
from tests.support.engines import running
from tests.support.twins import Twins, bundle_of, call_input, outcome

POLICIES = {"keys": 'deny contains {"reason": "key"} if glob.match("*.pem", [], input.call.args.file)'}
HANDED_OVER, PLAIN = call_input("keys", file="a.pem"), call_input()


@pytest.fixture(scope="module")
def bundle():
    return bundle_of(POLICIES)


@pytest.fixture
def engine(bundle):
    with closing(start_engine(bundle, "wasm", 60)) as engine:
        yield engine


@pytest.fixture
def opa_that_first(tmp_path, monkeypatch):
    """The real opa, behind a line of shell."""

    def install(line):
        program = tmp_path / "opa"
        program.write_text(f'#!/bin/sh\n{line}\nexec {find_opa()} "$@"\n')
        program.chmod(0o755)
        monkeypatch.setenv("KERNOS_OPA", str(program))

    return install


def test_the_sidecars_files_are_protected_before_it_starts(engine):
    assert engine.sidecar.process is None
    own_files = engine.own_files
    assert outcome(engine, "call", HANDED_OVER).reason == "key"
    assert {str(engine.sidecar.process.folder.parent), str(find_opa())} <= set(own_files)


def test_threads_that_need_it_at_once_start_one(bundle, opa_that_first, tmp_path):
    opa_that_first(f'[ "$1" = run ] && echo >> {tmp_path}/starts')
    with closing(start_engine(bundle, "wasm", 60)) as engine, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: outcome(engine, "call", HANDED_OVER).reason, range(16))) == {"key"}
    assert (tmp_path / "starts").read_text() == "\n"


def test_a_slow_start_keeps_to_the_deadline_and_serves_a_later_call(bundle, opa_that_first, tmp_path):
    opa_that_first(f'while [ "$1" = run -a ! -e {tmp_path}/go ]; do /bin/sleep 0.05; done')
    with closing(start_engine(bundle, "wasm", 60)) as engine:
        began = monotonic()
        with Deadline(began + 0.1):
            assert outcome(engine, "call", HANDED_OVER).reason == "policy_unavailable"
        assert monotonic() < began + 5
        starting = engine.sidecar.process
        assert outcome(engine, "call", PLAIN).verdict == "allow"
        (tmp_path / "go").touch()
        assert outcome(engine, "call", HANDED_OVER).reason == "key"
        assert engine.sidecar.process is starting


def test_a_sidecar_that_cannot_start_fails_only_the_calls_that_need_it(bundle, opa_that_first):
    opa_that_first('[ "$1" = run ] && { echo out of luck >&2; exit 1; }')
    with closing(start_engine(bundle, "wasm", 60)) as engine:
        refusal = outcome(engine, "call", HANDED_OVER)
        assert (refusal.reason, refusal.detail) == ("policy_unavailable", "OPA did not start: out of luck")
        assert outcome(engine, "call", PLAIN).verdict == "allow"


def test_closing_ends_it_and_starts_no_other(engine):
    outcome(engine, "call", HANDED_OVER)
    process = engine.sidecar.process
    engine.close()
    assert not running(process.pid)
    assert outcome(engine, "call", HANDED_OVER).reason == "policy_unavailable"
    assert engine.sidecar.process is None


def test_dropping_the_engine_ends_it_without_a_garbage_collection(bundle):
    engine = start_engine(bundle, "wasm", 60)
    gc.disable()
    try:
        outcome(engine, "call", HANDED_OVER)
        # With no time it traps, and a trap's traceback refers to the engine.
        assert engine.ask_wasm("call", b"{}", 0) is None
        process = engine.sidecar.process
        del engine
        assert not running(process.pid)
        assert not process.folder.exists()
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_when_it_needs_one(engine):
    outcome(engine, "call", HANDED_OVER)
    parents = engine.sidecar.process
    if not (child := os.fork()):
        status = 1
        try:
            assert outcome(engine, "call", PLAIN).verdict == "allow"
            assert engine.sidecar.process is None
            assert outcome(engine, "call", HANDED_OVER).reason == "key"
            assert engine.sidecar.process.pid != parents.pid
            engine.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert outcome(engine, "call", HANDED_OVER).reason == "key"
    assert engine.sidecar.process is parents


@pytest.mark.parametrize(
    ("data", "why"),
    [({"kernos": {"floor": {"credentials": ["\u2c2f"]}}}, "data.kernos.floor"), ({"limit": 1.5e300}, "exponent")],
)
def test_data_that_wasm_would_misread_leaves_every_call_to_it(data, why):
    with Twins(POLICIES, data) as twins:
        assert not twins.in_wasm(PLAIN)
        assert twins.wasm.check() == twins.bundle.revision
        [use] = sidecar_uses(twins.bundle)
    assert use.policy is None
    assert why in use.why


def test_so_does_a_failure_to_compile(opa_that_first):
    opa_that_first('[ "$1" = build ] && { echo no room >&2; exit 1; }')
    with Twins({"never-compiled": POLICIES["keys"]}) as twins:
        assert not twins.in_wasm(PLAIN)
        assert "cannot compile to Wasm (no room)" in sidecar_uses(twins.bundle)[0].why
