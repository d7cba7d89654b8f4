"""A scratch repository and home folder, and a coding agent's side of the hook protocol."""

import json
import os
import subprocess
import uuid
from pathlib import Path
from typing import NamedTuple

from kernos.gateway.hooks.home import Home
from kernos.gateway.hooks.hosts import HOSTS
from kernos.policy.program import cache_folder
from tests.support.site import KERNOS

FILES = """README.md package.json pyproject.toml .env .env.example .gitignore src/app.py src/util.py src/a.js docs/a.txt
build/app dist/a.whl node_modules/left-pad/.npmrc packages/api/.env frontend/a.ts data/sales.csv scripts/test.sh
../home/.ssh/id_ed25519 ../home/.aws/credentials ../home/notes/a.txt ../other/a.txt"""


def ordinary_commands():
    file = Path(__file__).parents[1] / "gateway/hooks/ordinary_commands.txt"
    return file.read_text().removesuffix("\n").split("\n----\n")


def event(host, tool, given, cwd, moment="before", session="s1", **more):
    name = next(name for name, each in HOSTS[host].events.items() if each == moment)
    common = {"hook_event_name": name, "tool_name": tool, "tool_input": given, "tool_use_id": uuid.uuid4().hex}
    if host == "cursor":
        return {**common, "conversation_id": session, "cursor_version": "3.1", "workspace_roots": [str(cwd)], **more}
    return {**common, "session_id": session, "cwd": str(cwd), **more}


class Answer(NamedTuple):
    permission: str | None
    why: str = ""

    @classmethod
    def of(cls, output):
        said = json.loads(output or "{}")
        if specific := said.get("hookSpecificOutput"):
            return cls(specific["permissionDecision"], specific["permissionDecisionReason"])
        return cls(said.get("permission"), said.get("agent_message", ""))


class Workspace:
    def __init__(self, top, name="shop"):
        self.repository, self.user = top.resolve() / name, top.resolve() / "home"
        for file in FILES.split():
            (self.repository / file).parent.mkdir(parents=True, exist_ok=True)
            (self.repository / file).write_text("text\n")
        self.variables = {"HOME": str(self.user), "XDG_STATE_HOME": str(self.user / ".local/state")}
        self.variables["KERNOS_CACHE"] = str(cache_folder())
        self.run("git", "init", "--quiet")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for config in self.user.rglob("kernos.yaml"):
            Home(config.parent).stop_server()

    @property
    def home(self):
        return Home(next(self.user.rglob("kernos.yaml")).parent)

    def run(self, *command, input="", cwd="."):
        return subprocess.run(
            command,
            input=input,
            cwd=self.repository / cwd,
            env=os.environ | self.variables,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def kernos(self, *words, **options):
        done = self.run(KERNOS, *words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def command(self, host):
        """As the host finds it in its settings."""
        hooks = json.loads((self.repository / HOSTS[host].settings).read_text())["hooks"]
        entry = hooks[next(iter(HOSTS[host].events))][-1]
        return entry.get("hooks", [entry])[0]["command"]

    def send(self, host, sent):
        return self.run("sh", "-c", self.command(host), input=sent if isinstance(sent, str) else json.dumps(sent))

    def shell(self, host, text, **more):
        tool = "Shell" if host == "cursor" else "Bash"
        done = self.send(host, event(host, tool, {"command": text}, self.repository, **more))
        assert done.returncode == 0, done.stderr
        return Answer.of(done.stdout)
