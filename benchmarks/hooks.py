"""A coding agent's hook, as its host runs it, beside a Python that does nothing."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import race, report, within
from tests.support.coding_agent import Workspace, event, ordinary_commands

FLOOR = "python -c pass"


def running(command, sent=""):
    return lambda: subprocess.run(command, input=sent.encode(), stdout=subprocess.DEVNULL, check=True)


def main():
    with tempfile.TemporaryDirectory() as top, Workspace(Path(top)) as workspace:
        workspace.kernos("hook", "install", "claude-code")
        workspace.shell("claude-code", "ls")
        hook, commands = ["sh", "-c", workspace.command("claude-code")], ordinary_commands()

        def calling(tool, given, **more):
            return running(hook, json.dumps(event("claude-code", tool, given, workspace.repository, **more)))

        def reporting(n):
            calling("Bash", {"command": "ls"}, tool_use_id=str(n))()
            return calling("Bash", {}, tool_use_id=str(n), moment="succeeded", tool_response={"stdout": "a\n" * 500})

        # No two calls are the same, so no answer is reused.
        sides = {
            FLOOR: lambda _: running([sys.executable, "-c", "pass"]),
            "before a command": lambda n: calling("Bash", {"command": f"echo {n}\n{commands[n % len(commands)]}"}),
            "before an edit": lambda n: calling("Write", {"file_path": f"src/{n}.py", "content": "pass\n" * 200}),
            "after a command": reporting,
        }
        report("a hook call", took := race(sides, rounds=40, calls=5))
        for name in [*sides][1:]:
            within(name, took[name], took[FLOOR], 4)
