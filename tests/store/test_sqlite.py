"""The room that a SQLite store takes, and its log."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from kernos.decision.state import _query
from kernos.store import audit, sqlite
from kernos.store.disk import LOG_LIMIT
from tests.support.needs import need

BULKY = ("clock.now", {f"text{n}": "word " * 800 for n in range(7)})


@pytest.mark.slow
@pytest.mark.parametrize("of_format_1", [False, True])
def test_a_full_disk_is_reported_and_can_be_pruned(tmp_path, of_format_1):
    unshare = ["unshare", "--map-root-user", "--mount"]
    need(sys.platform == "linux" and subprocess.run([*unshare, "true"]).returncode == 0, "a mount namespace")
    command = [*unshare, sys.executable, "-m", "tests.support.full_disk", tmp_path, str(of_format_1)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], timeout=300)
    assert done.returncode == 0, done.stderr
    seen = {"full": ["store_unavailable", 503, 1], "prune": 0, "freed": True, "after": ["within_remit", 0]}
    assert json.loads(done.stdout) == seen


def test_the_log_shrinks_once_a_long_reader_has_gone(new_site):
    site = new_site()
    log, token = site.folder / "state.db-wal", site.token()
    with site.kernel() as kernel, closing(sqlite3.connect(site.folder / "state.db")) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM events")
        while log.stat().st_size < 2 * LOG_LIMIT:
            assert kernel.decide(token, *BULKY).allowed
        reader.rollback()
        time.sleep(0.3)
        assert kernel.decide(token, *BULKY).allowed
        assert log.stat().st_size <= LOG_LIMIT


def test_no_commit_can_come_while_a_checkpoint_runs(new_site, monkeypatch):
    """That race can lose commits in SQLite before 3.51.3."""
    site, patiently, rivals = new_site(), sqlite._patiently, []

    def watched(cursor, statement, *parameters):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(site.folder / "state.db", timeout=0)) as rival:  # noqa: SIM117
                with pytest.raises(sqlite3.OperationalError, match="locked") as shut_out:
                    rival.execute("BEGIN IMMEDIATE")
            rivals.append(shut_out)
        return patiently(cursor, statement, *parameters)

    monkeypatch.setattr(sqlite, "_patiently", watched)
    with site.kernel() as kernel:
        assert kernel.database.read("PRAGMA wal_autocheckpoint") == [(0,)]
        token = site.token()
        while len(rivals) < 2:
            assert kernel.decide(token, *BULKY).allowed
        assert audit.verify(kernel.database).faults == []


def test_a_calls_state_is_found_by_the_indexes_that_are_meant_for_it(new_site):
    query = _query(3, True, 1, True)
    with new_site().kernel() as kernel:
        plan = str(kernel.database.read(f"EXPLAIN QUERY PLAN {query}", ["x"] * query.count("?")))
    assert ("approvals_by_call" in plan, "approvals_by_tree" in plan, "approvals_by_state" in plan) == (
        True,
        True,
        False,
    )
    assert plan.count("SCAN") == plan.count("SCAN CONSTANT ROW") + plan.count("SCAN fence")
