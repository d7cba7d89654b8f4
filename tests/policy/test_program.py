import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernos.errors import ConfigError
from kernos.policy import program
from kernos.policy.program import PINNED, cache_folder, find_opa, run_opa
from tests.support.engines import free_port


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNOS_OPA", raising=False)
    monkeypatch.setenv("KERNOS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))


def script(file, text):
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)
    return file


def test_kernos_opa_comes_before_path(bare_machine, tmp_path, monkeypatch):
    on_path = script(tmp_path / "opa", "echo Version: 1.9.0")
    assert find_opa() == on_path
    monkeypatch.setenv("KERNOS_OPA", str(script(tmp_path / "other", "echo Version: 1.10.0")))
    assert find_opa() == tmp_path / "other"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("echo Version: 0.70.0", "0.70.0, which is too old"),
        ("echo Version: 1.20.0", "use opa 1.20.1 or later"),
        ("echo hello", "does not answer"),
        ("exit 3", "does not"),
    ],
)
def test_an_unusable_opa_is_named_even_if_a_good_one_was_there_before(bare_machine, tmp_path, text, message):
    script(tmp_path / "opa", "echo Version: 1.17.0 # good")
    find_opa()
    script(tmp_path / "opa", text)
    with pytest.raises(ConfigError, match=message):
        find_opa()


def test_a_wrong_kernos_opa_is_not_passed_over(bare_machine, tmp_path, monkeypatch):
    script(tmp_path / "opa", "echo Version: 1.17.0")
    monkeypatch.setenv("KERNOS_OPA", str(tmp_path / "missing"))
    with pytest.raises(ConfigError, match="KERNOS_OPA"):
        find_opa()


def test_concurrent_first_runs_fetch_once_and_a_changed_copy_is_refused(bare_machine, capfd):
    with ThreadPoolExecutor(3) as pool:
        (opa,) = set(pool.map(lambda _: find_opa(), range(3)))
    assert capfd.readouterr().err.count("Fetching") == 1
    assert run_opa("version").stdout.startswith(f"Version: {PINNED}".encode())
    assert cache_folder().stat().st_mode & 0o777 == 0o700

    opa.unlink()
    script(opa, f"echo Version: {PINNED}")
    with pytest.raises(ConfigError, match="has changed since it was fetched"):
        find_opa()
    shutil.rmtree(cache_folder())


def test_offline_the_message_says_what_to_do(bare_machine, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ConfigError, match=r"cannot fetch opa.*offline.*KERNOS_OPA"):
        find_opa()


def test_a_cache_that_others_can_write_is_refused(bare_machine):
    cache_folder().chmod(0o777)
    with pytest.raises(ConfigError, match="chmod 700"):
        cache_folder()


def test_a_home_that_cannot_hold_a_cache_does_not_stop_kernos(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNOS_CACHE", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setattr(program.tempfile, "tempdir", str(tmp_path))
    assert cache_folder().parent == tmp_path


def test_opa_commands_see_no_environment(monkeypatch):
    monkeypatch.setenv("A_SECRET", "hunter2")
    done = run_opa("eval", "--format=raw", "count(opa.runtime().env)")
    assert done.stdout.strip() == b"0"
