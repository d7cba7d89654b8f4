"""The hook as a host runs it: the command in its settings, and the server behind that."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager

import pytest

from kernos.documents import digest
from kernos.errors import ConfigError
from kernos.gateway.hooks import client
from kernos.gateway.hooks.hosts import HOSTS
from tests.support.coding_agent import Answer, Workspace, event
from tests.support.site import KERNOS


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("installed") / ("long" * 30), "Ana's ${shop} é") as made:
        for host in HOSTS:
            made.kernos("hook", "install", host, cwd="src")
        yield made


def ls(workspace, host="codex"):
    return event(host, "Bash", {"command": "ls"}, workspace.repository)


def assert_blocks(done, why):
    assert (done.returncode, done.stdout) == (2, "")
    assert why in done.stderr


def test_calls_that_come_together_share_one_start(workspace):
    workspace.home.stop_server()
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda host: workspace.shell(host, "ls"), HOSTS)) == {Answer(None)}


@pytest.mark.parametrize(("host", "printed"), [("claude-code", ""), ("codex", ""), ("cursor", "{}")])
def test_an_allow_leaves_the_call_to_the_hosts_own_prompt(workspace, host, printed):
    done = workspace.send(host, ls(workspace, host))
    assert (done.returncode, done.stdout, done.stderr) == (0, printed, "")


@pytest.mark.parametrize("host", HOSTS)
def test_a_deny_says_why(workspace, host):
    permission, why = workspace.shell(host, "git push --force")
    assert permission == "deny"
    assert "force_push" in why


def test_only_claude_code_is_told_to_ask(workspace):
    assert [workspace.shell(host, 'eval "$X"').permission for host in HOSTS] == ["ask", "deny", "deny"]


def test_a_held_call_runs_once_after_the_user_approves_it(workspace):
    command = re.search("`(kernos .*?)`", workspace.shell("codex", 'eval "$Y"').why)[1]
    assert "own_hook" in workspace.shell("codex", command).why
    assert 'eval "$Y"' in workspace.kernos(*command.split()[1:], input="y\n")
    assert [workspace.shell("codex", 'eval "$Y"').permission for _ in range(2)] == [None, "deny"]


def test_the_user_can_approve_whatever_name_their_terminal_has_for_them(workspace, monkeypatch):
    command = re.search("`kernos (.*?)`", workspace.shell("codex", 'eval "$Z"').why)[1]
    monkeypatch.setenv("LOGNAME", "another")
    assert "Approved" in workspace.kernos(*command.split(), "--yes")


def test_a_call_that_cursor_sends_through_both_hooks_is_decided_once(workspace):
    sent = event("cursor", "Shell", {"command": "git push -f"}, workspace.repository)
    assert workspace.send("claude-code", sent).stdout == "{}"
    assert Answer.of(workspace.send("cursor", sent).stdout).permission == "deny"


def test_the_ledger_has_each_session_as_a_run(workspace):
    workspace.shell("codex", "ls", session="seen")
    config = workspace.kernos("hook", "config").strip()
    assert "shell.run" in workspace.kernos("events", "--run", "codex:seen", "--json", "-c", config)


@pytest.mark.parametrize("sent", ["", "[]", '{"tool_name": "Bash"', "[" * 100_000], ids=len)
def test_input_that_is_no_call_blocks(workspace, sent):
    assert_blocks(workspace.send("codex", sent), "not a tool call")


def test_a_broken_policy_blocks_until_it_is_mended(workspace):
    file = workspace.home.folder / "policies/more.rego"
    assert workspace.shell("codex", "ls").permission is None
    file.write_text("package")
    assert_blocks(workspace.send("codex", ls(workspace)), "more.rego")
    file.unlink()
    assert workspace.shell("codex", "ls").permission is None


def test_an_edit_counts_from_the_next_call_and_the_hooks_folder_stays_protected(workspace):
    before = workspace.home.config.read_text()
    assert workspace.shell("codex", "touch ../other/a").permission == "deny"
    workspace.home.config.write_text(before.replace("writable: [", f'writable: ["{workspace.user.parent}", '))
    assert workspace.shell("codex", "touch ../other/a").permission is None
    assert "protected_target" in workspace.shell("codex", f"rm {workspace.home.folder}/server.lock").why
    workspace.home.config.write_text(before)


def test_a_protected_name_is_refused_below_a_folder_with_a_space(workspace):
    assert (
        "protected_target" in workspace.shell("codex", shlex.join(["cat", f"{workspace.repository}/.env.missing"])).why
    )


def test_a_damaged_session_gets_no_new_remit(workspace):
    assert workspace.shell("codex", "ls", session="damaged").permission is None
    (workspace.home.folder / "sessions" / digest(b"codex:damaged")[:32]).write_text("")
    assert workspace.shell("codex", "ls", session="damaged").permission == "deny"


def test_state_that_was_deleted_blocks_until_the_store_is_fenced(workspace):
    assert workspace.shell("codex", "ls").permission is None
    shutil.rmtree(workspace.home.folder / "sessions")
    for file in workspace.home.folder.glob("state.db*"):
        file.unlink()
    assert_blocks(workspace.send("codex", ls(workspace)), f"--config {workspace.home.config}")
    workspace.kernos("store", "fence", "--config", workspace.home.config, input="y\n")
    shutil.rmtree(workspace.home.folder / "sessions")
    assert workspace.shell("codex", "ls").permission is None


@pytest.mark.parametrize("edit", [None, lambda text: text[:-5], lambda text: text.replace("preToolUse", "stop")])
def test_cursor_is_gated_through_the_other_hook_once_its_own_is_deleted_or_broken(workspace, edit):
    file = workspace.repository / HOSTS["cursor"].settings
    aside = file.rename(file.with_suffix(".old"))
    if edit:
        file.write_text(edit(aside.read_text()))
    done = workspace.send("claude-code", event("cursor", "Shell", {"command": "git push -f"}, workspace.repository))
    aside.rename(file)
    assert Answer.of(done.stdout).permission == "deny"


@pytest.mark.parametrize("program", ["/missing/python", shutil.which("false")])
def test_a_python_that_is_gone_or_fails_in_silence_blocks(workspace, program):
    command = workspace.command("codex").replace(sys.executable, program)
    assert_blocks(workspace.run("sh", "-c", command, input=json.dumps(ls(workspace))), "blocked")


def test_a_folder_that_is_gone_blocks(workspace):
    command = workspace.command("codex").replace("/hooks/Ana", "/gone/Ana")
    assert_blocks(workspace.run("sh", "-c", command, input=json.dumps(ls(workspace))), "kernos hook install codex")


def test_a_server_that_dies_during_a_call_blocks_it_and_is_replaced(workspace):
    def die():
        with listener.accept()[0] as connection:
            connection.makefile("rb").read()

    workspace.home.stop_server()
    with socket.socket(socket.AF_UNIX) as listener:
        with chdir(workspace.home.folder):
            listener.bind(client.SOCKET)
        listener.listen()
        threading.Thread(target=die).start()
        assert_blocks(workspace.send("codex", ls(workspace)), "without an answer")
    assert workspace.shell("codex", "ls").permission is None


def test_a_server_that_hangs_blocks_before_the_host_gives_up(tmp_path, monkeypatch, capfd):
    assert HOSTS["cursor"].entry("")["timeout"] > client.PATIENCE
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "PATIENCE", 0.05)
    with socket.socket(socket.AF_UNIX) as listener, (tmp_path / "input").open("w+") as empty:
        monkeypatch.setattr(sys, "stdin", empty)
        listener.bind(client.SOCKET)
        listener.listen()
        assert client.main("codex", str(tmp_path)) == 2
    assert "no answer in 0.05 seconds" in capfd.readouterr().err


@contextmanager
def frozen_server(workspace):
    assert workspace.shell("codex", "ls").permission is None
    os.kill(pid := int((workspace.home.folder / client.LOCK).read_text()), signal.SIGSTOP)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_server_that_is_ending_answers_all_who_have_connected(workspace):
    with ExitStack() as stack:
        with frozen_server(workspace), chdir(workspace.home.folder):
            connections = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(5)]
            for connection in connections:
                connection.connect(client.SOCKET)
                connection.sendall(f"codex\n{json.dumps(ls(workspace))}".encode())
                connection.shutdown(socket.SHUT_WR)
            (workspace.home.folder / client.SOCKET).unlink()
        assert [connection.recv(99) for connection in connections] == [client.ANSWERED] * 5


def test_a_server_that_is_stuck_is_named_and_not_waited_for(workspace, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE", 0.1)
    with frozen_server(workspace) as pid, pytest.raises(ConfigError, match=f"end process {pid},"):
        workspace.home.stop_server()


def test_input_over_the_limit_blocks_and_says_so(workspace):
    assert_blocks(workspace.send("codex", " " * client.MAX_MESSAGE), "over 64 MiB")


def test_a_copy_of_the_repository_is_told_to_install_its_own_hook(workspace):
    shutil.copytree(workspace.repository / ".codex", (copy := workspace.user.parent / "copy") / ".codex")
    done = workspace.send("codex", event("codex", "Bash", {"command": "touch a"}, copy))
    assert "kernos hook install codex" in Answer.of(done.stdout).why
    assert "kernos hook install" not in workspace.shell("codex", "touch ../copy/a").why


def test_the_settings_stay_out_of_commits(workspace):
    assert not re.search("claude|codex|cursor", workspace.run("git", "status", "--porcelain").stdout)


def test_outside_a_repository_nothing_is_installed(workspace):
    done = workspace.run(KERNOS, "hook", "install", "codex", cwd="../other")
    assert_blocks(done, "not in a git repository")
