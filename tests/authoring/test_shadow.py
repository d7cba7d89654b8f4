import os
import signal
import time

import pytest

from kernos.decision import shadow
from tests.support.authoring import PAYMENTS, candidate, pay


def shadowed(new_site, text, **settings):
    site = new_site({"p.rego": PAYMENTS}, always=["payments"], shadow={"policies": ["next"]}, **settings)
    candidate(site, "next", text)
    return site


def test_differences_are_counted_and_recorded_and_change_no_verdict(new_site, new_store, kernos):
    text = PAYMENTS.replace("5000", "data.limit").replace("> 1000000", "== 13")
    site = shadowed(new_site, text, data={"limit": 50000}, store=new_store())
    with site.kernel() as kernel:
        calls = (pay(1), pay(6000), pay(13), pay(1, memo="x" * shadow.MAX_ARGS))
        decisions = [kernel.decide(site.token(), *call) for call in calls]
    assert [decision.verdict for decision in decisions] == ["allow", "approval_required", "allow", "allow"]
    done = kernos(site, "policy", "shadow", "--json")
    assert (done.exit_code, done.json["compared"], done.json["skipped"][0]["count"]) == (1, 3, 1)
    flips = [(group["direction"], group["examples"][0]["id"]) for group in done.json["groups"]]
    assert flips == [("loosened", decisions[1].decision_id), ("tightened", decisions[2].decision_id)]

    (site.folder / "next/payments.rego").write_text(PAYMENTS)
    with site.kernel() as kernel:
        kernel.decide(site.token(), *pay(6000))
    done = kernos(site, "policy", "shadow", "--json")
    assert (done.exit_code, done.json["compared"], done.json["groups"]) == (0, 1, [])
    assert kernos(site, "policy", "shadow", "--all", "--json").json["compared"] == 4


def test_a_candidate_that_does_not_load_stops_only_the_shadow(new_site, kernos):
    site = shadowed(new_site, PAYMENTS.replace("call.amount", "call.amuont"))
    with site.kernel() as kernel:
        assert kernel.decide(site.token(), *pay(1)).allowed
    done = kernos(site, "policy", "shadow")
    assert done.exit_code == 1
    assert "amuont" in done.stdout


def test_a_candidate_that_hangs_holds_up_no_decision_and_is_not_called_different(new_site, monkeypatch):
    monkeypatch.setattr(shadow, "COUNTS_AFTER", 0.01)
    site = shadowed(new_site, PAYMENTS)
    site.configure(shadow={"policies": ["next"], "decision_deadline": 1})
    with site.kernel() as kernel:
        process = kernel.shadow.policy.engine.process
        os.kill(process.pid, signal.SIGSTOP)
        try:
            assert kernel.decide(site.token(), *pay(1)).allowed
            ends = time.monotonic() + 60
            while not (counted := list(kernel.events(kinds=[shadow.COUNTED]))) and time.monotonic() < ends:
                time.sleep(0.02)
        finally:
            os.kill(process.pid, signal.SIGCONT)
        assert (counted[0].details()["skipped"], counted[0].details()["differed"]) == (1, 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_count_its_parents_decisions_again(new_site, kernos):
    site = shadowed(new_site, PAYMENTS)
    with site.kernel() as kernel:
        kernel.decide(site.token(), *pay(1))
        while not kernel.shadow.counts["compared"]:
            time.sleep(0.01)
        if (child := os.fork()) == 0:
            try:
                kernel.decide(site.token(), *pay(2))
                kernel.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert kernos(site, "policy", "shadow", "--json").json["compared"] == 2
