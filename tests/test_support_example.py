"""examples/support does what its README says."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.site import KERNOS

EXAMPLE = Path(__file__).parents[1] / "examples" / "support"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_its_episodes_meet_every_reason_where_they_expect_it(tmp_path):
    shown = run(sys.executable, EXAMPLE / "replay.py", cwd=tmp_path)
    for domain in ("retail", "airline"):
        rego = "".join(file.read_text() for file in (EXAMPLE / "policies" / domain).glob("*.rego"))
        episodes = "".join(re.findall(rf"^{domain}:.*\n((?: .*\n)+)", shown, re.MULTILINE))
        assert set(re.findall(r"deny +\w+ +(\w+):", episodes)) == set(re.findall(r'"reason": "(\w+)"', rego)) != set()


def test_each_recorded_conversation_has_a_history_of_its_own():
    state = yaml.safe_load((EXAMPLE / "episodes/retail.yaml").read_text())["state"]
    find = {"tool": "find_user_id_by_email", "args": {"email": "noor@example.com"}, "result": "noor", "ok": True}
    read = {"tool": "get_order_details", "args": {"order_id": "#1"}, "result": state["orders"]["#1"], "ok": True}
    pry = read | {"args": {"order_id": "#3"}, "result": state["orders"]["#3"]}
    args = {"order_id": "#1", "reason": "no longer needed"}
    cancel = {"tool": "cancel_pending_order", "args": args, "result": {}, "ok": True, "state": state}
    lines = "".join(json.dumps({"calls": calls}) + "\n" for calls in ([find, read, pry, cancel], [find, cancel]))
    verdicts = run(sys.executable, EXAMPLE / "replay.py", "retail", input=lines).splitlines()
    assert list(map(json.loads, verdicts)) == [["allow", "allow", "deny", "allow"], ["allow", "deny"]]


def test_its_policies_pass_the_check():
    assert "No findings." in run(KERNOS, "policy", "check", cwd=EXAMPLE)


def test_its_scenarios_pass():
    assert " 0 failed" in run(KERNOS, "policy", "test", cwd=EXAMPLE)
