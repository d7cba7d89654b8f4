"""A store that goes back in time. The commands of docs/recovery.md are run as they are written."""

import json
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from kernos import Holder, Refused
from kernos.store import audit, users, witness
from kernos.store.database import open_database
from kernos.store.export import Export
from kernos.store.fence import fence
from kernos.store.prune import prune
from tests.released.test_v1 import Restored
from tests.support.needs import need
from tests.support.postgres import Postgres, programs
from tests.support.site import CLAIMS, FINANCE, KERNOS

NOW = ("clock.now", {})
LARGE = ("payments.issue", {"account": "ops", "amount": 9000})
RUNBOOK = (Path(__file__).parents[2] / "docs/recovery.md").read_text()


def follow_runbook(site, heading, *, without=None, **variables):
    """Runs the section's commands, but for those that start with `without`."""
    script = re.search(rf"# {heading}\n.*?```sh\n(.*?)```", RUNBOOK, re.DOTALL)[1]
    need("sqlite3" not in script or shutil.which("sqlite3"), "the sqlite3 program")
    script = "\n".join(line for line in script.splitlines() if not (without and line.startswith(without)))
    path = os.pathsep.join([str(KERNOS.parent), str(programs()), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "STORE": site.settings.get("store", ""), **variables}
    done = subprocess.run(["bash", "-ec", script], cwd=site.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def kind_of(site):
    return "PostgreSQL" if "://" in site.settings.get("store", "") else "SQLite"


def back_up(site):
    follow_runbook(site, f"Back up {kind_of(site)}")


def restore_without_fence(site):
    follow_runbook(site, f"Restore {kind_of(site)}", without="kernos")


def is_behind(decision):
    return decision.reason == "store_unavailable" and "`kernos store fence`" in decision.detail


def is_fenced(answer):
    return answer.reason == "remit_revoked" and "`kernos store fence`" in answer.detail


def refused(action, *args, **options):
    with pytest.raises(Refused) as raised:
        action(*args, **options)
    return raised.value


def refusal(action, *args, **options):
    return refused(action, *args, **options).reason


def approved(kernel):
    token = kernel.issue(**CLAIMS, policy_set=["finance-default"])
    kernel.approve(kernel.decide(token, *LARGE).approval_id, actor=FINANCE, reason="ok")
    return token


def later(kernel):
    """Skips the rest of the second that a fence covers."""
    kernel.clock = lambda: time.time() + 5


def test_a_restore_by_the_runbook_revives_nothing(new_site, new_store):
    site = new_site(store=new_store())
    with site.kernel() as kernel:
        paying, revoked, parent = approved(kernel), kernel.issue(**CLAIMS), kernel.issue(**CLAIMS)
        capability = kernel.decide(parent, *NOW).capability
        pending = kernel.decide(kernel.issue(**CLAIMS, policy_set=["finance-default"]), *LARGE).approval_id
        dismissed = users.add(kernel.database, users.Person("u-old", [], True, None), time.time(), "test")
        back_up(site)
        assert kernel.decide(paying, *LARGE).reason == "approved"
        kernel.revoke(revoked)
        kernel.consume(capability, *NOW)
        users.remove(kernel.database, "u-old", "test")
        unknown_to_the_backup = [kernel.issue(**CLAIMS), kernel.derive(parent), site.token()]
    follow_runbook(site, f"Restore {kind_of(site)}")
    with site.kernel() as kernel:
        fresh = approved(kernel)
        assert kernel.decide(kernel.derive(fresh), *NOW).allowed and kernel.decide(fresh, *LARGE).reason == "approved"
        for token in (paying, revoked, *unknown_to_the_backup):
            assert is_fenced(kernel.decide(token, *LARGE))
            assert all(is_fenced(refused(act, token)) for act in (kernel.derive, kernel.offer, kernel.renew))
            assert is_fenced(refused(kernel.charge, token, tokens=1, trusted=False))
            assert kernel.usage(token).revoked
        assert is_fenced(refused(kernel.consume, capability, *NOW))
        kernel.revoke(fresh)
        assert not is_fenced(kernel.decide(fresh, *NOW))
        assert refusal(kernel.approve, pending, actor=FINANCE, reason="ok") == "remit_revoked"
        assert (list(kernel.approvals()), users.by_token(kernel.database.read, dismissed, time.time())) == ([], None)


def test_a_gateway_denies_a_restored_store_across_its_restart_until_the_fence(new_site, new_store):
    site = new_site(store=new_store())
    with site.kernel() as kernel:
        token = approved(kernel)
        back_up(site)
        assert kernel.decide(token, *LARGE).reason == "approved"
    restore_without_fence(site)
    with site.kernel() as kernel:
        assert is_behind(kernel.decide(token, *LARGE))
        assert refusal(kernel.issue, **CLAIMS) == "store_unavailable"
        kernel.operations.examine(checks := {})
        assert checks["store"] == "store_unavailable"
        site.configure(state_folder="of-a-new-gateway")
        with site.kernel() as other:
            assert is_behind(other.decide(token, *LARGE))
            fence(other.database, "test")
        later(kernel)
        assert kernel.decide(token, *LARGE).reason == "remit_revoked"
        assert kernel.decide(kernel.issue(**CLAIMS), *NOW).allowed
        assert [event.kind for event in kernel.events(run="kernos:system")][-2:] == ["store.behind", "store.fenced"]


def test_an_idle_gateway_notices_that_another_process_of_its_machine_lost_a_revocation(new_site):
    site = new_site()
    with site.kernel() as kernel:
        token = kernel.issue(**CLAIMS)
        back_up(site)
        assert site.run("remit", "revoke", token).returncode == 0
        subprocess.run(["sqlite3", "state.db", ".restore backup.db"], cwd=site.folder, check=True)
        assert is_behind(kernel.decide(token, *NOW))


def test_a_second_restore_is_noticed_and_the_complete_store_is_welcome_back(new_site):
    site = new_site()
    with site.kernel() as kernel:
        back_up(site)
        fence(kernel.database, "test")
    shutil.copy(site.folder / "state.db", site.folder / "complete.db")
    restore_without_fence(site)
    with site.kernel() as kernel:
        assert is_behind(kernel.decide(site.token(), *NOW))
    site.configure(store="complete.db")
    with site.kernel() as kernel:
        later(kernel)
        assert kernel.decide(kernel.issue(**CLAIMS), *NOW).allowed


@pytest.mark.parametrize(("store", "behind"), [("backup.db", True), ("state.db", True), ("unrelated.db", False)])
def test_a_store_is_known_by_its_content_and_by_its_place(new_site, store, behind):
    site = new_site()
    with site.kernel() as kernel:
        back_up(site)
        kernel.revoke("rem_gone")
    (site.folder / "state.db").unlink()
    site.configure(store=store)
    with site.kernel() as kernel:
        assert is_behind(kernel.decide(site.token(), *NOW)) == behind


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_rehearsal_on_a_copy_stops_no_other_gateway_and_needs_no_fence(new_site, is_busy):
    site = new_site()
    with site.kernel() as serving:
        token = serving.issue(**CLAIMS)
        back_up(site)
        with closing(open_database(site.folder / "backup.db", site.folder / ".kernos")) as copy:
            fence(copy, "test")
        if is_busy:
            assert serving.decide(token, *NOW).allowed
        with site.kernel() as restarted:
            decision = restarted.decide(token, *NOW)
        assert decision.allowed if is_busy else "a `state_folder` of its own" in decision.detail
        shutil.rmtree(site.folder / ".kernos/committed")
        with site.kernel() as restarted:
            assert restarted.decide(token, *NOW).allowed and serving.decide(token, *NOW).allowed


def test_going_back_to_a_store_that_was_left_behind_is_noticed_across_restarts(new_site):
    site = new_site()
    with site.kernel() as kernel:
        token = kernel.issue(**CLAIMS)
        back_up(site)
    site.configure(store="backup.db")
    with site.kernel() as kernel:
        kernel.revoke(token)
    site.configure(store="state.db")
    for _ in range(2):
        with site.kernel() as kernel:
            assert is_behind(kernel.decide(token, *NOW))


def test_a_deleted_store_says_so_and_the_fence_resumes_service(new_site):
    site = new_site()
    with site.kernel() as kernel:
        token = kernel.issue(**CLAIMS)
    (site.folder / "state.db").unlink()
    with site.kernel() as kernel:
        assert "deleted or replaced" in kernel.decide(token, *NOW).detail
        assert site.run("store", "fence").returncode == 0
        assert is_fenced(kernel.decide(token, *NOW)) and kernel.decide(kernel.issue(**CLAIMS), *NOW).allowed


def test_a_fence_resumes_service_though_the_lost_commit_was_dated_ahead(new_site, new_store, monkeypatch):
    site = new_site(store=new_store())
    with site.kernel() as kernel:
        back_up(site)
        monkeypatch.setattr("kernos.store.database.time_ns", lambda: time.time_ns() + 3600 * 10**9)
        kernel.revoke("rem_gone")
        monkeypatch.undo()
    restore_without_fence(site)
    with site.kernel() as kernel:
        assert is_behind(kernel.decide(site.token(), *NOW))
        fence(kernel.database, "test")
        later(kernel)
        assert kernel.decide(kernel.issue(**CLAIMS), *NOW).allowed


@pytest.mark.parametrize(("call", "behind"), [(NOW, False), (LARGE, True)])
def test_a_power_cut_may_take_only_what_was_not_synced(new_site, monkeypatch, call, behind):
    site = new_site()
    with site.kernel() as kernel:
        back_up(site)
        assert kernel.decide(site.token(), *call).allowed
    restore_without_fence(site)
    # As if the machine had been started since.
    monkeypatch.setattr(witness, "_SAME_BOOT", -1)
    with site.kernel() as kernel:
        assert is_behind(kernel.decide(site.token(), *NOW)) == behind


def test_pruning_and_a_spoilt_memory_accuse_nobody(new_site, new_store):
    site = new_site(store=new_store())
    with site.kernel() as kernel, site.kernel() as pruner:
        assert kernel.decide(site.token(), *NOW).allowed
        assert prune(pruner.database, time.time() + 30 * 86400, 1, None).runs == 1
        assert kernel.decide(site.token(), *NOW).allowed
    (memory,) = (site.folder / ".kernos/committed").iterdir()
    memory.write_bytes(bytes(byte ^ 1 for byte in memory.read_bytes())[:-3])
    with site.kernel() as kernel:
        assert kernel.decide(site.token(), *NOW).allowed


def test_a_gateway_that_cannot_write_its_state_folder_serves_and_remembers_while_it_runs(new_site, caplog):
    site = new_site(state_folder="kernos.yaml/state")
    with site.kernel() as kernel:
        back_up(site)
        assert kernel.decide(site.token(), *NOW).allowed
        restore_without_fence(site)
        assert is_behind(kernel.decide(site.token(), *NOW)) and "goes unnoticed" in caplog.text


def test_commands_that_only_read_leave_the_state_folder_alone(new_site):
    site = new_site(state_folder="kernos.yaml/state")
    for command in ("events", "events verify", "approvals list", "users list"):
        assert (done := site.run(*command.split())).returncode == 0 and "state_folder" not in done.stderr


def test_a_fence_that_comes_during_a_decision_stops_it(new_site, new_store, monkeypatch):
    with new_site(store=new_store()).kernel() as kernel:
        token, commit = kernel.issue(**CLAIMS), kernel.database.commit

        def fence_first(change):
            monkeypatch.undo()
            fence(kernel.database, "test")
            return commit(change)

        monkeypatch.setattr(kernel.database, "commit", fence_first)
        assert kernel.decide(token, *NOW).reason == "remit_revoked"


@pytest.mark.parametrize("is_known", [True, False])
def test_a_fence_voids_a_child_that_its_holder_has_made_offline(new_site, is_known):
    with new_site().kernel() as kernel:
        holder = Holder.generate()
        child = holder.delegate(kernel.issue(**CLAIMS, holder=holder.public_key), holder=holder.public_key)
        if is_known:
            assert kernel.decide(child, *NOW, proof=holder.prove(child, *NOW)).allowed
        fence(kernel.database, "test")
        assert kernel.decide(child, *NOW, proof=holder.prove(child, *NOW)).reason == "remit_revoked"


def test_a_fence_that_is_held_up_covers_what_was_derived_meanwhile(new_site, monkeypatch):
    with new_site().kernel() as kernel:
        token, commit, children = kernel.issue(**CLAIMS), kernel.database.commit, []

        def derive_first(change):
            monkeypatch.undo()
            time.sleep(max(0, change.time_left()))
            children.append(kernel.derive(token))
            return commit(change)

        monkeypatch.setattr(kernel.database, "commit", derive_first)
        fence(kernel.database, "test")
        assert kernel.decide(*children, *NOW).reason == "remit_revoked"


def test_a_fence_lists_the_people_that_it_removes_or_keeps_them(new_site):
    site = new_site()
    site.run("users", "add", "u-fay", "--role", "finance_admin")
    assert json.loads(site.run("store", "fence", "--keep-users", "--json").stdout)["users"] == []
    assert re.search("u-fay +finance_admin", site.run("store", "fence").stdout)
    assert site.run("events", "verify").returncode == 0


def check_that_a_standby_gives_no_cursors(url):
    with closing(open_database(url)) as database:
        assert {cursor for _, cursor in Export(database).take(once=True)} == {None}
        assert refusal(list, Export(database).take()) == "store_unavailable"
        assert audit.verify(database).faults == []


@pytest.mark.slow
def test_a_lagging_standby_lets_no_capability_be_consumed_twice(new_site):
    with Postgres() as primary:
        url = primary.url
        with Postgres(standby_of=primary) as standby:
            site = new_site(store=url.replace(f":{primary.port}/", f":{primary.port},127.0.0.1:{standby.port}/"))
            with site.kernel() as kernel, ThreadPoolExecutor(8) as pool:
                token = kernel.issue(**CLAIMS)
                capability = list(pool.map(lambda _: kernel.decide(token, *LARGE), range(40)))[-1].capability
                standby.catch_up()
                check_that_a_standby_gives_no_cursors(standby.url)
                standby.stop()
                kernel.consume(capability, *LARGE)
                primary.kill()
                standby.start()
                follow_runbook(site, "Fail over", without="kernos", STANDBY=standby.url_for(url))
                assert refusal(kernel.consume, capability, *LARGE) == "store_unavailable"
            with site.kernel() as kernel:
                assert is_behind(kernel.decide(token, *NOW))
                follow_runbook(site, "Fail over", without="psql")
                assert refusal(kernel.consume, capability, *LARGE) == "remit_revoked"
                assert kernel.decide(kernel.issue(**CLAIMS), *NOW).allowed


@pytest.mark.slow
def test_an_upgrade_by_the_runbook_needs_no_fence(new_site, new_store):
    old = Restored(new_site(), new_store())
    back_up(old.site)
    follow_runbook(old.site, "Upgrade")
    with old.kernel:
        assert old.again("approved").reason == "approved"


def test_a_mark_that_is_pruned_in_the_middle_of_a_commit_is_not_missed(new_site, postgres):
    url = postgres.new_database()
    with new_site(store=url).kernel() as kernel, psycopg.connect(url) as pruner, ThreadPoolExecutor() as pool:
        kernel.charge(token := kernel.issue(**CLAIMS), tokens=1)
        pruner.execute("LOCK events; UPDATE fence SET forgotten = (SELECT max(at) FROM events)")
        pruner.execute("DELETE FROM events WHERE kind = 'usage.charged'")
        charged = pool.submit(kernel.charge, token, tokens=1)
        waiting = "SELECT 1 FROM pg_locks WHERE relation = 'events'::regclass AND NOT granted"
        while not (charged.done() or pruner.execute(waiting).fetchall()):
            time.sleep(0.005)
        pruner.commit()
        assert charged.result().tokens == 2
