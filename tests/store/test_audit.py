import time

import msgspec
import pytest

from kernos import KernosError
from kernos.store import audit, ledger
from kernos.store.prune import Pruned, prune
from tests.support.site import CLAIMS

NOW = ("clock.now", {})
DAY = 86400


@pytest.fixture
def kernel(new_site, new_store):
    with new_site(store=new_store()).kernel() as kernel:
        kernel.tokens = {
            run: kernel.issue(**CLAIMS, run=run, ttl=ttl) for run, ttl in (("short", "1h"), ("long", "30d"))
        }
        for run, token in [*kernel.tokens.items()] * 3:
            kernel.decide(token, *NOW, run_id=run)
        yield kernel


def tamper(kernel, statement):
    kernel.database.read(statement)


def faults(kernel, checkpoint):
    return audit.verify_against(kernel.database, checkpoint, kernel.keyring.get).faults


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("UPDATE events SET body = '{}' WHERE run = 'short' AND seq = 2", "event 2 was edited"),
        ("UPDATE events SET at = at + 1 WHERE run = 'short' AND seq = 4", "event 4 was edited"),
        ("DELETE FROM events WHERE run = 'short' AND seq = 3", "between events 2 and 4 was removed"),
        ("DELETE FROM events WHERE run = 'short' AND seq = 1", "between events 0 and 2 was removed"),
        ("UPDATE remits SET claims = replace(claims, 'short', 'other')", "claims of remit"),
    ],
)
def test_an_edited_or_removed_event_is_found(kernel, statement, fault):
    assert audit.verify(kernel.database) == audit.Report(2, 8, [])
    tamper(kernel, statement)
    (found,) = audit.verify(kernel.database).faults
    assert fault in found
    with pytest.raises(KernosError, match="not signed"):
        audit.take_checkpoint(kernel.database, kernel.signing_key)


def test_a_checkpoint_shows_a_cut_or_regrown_tail(kernel):
    checkpoint = audit.take_checkpoint(kernel.database, kernel.signing_key)
    kernel.decide(kernel.tokens["long"], *NOW, run_id="long")
    assert faults(kernel, checkpoint) == []
    tamper(kernel, "DELETE FROM events WHERE run = 'short' AND seq = 4")
    assert "tail has been cut" in faults(kernel, checkpoint)[0]
    kernel.decide(kernel.tokens["short"], *NOW, run_id="short")
    assert "rewritten" in faults(kernel, checkpoint)[0]
    with pytest.raises(KernosError, match="trusted key"):
        faults(kernel, msgspec.structs.replace(checkpoint, heads={}))


def test_pruning_drops_old_runs_and_keeps_what_a_live_remit_needs(kernel):
    checkpoint, later = audit.take_checkpoint(kernel.database, kernel.signing_key), time.time() + 10 * DAY
    child = kernel.derive(kernel.tokens["long"], run="long_a", ttl="1m")
    kernel.decide(child, *NOW, run_id="long_a")
    kernel.revoke("rem_elsewhere")
    assert prune(kernel.database, later, 20 * DAY, kernel.signing_key) == Pruned(0, 0)
    for dry_run in (True, False):
        assert prune(kernel.database, later, DAY, kernel.signing_key, dry_run) == Pruned(1, 4)
    assert set(ledger.runs(kernel.database)) == {"long", "long_a", ledger.SYSTEM_RUN}
    assert (kernel.usage(kernel.tokens["long"]).calls, kernel.usage("rem_elsewhere").revoked) == (4, True)
    assert kernel.database.read("SELECT count(*) FROM remits") == [(2,)]
    assert faults(kernel, checkpoint) == []


def test_pruning_keeps_the_budget_of_an_ancestor_it_has_never_seen(new_site, new_store):
    site = new_site(store=new_store())
    ancestry = {"ancestors": [{"rid": "rem_root", "spend": {"calls": 1}}]}
    with site.kernel() as kernel:
        assert kernel.decide(site.token(**ancestry), *NOW).allowed
        assert prune(kernel.database, time.time() + 30 * DAY, DAY, None).runs == 1
        assert kernel.decide(site.token(**ancestry), *NOW).reason == "budget_exceeded"


def test_an_unsigned_claim_of_pruning_excuses_nothing(kernel):
    checkpoint = audit.take_checkpoint(kernel.database, kernel.signing_key)
    prune(kernel.database, time.time() + 10 * DAY, DAY, None)
    assert "run short" in faults(kernel, checkpoint)[0]


def test_long_listings_come_whole_in_either_order(kernel, monkeypatch):
    monkeypatch.setattr(ledger, "_PAGE", 3)
    for run, count in ((None, 8), ("long", 4)):
        oldest_first = list(ledger.events(kernel.database, run=run))
        assert len(oldest_first) == count
        assert list(ledger.events(kernel.database, run=run, newest_first=True)) == oldest_first[::-1]
