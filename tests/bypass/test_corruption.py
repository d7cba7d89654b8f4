"""A corrupt policy, ledger or key stops effects. It never lets one through."""

import json

import pytest

from kernos import Refused
from kernos.executors import execute
from kernos.remit.keys import PrivateKey
from tests.support.effects import call, sqlite_run

CONFLICTING = """package kernos.policies.guard

default limit := 0

limit := 1 if input.now > 0

limit := 2 if input.now > 1

deny contains {"reason": "over_limit"} if limit > 5
"""


@pytest.fixture
def site(new_site):
    site = new_site(tools={"fs.write": {"run": "fs.write", "system_of_record": False}})
    site.args = {"path": str(site.files / "made"), "content": "x"}
    site.remit = site.token(scopes=[f"fs:path:{site.files}"])
    yield site
    assert list(site.files.iterdir()) == []


def write_policy(text):
    def corrupt(site):
        (site.folder / "policies/guard.rego").write_text(text)
        site.configure(always=["guard"])

    return corrupt


def replace_key(site):
    (site.folder / "issuer.pub").unlink()
    PrivateKey.generate().write(site.folder / "other")
    (site.folder / "other.pub").rename(site.folder / "issuer.pub")
    site.configure(signing_key=None)


CORRUPTIONS = {
    "a policy that does not parse": (write_policy("package kernos.policies.guard\ndeny contains {"), "guard.rego"),
    "a policy that fails": (write_policy(CONFLICTING), "policy_error"),
    "a policy that is gone": (lambda site: site.configure(always=["guard"]), "guard"),
    "a policy that overrules the core": (write_policy("package kernos.call\ndecision := {}"), "guard"),
    "a store that is no database": (lambda site: (site.folder / "state.db").write_bytes(b"junk" * 999), "store"),
    "a key that is cut short": (lambda site: (site.folder / "issuer.pub").write_text('{"key_id":'), "issuer.pub"),
    "another key": (replace_key, "signature_invalid"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_the_installed_program_carries_nothing_out(site, corruption):
    corrupt, cause = CORRUPTIONS[corruption]
    corrupt(site)
    request = {"remit_token": site.remit, "tool": "fs.write", "args": site.args}
    done = site.run("invoke", "--json", input=json.dumps(request))
    assert done.returncode in (1, 2)
    assert cause in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_a_ledger_that_cannot_record_stops_decisions_and_effects(site):
    with site.kernel() as kernel:
        capability = kernel.decide(site.remit, "fs.write", site.args).require()
        full = "create trigger full before insert on events begin select raise(fail, 'disk full'); end"
        sqlite_run(site.folder / "state.db", full)
        assert call(kernel, site.remit, "fs.write", site.args).decision.reason == "store_unavailable"
        with pytest.raises(Refused, match="store_unavailable"):
            execute(kernel, capability, "fs.write", site.args)


@pytest.mark.parametrize("kind", ["tool.allowed", "effect.intended"])
def test_no_entry_point_acts_when_the_decision_or_the_intent_cannot_be_recorded(world, entry_point, kind):
    (args, happened), store = world.writing("sql"), world.site.folder / "state.db"
    assert entry_point.call("free.list", {"path": str(world.work)}).done
    failing = f"when new.kind = '{kind}' begin select raise(fail, 'disk full'); end"
    sqlite_run(store, f"create trigger full before insert on events {failing}")
    try:
        entry_point.refuses("store_unavailable", "free.sql", args)
    finally:
        sqlite_run(store, "drop trigger full")
    assert happened() == 0


def test_a_refusal_that_is_edited_into_an_allow_gives_no_capability_and_is_found(site):
    with site.kernel() as kernel:
        refused = kernel.decide(site.token(), "fs.write", site.args)
        sqlite_run(site.folder / "state.db", "update events set body = replace(body, '\"deny\"', '\"allow\"')")
        with pytest.raises(Refused, match="capability_invalid"):
            execute(kernel, f"kcap1.{refused.decision_id}.{'0' * 40}", "fs.write", site.args)
    assert site.run("events", "verify").returncode == 1


def test_a_token_that_was_edited_passes_no_entry_point(world, entry_point):
    args, happened = world.writing("sql")
    prefix, _, *signature = world.token.split(".")
    wider = world.remit(autonomy="autonomous").split(".")[1]
    entry_point.refuses("signature_invalid", "held.sql", args, ".".join([prefix, wider, *signature]))
    assert happened() == 0
