import functools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from kernos.engine.active import ActivePolicy
from kernos.errors import ConfigError
from kernos.network import direct_session
from kernos.policy.bundle.archive import pack, unpack
from kernos.policy.bundle.feeds import LONG_POLLING, UrlFeed
from kernos.policy.bundle.server import BundleServer
from kernos.policy.input import ToolShape
from kernos.policy.settings import Access, PolicySettings
from tests.support.engines import (
    GATE,
    call,
    eventually,
    free_port,
    gate_bundle,
    http,
    public_key_file,
    put,
    running,
    serving,
    signed,
)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    return gate_bundle(tmp_path_factory.mktemp("opened"))


@pytest.fixture(scope="module")
def shut(tmp_path_factory):
    return gate_bundle(tmp_path_factory.mktemp("shut"), closed=True)


class Gateway:
    """A published file, and the processes that follow it with one state folder."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.events = folder, stack, []
        self.file = folder / "team.tar.gz"

    def publish(self, archive):
        put(self.file, archive)

    def settings(self, key="trusted", always=(), **source):
        source = {"name": "team", "keys": [public_key_file(self.folder, key)], "poll": 0.02, **source}
        source |= {} if "url" in source else {"file": self.file}
        return PolicySettings(bundle=source, always=always, decision_deadline=30)

    def start(self, **settings):
        active = ActivePolicy(self.settings(**settings), {}, self.folder / "state", lambda *e: self.events.append(e))
        return self.stack.enter_context(closing(active))

    def told(self, kind):
        return [body for told, body in self.events if told == kind]


@pytest.fixture
def gateway(tmp_path):
    with ExitStack() as stack:
        yield Gateway(tmp_path, stack)


def reaches(active, version):
    return eventually(lambda: active.status()["bundle"]["version"] == version)


def reason(active):
    return active.engine.ask("call", call()).reason


def test_a_new_version_takes_over_and_the_old_engine_ends_with_its_last_decision(gateway, opened, shut):
    gateway.publish(signed(opened, 1))
    active = gateway.start()
    held = active.engine
    pid = held.process.pid
    gateway.publish(signed(shut, 2))
    reaches(active, 2)
    assert reason(active) == "gate_closed"
    assert held.ask("call", call()).verdict == "allow"
    del held
    eventually(lambda: not running(pid))
    eventually(lambda: [event["version"] for event in gateway.told("bundle.activated")] == [1, 2])


def test_every_bad_update_is_refused_visibly_while_the_last_good_serves_on(gateway, opened, shut, tmp_path):
    gateway.publish(signed(shut, 5))
    active = gateway.start(always=["gate"])
    calling_out = GATE + '\ndeny contains {"reason": "late"} if time.now_ns() > 1\n'
    for archive, why in [
        (pack(opened.versioned(6).files()), "not signed"),
        (pack({**unpack(signed(shut, 6)), "data.json": opened.versioned(6).files()["data.json"]}), "changed after"),
        (signed(opened, 6, key="stranger"), "not signed by a trusted key"),
        (signed(opened, 6)[:900], "not a whole"),
        (signed(opened, 4), "version 4 is older than version 5"),
        (signed(opened, 5), "accepted before with other content"),
        (signed(gate_bundle(tmp_path, name="other"), 6), "the bundle 'other', not 'team'"),
        (signed(gate_bundle(tmp_path, rego=calling_out), 6), "time.now_ns"),
    ]:
        gateway.publish(archive)
        eventually(lambda why=why: why in (active.status()["refused"] or {}).get("why", ""))
        assert why in gateway.told("bundle.refused")[-1]["why"]
        assert reason(active) == "gate_closed"
    assert len(gateway.told("bundle.refused")) == 8

    gateway.publish(signed(opened, 6))
    eventually(lambda: active.status()["refused"] is None)
    assert reason(active) == "within_remit"


def test_an_update_is_checked_against_tools_that_were_registered_later(gateway, opened, tmp_path):
    gateway.publish(signed(opened, 1))
    active = gateway.start()
    active.admit({"http.get": ToolShape(None, False, {"type": "object"})})
    misspelt = GATE + '\ndeny contains {"reason": "no"} if input.call.tool == "http.gte"\n'
    gateway.publish(signed(gate_bundle(tmp_path, rego=misspelt), 2))
    assert "http.gte" in eventually(lambda: active.status()["refused"])["why"]


def test_the_last_good_bundle_and_its_version_survive_a_restart(gateway, opened, shut):
    gateway.publish(signed(shut, 5))
    gateway.start().close()

    gateway.file.unlink()
    without_source = gateway.start()
    assert reason(without_source) == "gate_closed"
    assert "No such file" in without_source.status()["unreachable"]["why"]
    without_source.close()

    gateway.publish(signed(opened, 4))
    with_older = gateway.start()
    assert reason(with_older) == "gate_closed"
    assert "older" in with_older.status()["refused"]["why"]
    with_older.close()

    kept = gateway.folder / "state/team.tar.gz"
    kept.write_bytes(pack(opened.versioned(5).files()))
    with pytest.raises(ConfigError, match=r"older than version 5.*last good bundle is refused too: it is not signed"):
        gateway.start()


def test_with_no_good_bundle_kernos_does_not_start(gateway, opened):
    with pytest.raises(ConfigError, match=r"cannot be read.*no last good bundle"):
        gateway.start()
    gateway.publish(signed(opened, 1))
    with pytest.raises(ConfigError, match="no policy is named 'payments'"):
        gateway.start(always=["payments"])


def test_a_key_that_is_no_longer_trusted_takes_its_version_with_it(gateway, opened, shut):
    gateway.publish(signed(opened, 2**53, key="stolen"))
    gateway.start(key="stolen").close()
    gateway.publish(signed(shut, 2))
    assert reason(gateway.start()) == "gate_closed"


def test_workers_that_share_a_state_folder_agree(gateway, opened, shut):
    gateway.publish(signed(opened, 1))
    first, cut_off = gateway.start(), gateway.start(url=f"http://127.0.0.1:{free_port()}/x")
    gateway.publish(signed(shut, 2))
    assert reaches(first, 2)
    assert reaches(cut_off, 2)
    eventually(lambda: [event["version"] for event in gateway.told("bundle.activated")] == [1, 2])


def test_past_its_lifetime_a_bundle_is_stale_until_the_next(gateway, opened):
    gateway.publish(signed(opened, 1, expires_at=int(time.time()) - 1))
    active = gateway.start()
    assert reason(active) == "policy_stale"
    assert active.status()["bundle"]["expired"]
    gateway.publish(signed(opened, 2, expires_at=int(time.time()) + 600))
    reaches(active, 2)
    assert reason(active) == "within_remit"


FORKING = """
import os, sys, time
from pathlib import Path
from kernos.engine.active import ActivePolicy
from kernos.policy.settings import PolicySettings

file, key, state, document = sys.argv[1:]
source = {"name": "team", "file": file, "keys": [key], "poll": 0.02}
active = ActivePolicy(PolicySettings(bundle=source, decision_deadline=30), {}, Path(state), lambda *event: None)
if os.fork():
    active.close()
    print("forked", flush=True)
    sys.exit(os.wait()[1])
ends = time.monotonic() + 60
while (reason := active.engine.ask("call", document.encode()).reason) == "within_remit" and time.monotonic() < ends:
    time.sleep(0.01)
print(reason)
"""


def test_a_forked_worker_goes_on_following(gateway, opened, shut, tmp_path):
    gateway.publish(signed(opened, 1))
    command = [sys.executable, "-c", FORKING, gateway.file, public_key_file(tmp_path), tmp_path / "state", call()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "forked\n"
        gateway.publish(signed(shut, 2))
        assert parent.stdout.read() == "gate_closed\n"


def test_long_polling_brings_an_update_at_once_and_an_outage_is_told_once(gateway, opened, shut):
    gateway.publish(signed(opened, 1))
    with serving(BundleServer(gateway.folder, "127.0.0.1", 0)) as server:
        active = gateway.start(url=f"{server.url}/team.tar.gz?signature=hunter2", poll=3600)
        gateway.publish(signed(shut, 2))
        reaches(active, 2)
        active.close()
    restarted = gateway.start(url=f"{server.url}/team.tar.gz?signature=hunter2")
    assert reason(restarted) == "gate_closed"
    time.sleep(0.1)
    assert [event["why"] for event in gateway.told("bundle.unreachable")] == ["Connection refused"]
    assert "hunter2" not in repr([gateway.events, restarted.status()])


def test_any_static_file_server_will_do(gateway, opened, shut):
    gateway.publish(signed(opened, 1))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=gateway.folder)
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        active = gateway.start(url=f"http://127.0.0.1:{server.server_address[1]}/team.tar.gz")
        gateway.publish(signed(shut, 2))
        assert reaches(active, 2)
        active.close()


def test_a_server_that_does_not_hold_requests_is_not_hammered(gateway, monkeypatch):
    monkeypatch.setattr("kernos.policy.bundle.server._LONGEST_HOLD", 0)
    gateway.publish(b"one")
    with serving(BundleServer(gateway.file, "127.0.0.1", 0)) as server:
        feed = UrlFeed(f"{server.url}/team.tar.gz", Access())
        assert (feed.fetch(), feed.fetch(), feed.pause) == (b"one", None, 10)


def test_the_server_holds_a_request_and_gives_nothing_but_archives(gateway):
    gateway.publish(b"one")
    (gateway.folder / "bundle.key").write_text("secret")
    with serving(BundleServer(gateway.folder, "127.0.0.1", 0)) as server:
        port = server.server_address[1]
        headers = direct_session().get(f"{server.url}/team.tar.gz").headers
        assert headers["Content-Type"] == LONG_POLLING
        started = time.monotonic()
        assert http(port, "GET", "/team.tar.gz", None, {"If-None-Match": headers["ETag"], "Prefer": "wait=1"})[0] == 304
        assert time.monotonic() - started >= 1
        for path in ("/", "/bundle.key", f"/../{gateway.folder.name}/team.tar.gz", f"/{gateway.file}", "/no.tar.gz"):
            assert http(port, "GET", path) == (404, b"")


def resident_kilobytes(pid):
    return int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=True).stdout)


@pytest.mark.parametrize("swaps", [6, pytest.param(200, marks=pytest.mark.slow)])
def test_swaps_under_load_give_no_error_no_mixed_decision_and_no_growth(gateway, opened, shut, swaps):
    gateway.publish(signed(shut, 1))
    active, done, pids = gateway.start(), threading.Event(), set()

    def decide(ask):
        versions = set()
        while not done.wait(0.002):
            answer = ask(active.engine)
            version = int(answer.revision.split("-")[1])
            assert answer.reason == ("gate_closed" if version % 2 else "within_remit")
            assert version >= max(versions, default=0)
            versions.add(version)
        return len(versions)

    def footprint():
        ours, opa = resident_kilobytes(os.getpid()), resident_kilobytes(active.engine.process.pid)
        return ours + opa, len(list(Path("/dev/fd").iterdir()))

    with ThreadPoolExecutor() as pool:
        load = [pool.submit(decide, lambda engine: engine.ask("call", call())) for _ in range(3)]
        try:
            for version in range(2, swaps + 2):
                pids.add(active.engine.process.pid)
                gateway.publish(signed(shut if version % 2 else opened, version))
                reaches(active, version)
                if version == max(3, swaps // 10):
                    memory, descriptors = footprint()
        finally:
            done.set()
        assert all(worker.result() > swaps // 4 for worker in load)

    assert footprint()[0] < memory + 15_000
    assert footprint()[1] < descriptors + 10
    assert not gateway.told("bundle.refused")
    eventually(lambda: not any(map(running, pids)))
