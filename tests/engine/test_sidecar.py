import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from kernos.engine.active import start_engine
from kernos.errors import ConfigError, Refused
from kernos.policy.loading import bundle_from_folders
from kernos.policy.program import find_opa
from tests.support.engines import call, eventually, http, running

POLICIES = {
    "echo": 'deny contains {"reason": "echo", "detail": input.call.args.text}',
    "count": 'deny contains {"reason": "big"} if to_number(input.call.args.text) > 3',
    "spy": 'deny contains {"reason": "seen", "detail": json.marshal(opa.runtime().env)}',
    "slow": 'deny contains {"reason": "x"} if {\nr := numbers.range(1, 9999)\nsome a in r\nsome b in r\na + b < 0\n}',
}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Never admitted: these rules are here to show what the engine does by itself."""
    folder = tmp_path_factory.mktemp("policies")
    for name, rule in POLICIES.items():
        (folder / f"{name}.rego").write_text(f"package kernos.policies.{name}\n\n{rule}\n")
    return bundle_from_folders([folder])


@pytest.fixture(scope="module")
def shared(bundle):
    with closing(start_engine(bundle, deadline=30)) as engine:
        yield engine


@pytest.fixture
def engine(bundle):
    with closing(start_engine(bundle, deadline=30)) as engine:
        yield engine


def ask(engine, document):
    return engine.ask("call", document)


def echo(text):
    return call(args={"text": text}, policy_set=["echo"])


def test_answers_carry_the_bundles_revision(shared, bundle):
    answer = ask(shared, call())
    assert (answer.verdict, answer.revision) == ("allow", bundle.revision)
    assert ask(shared, call("shell.run")).reason == "tool_not_in_remit"
    assert shared.check() == bundle.revision


def test_large_requests_and_replies_arrive_whole(shared):
    text = "é%s" * 300_000
    assert ask(shared, echo(text)).detail == text


def test_an_error_names_the_builtin_and_line_but_not_the_value(shared):
    with pytest.raises(Refused, match=r"policy_error.* in to_number at policies/count.rego:3") as raised:
        ask(shared, call(args={"text": "hunter2"}, policy_set=["count"]))
    assert "hunter2" not in str(raised.value)
    assert "hunter2" not in (shared.process.folder / "opa.log").read_text()


def test_opa_sees_nothing_of_our_environment_and_only_we_reach_it(shared):
    assert json.loads(shared.ask("call", call(policy_set=["spy"])).detail).keys() == {"GOGC"}
    assert shared.process.folder.stat().st_mode & 0o777 == 0o700
    assert any(shared.process.socket.is_relative_to(own) for own in shared.own_files)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("PUT", "/v1/policies/new", 'package kernos.call\nclear_of["tool_not_in_remit"] := true'),
        ("PUT", "/v1/policies/new", "package elsewhere"),
        ("PUT", "/v1/policies/bundle.tar.gz/policies/echo.rego", "package elsewhere"),
        ("DELETE", "/v1/policies/bundle.tar.gz/policies/echo.rego", None),
        ("PUT", "/v1/data", "{}"),
        ("PUT", "/v1/data/kernos/bundle/always", "[]"),
        ("PUT", "/v1/data/system/bundles", "{}"),
        ("PATCH", "/v1/data", '[{"op": "remove", "path": "/system/bundles"}]'),
        ("PATCH", "/v1/data/kernos", '[{"op": "remove", "path": "/floor"}]'),
        ("DELETE", "/v1/data/kernos/floor", None),
        ("DELETE", "/v1/data/system", None),
    ],
)
def test_nobody_can_change_policy_or_data_through_the_api(shared, method, path, body):
    status, reply = http(shared.process.socket, method, path, body)
    assert status == 400
    assert b"bundle" in reply
    assert shared.ask("call", echo("still here")).detail == "still here"


def test_threads_get_their_own_answers(shared):
    texts = [str(number) for number in range(300)]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda text: shared.ask("call", echo(text)).detail, texts)) == texts


def test_a_death_fails_no_decision(engine):
    for _ in range(3):
        assert ask(engine, call()).verdict == "allow"
        old = engine.process
        os.kill(old.pid, signal.SIGKILL)
        assert ask(engine, call()).verdict == "allow"
        assert not old.folder.exists()


def test_a_cleaner_of_temporary_files_fails_no_decision(engine):
    old = engine.process
    shutil.rmtree(old.folder)
    engine._server.drop_idle()
    assert ask(engine, call()).verdict == "allow"
    assert not running(old.pid)


def allows(engine):
    try:
        return engine.ask("call", call()).verdict == "allow"
    except Refused:
        return False


def test_a_hung_opa_is_a_refusal_at_the_deadline_and_is_replaced(bundle):
    with closing(start_engine(bundle, deadline=0.3)) as engine:
        hung = engine.process.pid
        os.kill(hung, signal.SIGSTOP)
        eventually(lambda: subprocess.check_output(["ps", "-o", "stat=", "-p", str(hung)]).strip().startswith(b"T"))
        with pytest.raises(Refused, match=r"policy_unavailable: OPA did not answer in time"):
            ask(engine, call())
        eventually(lambda: allows(engine))
        assert not running(hung)


def test_a_slow_rule_is_cut_off_and_its_late_answer_goes_to_nobody(bundle):
    with closing(start_engine(bundle, deadline=0.3)) as engine:
        pid = engine.process.pid
        with pytest.raises(Refused, match="policy_unavailable"):
            ask(engine, call(policy_set=["slow"]))
        eventually(lambda: allows(engine))
        assert engine.process.pid == pid


@pytest.fixture
def breakable_opa(tmp_path, monkeypatch):
    """While the file `broken` exists, this opa notes each start in it and fails."""
    broken, program = tmp_path / "broken", tmp_path / "opa"
    program.write_text(
        f'#!/bin/sh\nif [ "$1" = run -a -e {broken} ]; then echo >> {broken}; echo out of luck >&2; exit 1; fi\n'
        f'exec {find_opa()} "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("KERNOS_OPA", str(program))
    return broken


def test_an_opa_that_cannot_start_says_why(bundle, breakable_opa):
    breakable_opa.touch()
    with pytest.raises(ConfigError, match="did not start: out of luck"):
        start_engine(bundle)


def test_restarts_back_off_and_then_recover(bundle, breakable_opa):
    with closing(start_engine(bundle)) as engine:
        breakable_opa.touch()
        os.kill(engine.process.pid, signal.SIGKILL)
        assert not any(allows(engine) for _ in range(200))
        assert len(breakable_opa.read_text()) < 10
        breakable_opa.unlink()
        eventually(lambda: allows(engine))


def test_closing_or_dropping_an_engine_leaves_nothing(bundle, engine):
    dropped = start_engine(bundle)
    processes = [engine.process, dropped.process]
    ask(dropped, call())
    engine.close()
    del dropped
    assert not any(running(process.pid) or process.folder.exists() for process in processes)
    with pytest.raises(Refused, match="closed"):
        ask(engine, call())


def test_opa_outlives_the_thread_that_started_it(bundle):
    with ThreadPoolExecutor(1) as pool:
        engine = pool.submit(start_engine, bundle).result()
    with closing(engine):
        pid = engine.process.pid
        time.sleep(0.1)
        assert allows(engine)
        assert engine.process.pid == pid


@pytest.mark.parametrize("name", ["long" * 40, "a, b?#"], ids=["long", "odd"])
def test_any_tmpdir_will_do(bundle, tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    with closing(start_engine(bundle)) as engine:
        assert allows(engine)


FORKING = """
import json, os, sys
from kernos.engine.active import start_engine
from kernos.policy.loading import bundle_from_folders

def tell():
    verdicts = [engine.ask("call", document).verdict, engine.ask("call", document).verdict]
    print(json.dumps([verdicts, engine.process.pid, str(engine.process.folder)]), flush=True)

document = sys.argv[1].encode()
engine = start_engine(bundle_from_folders([]), deadline=30)
tell()
if not os.fork():
    tell()
    engine.close()
    sys.exit()
os.wait()
tell()
if not os.fork():
    print("forked", flush=True)
    input()
    tell()
    sys.exit()
os.wait()
"""


def test_opa_belongs_to_one_process_and_ends_with_it_even_after_sigkill():
    command = [sys.executable, "-c", FORKING, call()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        before, child, after = (json.loads(parent.stdout.readline()) for _ in range(3))
        assert before[0] == child[0] == ["allow", "allow"]
        assert child[1] != before[1]
        assert after == before

        assert parent.stdout.readline() == "forked\n"
        parent.kill()
        eventually(lambda: not running(before[1]) and not Path(before[2]).exists())

        orphan = json.loads(parent.communicate("\n", timeout=60)[0])
        assert orphan[0] == ["allow", "allow"]
        assert not running(orphan[1])
        assert not Path(orphan[2]).exists()
