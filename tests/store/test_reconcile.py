"""Edits to the working tables, made as somebody with access to the store would."""

import time
from decimal import Decimal

import pytest

from kernos import reconcile
from kernos.decision.facts import backlog
from kernos.store import audit, quota, users
from kernos.store import prune as pruning
from kernos.store.database import Snapshot
from kernos.store.fence import fence
from tests.support.site import CLAIMS, FINANCE

NOW = ("clock.now", {})
LIMITS = [{"tools": ["*"], "calls": 50}]
FACTS = {"paid": {"before": ["payments.issue"], "history": {"tools": ["payments.issue"], "per": "all"}}}


def payment(account):
    return "payments.issue", {"account": account, "amount": 9000}


def work(kernel):
    """A request in each state, named by its account, and every kind of usage."""
    root = kernel.issue(**CLAIMS, rid="rem_root", policy_set=["finance-default"], run="run_1", limits=LIMITS)
    token = kernel.derive(root)

    def decide(*call):
        return kernel.decide(token, *call, run_id="run_1")

    held = {name: decide(*payment(name)).approval_id for name in ("pending", "approved", "rejected", "used", "paid")}
    kernel.reject(held["rejected"], actor=FINANCE, reason="no")
    for name in ("approved", "used", "paid"):
        kernel.approve(held[name], actor=FINANCE, reason="ok")
    for name in ("used", "paid"):
        kernel.carry_out(decide(*payment(name)).capability, *payment(name), lambda _: 1)
    kernel.begin(decide(*NOW).capability, *NOW).abandon()
    kernel.charge(token, tokens=70, usd="0.25")
    kernel.revoke(kernel.issue(**CLAIMS, rid="rem_revoked"))
    users.add(kernel.database, users.Person("u-tom", ["manager"], False, None), time.time(), "test")
    for id in ("U-Left", "u-back"):
        users.remove(kernel.database, id, "test", has_provider=True)
    users.readmit(kernel.database, "U-BACK", "test")
    return held


@pytest.fixture(scope="module")
def worked(new_site, new_store):
    site = new_site(store=new_store(), facts=FACTS)
    with site.kernel(lambda: time.time() + 5) as kernel:
        fence(kernel.database, "test")
        kernel.held, kernel.site = work(kernel), site
        backlog._catch_up(kernel.database, kernel.facts.series["paid"], time.time(), -5)
        yield kernel


def faults(kernel, run=None):
    return list(reconcile.faults(kernel.database, kernel.config, run))


def body(old, new):
    return f"body = replace(body, '{old}', '{new}')"


def state(old, new):
    return f"UPDATE approvals SET state = '{new}', " + body(f'"state":"{old}"', f'"state":"{new}"')


FORGED = "INSERT INTO approvals (id, call, tree, run, state, opened_at, expires_at, body, args) SELECT 'apr_f', call, "
EDITS = [
    (FORGED + "tree, run, state, 0, expires_at, body, args FROM approvals WHERE id = '@approved'", "apr_f: no event"),
    (FORGED + "tree, 'x', state, 0, expires_at, body, args FROM approvals WHERE id = '@approved'", "apr_f: no event"),
    (FORGED + "'', 'kernos:overflow', state, 0, 9e9, body, '' FROM approvals WHERE id = '@used'", "apr_f: no event"),
    ("UPDATE approvals SET " + body('"given":false', '"given":true') + " WHERE id = '@pending'", "was approved"),
    ("UPDATE approvals SET " + body('"actor":"u-fay"', '"actor":"u-x"') + " WHERE id = '@approved'", "its answers"),
    ("UPDATE approvals SET call = 'other' WHERE id = '@approved'", "another call"),
    ("UPDATE approvals SET args = '{}' WHERE id = '@pending'", "another call"),
    ("UPDATE approvals SET state = 'approved' WHERE id = '@used'", "was edited"),
    ("UPDATE approvals SET body = 'junk' WHERE id = '@used'", "cannot be read"),
    (state("used", "approved") + " WHERE id = '@used'", "usable again"),
    (state("rejected", "expired") + " WHERE id = '@rejected'", "rejection was undone"),
    ("DELETE FROM approvals WHERE id = '@rejected'", "is gone"),
    ("DELETE FROM counters WHERE name = 'revoked'", "rem_revoked: its revocation was undone"),
    ("UPDATE counters SET value = '1' WHERE rid = 'rem_root' AND name = 'calls'", "calls is 1, and its events say 2"),
    ("UPDATE counters SET value = 'junk' WHERE rid = 'rem_root' AND name = 'tokens'", "tokens is junk"),
    ("DELETE FROM counters WHERE rid = 'rem_root' AND name LIKE 'amount:%'", "its events say 18000"),
    ("DELETE FROM counters WHERE name = 'tool:payments.issue'", "tool:payments.issue is 0"),
    ("DELETE FROM counters WHERE name LIKE 'limit:calls:%'", " is 0, and its events say 2"),
    ("DELETE FROM effects WHERE decision = (SELECT min(decision) FROM effects)", "used up was removed"),
    ("UPDATE effects SET intent = outcome WHERE decision = (SELECT min(decision) FROM effects)", "used up was edited"),
    ("DELETE FROM history WHERE n = 2", "removed from the history paid"),
    ("UPDATE history SET key = key || 'x' WHERE n = 2", "row in the history paid was edited"),
    ("UPDATE history SET total = '9000' WHERE n = 2", "sums of a history"),
    ("UPDATE users SET operator = 1", "u-tom: no event gave"),
    ("UPDATE users SET token = 'mine'", "u-tom: the token was replaced"),
    ("DELETE FROM removed", "U-Left: the removal was undone"),
    ("INSERT INTO removed VALUES ('u-back', 'u-back')", "u-back: no event removed"),
    ("UPDATE fence SET at = 0", "fence was edited"),
]


@pytest.mark.parametrize(("statement", "fault"), EDITS, ids=[fault for _, fault in EDITS])
def test_an_edit_to_a_table_is_found(worked, statement, fault):
    read, table = worked.database.read, next(word for word in statement.split()[1:] if word.islower())
    for name, id in worked.held.items():
        statement = statement.replace(f"@{name}", id)
    assert faults(worked) == []
    read(f"CREATE TABLE kept AS SELECT * FROM {table}")
    try:
        read(statement)
        (found,) = faults(worked)
    finally:
        for undoing in (f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM kept", "DROP TABLE kept"):
            read(undoing)
    assert fault in found


def test_the_command_checks_the_tables_of_all_runs_or_of_one(worked):
    worked.database.read("UPDATE counters SET name = 'hidden' WHERE name = 'revoked'")
    try:
        done = worked.site.run("events", "verify")
        assert (done.returncode, done.stdout) == (1, "remit rem_revoked: its revocation was undone\n")
        assert (faults(worked, "run_1"), len(faults(worked, "rem_revoked"))) == ([], 1)
    finally:
        worked.database.read("UPDATE counters SET name = 'revoked' WHERE name = 'hidden'")


def test_work_that_is_done_during_a_check_raises_no_alarm(new_site, new_store):
    with new_site(store=new_store()).kernel() as kernel:
        work(kernel)
        token = kernel.issue(**CLAIMS)
        checking = reconcile.faults(_Interrupted(kernel, lambda: kernel.charge(token, tokens=1)), kernel.config)
        assert list(checking) == []


def test_a_charge_with_more_digits_than_a_float_has_is_no_fault(new_site):
    with new_site().kernel() as kernel:
        for usd in (Decimal(5) / 9, Decimal.from_float(0.018)):
            assert kernel.charge(kernel.issue(**CLAIMS), usd=usd).usd == usd
        assert list(reconcile.faults(kernel.database, kernel.config)) == []


class _Interrupted:
    """A store in which something happens before each query of a snapshot."""

    def __init__(self, kernel, happen):
        self._database, self._happen = kernel.database, happen

    def snapshot(self):
        self._inner = self._database.snapshot()
        return self

    def __enter__(self):
        store = self._inner.__enter__()
        return Snapshot(lambda *query: (self._happen(), store.read(*query))[1])

    def __exit__(self, *error):
        return self._inner.__exit__(*error)


def test_a_checkpoint_at_any_moment_of_a_pruning_raises_no_alarm(new_site, new_store, monkeypatch):
    monkeypatch.setattr(pruning, "_EVENTS_A_CHANGE", 4)
    monkeypatch.setattr(pruning, "_RUNS_A_CLAIM", 1)
    with new_site(store=new_store()).kernel(lambda: time.time() - 86400) as kernel:
        work(kernel)
        database, commit, checkpoints = kernel.database, kernel.database.commit, []

        def check():
            checkpoints.append(audit.take_checkpoint(database, kernel.signing_key))
            for checkpoint in checkpoints:
                assert audit.verify_against(database, checkpoint, kernel.keyring.get).faults == []
            assert faults(kernel) == []

        database._postponed.finish(10)
        monkeypatch.setattr(database, "commit", lambda change: (check(), commit(change))[1])
        assert pruning.prune(database, time.time(), 0, kernel.signing_key).runs == 2
        check()
        assert len(checkpoints) > 8


def test_an_old_pruning_does_not_excuse_the_removal_of_a_later_run_of_that_name(new_site):
    with new_site().kernel(lambda: time.time() - 86400) as kernel:
        kernel.decide(kernel.issue(**CLAIMS, run="nightly"), *NOW, run_id="nightly")
        assert pruning.prune(kernel.database, time.time(), 0, kernel.signing_key).runs == 1
        kernel.issue(**CLAIMS, run="nightly")
        checkpoint = audit.take_checkpoint(kernel.database, kernel.signing_key)
        kernel.database.read("DELETE FROM events WHERE run = 'nightly'")
        assert "tail has been cut" in audit.verify_against(kernel.database, checkpoint, kernel.keyring.get).faults[0]


def test_a_tree_that_is_past_its_quota_raises_no_alarm_in_any_of_its_runs(new_site, new_store, monkeypatch):
    with new_site(store=new_store()).kernel() as kernel:
        token = kernel.issue(**CLAIMS, policy_set=["finance-default"])
        monkeypatch.setitem(quota.BYTES, quota.REFUSALS, 0)
        for run in ("run_1", "run_2", "run_3"):
            held = kernel.decide(token, *payment("ops"), run_id=run)
        kernel.approve(held.approval_id, actor=FINANCE, reason="ok")
        assert faults(kernel) == []
        assert kernel.decide(token, *payment("ops"), run_id="run_3").allowed and faults(kernel) == []


@pytest.mark.parametrize("note", [5.0, 1e22, 10**30, -0.0, "é\x00😀", {"b": [1.0], "a": None}, "password=x"])
def test_no_kind_of_argument_raises_an_alarm(worked, note):
    token, (tool, args) = worked.issue(**CLAIMS, policy_set=["finance-default"]), payment("ops")
    assert worked.decide(token, tool, args | {"amount": 9000.0, "note": note}).approval_id
    assert faults(worked) == []
