"""What people do in a sandbox, and what they are told when it refuses."""

import os
import resource
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernos.tools.shell import starting
from kernos.tools.shell.blocked import MOST
from kernos.tools.shell.git_config import checked_change
from tests.support.effects import WebServer, call, need_sandbox
from tests.support.needs import need

PYTHON = os.path.realpath(sys.executable)
PERSON = {f"GIT_{role}_{part}": "a@a.test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


@pytest.fixture(scope="module")
def place(new_site):
    need_sandbox("git")
    common = {"run": "shell", "system_of_record": False, "system_paths": [sys.base_prefix], "env": PERSON}
    site = new_site(
        tools={
            "shell.run": {**common, "writes": True, "timeout": 120},
            "shell.look": {**common, "writes": False, "timeout": 120},
            "shell.few": {**common, "writes": False, "max_processes": 4},
            "fs.write": {"run": "fs.write", "system_of_record": False},
            "shell.hasty": {**common, "writes": True, "timeout": 3},
        }
    )
    with site.kernel() as kernel:
        yield site, kernel


@pytest.fixture
def work(tmp_path):
    (work := tmp_path.resolve() / "work").mkdir()
    return work


@pytest.fixture
def run(place, work):
    site, kernel = place
    token = site.token(tools=["shell.*"], scopes=["shell:*", f"fs:path:{work}/*"])

    def run(script, tool="run"):
        argv = ["sh", "-ec", script] if isinstance(script, str) else script
        return call(kernel, token, f"shell.{tool}", {"argv": argv, "cwd": str(work)})

    return run


@pytest.fixture
def works(run):
    """The output of a command that succeeds with nothing blocked."""

    def works(script, tool="run"):
        result = run(script, tool).result
        assert (result["exit_code"], result.get("blocked")) == (0, None), result
        return result["stdout"]

    return works


@pytest.fixture
def outside(work):
    def outside(script):
        env = {"PATH": os.environ["PATH"], **PERSON}
        return subprocess.run(["sh", "-ec", script], cwd=work, env=env, check=True, capture_output=True).stdout.decode()

    return outside


class TestWhatIsBlocked:
    def test_it_is_in_the_result_and_the_receipt_with_its_cause(self, run, place, work):
        (work / ".env").write_text("KEY=1")
        (work.parent / "diary").touch()
        (work.parent / "tool").touch(0o755)
        with WebServer() as server:
            connect = f"{PYTHON} -Sc \"import socket; socket.create_connection(('127.0.0.1', {server.port}))\""
            done = run(f"set +e; cat .env .env ../diary; touch ../new; ../tool; mkfifo f; {connect}; true")
        expected = [
            f"read {work}/.env: it is protected",
            f"read {work.parent}/diary: it is outside the remit's folders",
            f"write {work.parent}/new: it is outside the remit's folders",
            f"run {work.parent}/tool: it is outside the remit's folders",
            "make a device or a named pipe: the sandbox does not allow it",
            f"connect to {server.host}: it is not among the hosts that this call may reach",
        ]
        assert done.result["blocked"] == place[1].receipt(done.decision.decision_id).blocked == expected

    def test_a_socket_outside_the_scratch_folder_is_told(self, run, work):
        done = run([PYTHON, "-Sc", "import socket; socket.socket(socket.AF_UNIX).bind('app.sock')"])
        assert done.result["blocked"][0] == f"make the socket {work}/app.sock: they are allowed only within $TMPDIR"

    def test_a_name_that_is_not_granted_is_told(self, run):
        done = run([PYTHON, "-Sc", "import socket; socket.getaddrinfo('registry.test', 443)"])
        assert done.result["blocked"][0].startswith("look up registry.test: ")

    def test_a_tool_that_does_not_write_says_so(self, run, work):
        assert run("touch a", "look").result["blocked"] == [f"write {work}/a: the tool has `writes: false`"]

    def test_what_programs_try_routinely_is_told_only_if_the_command_fails(self, run, works):
        works("cat /proc/version || true")
        assert run("cat /proc/version").result["blocked"] == ["read /proc/version: it is outside the remit's folders"]

    def test_a_command_that_is_stopped_has_it_recorded_too(self, run, work):
        done = run("touch .bashrc || sleep 60", "hasty")
        assert done.receipt.blocked == [f"write {work}/.bashrc: it is protected"]
        assert done.receipt.blocked[0] in done.error

    def test_the_list_is_bounded_and_holds_no_control_characters_or_tokens(self, run):
        token = "ghp_" + "a1B2" * 9
        names = ["../\x1b[2J\n", f"../{token}", "../a\u3164", *(f"../{number}" for number in range(MOST + 4))]
        blocked = run(["touch", *names]).result["blocked"]
        assert (len(blocked), blocked[-1]) == (MOST + 1, "and 7 more")
        assert "".join(blocked).isprintable() and token not in blocked[1]
        assert "/a\\u3164: " in blocked[2]

    def test_processes_are_limited_at_one_time_and_not_in_all(self, run, works):
        works("for _ in 1 2 3 4 5 6 7 8; do /bin/true; done", "few")
        done = run("for _ in 1 2 3 4 5 6 7 8; do sleep 60 & done", "few")
        assert done.result["blocked"] == ["start a process: the tool's max_processes is 4"]


class TestHistory:
    @pytest.fixture
    def objects(self, outside, work):
        """Of a repository and a bare one, loose and packed."""
        outside(
            "git init -q -b main app; cd app; echo 1 >f; git add f; git commit -qm packed; git gc -q; git branch side;"
            "echo 2 >f; git commit -qam loose; git clone -q --bare --no-hardlinks . ../bare"
        )
        found = [*work.glob("**/objects/??/*"), *work.glob("**/objects/pack/*.pack"), *work.glob("**/pack/*.idx")]
        return {path: (path.read_bytes(), path.stat().st_mode) for path in found}

    def test_removing_a_repository_leaves_its_commits_branches_and_logs(self, run, outside, objects, work):
        state = "cd app; git log --all --decorate; git reflog; git status -s; git fsck; git -C ../bare log --all"
        before = outside(state)
        blocked = run("rm -rf app/.git bare").result["blocked"]
        assert f"remove {work}/app/.git/objects/*: it holds a repository's history" in blocked
        assert sum("/hooks/" in attempt for attempt in blocked) <= 1
        assert outside(state) == before

    def test_a_repository_is_still_known_while_a_folder_above_is_closed(self, run, objects, work):
        run(f"cd bare/objects/pack; chmod 0 {work}/bare; rm -f *.pack || true; chmod 755 {work}/bare")
        assert all(path.exists() for path in objects)

    def test_fs_write_keeps_history_and_work_trees_too(self, place, outside, objects, work):
        site, kernel = place
        outside("git -C app worktree add -q ../linked side")
        token = site.token(tools=["fs.write"], scopes=[f"fs:path:{work}/*"])
        (work / "shortcut").symlink_to(work / "app/.git/objects/pack")
        kept = [*objects, *work.glob("shortcut/*.pack"), work / "bare/HEAD", work / "app/.git/refs/heads/main"]
        kept += [work / "app/.git/worktrees/linked" / name for name in ("commondir", "config.worktree", "CommonDir")]
        kept += [work / "app/.git/worktrees/linked" / name for name in ("gitdir", "modules/lib/config", "HEAD")]
        kept += [work / "app/.git" / name for name in ("remotes/origin", "branches/origin")]
        free = [work / name for name in ("app/.git/info/exclude", "app/objects/ab/" + "c" * 38, "app/commondir")] * 2

        def write(path):
            return call(kernel, token, "fs.write", {"path": str(path), "content": ""})

        assert {write(path).decision.reason for path in kept} == {"protected_target"}
        assert all(write(path).succeeded for path in free)

    def test_no_command_changes_an_existing_object(self, run, objects):
        script = """set +e
            for git in app/.git bare; do
                for file in $git/objects/??/* $git/objects/pack/*.pack $git/objects/pack/*.idx; do
                    touch $file.lock; chmod 0 $file; (true >$file); (echo >>$file); truncate -s0 $file; mv $file away
                    echo >junk; mv -f junk $file; echo >$git/objects/tmp_x; mv -f $git/objects/tmp_x $file; rm -f $file
                done
                touch $git/HEAD.lock $git/refs.lock $git/objects.lock; rm $git/HEAD
                for part in $git/HEAD $git/refs $git/objects/?? $git/objects/pack $git/objects; do mv $part away; done
                rm -rf away $git/*.lock $git/objects/*/*.lock
            done
            mv app $TMPDIR; mkdir -p new/objects; mv bare new/objects; rm -rf new; mv new/objects/bare .
            cd app; git reset -q --hard side; git reflog expire --expire=now --all; git gc --prune=now"""
        run(script)
        assert len(objects) == 10
        assert {path: (path.read_bytes(), path.stat().st_mode) for path in objects} == objects

    def test_git_still_removes_branches_tags_and_stashes(self, works, objects):
        script = """cd app; git branch -qD side; git tag v; git tag -d v; git checkout -qb a/b; git pack-refs --all
            echo 3 >f; git stash -q; git stash pop -q; git commit -qam 3; git rebase -q --force-rebase HEAD~2
            git branch -M main; git repack -qa; git repack -qa; git fsck --no-dangling; git branch"""
        assert works(script).endswith("* main\n")

    def test_a_command_can_remove_a_repository_that_it_made(self, works, work):
        make = "git init -q a; git init -q --bare b; cd a; touch f; git add f; git commit -qm1; git push -q ../b HEAD"
        works(f"{make}; cd ..; rm -r a b")
        assert list(work.iterdir()) == []

    def test_a_linked_work_tree_is_worked_in_and_survives_too(self, works, run, outside, objects):
        outside("git -C app worktree add -q ../linked side")
        works("cd linked; echo 3 >f; git stash -q; git stash pop -q; git commit -qam3; git rebase -qf HEAD~")
        before = outside(state := "git -C linked status -sb; git -C app worktree list")
        run("rm -rf app/.git")
        assert outside(state) == before

    def test_a_linked_work_tree_cannot_be_given_another_configuration(self, run, outside, objects, work):
        outside("git -C app worktree add -q ../linked side")
        run("cd app/.git/worktrees; set +e; (echo /x >linked/commondir); rm linked/commondir; mv linked old")
        assert (work / "app/.git/worktrees/linked/commondir").read_text() == "../..\n"


class TestConfiguration:
    def test_a_repository_is_made_and_its_branches_and_remotes_are_set_up(self, works, outside, work):
        works("git init -q; git config user.name Ana; touch f; git add f; git commit -qm1; git branch -m trunk")
        works("git remote add origin https://git.test/a; git remote add b git@git.test:b; git remote rename b c")
        works("git remote set-url c ssh://git.test/c; git remote add d git://git.test/d; git remote remove d")
        told = outside("git config core.filemode; git branch; git remote get-url origin; git remote get-url c")
        assert told == "true\n* trunk\nhttps://git.test/a\nssh://git.test/c\n"
        assert not (work / ".git/hooks").exists()

    @pytest.mark.parametrize(
        ("yours", "script"),
        [
            ("", "git config kernos.sandboxed true"),
            ("", "git config branch.main.remote origin"),
            ("", "mkdir -p .git/remotes; echo URL: https://other.test/a >.git/remotes/origin"),
            ("", "mkdir -p .git/branches; echo https://other.test/a >.git/branches/origin"),
            ("git remote add hub https://git.test/a", "git remote add origin https://other.test/a"),
            ("git remote add hub https://git.test/a; git config remote.pushDefault b", "git remote add b ssh://b/b"),
        ],
    )
    def test_no_remote_is_added_that_your_plain_push_would_pick(self, run, outside, work, yours, script):
        outside(f"git init -q -b main --template=\n{yours}")
        before = outside(state := "cat .git/config; find .git -type f | sort")
        assert run(script).result["blocked"]
        assert outside(state) == before

    def test_your_repository_can_get_its_first_remote_but_no_branch_follows_it(self, works, run, outside):
        outside("git init -q -b main")
        works("git remote add origin https://git.test/a")
        assert run("git config branch.main.remote origin").result["blocked"]

    def test_a_commands_remote_is_fixed_once_you_push_there(self, works, run, outside):
        works("git init -q -b main; git remote add origin https://git.test/a; git config branch.main.remote origin")
        assert "still follows" in run("git config --remove-section remote.origin").result["blocked"][0]
        works("git remote remove origin")
        outside("git remote add hub https://git.test/hub")
        assert run("git remote add origin https://other.test/a").result["blocked"]
        works("git remote add b https://git.test/a; git remote set-url b https://git.test/b")
        outside("git config branch.main.remote b")
        works("git branch -m trunk")
        assert "plain `git push`" in run("git remote set-url b https://other.test/a").result["blocked"][0]

    def test_a_branch_is_renamed_in_a_clone_with_settings_of_its_own(self, works, outside):
        outside(
            "git init -q -b old a; git -C a commit -qm1 --allow-empty; git clone -q --no-hardlinks a b; cd b;"
            "git config alias.x '!make'; git config branch.old.vscode-merge-base origin/old"
        )
        works("cd b; git branch -m new; git checkout -qb other origin/old")
        assert outside("cd b; git config branch.new.remote; git config alias.x") == "origin\n!make\n"

    def test_a_setting_that_runs_a_program_is_refused_by_name(self, run, outside, work):
        outside("git init -q")
        before = (work / ".git/config").read_text()
        blocked = run("git config core.fsmonitor ./x").result["blocked"]
        assert blocked == [f"write {work}/.git/config: a command may not change core.fsmonitor"]
        run("cd .git; cp config config.lock; exec 3>>config.lock; mv config.lock config; echo '[alias] a = !b' >&3")
        run("cd .git; ln -s ../mine config.lock; mv config.lock config")
        assert (work / ".git/config").read_text() == before

    OLD = '[core]\nhooksPath = /dev/null\n[remote "origin"]\nurl = https://git.test/a\n'

    @pytest.mark.parametrize(
        "more",
        [
            "[CORE]\nPager = x",
            "[core] worktree = /",
            "[core]\nbare",
            "[include]\npath = ../mine",
            '[filter "a"]\nclean = x',
            '[user]\nname = "a" [core]\n[core]editor = x',
            '[url "https://other.test/"]\ninsteadOf = https://git.test/',
            '[remote "origin"]\nurl = https://other.test/a',
            '[remote "origin"]\npushurl = https://other.test/a',
            '[remote "origin"]\nsandboxed = true',
            '[remote "origin"]\nfetch = +refs/heads/*:refs/heads/*',
            '[remote "https://git.test/a"]\nurl = https://other.test/a',
            '[remote "b"]\nurl = https://other.test/a\nuploadpack = x',
            '[remote "b"]\nurl = https://other.test/a\n[branch "main"]\nremote = b',
            '[remote "b"]\nurl = https://other.test/a\n[user]\nname = swallows the mark\\',
            '[branch "main"]\npushRemote = https://other.test/a',
            '[branch "main"]\nmergeOptions = -s x',
            *(f'[remote "b"]\nurl = {url}' for url in ("ext::sh", "../b", "file:///b", "ssh://-oX=y/a", "-a:b")),
            "[broken",
        ],
    )
    def test_nothing_is_added_that_runs_a_program_or_redirects_a_push(self, place, more):
        assert "refusal" in checked_change(self.OLD, self.OLD + more)

    @pytest.mark.parametrize("line", ["hooksPath = /dev/null\n", "url = https://git.test/a\n"])
    def test_the_users_own_settings_are_not_removed(self, place, line):
        assert "refusal" in checked_change(self.OLD, self.OLD.replace(line, ""))


class TestTrackedFiles:
    @pytest.fixture(params=["", "git update-index --index-version 4", "sha256"])
    def repository(self, outside, request):
        start, then = ("--object-format sha256", "") if request.param == "sha256" else ("", request.param)
        outside(
            f"git init -q -b main {start}; mkdir web; echo a=1 >.npmrc; echo B=1 >web/.env.test; echo 1 >f\n"
            f"git add -A; git commit -qm1; git branch side; {then}\n touch -d 2020-01-01 .npmrc web/.env.test"
        )

    def test_git_works_where_protected_names_are_committed(self, repository, works):
        assert works("git status -s; cat .npmrc", "look") == "a=1\n"
        script = "echo 2 >f; git checkout -q .; echo 3 >f; git add -A; git commit -qm2; git checkout -q side; cat f"
        assert works(script) == "1\n"

    def test_a_checkout_leaves_such_a_file_as_it_is_and_says_so(self, repository, run, works, outside, work):
        outside("echo a=22 >.npmrc; echo 2 >f; git commit -qam2")
        blocked = run("git checkout -q side").result["blocked"]
        assert f"replace or remove {work}/.npmrc: it is protected, and git has left it as it was" in blocked
        assert outside("cat f .npmrc") == "1\na=22\n"
        run("git checkout -qf main")
        assert works("git status -s") == ""

    def test_what_is_not_committed_stays_closed_and_nothing_is_written(self, repository, run, work):
        (work / ".npmrc").write_text("a=2\n")
        (work / ".env").write_text("B=1\n")
        done = run("set +e; cat .npmrc .env; git add -A; git diff; (echo x >web/.env.test); rm -f web/.env.test")
        assert (done.result["stdout"], (work / "web/.env.test").read_text()) == ("", "B=1\n")

    def test_a_command_cannot_try_one_guess_after_another(self, run, outside, work):
        outside("git init -q; echo 2 >.env")
        guess = "git update-index --add --cacheinfo 100644,$(echo $pin | git hash-object --stdin),.env"
        assert run(f"for pin in 1 2; do {guess}; cat .env || true; done").result["stdout"] == ""


class TestPrograms:
    @pytest.mark.slow
    def test_the_systems_python_makes_a_virtual_environment(self, works):
        need(not subprocess.call("/usr/bin/python3 -c 'import ensurepip'", shell=True), "python3-venv")
        assert "/venv/lib/" in works("/usr/bin/python3 -m venv venv; venv/bin/pip --version")

    def test_process_pools_and_shared_memory_work(self, works):
        script = """import multiprocessing as m
from multiprocessing.shared_memory import SharedMemory
for way in ('fork', 'forkserver'):
    with m.get_context(way).Pool(1) as pool: print(pool.map(abs, [-1]))
one = SharedMemory(create=True, size=1); one.buf[0] = 7
two = SharedMemory(one.name); print(two.buf[0]); one.unlink()"""
        assert works([PYTHON, "-Sc", script], "look") == "[1]\n[1]\n7\n"

    def test_a_terminal_can_be_made_and_controls_its_session(self, works):
        script = "import pty; pty.spawn(['sh', '-c', 'test -t 0 && echo hello >/dev/tty'])"
        assert works([PYTHON, "-Sc", script], "look") == "hello\r\n"

    def test_a_server_on_a_loopback_port_is_reached_and_its_port_is_freed(self, works):
        script = """import asyncio, signal, socket, threading
server = socket.create_server(('', 0)); port = server.getsockname()[1]
signal.signal(signal.SIGALRM, signal.default_int_handler)
try: signal.setitimer(signal.ITIMER_REAL, 0.02); server.accept()
except KeyboardInterrupt: print('interrupted')
(thread := threading.Thread(target=lambda: server.accept()[0].send(b'blocking'))).start()
print(socket.create_connection(('localhost', port)).recv(9)); thread.join(); server.close()
try: socket.create_connection(('127.0.0.1', port))
except ConnectionRefusedError: print('closed')
async def again():
    await asyncio.start_server(lambda _, out: out.write(b'async'), 'localhost', port)
    reader, writer = await asyncio.open_connection('127.0.0.1', port); print(await reader.read(5))
asyncio.run(again())"""
        assert works([PYTHON, "-Sc", script], "look") == "interrupted\nb'blocking'\nclosed\nb'async'\n"

    def test_commands_run_side_by_side_and_after_their_starter_has_gone(self, works):
        works("true")
        starting._starter._requests.shutdown(socket.SHUT_RDWR)
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(works, [f"echo {number}" for number in range(6)])) == [f"{n}\n" for n in range(6)]

    def test_a_command_gets_the_mask_and_limits_that_kernos_has_now(self, works):
        works("true")
        mask, limits = os.umask(0o057), resource.getrlimit(resource.RLIMIT_NOFILE)
        try:
            assert works("umask") == "0057\n"
            resource.setrlimit(resource.RLIMIT_NOFILE, (limits[0] - 1, limits[1]))
            assert works("ulimit -n") == f"{limits[0] - 1}\n"
        finally:
            os.umask(mask)
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    def test_a_shell_can_fork_while_its_children_end(self, works):
        works("for _ in $(seq 60); do true | true | true | true; done", "look")
