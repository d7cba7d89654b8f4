import re
from pathlib import Path

import pytest

from kernos.authoring.reference import reference
from kernos.authoring.workbench import Workbench
from kernos.policy.loading import bundle_from_folders
from tests.support.guide import follow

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
    follow((ROOT / "docs/authoring.md").read_text(), tmp_path)


def test_each_reason_points_at_the_rule_that_declares_it(made):
    for reason in (*made.checks, *made.others):
        above = (ROOT / reason.file).read_text().split("\n")[reason.line - 4 : reason.line - 1]
        assert f"#   reason: {reason.code}" in above
