"""A run that the first release paused or finished keeps its approval and repeats no effect. See v1/write_runs.py."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from kernos import acting
from tests.released.test_v1 import Restored
from tests.support.agent_runs import GraphRun, OpenAIRun
from tests.support.agents import LARGE, SMALL, paid
from tests.support.site import FINANCE


@pytest.fixture
def old(new_site):
    old = Restored(new_site(), "state.db", "runs")
    with closing(sqlite3.connect(old.site.files / "checkpoints.db")) as connection:
        connection.executescript((old.source / "checkpoints.sql").read_text())
    with old.kernel, acting(old.tokens["graph"]):
        yield old


def thread(old, name, *calls):
    run = GraphRun(old.kernel, old.site.files, calls)
    run.config, run.fresh = {"configurable": {"thread_id": name}}, True
    return run


def before_tools(run):
    """The thread's last checkpoint from which the tool node runs."""
    return next(state for state in run.graph.get_state_history(run.config) if state.next == ("tools",))


def replay(run, state):
    return run.graph.invoke(None, state.config)["messages"][-2].text


@pytest.mark.parametrize("name", ["finished", "corrected"])
def test_a_finished_graph_is_replayed_without_an_effect_and_may_use_the_id_again(old, name):
    state = before_tools(run := thread(old, name))
    assert replay(run, state) == "paid 10" and paid(old.site.files / "book") == []
    for args in (SMALL, other := {**SMALL, "amount": 11}):
        assert thread(old, name, ("pay", args)).start().told[-1] == f"paid {args['amount']}"
    assert replay(run, state) == "paid 10" and paid(old.site.files / "book") == [SMALL, other]


@pytest.mark.parametrize("name", ["paused", "approved", "edited"])
def test_a_paused_graph_resumes_with_its_answer_and_has_one_effect(old, name):
    state = before_tools(run := thread(old, name))
    if name == "paused":
        run.answer("approve", state.interrupts[0], actor=FINANCE, reason="checked")
    args = SMALL if name == "edited" else {**LARGE, "account": name}
    [told] = run.resume().told
    assert told.endswith(f"paid {args['amount']}") and replay(run, state) == told
    assert paid(old.site.files / "book") == [args]


def test_a_saved_openai_run_that_has_been_resumed_has_no_second_effect(old):
    run = OpenAIRun(old.kernel, old.site.files)
    shutil.copy(old.source / "state.json", run.saved)
    with acting(old.tokens["openai"]):
        assert run.resume().told == ["paid 9000"] and paid(old.site.files / "book") == []
