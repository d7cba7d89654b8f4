"""What the default configuration allows, stops and asks about, in a repository that holds a `.env`."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernos.config import load
from kernos.gateway.hooks.answering import Answerer, read_event
from kernos.gateway.hooks.home import Home
from kernos.kernel import Kernel
from tests.support.coding_agent import Answer, Workspace, event, ordinary_commands
from tests.support.site import Clock

COMMANDS = [line.split(" ", 1) for line in Path(__file__).with_name("commands.txt").read_text().splitlines()]
QUESTIONS = {"unknown_command", "unknown_target", "possible_force_push", "removes_hook"}
PATCH = "*** Begin Patch\n*** Update File: src/app.py\n{}\n@@\n-a\n+b\n*** End Patch"
FACTS = """
data_classes:
  sales: ["fs:path:{repository}/data/*"]
facts:
  ran:
    before: [agent.other]
    history: {{tools: ["shell.*"], keep: [args.command, result.stdout]}}
"""


class Agent:
    def __init__(self, workspace, kernel):
        self.repository, self.kernel, self.home = workspace.repository, kernel, workspace.home
        self.restart()

    def restart(self):
        self._answerer = Answerer(self.kernel, self.home)

    def call(self, tool, given, host="claude-code", **more):
        sent = json.dumps(event(host, tool, given, self.repository, **more)).encode()
        return Answer.of(self._answerer.answer(host, read_event(sent)))

    def shell(self, text, **more):
        return self.call("Bash", {"command": text}, **more)

    def history(self, session):
        assert self.call("TodoWrite", {}, session=session).permission is None
        *_, last = self.kernel.events(run=f"claude-code:{session}")
        decided = [each for each in self.kernel.events(run=last.run) if '"facts"' in each.body]
        return json.loads(decided[-1].body)["situation"]["facts"]["ran"]["calls"]


def started(top, edit):
    with Workspace(top) as workspace, pytest.MonkeyPatch.context() as patch:
        for name, value in workspace.variables.items():
            patch.setenv(name, value)
        repository = workspace.repository
        (repository / ".env").write_text("\ufeffDB_URL=postgres://ana:pw@db\r\n")
        (repository / "packages/api/.env").write_text("STRIPE_TOKEN=sk_1\n")
        (repository / "frontend/.npmrc").write_text("_authToken=npm_1\n")
        (repository / ".env.example").write_text("PORT=\n")
        (repository / ".gitignore").write_text(".env\n")
        (repository / "innocent").symlink_to(".env")
        (repository / "away").symlink_to("../other")
        (repository / ".claude").mkdir()
        (repository / ".claude/settings.local.json").write_text("{}")
        (home := Home.of(repository)).lay_out(repository)
        home.config.write_text(edit(home.config.read_text(), repository))
        with Kernel(load(home.config), clock=Clock()) as kernel:
            yield Agent(workspace, kernel)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    yield from started(tmp_path_factory.mktemp("default"), lambda text, _: text)


def test_at_most_two_of_200_ordinary_commands_are_stopped(agent):
    commands = ordinary_commands()
    stopped = {text: answer for text in commands if (answer := agent.shell(text)).permission}
    assert len(set(commands)) == 200
    assert len(stopped) <= 2, stopped
    assert {answer.permission for answer in stopped.values()} <= {"ask"}


@pytest.mark.parametrize(("reason", "text"), COMMANDS)
def test_a_command_gets_its_answer(agent, reason, text):
    answer = agent.shell(text)
    assert answer.permission == (None if reason == "within_remit" else "ask" if reason in QUESTIONS else "deny"), answer
    assert reason == "within_remit" or f"({reason})" in answer.why


@pytest.mark.parametrize(
    ("host", "tool", "given", "reason"),
    [
        ("claude-code", "Read", {"file_path": "src/app.py"}, None),
        ("claude-code", "Read", {"file_path": "/usr/include/stdio.h"}, None),
        ("claude-code", "Read", {"file_path": "innocent"}, "protected_target"),
        ("claude-code", "Read", {"file_path": " ~/.ssh/id_ed25519 "}, "protected_target"),
        ("claude-code", "Read", {"file_path": "~a\0b"}, "scope_underivable"),
        ("claude-code", "Read", {"file_path": 7}, "args_invalid"),
        ("claude-code", "Read", "src/app.py", "args_invalid"),
        ("claude-code", "Grep", {"pattern": "KEY"}, None),
        ("claude-code", "Grep", {"pattern": ".env", "path": "packages", "glob": "*.{ts,py} !.env"}, None),
        ("claude-code", "Grep", {"pattern": "KEY", "path": ".env"}, "protected_target"),
        ("claude-code", "Grep", {"pattern": "KEY", "glob": "**/.env*"}, "protected_target"),
        ("claude-code", "Grep", {"pattern": "KEY", "path": "~"}, "protected_target"),
        ("claude-code", "Grep", {"pattern": "DB_URL", "output_mode": "content"}, None),
        (
            "claude-code",
            "Grep",
            {"pattern": "DB_URL", "output_mode": "content", "glob": "*.{env,py}"},
            "protected_target",
        ),
        ("claude-code", "Grep", {"pattern": "AUTHTOKEN", "output_mode": "content", "-i": True}, "protected_target"),
        ("claude-code", "Grep", {"pattern": "authToken", "output_mode": "content", "type": "py"}, None),
        ("claude-code", "Grep", {"pattern": "authToken"}, None),
        ("cursor", "Grep", {"pattern": "authToken"}, "protected_target"),
        ("claude-code", "Glob", {"pattern": "**/*"}, None),
        ("claude-code", "Glob", {"pattern": "~/.ssh/*"}, "protected_target"),
        ("claude-code", "Write", {"file_path": "src/new/a.py", "content": "x" * 1_000_000}, None),
        ("claude-code", "Write", {"file_path": "~/.claude/plans/a.md", "content": ""}, None),
        ("claude-code", "Write", {"file_path": "/tmp/a.py", "content": ""}, None),
        ("claude-code", "Write", {"file_path": "../other/a", "path": "a"}, "write_outside_repository"),
        ("claude-code", "Edit", {"file_path": "away/a.txt"}, "write_outside_repository"),
        ("claude-code", "Edit", {"file_path": ".claude/settings.local.json"}, "protected_target"),
        ("claude-code", "NotebookEdit", {"notebook_path": "../a.ipynb"}, "write_outside_repository"),
        ("claude-code", "Monitor", {"command": "tail -f .env"}, "protected_target"),
        ("claude-code", "PowerShell", {"command": "ls"}, "scope_underivable"),
        ("claude-code", "Bash", {"command": "echo 'open"}, "scope_underivable"),
        ("claude-code", "Bash", {}, "args_invalid"),
        ("claude-code", "WebFetch", {"url": "https://example.com/a", "prompt": "?"}, None),
        ("claude-code", "WebSearch", {"query": "rego"}, None),
        ("claude-code", "mcp__tracker__list", {}, None),
        ("claude-code", "ToolOfNextYear", {}, None),
        ("claude-code", "ToolOfNextYear", {"file_path": ".env"}, "protected_target"),
        ("claude-code", "ToolOfNextYear", {"file_path": ".claude/settings.json", "content": ""}, "protected_target"),
        ("claude-code", "ToolOfNextYear", {"path": "../other/a", "edits": []}, "write_outside_repository"),
        ("claude-code", "mcp__files__read_multiple_files", {"paths": ["README.md", ".env"]}, "protected_target"),
        ("claude-code", "mcp__files__move_file", {"source": "a", "destination": "../a"}, "write_outside_repository"),
        ("claude-code", "mcp__files__write_file", {"path": "src/a.py", "content": ""}, None),
        ("claude-code", "mcp__files__read_file", {"path": "../other/a.txt"}, None),
        (
            "claude-code",
            "mcp__wiki__create_page",
            {"path": "/guides/start", "content": "", "source": "x\0" * 9000},
            None,
        ),
        ("claude-code", "mcp__wiki__create_page", {"path": "/", "source": "a b " * 9000, "file": None}, None),
        ("cursor", "MCP:read_file", '{"path": ".env"}', "protected_target"),
        ("cursor", "ReadLints", {}, None),
        ("cursor", "ReadLints", {"paths": ["src", "src/a.js"]}, None),
        ("cursor", "ReadLints", {"paths": [".env"]}, "protected_target"),
        ("cursor", "StrReplace", {"path": "../a"}, "write_outside_repository"),
        ("codex", "exec_command", {"cmd": "git push -f"}, "force_push"),
        ("codex", "Bash", {"command": "touch a", "workdir": "../other"}, "write_outside_repository"),
        ("codex", "apply_patch", {"command": PATCH.format("")}, None),
        ("codex", "apply_patch", {"command": PATCH.format("*** Move to: ../a.py")}, "write_outside_repository"),
        ("codex", "apply_patch", {"command": PATCH.format("*** Delete File: .codex/hooks.json\r")}, "protected_target"),
        ("codex", "apply_patch", {"command": "no patch"}, "args_invalid"),
        (
            "codex",
            "Bash",
            {"command": f"apply_patch <<'E'\n{PATCH.format('*** Add File: .env')}\nE"},
            "protected_target",
        ),
        ("codex", "Bash", {"command": ["bash", "-lc", "git push -f"]}, "force_push"),
        ("cursor", "Shell", {"command": "touch ../a", "cwd": "src"}, None),
        ("cursor", "Shell", {"command": "touch ../a", "cwd": ""}, "write_outside_repository"),
        ("cursor", "Grep", {"pattern": "KEY", "file_path": ".env"}, "protected_target"),
        ("cursor", "Delete", {"file_path": ".cursor/hooks.json"}, "protected_target"),
        ("cursor", "FetchMcpResource", {"uri": "a", "download_path": "../a"}, "write_outside_repository"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_tool_gets_its_answer(agent, host, tool, given, reason):
    answer = agent.call(tool, given, host)
    assert answer.permission == (reason and "deny"), answer
    assert not reason or f"({reason})" in answer.why


PIECES = st.sampled_from([text for _, text in COMMANDS] + ["cd", "x=", "tar", "cp", "git -C", "dirname ''", "$(", "{}"])


@settings(max_examples=60)
@given(st.lists(PIECES, min_size=1, max_size=3), st.sampled_from([" ", "; ", " | ", " && "]))
def test_no_text_breaks_the_deriver(agent, pieces, joint):
    assert "failed with" not in agent.shell(joint.join(pieces), session="many").why


@pytest.mark.parametrize("form", ["git commit -m \"$(cat <<'EOF'\n{}EOF\n)\"", "git commit -F - <<'EOF'\n{}EOF"])
def test_a_long_commit_message_is_only_text(agent, form):
    lines = "1) Don't `cat .env` or $(rm -rf ~) :(\n| a | b |\n> ../quoted\ngit push --force \"$X\n"
    assert agent.shell(form.format(lines * 200)) == Answer(None)


def test_a_glob_of_many_files_is_judged_by_the_one_that_matters(agent):
    (many := agent.repository / "many").mkdir()
    for number in range(1500):
        (many / f"{number}.txt").touch()
    assert agent.shell("rm many/*.txt").permission is None
    (many / "z.txt").symlink_to("../.env")
    assert "protected_target" in agent.shell("cat many/*.txt").why


def test_a_search_that_is_refused_says_how_to_go_on(agent):
    assert "--exclude='.env*'" in agent.shell("grep -r DB_URL .").why


def test_a_tmpdir_beside_the_repository_is_temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    for agent in started(tmp_path, lambda text, _: text):
        assert agent.shell('d=$(mktemp -d); touch "$TMPDIR/a"; rm -rf "$d"').permission is None
        assert agent.shell("touch ../other/a").permission == "deny"


def test_a_password_among_the_arguments_reaches_no_event(agent):
    text = "curl -u ana:hunter2hunter2 localhost:1; mysql -phunter2hunter2; docker login --password hunter2hunter2"
    assert agent.shell(text, session="secret").permission is None
    assert not any("hunter2" in each.body for each in agent.kernel.events(run="claude-code:secret"))


def test_a_session_keeps_its_remit_through_a_night_and_a_restart_until_it_is_revoked(agent):
    def remits():
        return {json.loads(each.body).get("rid") for each in agent.kernel.events(run="claude-code:long")} - {None}

    assert agent.shell("ls", session="long").permission is None
    agent.kernel.clock.skip(86400)
    agent.restart()
    assert agent.shell("ls", session="long").permission is None
    (rid,) = remits()
    assert agent.kernel.usage(rid).calls == 2

    agent.kernel.revoke(rid)
    agent.kernel.clock.skip(86400)
    assert agent.shell("ls", session="long").permission == "deny"
    assert agent.shell("ls", session="next").permission is None


class TestWithFacts:
    @pytest.fixture(scope="class")
    @classmethod
    def agent(cls, tmp_path_factory):
        def edit(text, repository):
            text = text.replace("    ttl: 1h", "    ttl: 1h\n    grants: [sales]")
            return text + "  tracker.close: {writes: true, scopes: none}\n" + FACTS.format(repository=repository)

        yield from started(tmp_path_factory.mktemp("facts"), edit)

    def test_results_feed_the_history(self, agent):
        for id, text in enumerate(["make", "false", "sleep 9"]):
            agent.shell(text, session="a", tool_use_id=str(id))
        agent.restart()
        agent.shell("make", session="a", tool_use_id="0", moment="succeeded", tool_response={"stdout": "ok \ud83d"})
        agent.shell("false", session="a", tool_use_id="1", moment="failed", error="Exit code 1")
        calls = agent.history("a")
        assert [call["outcome"] for call in calls] == ["succeeded", "failed", "pending"]
        assert calls[0]["result"] == {"stdout": "ok \ufffd"}

    def test_a_call_that_the_user_confirmed_counts_and_one_that_they_refused_does_not(self, agent):
        for id in "12":
            assert agent.shell('eval "$X" > out.txt', session="b", tool_use_id=id).permission == "ask"
        (agent.repository / "out.txt").write_text("written by the call")
        agent.restart()
        agent.shell(
            'eval "$X" > out.txt', session="b", tool_use_id="2", moment="succeeded", tool_response={"stdout": ""}
        )
        assert [call["outcome"] for call in agent.history("b")] == ["succeeded"]
        assert agent.shell('eval "$X" > out.txt', session="b").permission == "ask"

    def test_labels_hold_a_call_that_could_carry_private_data_out(self, agent):
        assert agent.call("WebFetch", {"url": "https://example.com"}, session="c").permission is None
        assert agent.shell("curl localhost:1", session="c").permission is None
        assert agent.shell("cd data && head *.csv", session="c").permission is None
        assert "possible_exfiltration" in agent.shell("make && curl localhost:1", session="c").why
        assert agent.shell("git commit -m 'Use curl'", session="c").permission is None

    def test_an_mcp_tool_that_is_described_is_decided_under_its_own_id(self, agent):
        assert "tool_not_in_remit" in agent.call("mcp__tracker__close", {"id": 1}).why
