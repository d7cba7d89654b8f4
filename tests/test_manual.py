"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernos import Kernel
from tests.support.effects import need_sandbox
from tests.support.engines import free_port
from tests.support.guide import ENVIRONMENT, follow
from tests.support.site import KERNOS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


def run(command, folder):
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", ["README.md", "docs/deciding.md", "docs/approvals.md", "docs/scopes.md", "docs/tasks.md"]
)
def test_the_python_examples_run(tmp_path, page):
    run([KERNOS, "init"], tmp_path)
    for code in blocks(page, "python"):
        run([sys.executable, "-c", code], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["policy", "platform", "gateway"])
def test_a_tutorial_runs_and_prints_what_it_shows(tmp_path, reader):
    follow((ROOT / f"docs/tutorial-{reader}.md").read_text().replace("8180", str(free_port())), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["executors", "databases", "sandbox"])
def test_an_executors_example_runs_and_prints_what_it_shows(tmp_path, page):
    if page == "sandbox":
        need_sandbox()
    follow((ROOT / f"docs/{page}.md").read_text(), tmp_path)


def test_the_readmes_rule_holds_a_second_payment_from_another_remit(tmp_path):
    run([KERNOS, "init"], tmp_path)
    for file, language in (("kernos.yaml", "yaml"), ("policies/guardrails.rego", "rego")):
        with (tmp_path / file).open("a") as opened:
            opened.write(*blocks("README.md", language))
    with Kernel.from_config(tmp_path / "kernos.yaml") as kernel:
        tokens = [kernel.issue(tools=["payments.*"], scopes=["payments:*"], autonomy="autonomous") for _ in range(2)]
        reasons = [kernel.decide(token, "payments.issue", {"account": "acme", "amount": 5}).reason for token in tokens]
    assert reasons == ["within_remit", "paid_twice"]


def test_the_remit_example_runs(tmp_path):
    assert "Revoked rem_" in run(["bash", "-e", "-o", "pipefail", "-c", *blocks("docs/remits.md", "sh")], tmp_path)


def test_the_holder_example_runs(tmp_path):
    told = run(["bash", "-e", "-o", "pipefail", "-c", *blocks("docs/tasks.md", "sh")], tmp_path)
    assert "The calls of ledger.query: 0 of 3" in told


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere_and_every_page_is_listed(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()


def test_the_teams_example_runs(tmp_path):
    for block in (*blocks("docs/teams.md", "yaml"), *blocks("docs/teams.md", "rego")):
        (file := tmp_path / block.split()[1]).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(block)
    run([KERNOS, "keys", "generate"], tmp_path)
    run([sys.executable, "-c", *blocks("docs/teams.md", "python")], tmp_path)


def test_the_fact_example_runs(tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "kernos.yaml").write_text(blocks("docs/facts.md", "yaml")[0])
    (tmp_path / "policies/mail.rego").write_text(*blocks("docs/facts.md", "rego"))
    run([KERNOS, "keys", "generate"], tmp_path)
    run([sys.executable, "-c", *blocks("docs/facts.md", "python")], tmp_path)
