import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading

import pytest

import kernos
from kernos.remit.keys import PrivateKey
from kernos.tools.shell import settings as shell
from tests.support.effects import WebServer, call, need_sandbox
from tests.support.site import KERNOS

PYTHON = os.path.realpath(sys.executable)


@pytest.fixture(scope="module")
def place(new_site):
    common = {"run": "shell", "system_of_record": False, "system_paths": [sys.base_prefix], "timeout": 60}
    site = new_site(
        data_classes={"pii": ["fs:path:/srv/people/*"]},
        tools={
            "shell.run": {**common, "writes": True, "env": {"MODE": "test"}, "max_output": 4000},
            "shell.hasty": {**common, "writes": True, "timeout": 0.2},
            "shell.look": {**common, "writes": False},
            "shell.local": {**common, "writes": True, "allow_private": {"localhost": ["127.0.0.1", "::1"]}},
        },
    )
    with site.kernel() as kernel:
        yield site, kernel


@pytest.fixture
def sandbox():
    need_sandbox()


@pytest.fixture
def work(tmp_path):
    return tmp_path.resolve()


@pytest.fixture
def run(place, work):
    site, kernel = place

    def run(script, tool="run", scopes=(), folder="/*", **args):
        token = site.token(tools=["shell.*"], scopes=["shell:*", f"fs:path:{work}{folder}", *scopes])
        argv = ["sh", "-c", script] if isinstance(script, str) else script
        return call(kernel, token, f"shell.{tool}", {"argv": argv, "cwd": str(work), **args})

    return run


def test_where_the_kernel_cannot_confine_the_tool_is_unavailable(run, work, monkeypatch):
    monkeypatch.setattr(shell, "cannot_confine", lambda: "no Landlock")
    decision = run("touch made").decision
    assert (decision.reason, "no Landlock" in decision.detail) == ("tool_unknown", True)
    assert not (work / "made").exists()


@pytest.mark.usefixtures("sandbox")
class TestCommands:
    def test_output_input_and_exit_code_come_back(self, run):
        done = run("cat; echo oops >/dev/stderr; exit 3", stdin="é")
        assert done.result == {"exit_code": 3, "stdout": "é", "stderr": "oops\n", "truncated": False}
        assert run("kill -9 $$").result["exit_code"] == 137
        assert run(["no-such-program"]).result["exit_code"] == 127

    def test_arguments_stay_text_and_the_environment_is_clean(self, run, monkeypatch):
        monkeypatch.setenv("GATEWAY_SECRET", "x")
        assert run(["echo", "$HOME; *", "`id`"]).result["stdout"] == "$HOME; * `id`\n"
        env = dict(line.split("=", 1) for line in run(["env"]).result["stdout"].splitlines())
        assert env.keys() - {"PWD", "SHLVL", "_"} - {name for name in env if name.startswith("GIT_")} == {
            "HOME",
            "LANG",
            "MODE",
            "PATH",
            "TMPDIR",
        }
        assert not os.path.exists(env["HOME"])  # noqa: PTH110

    def test_everyday_work_is_done_in_a_project_that_has_secrets(self, run, work):
        need_sandbox("git")
        (work / ".env").write_text("KEY=1")
        subprocess.run(["git", "init", "-q", work], check=True)
        done = run(
            "set -e; umask 027; mkdir -p a/b; echo one > a/b/f; cp -a a c; mv c d; ln -s d l; sed -i s/one/two/ l/b/f;"
            "printf '#!/bin/sh\\necho ran' > go; chmod +x go; ./go; touch -d 2020-01-01 go;"
            "tar cf $TMPDIR/t d; rm -r d;"
            "tar xf $TMPDIR/t; mv $TMPDIR/t é; git add a; git -c user.name=a -c user.email=a@a.test commit -qm first"
        )
        assert done.result.items() >= {"exit_code": 0, "stdout": "ran\n"}.items(), done
        assert ((work / "d/b/f").read_text(), (work / "a/b/f").stat().st_mode & 0o777) == ("two\n", 0o640)
        assert (work / "go").stat().st_mtime < 1.6e9

    def test_the_scratch_folder_is_removed_whatever_is_left_in_it_and_nothing_else_is_touched(self, run, work):
        (work / "kept").touch(0o400)
        script = f"""import os
print(os.environ['TMPDIR']); os.chdir(os.environ['TMPDIR'])
os.mkdir('shut', 0); os.symlink('{work}/kept', 'shut/link'); os.chmod('shut', 0o500); print(os.access('shut', os.W_OK))
for _ in range(1100): os.mkdir('d'); os.chdir('d')"""
        scratch, open_to_its_owner = run([PYTHON, "-Sc", script], "look").result["stdout"].split()
        assert (open_to_its_owner, os.path.lexists(scratch)) == ("True", False)
        assert (work / "kept").stat().st_mode & 0o777 == 0o400

    def test_names_that_resolve_slowly_count_towards_the_time_limit(self, run, work, monkeypatch):
        over, answered = threading.Event(), []
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: (over.wait(8), answered.append(1), int("no")))
        done = run("touch made", "hasty", [f"http:host:{name}.test" for name in "abc"])
        assert ("timeout" in done.error, answered) == (True, [])
        over.set()

    def test_output_is_bounded(self, run):
        result = run("head -c 3000000 /dev/zero").result
        assert (len(result["stdout"]), result["truncated"], result["exit_code"]) == (4000, True, 0)

    def test_all_that_the_sandbox_opens_is_decided(self, run, work):
        scopes = ["http:host:127.0.0.1:9*", "http:host:*.example.com", "fs:path:/srv/a*", "sql:*"]
        opened = ["shell:command:true", f"fs:path:{work}/*", "fs:path:/srv/a/*"]
        assert run(["true"], "look", scopes).decision.scopes == [*opened, f"fs:path:{work}"]
        assert run(["true"], "run", scopes).decision.scopes == [*opened, "http:host:127.0.0.1:9", f"fs:path:{work}"]
        assert run(["true"], scopes=["fs:path:/srv/*"]).decision.reason == "grant_missing"
        assert run(["true"], cwd=str(work.parent)).decision.reason == "scope_not_granted"
        assert run(["./bin//go"]).decision.scopes[0] == f"shell:command:{work}/bin/go"

    @pytest.mark.parametrize("args", [{"argv": "ls -l"}, {"argv": []}, {"command": ["ls"]}, {"env": {}}])
    def test_arguments_other_than_one_list_are_invalid(self, run, args):
        assert run(["true"], **args).decision.reason == "args_invalid"

    def test_a_folder_without_a_star_opens_its_own_files_only(self, run, work):
        (work / "sub").mkdir()
        (work / "sub/inner").write_text("inner")
        (work / "sub/true").write_bytes(open("/bin/true", "rb").read())  # noqa: PTH123, SIM115
        (work / "sub/true").chmod(0o755)
        done = run(
            "echo top > top; cat top sub/inner; ls sub; echo x > sub/new; mv sub s; sub/true && echo ran", folder=""
        )
        assert done.result["stdout"] == "top\n"
        assert sorted(path.name for path in work.rglob("*")) == ["inner", "sub", "top", "true"]

    @pytest.mark.parametrize("granted", ["current/*", "current", "*"])
    def test_a_root_that_is_a_symlink_is_granted_by_its_configured_name(self, place, work, granted):
        (site, kernel), tool = place, f"shell.linked{len(granted)}"
        for folder in ("release", "srv"):
            (work / folder).mkdir()
        (work / "release/file").write_text("found")
        (work / "srv/current").symlink_to(work / "release")
        kernel.register(tool, run="shell", root=str(work / "srv/current"))
        token = site.token(tools=[tool], scopes=["shell:*", f"fs:path:{work}/srv/{granted}"])
        assert call(kernel, token, tool, {"argv": ["cat", "file"]}).result["stdout"] == "found"

    def test_a_granted_host_is_reached_by_address_or_by_a_name_that_may_be_private(self, run):
        with WebServer() as server:
            for tool, name, reached in (("run", "127.0.0.1", 1), ("run", "localhost", 0), ("local", "localhost", 1)):
                fetch = f"import urllib.request as u; u.urlopen('http://{name}:{server.port}/')"
                run([PYTHON, "-Sc", fetch], tool, [f"http:host:{name}:{server.port}"])
                assert len(server.seen) == reached, (tool, name)
                server.reset()


@pytest.mark.usefixtures("sandbox")
class TestSandboxCommand:
    @pytest.fixture
    def start(self, place, work):
        site, started = place[0], []

        def start(script, *options, **claims):
            token = site.token(**{"tools": ["shell.run"], "scopes": ["shell:*", f"fs:path:{work}/*"], **claims})
            env = {**os.environ, "KERNOS_REMIT": token, "PASSED": "on", "KEPT": "back"}
            command = [KERNOS, "sandbox", "-c", site.config, *options, "--", "sh", "-c", script]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            started.append(subprocess.Popen(command, env=env, cwd=work, text=True, **pipes))
            return started[-1], token

        yield start
        for process in started:
            process.kill()

    def test_streams_pass_through_as_they_are_written_and_the_call_is_recorded(self, start, place, work):
        script = 'read a; echo "$a $PASSED $KEPT$KERNOS_REMIT $PWD"; read b; exit 7'
        process, _ = start(script, "--json", "--env", "PASSED", run="run_7")
        print("hello", file=process.stdin, flush=True)
        assert process.stdout.readline() == f"hello on  {work}\n"
        report = json.loads(process.communicate("\n", 60)[1])
        assert (process.returncode, report["result"]) == (7, {"exit_code": 7})
        assert place[1].receipt(report["decision_id"]).status == "succeeded"

    def test_a_holder_proves_the_call_with_a_key_that_the_command_cannot_read(self, start, work):
        PrivateKey.generate().write(work / "agent")
        holder = kernos.Holder.read(work / "agent.key")
        process, _ = start("echo ran; cat agent.key", "--key", work / "agent.key", holder=holder.public_key)
        output, errors = process.communicate(timeout=60)
        assert output == "ran\n" and "Permission denied" in errors

    def test_a_terminal_stays_a_terminal_and_cannot_be_typed_into(self, place, work):
        site, (ours, theirs) = place[0], os.openpty()
        token = site.token(tools=["shell.run"], scopes=["shell:*"])
        script = "import fcntl, os, termios; print(os.isatty(1), input()); fcntl.ioctl(0, termios.TIOCSTI, b'x')"
        command = [KERNOS, "sandbox", "-c", site.config, "--remit", token, "--", PYTHON, "-Sc", script]
        os.write(ours, b"typed\n")
        done = subprocess.run(command, stdin=theirs, stdout=theirs, stderr=subprocess.PIPE, timeout=120, check=False)
        shown = b""
        while b"True" not in shown and select.select([ours], [], [], 10)[0]:
            shown += os.read(ours, 1000)
        os.close(ours)
        os.close(theirs)
        assert (b"True typed" in shown, b"PermissionError" in done.stderr) == (True, True)

    def test_a_stream_that_was_closed_gives_the_command_nothing_of_kernos(self, place, work):
        token = place[0].token(tools=["shell.run"], scopes=["shell:*", f"fs:path:{work}/*"])
        script = "echo $(readlink /proc/$$/fd/0 /proc/$$/fd/1 /proc/$$/fd/2) | tee streams"
        command = [KERNOS, "sandbox", "-c", place[0].config, "--remit", token, "--", "sh", "-c", script]
        subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *command], cwd=work, timeout=120, check=True)
        assert (work / "streams").read_text().split() == ["/dev/null"] * 3

    def test_what_was_blocked_is_printed(self, start, work):
        process, _ = start("touch .bashrc")
        assert f"kernos: blocked: write {work}/.bashrc: it is protected\n" in process.communicate(timeout=60)[1]

    def test_a_refusal_runs_nothing(self, start, work):
        process, _ = start("touch made", autonomy="observe")
        assert "autonomy_too_low" in process.communicate(timeout=60)[1]
        assert (process.returncode, list(work.iterdir())) == (1, [])

    def test_signals_reach_the_command(self, start):
        process, _ = start("trap 'exit 9' TERM; echo up; while :; do sleep 0.1; done")
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 9

    def test_revoking_the_remit_ends_the_command(self, start, place):
        process, token = start("echo up; sleep 100")
        process.stdout.readline()
        place[1].revoke(token)
        assert "revoked" in process.communicate(timeout=60)[1]
