import os
import re
import subprocess
from pathlib import Path

import pytest

from kernos.authoring.evaluation import Workbench
from kernos.authoring.reference import reference
from kernos.policy.loading import bundle_from_folders
from tests.support.site import KERNOS

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def made():
    return reference()


def test_the_reference_is_up_to_date(made):
    assert (ROOT / "docs/reference.md").read_text() == made.markdown(), "kernos policy reference > docs/reference.md"


def test_the_reference_has_every_code_that_python_or_rego_gives(made):
    listed = {reason.code for reason in (*made.checks, *made.others, *made.python)}
    python = "".join(file.read_text() for file in (ROOT / "kernos").rglob("*.py"))
    reserved = Workbench(bundle_from_folders([])).evaluate("data.kernos.results.core_reasons").value
    assert {*re.findall(r'Refused\(\s*"(\w+)"', python), *reserved} - listed <= {"approval_required"}, (
        "add to reasons.py"
    )


@pytest.mark.slow
def test_the_guides_examples_run_and_print_what_it_shows(tmp_path):
    """A block that starts with a file's name is that file. In shown output, `…` stands for anything."""
    script, shown = [], []
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/authoring.md").read_text(), re.DOTALL):
        if kind == "sh":
            script.append(f"echo '<block>'\n{text}")
            shown.append("")
        elif kind == "text":
            shown[-1] = text
        else:
            script.append(f"cat > {text.split()[1]} <<'END'\n{text}END\n")
    environment = {**os.environ, "PATH": f"{KERNOS.parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-e", "-o", "pipefail", "-c", "".join(script)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    for expected, printed in zip(shown, done.stdout.split("<block>\n")[1:], strict=True):
        for line in expected.splitlines():
            assert re.search(f"(?m)^{re.escape(line).replace('…', '.*')}$", printed), f"{line!r} not in\n{printed}"


def test_each_reason_points_at_the_rule_that_declares_it(made):
    for reason in (*made.checks, *made.others):
        above = (ROOT / reason.file).read_text().split("\n")[reason.line - 4 : reason.line - 1]
        assert f"#   reason: {reason.code}" in above
