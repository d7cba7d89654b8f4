import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from kernos import ConfigError, Refused
from kernos.store import audit, postgres
from kernos.store.database import open_database
from tests.support.needs import need
from tests.support.postgres import Postgres
from tests.support.site import CLAIMS, FINANCE

NOW = ("clock.now", {})
LARGE = ("payments.issue", {"account": "ops", "amount": 9000})


def eventually_allowed(kernel, token):
    deadline = time.monotonic() + 60
    while not (decision := kernel.decide(token, *NOW)).allowed and time.monotonic() < deadline:
        time.sleep(0.05)
    return decision.allowed


def work_until_killed(kernel, pipe):
    def acknowledge(kind, name):
        os.write(pipe, f"{kind} {name}\n".encode())

    while True:
        token = kernel.issue(**CLAIMS, policy_set=["finance-default"])
        acknowledge("refusal", kernel.decide(token, "mail.send", {}).decision_id)
        acknowledge("charge", kernel.charge(token, tokens=5).rid)
        acknowledge("approval", kernel.approve(kernel.decide(token, *LARGE).approval_id, actor=FINANCE, reason="ok").id)
        acknowledge("intent", kernel.consume(kernel.decide(token, *LARGE).capability, *LARGE).decision_id)


@pytest.mark.slow
def test_a_hundred_kills_lose_nothing_that_was_acknowledged(new_site, new_store):
    moments, acknowledged = random.Random(1), []
    with new_site(store=new_store()).kernel() as kernel:
        for _ in range(100):
            reading, writing = os.pipe()
            if (child := os.fork()) == 0:
                try:
                    work_until_killed(kernel, writing)
                finally:
                    os._exit(1)
            os.close(writing)
            with os.fdopen(reading) as lines:
                acknowledged.append(lines.readline().split())
                time.sleep(moments.uniform(0, 0.04))
                os.kill(child, signal.SIGKILL)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
                acknowledged += [line.split() for line in lines]

        refusals = {event.name for event in kernel.events(reason="tool_not_in_remit")}
        kept = {
            "refusal": refusals.__contains__,
            "charge": lambda rid: kernel.usage(rid).tokens == 5,
            "approval": lambda id: kernel.approval(id).state in ("approved", "used"),
            "intent": lambda id: kernel.receipt(id).status == "interrupted",
        }
        assert {kind for kind, _ in acknowledged} == set(kept)
        assert [(kind, name) for kind, name in acknowledged if not kept[kind](name)] == []
        assert audit.verify(kernel.database).faults == []


def test_what_authorizes_a_write_is_synced_to_disk(new_site):
    site = new_site()
    with site.kernel() as kernel:
        modes = []
        for call in (NOW, LARGE):
            kernel.decide(site.token(), *call)
            modes += kernel.database.read("PRAGMA synchronous")[0]
    assert modes == [1, 2]
    assert (site.folder / "state.db").stat().st_mode & 0o077 == 0


def test_a_full_disk_denies_until_there_is_room(new_site):
    site = new_site()
    with site.kernel() as kernel:
        token, limits = site.token(), resource.getrlimit(resource.RLIMIT_FSIZE)
        capability = kernel.decide(token, *NOW).capability
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            decisions = [kernel.decide(token, *NOW), kernel.decide("junk", *NOW)]
            with pytest.raises(Refused, match="store_unavailable"):
                kernel.consume(capability, *NOW)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert {(d.verdict, d.reason, d.capability) for d in decisions} == {("deny", "store_unavailable", None)}
        assert kernel.decide(token, *NOW).allowed
        assert (kernel.usage(token).calls, audit.verify(kernel.database).faults) == (2, [])


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"junk" * 50_000), lambda path: path.write_bytes(b""), os.unlink]
)
def test_a_spoilt_file_denies_until_it_is_restored(new_site, damage):
    site = new_site()
    path, token = site.folder / "state.db", site.token()
    with site.kernel() as kernel:
        kernel.revoke("rem_gone")
        assert kernel.decide(token, *NOW).allowed
        kernel.database.read("PRAGMA wal_checkpoint(TRUNCATE)")
        backup = path.read_bytes()
        damage(path)
        assert [kernel.decide(token, *NOW).reason for _ in range(3)] == ["store_unavailable"] * 3
        for leftover in site.folder.glob("state.db*"):
            leftover.unlink()
        path.write_bytes(backup)
        assert kernel.decide(token, *NOW).allowed
        assert kernel.decide(site.token(rid="rem_gone"), *NOW).reason == "remit_revoked"


def test_a_kernel_starts_on_a_corrupt_file_and_leaves_it_alone(new_site):
    site = new_site()
    (site.folder / "state.db").write_bytes(b"junk" * 5000)
    with site.kernel() as kernel:
        assert kernel.decide(site.token(), *NOW).reason == "store_unavailable"
    assert (site.folder / "state.db").read_bytes() == b"junk" * 5000


def test_a_newer_format_is_refused_by_name(new_site, new_store):
    site = new_site(store=new_store())
    with site.kernel() as kernel:
        kernel.database.read("INSERT INTO kernos_schema VALUES (99)")
    with pytest.raises(ConfigError, match="format 99"):
        site.kernel()


def test_another_programs_database_is_refused(new_site):
    site = new_site()
    with closing(sqlite3.connect(site.folder / "state.db")) as theirs:
        theirs.execute("CREATE TABLE invoices (id)")
    with pytest.raises(ConfigError, match="another program's"):
        site.kernel()


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        yield server


@pytest.mark.parametrize("outage", ["stop", "kill"])
def test_a_stopped_server_denies_until_it_is_back(new_site, server, outage):
    site = new_site(store=server.new_database() + "?password=hunter2")
    token = site.token()
    with site.kernel() as kernel:
        assert kernel.decide(token, *NOW).allowed
        getattr(server, outage)()
        with site.kernel() as started_meanwhile:
            decisions = [each.decide(token, *NOW) for each in (kernel, started_meanwhile)]
            server.start()
            assert [each.decide(token, *NOW).allowed for each in (kernel, started_meanwhile)] == [True, True]
        assert {(d.reason, "hunter2" in d.detail) for d in decisions} == {("store_unavailable", False)}
        assert kernel.usage(token).calls == 3


def test_a_frozen_server_denies_in_time(new_site, server, monkeypatch):
    site = new_site(store=server.new_database())
    with site.kernel() as kernel:
        ((backend,),) = kernel.database.read("SELECT pg_backend_pid()")
        os.kill(backend, signal.SIGSTOP)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(postgres, "PATIENCE", 0.2)
                assert kernel.decide(site.token(), *NOW).reason == "store_unavailable"
        finally:
            os.kill(backend, signal.SIGCONT)
        assert eventually_allowed(kernel, site.token())


def test_a_server_that_cannot_write_denies_until_it_can(new_site, server):
    need(shutil.which("prlimit"), "prlimit, to limit another process's files")
    site = new_site(store=server.new_database())
    with site.kernel() as kernel:
        ((backend,),) = kernel.database.read("SELECT pg_backend_pid()")
        owner = Path(f"/proc/{backend}").stat()
        subprocess.run(["prlimit", f"--pid={backend}", "--fsize=0"], user=owner.st_uid, group=owner.st_gid, check=True)
        assert kernel.decide(site.token(), *LARGE).reason == "store_unavailable"
        assert eventually_allowed(kernel, site.token())
        assert audit.verify(kernel.database).faults == []


@pytest.mark.parametrize("password", ["p@hunter2", "hunter2/x"])
def test_a_password_that_libpq_would_misplace_is_not_quoted(password):
    with pytest.raises(ConfigError, match="percent-encode") as caught:
        open_database(f"postgresql://ana:{password}@127.0.0.1/kernos")
    assert "hunter2" not in str(caught.value)


def test_a_postgres_database_works_or_is_refused_at_the_start(new_site, request):
    server = request.getfixturevalue("postgres")
    taken = server.new_database()
    with psycopg.connect(taken, autocommit=True) as connection:
        connection.execute("create table users (id int)")
        for encoding in ("sql_ascii", "latin1"):
            connection.execute(f"create database in_{encoding} encoding '{encoding}' template template0")
    beside = server.url.rpartition("/")[0]
    for url, cause in ((taken, "of its own"), (f"{beside}/in_latin1", "UTF8")):
        with pytest.raises(ConfigError, match=cause):
            new_site(store=url).kernel()
    site = new_site(store=f"{beside}/in_sql_ascii")
    with site.kernel() as kernel:
        call = ("clock.now", {"zone": "東京"})
        kernel.consume(kernel.decide(site.token(), *call).capability, *call)
        assert not audit.verify(kernel.database).faults


def test_a_closed_kernel_allows_nothing(new_site, new_store):
    site = new_site(store=new_store())
    with site.kernel(lambda: 1e9) as kernel:
        assert kernel.decide(token := site.token(), *NOW).allowed
    assert kernel.decide(token, *NOW).reason == "store_unavailable"
