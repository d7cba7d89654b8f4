"""Time, memory, threads, fork and the event loop."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kernos.engine.active import start_engine
from kernos.engine.wasm.machine import _PAGES
from tests.support.twins import bundle_of, call_input, outcome

POLICIES = {
    "slow": """deny contains {"reason": "never"} if {
        steps := numbers.range(1, input.call.args.size)
        some a in steps; some b in steps; some c in steps; some d in steps
        a < b; b < c; c < d; d < a
    }""",
    "wasteful": """deny contains {"reason": "many"} if {
        count([1 | some _ in numbers.range(1, 300); concat("", [input.call.args.text, "."]) != ""]) == 300
    }""",
    "echo": 'deny contains {"reason": "seen", "detail": input.call.args.value}',
    "large": "seen := count(input.call.args.value)",
    "broken": 'deny contains {"reason": "never"} if 1 / data.zero == 0',
}
ENDLESS = call_input("slow", size=2000)
PLAIN = call_input()


@pytest.fixture(scope="module")
def bundle():
    return bundle_of(POLICIES, {"zero": 0})


@pytest.fixture(scope="module")
def engine(bundle):
    with closing(start_engine(bundle, "wasm", 60)) as engine:
        yield engine


@pytest.fixture(scope="module")
def hasty(bundle):
    with closing(start_engine(bundle, "wasm", 0.2)) as engine:
        yield engine


def test_an_endless_rule_is_stopped_and_the_next_call_is_decided(hasty):
    refusal = outcome(hasty, "call", ENDLESS)
    assert (refusal.reason, refusal.detail) == ("policy_unavailable", "OPA did not answer in time")
    assert outcome(hasty, "call", PLAIN).verdict == "allow"


def test_a_rule_that_fills_the_memory_goes_to_the_sidecar_and_the_memory_is_given_back(engine):
    outcome(engine, "call", PLAIN)
    machine = engine._idle[-1]
    assert outcome(engine, "call", call_input("wasteful", text="a" * 2**20)).reason == "many"
    with pytest.raises(ValueError, match="closed"):
        machine._store.get_fuel()
    assert outcome(engine, "call", PLAIN).verdict == "allow"


def test_a_rule_that_fails_whatever_the_input_fails_only_its_own_calls(engine):
    for _ in range(2):
        assert "div at policies/broken.rego:2" in outcome(engine, "call", call_input("broken")).detail
        assert outcome(engine, "call", PLAIN).verdict == "allow"


def test_memory_does_not_grow_from_call_to_call(engine):
    def scratch_after(calls):
        for value in range(calls):
            assert outcome(engine, "call", call_input("echo", value=str(value))).detail == str(value)
        return engine._idle[-1]._box[_PAGES], engine._idle[-1]

    assert scratch_after(10) == scratch_after(3000)


@pytest.mark.parametrize(
    "value", ["é" * 2**21, list(range(300_000)), {f"k{-n % 99991}": n for n in range(99991)}], ids=type
)
def test_a_large_argument_is_read_whole(engine, value):
    assert outcome(engine, "call", call_input("large", value=value)).detail == f"#{len(value)}#"


@pytest.mark.parametrize(
    "document",
    [b"", b"{", b'{"a":1,}', b'"\\x"', b"-", b"1e", b'"\xff"', b"[" * 10**6],
    ids=lambda text: repr(text[:9]),
)
def test_what_is_not_json_is_left_to_the_sidecar(engine, document):
    assert engine.ask_wasm("call", document, 60) is None
    assert outcome(engine, "call", document).reason == "policy_error"
    assert outcome(engine, "call", PLAIN).verdict == "allow"


def test_each_thread_gets_its_own_answer(engine):
    def work(thread):
        values = [f"{thread}-{number}" for number in range(400)]
        return [outcome(engine, "call", call_input("echo", value=value)).detail for value in values] == values

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(work, range(12)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_decision_decides_and_keeps_the_time_limit(hasty):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(outcome, hasty, "call", ENDLESS)
        if not (child := os.fork()):
            status = 1
            try:
                reasons = [outcome(hasty, "call", document).reason for document in (ENDLESS, PLAIN)]
                status = reasons != ["policy_unavailable", "within_remit"]
            finally:
                os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_during_a_decision_leaves_the_engine_whole(hasty):
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            outcome(hasty, "call", ENDLESS)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert outcome(hasty, "call", PLAIN).verdict == "allow"


def test_a_closed_engine_decides_nothing():
    bundle = bundle_of({})
    engine = start_engine(bundle, "wasm")
    assert engine.check() == bundle.revision
    engine.close()
    assert outcome(engine, "call", PLAIN).reason == "policy_unavailable"
