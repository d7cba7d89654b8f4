"""What the first release stored opens whole, and goes on working. v1/write.py tells how each part came to be."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import psycopg
import pytest
import yaml

from kernos import ConfigError, Holder, Refused, acting
from kernos.store.inboxes import Filter
from tests.support.agent_runs import OpenAIRun
from tests.support.agents import LARGE, SMALL, paid
from tests.support.engines import eventually
from tests.support.mcp_client import redefine, through_proxy
from tests.support.service import Served
from tests.support.site import FINANCE, MANAGER

V1 = Path(__file__).with_name("v1")
READ = ("http.get", {"url": "https://api.example/report"})


class Restored:
    """The release's site and store, in a new place. The clock stands where the release's stood."""

    def __init__(self, site, store, source=None):
        self.site, self.source = site, V1 / (source or ("sqlite" if store == "state.db" else "postgres"))
        self.made = json.loads((self.source / "made.json").read_text())
        self.tokens, self.calls, self.now = self.made["tokens"], self.made["calls"], self.made["now"]
        shutil.copytree(V1 / "site", site.folder, dirs_exist_ok=True)
        # Git keeps no such modes.
        for private in (site.folder / "issuer.key", site.folder / "state", *(site.folder / "state").rglob("*")):
            private.chmod(0o700 if private.is_dir() else 0o600)
        site.settings = yaml.safe_load(site.config.read_text())
        site.configure(store=store)
        dump = (self.source / "store.sql").read_bytes()
        if store == "state.db":
            (site.folder / store).touch(0o600)
            with closing(sqlite3.connect(site.folder / store)) as connection:
                connection.executescript(f"PRAGMA journal_mode=WAL; {dump.decode()}")
        else:
            with psycopg.connect(store) as connection:
                connection.execute(dump)

    @cached_property
    def kernel(self):
        return self.site.kernel(lambda: self.now)

    def again(self, name, **changes):
        return self.kernel.decide(**self.calls[name]["request"] | changes)

    def call(self, name):
        """The tool and its arguments."""
        return self.calls[name]["request"]["tool"], self.calls[name]["request"]["args"]

    def consume(self, name):
        return self.kernel.consume(self.calls[name]["capability"], *self.call(name))

    def receipt(self, name):
        return self.kernel.receipt(self.calls[name]["decision_id"])

    def approve(self, name, actor=FINANCE):
        return self.kernel.approve(self.calls[name]["approval_id"], actor=actor, reason="checked")

    def usage(self, name):
        used = self.kernel.usage(self.tokens[name])
        return used.calls, used.tokens, used.usd, dict(used.amounts)

    def command(self, *args, status=0):
        done = self.site.run(*args)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def agent(self, args):
        """A run whose one tool call has the id of the release's."""
        return OpenAIRun(self.kernel, self.site.files, [("pay", args)]).start()


@pytest.fixture
def old(new_site, new_store):
    restored = Restored(new_site(), new_store())
    yield restored
    if "kernel" in vars(restored):
        restored.kernel.close()


def refusal(action, *args):
    with pytest.raises(Refused) as raised:
        action(*args)
    return raised.value.reason


def documents(lines):
    return [json.loads(line) for line in lines.splitlines()]


def holds(whole, part):
    """A later release may add keys."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_start_that_refuses_the_policy_leaves_the_store_to_the_release(new_site):
    def stored():
        with closing(sqlite3.connect(old.site.folder / "state.db")) as connection:
            return list(connection.iterdump())

    old = Restored(new_site(), "state.db")
    before = stored()
    old.site.configure(bundle=old.site.settings["bundle"] | {"keys": ["issuer.pub"]})
    with pytest.raises(ConfigError):
        old.site.kernel()
    assert stored() == before


# Usage and revocation


def test_each_remit_of_a_tree_has_its_exact_usage(old):
    gifts = {old.made["odd_kind"]: Decimal("0.07")}
    assert old.usage("root") == (7, 1220, Decimal("0.218"), {"payment.issue": Decimal("4020.09"), **gifts})
    assert old.usage("child") == (4, 1220, Decimal("0.218"), {"payment.issue": Decimal("19.99"), **gifts})
    assert old.usage("grandchild") == (2, 20, Decimal("0.2"), {})


def test_a_remit_is_known_by_its_rid_alone(old):
    rid = old.kernel.usage(old.tokens["child"]).rid
    assert old.kernel.usage(rid).spend == {"calls": 10, "tokens": 2000, "usd": 1}


def test_new_charges_add_to_the_old_for_every_ancestor(old):
    assert old.again("gift").allowed and old.again("search_0").allowed
    old.kernel.charge(old.tokens["grandchild"], tokens=5, usd="0.002")
    amounts = {"payment.issue": Decimal("4020.09"), old.made["odd_kind"]: Decimal("0.14")}
    assert old.usage("root") == (9, 1235, Decimal("0.32"), amounts)


def test_budgets_run_out_where_they_would_have(old):
    assert [old.again("search_0").reason for _ in range(2)] == ["within_remit", "budget_exceeded"]
    assert [old.again("sql").reason for _ in range(3)] == ["within_remit", "within_remit", "budget_exceeded"]


def test_a_trees_running_total_goes_on_to_the_cent(old):
    assert old.again("child_pays", args={"account": "ops", "amount": 979.9}).reason == "within_remit"
    assert old.again("child_pays", args={"account": "ops", "amount": 0.01}).reason == "large_payment"


def test_a_revoked_remit_stays_revoked_with_its_child_and_capability(old):
    assert old.again("revoked").reason == old.again("before_revoking").reason == "remit_revoked"
    assert refusal(old.consume, "before_revoking") == "remit_revoked"


def test_a_rid_that_was_revoked_unseen_stays_revoked(old):
    assert old.kernel.decide(old.tokens["unknown"], *READ).reason == "remit_revoked"


def test_revoking_an_old_root_stops_its_old_descendants(old):
    assert old.kernel.revoke(old.kernel.usage(old.tokens["root"]).rid)
    assert old.again("search_0").reason == refusal(old.consume, "search_1") == "remit_revoked"


def test_an_old_run_is_still_closed_to_another_tree(old):
    assert refusal(lambda: old.kernel.derive(old.tokens["effects"], run="run_child")) == "remit_widens"


# Approvals


def test_every_request_keeps_its_state_and_arguments(old):
    for state in ("pending", "approved", "rejected", "used", "revoked", "expired"):
        request = old.kernel.approval(old.calls[state]["approval_id"])
        assert (request.state, request.args) == (state, {"account": state, "amount": 9000})


def test_its_requests_are_in_inboxes_and_histories_with_their_amounts(old):
    requests, used = old.kernel.operations.requests, old.calls["used"]["approval_id"]
    waiting = requests.waiting(FINANCE["id"], [FINANCE["role"]], old.kernel.clock(), Filter(words="9,000"), (0, ""), 20)
    assert old.calls["pending"]["approval_id"] in [each.id for each in waiting]
    assert used in [each.id for each in requests.answered(FINANCE["id"], Filter(), (float("inf"), ""), 20)]
    repeat = old.kernel.approval(old.again("used").approval_id)
    assert [(each.request.id, each.is_exact) for each in requests.precedents(repeat)] == [(used, True)]


def test_the_pending_requests_are_listed(old):
    waiting = {old.calls[name]["approval_id"] for name in ("pending", "half_approved", "key_held")}
    assert {request.id for request in old.kernel.approvals()} == {*waiting, old.made["paused"]}


@pytest.mark.parametrize(("name", "actor"), [("pending", FINANCE), ("half_approved", MANAGER)])
def test_a_pending_request_can_be_approved_and_used_once(old, name, actor):
    assert old.again(name).approval_id == old.calls[name]["approval_id"]
    old.approve(name, actor)
    assert old.again(name).reason == "approved"
    assert old.again(name).verdict == "approval_required"


def test_an_approval_that_was_given_lets_its_call_run_once(old):
    assert old.again("approved").reason == "approved"
    assert old.again("approved").verdict == "approval_required"


def test_a_rejected_call_stays_rejected(old):
    assert refusal(old.approve, "rejected") == "already_decided"
    assert old.again("rejected").reason == "approval_rejected"


def test_a_used_or_expired_request_lets_nothing_through(old):
    for name in ("used", "expired"):
        decision = old.again(name)
        assert decision.verdict == "approval_required" and decision.approval_id != old.calls[name]["approval_id"]


def test_revoking_an_old_remit_ends_its_old_requests(old):
    old.kernel.revoke(old.tokens["approvals"])
    assert refusal(old.approve, "pending") == "remit_revoked"


# Retries, capabilities and receipts


def test_a_retry_gets_the_same_capability_and_no_second_charge(old):
    before = old.usage("effects")
    for name in ("key_consumed", "key_unused"):
        assert old.again(name).capability == old.calls[name]["capability"]
    assert old.usage("effects") == before


def test_a_repeat_gets_the_stored_result_and_has_no_effect(old):
    capability = old.again("key_consumed").capability
    performed = old.kernel.carry_out(capability, *old.call("key_consumed"), lambda _: pytest.fail("it ran again"))
    assert performed.result == {"transfer": "t-1"}


def test_another_call_under_an_old_key_conflicts(old):
    for name in ("key_consumed", "key_unused", "key_held"):
        assert old.again(name, args={"account": "other", "amount": 1}).reason == "idempotency_conflict"


def test_a_call_held_under_a_key_gets_one_capability_once_approved(old):
    old.approve("key_held")
    first, second = old.again("key_held"), old.again("key_held")
    assert first.reason == "approved" and first.capability == second.capability


@pytest.mark.parametrize("name", ["unused", "key_unused", "path", "sql"])
def test_an_unused_capability_is_worth_one_effect(old, name):
    old.consume(name)
    assert old.kernel.complete(old.calls[name]["capability"], "done").status == "succeeded"
    assert refusal(old.consume, name) == "capability_used"


def test_an_unused_capability_still_expires(old):
    old.now += 31
    assert refusal(old.consume, "unused") == "capability_expired"


def test_a_consumed_capability_stays_used(old):
    assert {refusal(old.consume, name) for name in ("used", "key_consumed", "interrupted")} == {"capability_used"}


def test_receipts_read_as_they_did(old):
    assert (old.receipt("unused").status, old.receipt("interrupted").status) == ("unused", "interrupted")
    assert (old.receipt("key_consumed").status, old.receipt("key_consumed").rollback) == ("succeeded", "recall t-1")
    assert [reply.actor for reply in old.receipt("used").approved_by] == ["u-fay"]


def test_an_interrupted_effect_can_still_report_its_outcome(old):
    old.kernel.complete(old.calls["interrupted"]["capability"], error="timed out")
    assert old.receipt("interrupted").status == "failed"


# Adapters


def test_a_paused_run_finds_its_request(old):
    # Under another remit, since holding the call again would write the note anew.
    with acting(old.tokens["approvals"], run_id="run_approvals"):
        run = old.agent(LARGE)
    with acting(old.tokens["paused"], run_id="run_paused"):
        assert run.guard.pending(run.pauses[0]).id == old.made["paused"]


def test_an_approvers_edit_takes_the_place_of_the_models_arguments(old):
    with acting(old.tokens["edited"], run_id="run_edited"):
        old.agent(LARGE)
    assert paid(old.site.files / "book") == [SMALL]


def test_a_tool_call_that_has_run_has_no_second_effect(old):
    with acting(old.tokens["finished"], run_id="run_finished"):
        assert "idempotency_conflict" in old.agent({**SMALL, "amount": 11}).told[0]
        assert old.agent(SMALL).told == ["paid 10"]
    assert paid(old.site.files / "book") == []


# The ledger


def test_the_export_has_all_that_the_releases_had(old):
    exported = {event["id"]: event for event in documents(old.command("events", "--json"))}
    for event in documents((old.source / "events.jsonl").read_text()):
        assert holds(exported[event["id"]], event), event


def test_old_checkpoints_verify_before_and_after_new_events(old):
    def verify():
        for name in ("checkpoint.json", "checkpoint-before-pruning.json"):
            old.command("events", "verify", "--checkpoint", old.source / name)

    verify()
    old.consume("unused")
    assert old.again("sql").allowed and not old.kernel.decide("krt1.not.a.token", *READ).allowed
    old.kernel.revoke("rem_another")
    verify()


def test_a_pruned_run_stays_gone_and_live_runs_survive_another_pruning(old):
    assert json.loads(old.command("store", "prune", "--older-than", "1s", "--json"))["runs"] == 0
    assert list(old.kernel.events(run="run_pruned")) == []


def test_an_old_decisions_story_is_told(old):
    story = old.command("events", "show", old.calls["used"]["decision_id"])
    assert all(part in story for part in ("payments.issue", "u-ana", "u-fay", "matches the order", "succeeded"))
    assert "token_malformed" in old.command("events", "show", old.made["unverified"])


def test_an_old_decision_is_explained(old):
    assert "add http:host:other.example to scopes" in old.command("explain", old.calls["outside"]["decision_id"])


@pytest.mark.parametrize("exported", [False, True], ids=["store", "export"])
def test_old_decisions_replay_exactly_under_the_present_core(old, exported):
    definition = {"name": "team", "policies": ["policies"], "always": ["finance-default", "accounts"]}
    (old.site.folder / "team.yaml").write_text(yaml.safe_dump(definition | {"data": {"frozen_accounts": []}}))
    corpus = ["--corpus", old.source / "events.jsonl"] if exported else []
    report = old.command("policy", "diff", "team.yaml", *corpus, status=1)
    assert "1 loosened, 0 tightened, 0 renamed" in report and old.calls["frozen"]["decision_id"] in report
    assert "not faithful" not in report


def test_old_decisions_replay_exactly_under_the_old_bundle(old):
    assert "0 loosened, 0 tightened, 0 renamed" in old.command("policy", "diff", "--strict")


# People


def test_tokens_roles_and_a_console_session_still_hold(old):
    users, session = old.made["users"], old.made["session"]
    with Served(old.site) as service:
        assert service.get("/v1/runs/run_root/events", users["u-fay"]).status_code == 200
        assert service.get("/v1/runs/run_root/events", users["u-tom"]).status_code == 403
        answer = f"/v1/approvals/{old.calls['half_approved']['approval_id']}/approve"
        assert service.post(answer, {"reason": "checked"}, users["u-tom"]).json()["state"] == "approved"
        assert "u-fay" in service.get(session["path"], headers={"cookie": session["cookie"]}).text


# The bundle and the state folder


@pytest.mark.parametrize("engine", ["sidecar", "wasm"])
def test_the_old_bundle_decides_as_it_did(old, engine):
    old.site.configure(engine=engine)
    for name in ("sql", "path", "outside", "frozen", "pending"):
        decision, then = old.again(name), old.calls[name]
        assert (decision.reason, decision.policy_revision) == (then["reason"], then["policy_revision"])


@pytest.mark.parametrize("engine", ["sidecar", "wasm"])
def test_the_old_bundle_refuses_limits_by_name_and_serves_holders_and_their_children(old, engine):
    old.site.configure(engine=engine)
    claims, holder = {"tools": ["http.*"], "scopes": ["http:host:api.example"]}, Holder.generate()
    holder.clock = lambda: old.now
    limited = old.kernel.issue(**claims, limits=[{"tools": ["http.get"], "calls": 0}])
    decision = old.kernel.decide_request({"remit_token": limited, "tool": READ[0], "args": READ[1]}, audit_only=True)
    assert (decision.reason, decision.waived, "`limits`" in decision.detail) == ("claim_not_enforced", False, True)
    child = holder.delegate(old.kernel.issue(**claims, holder=holder.public_key))
    reasons = [old.kernel.decide(child, *READ, proof=proof).reason for proof in (None, holder.prove(child, *READ))]
    assert reasons == ["proof_missing", "within_remit"]


def test_the_last_good_bundle_serves_while_its_source_is_gone(old):
    (old.site.folder / "team-2.tar.gz").unlink()
    assert old.again("frozen").reason == "frozen_account"


def test_a_version_below_the_last_good_one_is_still_refused(old):
    shutil.copy(old.site.folder / "team-1.tar.gz", old.site.folder / "team-2.tar.gz")
    eventually(lambda: list(old.kernel.events(kinds=["bundle.refused"])))
    assert old.again("frozen").reason == "frozen_account"


@pytest.mark.parametrize(("description", "listed"), [("echo", True), ("changed since", False)])
def test_an_mcp_tool_is_held_to_the_definition_first_seen(new_site, description, listed):
    old = Restored(new_site(), "state.db")
    redefine(old.site, echo={"description": description})
    server = [sys.executable, V1.parents[1] / "support/fickle_server.py", old.site.files.parent]
    token = old.command("remit", "issue", "--tool", "odd.*", "--scope", "odd:*").strip()
    with through_proxy(old.site, token, server) as client:
        assert ("echo" in client.tools()) == listed
