"""Kernos as people install it, away from the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import need

ROOT = Path(__file__).parents[1]
SHIPPED = ["kernos", "policies"]

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What ships, copied from the working tree, which may be ahead of the last commit."""
    folder = tmp_path_factory.mktemp("repository")
    for name in SHIPPED:
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_with_no_extras(repository, programs, tmp_path, source):
    run(programs / "pip", "uninstall", "--yes", "kernos")
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
    else:
        need(shutil.which("git"), "git")
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m."]):
            run("git", *arguments, cwd=repository)
    run(programs / "pip", "install", "--no-compile", next(tmp_path.glob("*.whl"), f"git+file://{repository}"))
    steps = [json.loads(line) for line in run(programs / "kernos", "demo", "--json", cwd=tmp_path).splitlines()]
    assert {"allow", "deny", "approval_required"} <= {step["verdict"] for step in steps}

    run(programs / "kernos", "init", cwd=tmp_path)
    for needs_extra in (["serve"], ["mcp", "--", "true"]):
        done = subprocess.run([programs / "kernos", *needs_extra], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "pip install" in done.stderr) == (2, True), done.stderr
