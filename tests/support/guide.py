"""Follow a page of the manual as its reader would."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from tempfile import TemporaryFile

from tests.support.site import KERNOS

ENVIRONMENT = {**os.environ, "PATH": f"{KERNOS.parent}{os.pathsep}{os.environ['PATH']}"}


def follow(page, folder):
    """Run the page's `sh` blocks in one shell. Each must print the lines of the `text` block after it, in order.

    A block that starts with a file's name is that file. In shown output, `…` stands for anything.
    """
    script, shown = [], []
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "sh":
            script.append(f"echo '<block>'\n{text}")
            shown.append("")
        elif kind == "text":
            shown[-1] = text
        elif text.startswith("# "):
            name = text.split()[1]
            script.append(f"mkdir -p \"$(dirname {name})\"\ncat > {name} <<'END'\n{text}END\n")
    for expected, printed in zip(shown, _run("".join(script), folder).split("<block>\n")[1:], strict=True):
        lines = map(str.rstrip, printed.splitlines())
        for line in expected.splitlines():
            pattern = re.escape(line).replace("…", ".*")
            assert any(re.fullmatch(pattern, each) for each in lines), f"{line!r} not in\n{printed}"


def _run(script, folder):
    # Output goes to files, since a server that a failed script leaves behind would hold a pipe open.
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        shell = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=out, stderr=errors, process_group=0)
        try:
            code = shell.wait(timeout=600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        out.seek(0)
        errors.seek(0)
        printed = out.read()
        assert code == 0, printed + errors.read()
        return printed
