import json
import os
import select
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from kernos.cli import main
from tests.support.site import KERNOS


@pytest.fixture(scope="module")
def site(new_site):
    return new_site()


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def request(token, tool="clock.now", args=None, **more):
    return json.dumps({"remit_token": token, "tool": tool, "args": args or {}, **more}, ensure_ascii=False)


def test_the_demo_shows_each_main_outcome(site):
    reasons = {step["reason"] for step in lines(site.run("demo", "--json"))}
    assert reasons >= {
        *("within_remit", "scope_not_granted", "grant_missing", "tool_is_read_only", "scope_underivable"),
        *("protected_target", "tool_not_in_remit", "signature_invalid", "blocked_account", "large_payment"),
        *("approved", "capability_used", "remit_widens", "autonomy_too_low", "budget_exceeded", "remit_revoked"),
    }


def test_what_init_makes_passes_every_check_and_is_never_overwritten(site, tmp_path):
    folder = tmp_path / "new folder"
    assert site.run("init", folder).returncode == 0
    key = (folder / "issuer.key").read_text()
    assert "*.key" in (folder / ".gitignore").read_text().split()
    for command in (["doctor"], ["policy", "check"], ["policy", "test"]):
        done = site.run(*command, "--config", folder / "kernos.yaml")
        assert done.returncode == 0, done.stdout + done.stderr
    assert (site.run("init", folder).returncode, (folder / "issuer.key").read_text()) == (2, key)


def test_doctor_finds_a_signing_key_that_is_not_trusted(new_site):
    site = new_site(keys=["other.pub"])
    assert site.run("keys", "generate", "other").returncode == 0
    done = site.run("doctor", "--json")
    assert (done.returncode, [check["check"] for check in lines(done)[0]["checks"] if not check["ok"]]) == (1, ["keys"])


def test_a_remit_is_issued_from_a_file_and_flags_derived_and_shown(site):
    (site.folder / "remit.yaml").write_bytes("\ufefftools: [ledger.*]\r\n\r\nspend: {usd: 2}\r\n".encode())
    token = site.run("remit", "issue", "-f", "remit.yaml", "--max-calls", 5, "--policy", "finance-default").stdout
    child = site.run("remit", "derive", "--tool", "ledger.query", "--policy", "supervised-writes", input=token).stdout
    (shown,) = lines(site.run("remit", "show", "--json", env={**os.environ, "KERNOS_REMIT": child}))
    assert (shown["status"], shown["claims"]["spend"]) == ("valid", {"calls": 5, "usd": 2})
    assert shown["claims"]["policy_set"] == ["finance-default", "supervised-writes"]

    wider = site.run("remit", "derive", token.strip(), "--grant", "pii", "--json")
    assert (wider.returncode, lines(wider)[0]["field"]) == (1, "grants")
    assert site.run("remit", "issue", "--ttl", "soon").returncode == 2
    assert site.run("remit", "revoke", "-", input=token).returncode == 0
    assert "remit_revoked" in site.run("remit", "show", input=child).stdout


def test_a_bad_line_spoils_only_itself(site):
    good = request(site.token(), args={"note": "año\u2028"}).encode()
    batch = [b"\xef\xbb\xbf" + good, b"", b"{oops", b"\xff\xfd", b" " + b"x" * 9 * 2**20, b"  ", good]
    done = site.run("decide", "--json", input=b"\r\n".join(batch))
    reasons = ["within_remit", "request_invalid", "request_invalid", "request_too_large", "within_remit"]
    assert (done.returncode, [decision["reason"] for decision in lines(done)]) == (1, reasons)
    assert site.run("decide", input=good).returncode == 0
    assert site.run("decide", "missing.jsonl").returncode == 2


def test_each_decision_is_printed_before_the_next_request_is_read(site):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([KERNOS, "decide", "--json"], cwd=site.folder, text=True, **pipes) as process:
        print(request(site.token()), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["verdict"] == "allow"


def test_the_ledger_says_who_allowed_a_payment_and_why(site):
    args = {"account": "ops", "amount": 9000, "memo": "\x1b[2J\u202etotal"}
    line = request(site.token(policy_set=["finance-default"]), "payments.issue", args, run_id="run_pay")
    (held,) = lines(site.run("decide", "--json", input=line))
    assert held["approval_id"] in site.run("approvals", "list").stdout
    shown = site.run("approvals", "show", held["approval_id"]).stdout
    assert r"\u001b[2J\u202etotal" in shown
    answer = ("approvals", "approve", held["approval_id"], "--as", "u-fay", "--reason", "matches PO 7")
    assert "not_the_approver" in site.run(*answer).stderr
    assert site.run(*answer, "--role", "finance_admin").returncode == 0
    (allowed,) = lines(site.run("decide", "--json", input=line))

    story = site.run("events", "show", allowed["decision_id"]).stdout
    assert all(part in story for part in ("u-fay (os:", "matches PO 7", "u-ana", "unused"))
    assert "approved by u-fay" in site.run("events", "--run", "run_pay", "--reason", "approved").stdout
    kinds = [event["kind"] for event in lines(site.run("events", "--run", "run_pay", "--json"))]
    assert kinds == ["tool.held", "approval.refused", "approval.given", "tool.allowed"]


def test_the_ledger_verifies_against_a_checkpoint(new_site):
    site = new_site()
    site.run("decide", input=request(site.token(), run_id="run_cut"))
    (site.folder / "checkpoint.json").write_text(site.run("events", "checkpoint").stdout)
    assert lines(site.run("store", "prune", "--older-than", "1d", "--json")) == [{"runs": 0, "events": 0}]
    verify = ("events", "verify", "--checkpoint", "checkpoint.json")
    assert site.run(*verify).returncode == 0
    with site.kernel() as kernel:
        kernel.database.read("DELETE FROM events WHERE run = 'run_cut'")
    assert (site.run(*verify).returncode, "run_cut" in site.run(*verify).stdout) == (1, True)


def leaves(command):
    if not hasattr(command, "list_commands"):
        return [command]
    return [leaf for name in command.list_commands(None) for leaf in leaves(command.get_command(None, name))]


def test_every_command_has_json():
    assert [leaf.name for leaf in leaves(main) if not any("--json" in param.opts for param in leaf.params)] == []


def test_help_loads_no_heavy_library():
    probe = "import sys; from kernos.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout
    assert {"pydantic", "yaml", "requests"}.isdisjoint(modules.splitlines()[-1].split())


def test_a_line_that_starts_like_utf16_spoils_only_itself(site):
    good = request(site.token()).encode()
    done = site.run("decide", "--json", input=b"\n".join([good, b"\xff\xfe", good]))
    assert [line["reason"] for line in lines(done)] == ["within_remit", "request_invalid", "within_remit"]


def test_a_typed_request_is_answered_before_the_next(site):
    ours, theirs = os.openpty()
    with subprocess.Popen([KERNOS, "decide"], cwd=site.folder, stdin=theirs, stdout=subprocess.PIPE) as deciding:
        os.write(ours, b"{}\n")
        answered = select.select([deciding.stdout], [], [], 60)[0]
        os.write(ours, b"\x04")
        assert answered
        assert b"request_invalid" in deciding.stdout.read()
    os.close(ours)
    os.close(theirs)


def test_a_no_under_a_remit_that_never_ends_can_be_shown(site):
    payment = request(site.token(exp=10**14, autonomy="supervised"), "payments.issue", {"account": "a", "amount": 1})
    (held,) = lines(site.run("decide", "--json", input=payment))
    done = site.run("approvals", "reject", held["approval_id"], "--as", "u-tom", "--reason", "no")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "edit", ["events set body = '{\"call\": 1}'", "events set at = 'x'", "remits set claims = '{}'"]
)
def test_listing_an_edited_store_names_the_damage(new_site, edit):
    site = new_site()
    site.run("decide", input=request(site.token()))
    with closing(sqlite3.connect(site.folder / "state.db", isolation_level=None)) as store:
        store.execute(f"update {edit}")
    done = site.run("events")
    assert (done.returncode, "is damaged" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_a_file_of_the_wrong_kind_is_a_wrong_call(new_site):
    site = new_site(keys=["deep.json"])
    (site.folder / "deep.json").write_text("[" * 100_000)
    for command in (["decide"], ["events", "verify", "--checkpoint", "deep.json"], ["keys", "generate", "policies"]):
        assert site.run(*command).returncode == 2


@pytest.mark.parametrize("command", ["decide", "invoke", "explain"])
def test_no_input_is_no_success(site, command):
    for flags, nothing in (([], b""), (["--json"], b"\xef\xbb\xbf\r\n \n")):
        done = site.run(command, *flags, input=nothing)
        assert (done.returncode, done.stdout) == (2 if command == "explain" else 1, b"")
        assert command == "explain" or b"no requests" in done.stderr
