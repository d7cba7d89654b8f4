"""What every adapter promises."""

import asyncio
import json
import os
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

import pytest

from kernos import ConfigError, Holder, Refused, acting
from kernos.client.link import Link
from kernos.deadline import about_to_block
from tests.support.agent_runs import AgentRun, GraphRun, OpenAIRun, PydanticRun
from tests.support.agents import LARGE, SCOPES, SMALL, agent_site, paid
from tests.support.site import FINANCE, MANAGER

YES = {"actor": FINANCE, "reason": "checked"}


class Desk:
    """Through a client, every remit has a holder."""

    def __init__(self, kind, site, folder, remote):
        self.kind, self.site, self.kernel, self.folder = kind, site, site.open_kernel, folder
        self.api, self.holder = (site.client, Holder.generate()) if remote else (self.kernel, None)
        if remote:
            self.holder.clock = site.clock
        self.run_id = folder.parent.name + folder.name
        self.token = self.remit()

    def remit(self, **claims):
        granted = {"tools": ["payments.*", "crm.*", "fs.*"], "scopes": [*SCOPES, f"fs:path:{self.site.files}/*"]}
        return self.site.token(**granted | ({"holder": self.holder.public_key} if self.holder else {}) | claims)

    def start(self, *calls, **options):
        run = self.kind(self.api, self.folder, calls, **options)
        run.people = self.site.people if self.holder else None
        return run.start()

    @property
    def paid(self):
        return paid(self.folder / "book")

    def outcomes(self):
        return [event.reason for event in self.kernel.events(run=self.run_id, kinds=["effect.completed"])]


def desks(*pairs):
    return pytest.mark.parametrize("desk", pairs, indirect=True, ids=lambda pair: f"{pair[0].__name__}-{pair[1]}")


# `create_agent` shares its code with the tool node, so each of the two takes one way.
ON_A_KERNEL = [(OpenAIRun, "kernel"), (GraphRun, "kernel"), (PydanticRun, "kernel")]
ON_A_CLIENT = [(OpenAIRun, "client"), (AgentRun, "client"), (PydanticRun, "client")]
through_a_client = desks(*ON_A_CLIENT, (GraphRun, "client"))


@pytest.fixture(params=ON_A_KERNEL + ON_A_CLIENT, ids=lambda pair: f"{pair[0].__name__}-{pair[1]}")
def desk(request, agents_site, tmp_path_factory):
    kind, way = request.param
    desk = Desk(kind, agents_site, tmp_path_factory.mktemp("desk"), way == "client")
    with acting(desk.token, run_id=desk.run_id, holder=desk.holder):
        yield desk
    agents_site.clock.skipped, agents_site.lost = 0, None


def test_an_allowed_call_runs_once_is_charged_once_and_leaves_a_receipt(desk):
    assert desk.start(("pay", SMALL)).told == ["paid 10"]
    assert desk.paid == [SMALL]
    assert desk.outcomes() == ["succeeded"]
    assert desk.kernel.usage(desk.token).calls == 1


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ({**SMALL, "account": "frozen"}, "frozen_account"),
        ({**SMALL, "rush": True}, "no_rush"),
        ({**SMALL, "rush": "true"}, "args_invalid"),
        ({**SMALL, "amount": "9000"}, "args_invalid"),
        ({**SMALL, "to": "x"}, "args_invalid"),
    ],
)
def test_a_refusal_reaches_the_model_with_its_reason_and_nothing_runs(desk, args, reason):
    run = desk.start(("pay", args))
    assert reason in run.told[0] or (desk.kind is PydanticRun and "extra_forbidden" in run.told[0])
    assert not run.pauses and desk.paid == []


def test_a_held_call_pauses_and_runs_once_approved_however_often_it_is_resumed(desk):
    run = desk.start(("pay", LARGE))
    assert desk.paid == []
    assert run.pending(run.pauses[0]).args == {**LARGE, "rush": False}
    run.answer("approve", run.pauses[0], **YES)
    assert run.resume().told == ["paid 9000"]
    assert run.resume().told == ["paid 9000"]
    assert desk.paid == [LARGE]


def test_the_sdks_own_approval_counts_for_nothing(desk):
    run = desk.start(("pay", LARGE))
    run.approve_in_sdk_alone()
    run.resume()
    assert run.pauses or "approval_required" in run.told[0]
    assert desk.paid == []


@pytest.mark.parametrize("edit", [None, SMALL])
def test_somebody_who_is_no_approver_can_neither_approve_nor_edit(desk, edit):
    run = desk.start(("pay", LARGE))
    with pytest.raises(Refused):
        run.answer("approve", run.pauses[0], actor=MANAGER, reason="looks fine", args=edit)
    assert run.pending(run.pauses[0]).state == "pending"


def test_an_approval_given_elsewhere_is_found_on_resuming(desk):
    run = desk.start(("pay", LARGE))
    desk.kernel.approve(run.pending(run.pauses[0]).id, **YES)
    assert run.resume().told == ["paid 9000"]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_rejection_reaches_the_model_with_its_comment(desk, elsewhere):
    run, no = desk.start(("pay", LARGE)), {"actor": FINANCE, "reason": "wrong supplier"}
    desk.kernel.reject(run.pending(run.pauses[0]).id, **no) if elsewhere else run.answer("reject", run.pauses[0], **no)
    [told] = run.resume().told
    assert "approval_rejected" in told and "wrong supplier" in told
    assert desk.paid == []


def test_a_run_resumes_under_a_renewed_token_after_the_first_has_expired(desk):
    with acting(first := desk.remit(exp=int(time.time()) + 600)):
        run = desk.start(("pay", SMALL), ("pay", LARGE))
        desk.site.clock.skip(900)
        run.answer("approve", run.pauses[0], **YES)
    with acting(desk.kernel.renew(first, ttl="10m")):
        assert run.resume().told == ["paid 10", "paid 9000"]
    assert desk.paid == [SMALL, LARGE]


@pytest.mark.parametrize(
    ("claims", "reason"), [({"tools": ["crm.*"]}, "tool_not_in_remit"), ({"exp": 1}, "remit_expired")]
)
def test_a_call_that_the_remit_does_not_cover_is_refused_and_recorded_by_its_reason(desk, claims, reason):
    with acting(desk.remit(**claims), run_id=desk.run_id):
        run = desk.start(("pay", SMALL), ("fs_read", {"path": "README.md"}))
    assert [reason in told for told in run.told] == [True, True]
    assert list(desk.kernel.events(run=desk.run_id, reason=reason)) and desk.paid == []


@through_a_client
@pytest.mark.parametrize("lost", ["/v1/", "/v1/tools/views", "/v1/notes", "/v1/decide", "/v1/capabilities/begin"])
def test_a_service_that_does_not_answer_is_a_refusal_that_the_model_is_told(desk, lost, monkeypatch):
    monkeypatch.setattr("kernos.client.link._PAUSES", (None,))
    desk.site.lost = lost
    assert "service_unavailable" in desk.start(("pay", SMALL)).told[0]
    assert desk.paid == []


@through_a_client
def test_a_call_takes_few_round_trips_and_none_on_an_event_loop(desk, monkeypatch):
    asked, ask = [], Link.ask

    def watched(link, method, path, *more, **options):
        about_to_block()
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        asked.append(path.removeprefix("/v1/"))
        return ask(link, method, path, *more, **options)

    monkeypatch.setattr(Link, "ask", watched)
    assert "[redacted]" in desk.start(("lookup", {})).told[0]
    assert [path for path in asked if path != "notes"] == ["tools/views", "decide", "capabilities/begin", "receipts"]
    assert asked.count("notes") == {OpenAIRun: 4, PydanticRun: 2}.get(desk.kind, 3)


@through_a_client
def test_an_agents_own_client_cannot_approve(desk):
    run = desk.start(("pay", LARGE))
    run.people = None
    with pytest.raises(Refused, match="credential_missing"):
        run.answer("approve", run.pauses[0], **YES)


def test_edited_arguments_run_in_place_of_the_proposed_ones_and_the_model_is_told(desk):
    run = desk.start(("pay", LARGE))
    run.answer("approve", run.pauses[0], args=SMALL, **YES)
    told = run.resume().told[0]
    assert told.startswith("An approver changed") and told.endswith("paid 10")
    assert run.resume().told == [told]
    assert desk.paid == [SMALL]


def test_an_edit_that_changes_nothing_is_an_approval(desk):
    run = desk.start(("pay", LARGE))
    run.answer("approve", run.pauses[0], args=LARGE, **YES)
    assert run.resume().told == ["paid 9000"]


def test_an_edit_does_not_beat_a_deny(desk):
    run = desk.start(("pay", LARGE))
    run.answer("approve", run.pauses[0], args={**SMALL, "account": "frozen"}, **YES)
    assert "frozen_account" in run.resume().told[0]
    assert desk.paid == []


def test_an_edit_that_needs_approval_pauses_again(desk):
    run, larger = desk.start(("pay", LARGE)), {**LARGE, "amount": 20000}
    run.answer("approve", run.pauses[0], args=larger, **YES)
    assert run.resume().pauses and desk.paid == []
    assert run.pending(run.pauses[0]).args["amount"] == 20000
    run.answer("approve", run.pauses[0], **YES)
    run.resume()
    assert desk.paid == [larger]


def test_with_two_approvers_the_run_stays_paused_until_both_have_answered(desk):
    with acting(desk.remit(autonomy="supervised")):
        run = desk.start(("pay", LARGE))
        run.answer("approve", run.pauses[0], **YES)
        assert run.resume().pauses and desk.paid == []
        run.answer("approve", run.pauses[0], actor=MANAGER, reason="agreed")
        assert run.resume().told == ["paid 9000"]


def test_calls_beside_held_ones_are_not_repeated(desk):
    other = {**LARGE, "account": "bolt"}
    run = desk.start(("pay", SMALL), ("pay", LARGE), ("pay", other))
    assert desk.paid == [SMALL]
    for _ in range(2):
        run.answer("approve", run.pauses[0], **YES)
        run.resume()
    assert not run.pauses
    assert sorted(desk.paid, key=str) == [SMALL, LARGE, other]


@pytest.mark.parametrize(
    ("answers", "runs"), [(["approve", "approve"], 2), (["reject", "reject"], 0), (["approve", "reject"], 1)]
)
def test_each_of_two_identical_held_calls_needs_its_own_yes(desk, answers, runs):
    run = desk.start(("pay", LARGE), ("pay", LARGE))
    # One tool node shows its pauses one at a time.
    answers = chain(answers, ["approve"])
    while run.pauses:
        assert len(desk.paid) < 2
        for pause in run.pauses:
            run.answer(next(answers), pause, **YES)
        run.resume()
    assert desk.paid == [LARGE] * runs
    assert sum("approval_rejected" in told for told in run.told) == 2 - runs


def test_one_call_cannot_be_answered_twice(desk):
    run = desk.start(("pay", LARGE))
    run.answer("approve", run.pauses[0], **YES)
    with pytest.raises(Refused, match="already_decided"):
        run.answer("reject", run.pauses[0], **YES)


@desks((OpenAIRun, "kernel"), (OpenAIRun, "client"))
def test_an_id_that_the_model_uses_again_in_a_later_run_is_a_new_call_unless_the_answer_is_the_same(desk):
    other = {**SMALL, "amount": 11}
    for _ in range(2):
        for prompt, args in (("go", SMALL), ("go", other), ("once more", SMALL)):
            run = OpenAIRun(desk.api, desk.folder, [("pay", args)]).start(prompt)
            assert run.told == [f"paid {args['amount']}"]
            call, result = run.model.last_call.input[-2:]
            assert call["call_id"] == result["call_id"]
    run = desk.start(("pay", LARGE))
    assert run.resume().pauses
    run.answer("approve", run.pauses[0], **YES)
    assert run.resume().told == run.resume().told == ["paid 9000"]
    assert desk.paid == [SMALL, other, SMALL, LARGE]


@desks((GraphRun, "kernel"), (AgentRun, "client"), (PydanticRun, "kernel"))
def test_an_id_that_the_model_uses_again_in_a_later_turn_is_a_new_call(desk):
    assert desk.start(("pay", SMALL), turns=2).told == ["paid 10", "paid 10"]
    assert desk.paid == [SMALL, SMALL]


def test_each_answer_of_the_model_is_charged_once_across_a_pause(desk):
    run = desk.start(("pay", SMALL), ("pay", LARGE), tokens=100)
    assert run.resume().pauses and desk.kernel.usage(desk.token).tokens == 100
    run.answer("approve", run.pauses[0], **YES)
    run.resume()
    assert desk.kernel.usage(desk.token).tokens == 200


@desks((GraphRun, "kernel"), (GraphRun, "client"))
def test_a_tool_node_alone_charges_the_answer_that_called_it_once(desk, monkeypatch):
    monkeypatch.setattr(GraphRun, "metered", False)
    run = desk.start(("pay", SMALL), ("pay", LARGE), tokens=100)
    run.answer("approve", run.pauses[0], **YES)
    run.resume().resume()
    assert desk.kernel.usage(desk.token).tokens == 100


def test_an_answer_that_uses_up_the_budget_has_its_calls_refused(desk):
    with acting(desk.remit(spend={"tokens": 50})):
        assert "budget_exceeded" in desk.start(("pay", SMALL), tokens=100).told[0]


@desks((OpenAIRun, "client"))
def test_tokens_that_could_not_be_charged_are_charged_before_the_next_call(desk):
    desk.site.lost = "/v1/usage"
    run = desk.start(("pay", SMALL), tokens=100)
    assert "service_unavailable" in run.told[0] and desk.paid == []
    desk.site.lost = None
    run.start()
    assert desk.kernel.usage(desk.token).tokens == 300


@through_a_client
def test_a_charge_whose_reply_is_lost_is_counted_once(desk, monkeypatch):
    ask, lost = Link.ask, []

    def losing(link, method, path, *more, **options):
        reply = ask(link, method, path, *more, **options)
        if path == "/v1/usage" and not lost:
            lost.append(reply)
            raise Refused("service_unavailable", "the reply was lost")
        return reply

    monkeypatch.setattr(Link, "ask", losing)
    assert desk.start(("pay", SMALL), tokens=100).told == ["paid 10"]
    assert lost and desk.kernel.usage(desk.token).tokens == 200


@desks((OpenAIRun, "client"))
def test_tokens_that_are_owed_are_charged_under_a_renewed_token(desk):
    desk.site.lost = "/v1/usage"
    run = desk.start(tokens=100)
    desk.site.lost = None
    with acting(desk.kernel.renew(desk.token, ttl="10m")):
        run.start()
    assert desk.kernel.usage(desk.token).tokens == 200


@desks((OpenAIRun, "kernel"), (OpenAIRun, "client"))
def test_a_key_is_charged_once_and_for_one_amount(desk):
    for usd in (0.5, "0.50"):
        assert desk.api.charge(desk.token, tokens=7, usd=usd, idempotency_key="a").tokens == 7
    for key, reason in (("a", "idempotency_conflict"), ("", "request_invalid")):
        with pytest.raises(Refused, match=reason):
            desk.api.charge(desk.token, tokens=8, idempotency_key=key)
    assert desk.api.charge(desk.token, tokens=7, idempotency_key="b").tokens == 14


def test_an_unattended_run_is_refused_instead_of_paused(desk):
    with acting(desk.token, unattended=True):
        assert "approval_unavailable" in desk.start(("pay", LARGE)).told[0]


def test_a_tool_that_raises_has_a_failed_receipt(desk):
    if desk.kind in (AgentRun, PydanticRun):
        with pytest.raises(RuntimeError):
            desk.start(("pay", {**SMALL, "account": "broken"}))
    else:
        assert "error" in desk.start(("pay", {**SMALL, "account": "broken"})).told[0].lower()
    assert desk.outcomes() == ["failed"]


@pytest.mark.parametrize("audit_only", [False, True])
def test_fields_are_masked_and_free_text_is_withheld(desk, audit_only):
    with acting(desk.site.token(tools=[]) if audit_only else desk.token):
        fields, prose = desk.start(("lookup", {}), ("lookup", {"prose": True}), audit_only=audit_only).told
    assert "Ana" in fields and "[redacted]" in fields and "withheld" in prose
    assert "078" not in fields + prose


def test_a_grant_shows_everything(desk):
    with acting(desk.remit(grants=["pii"])):
        assert desk.start(("lookup", {"prose": True})).told == ["Ana has ssn 078-05-1120"]


def test_a_relative_path_means_to_the_function_what_it_meant_to_the_decision(desk):
    (desk.site.files / "README.md").write_text("the granted one")
    assert desk.start(("fs_read", {"path": "README.md"})).told == ["the granted one"]


def test_audit_only_runs_what_it_would_refuse_and_says_so_but_keeps_the_floor(desk, capsys):
    (desk.site.files / ".env").write_text("KEY=1")
    frozen = {**SMALL, "account": "frozen"}
    run = desk.start(("pay", frozen), ("pay", LARGE), ("fs_read", {"path": ".env"}), audit_only=True)
    assert run.told[:2] == ["paid 10", "paid 9000"] and "protected_target" in run.told[2]
    assert list(desk.kernel.events(run=desk.run_id, reason="frozen_account"))
    assert "NOT enforcing" in capsys.readouterr().err


def test_a_bad_token_is_refused_even_in_audit_only(desk):
    with acting(desk.token.replace("krt1.e", "krt1.f")):
        assert "signature_invalid" in desk.start(("pay", SMALL), audit_only=True).told[0]
    assert desk.paid == []


def test_a_run_without_a_remit_says_what_is_missing(agents_site, tmp_path):
    with pytest.raises(Exception, match=r"kernos\.acting") as raised:
        OpenAIRun(agents_site.open_kernel, tmp_path, [("pay", SMALL)]).start()
    assert isinstance(raised.value.__cause__ or raised.value, ConfigError)
    assert paid(tmp_path / "book") == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", [OpenAIRun, GraphRun])
def test_a_run_resumed_in_another_process_and_then_here_has_one_effect(kind, new_site, new_store, tmp_path):
    site = agent_site(new_site, store=new_store())
    token = site.token(scopes=SCOPES)
    with site.kernel() as kernel, acting(token):
        run = kind(kernel, tmp_path, [("pay", LARGE)]).start()
        run.answer("approve", run.pauses[0], **YES)
        command = [sys.executable, "-m", "tests.support.agent_runs", kind.__name__, site.config, tmp_path]
        told = subprocess.check_output(command, env={**os.environ, "REMIT": token}, cwd=Path(__file__).parents[3])
        assert json.loads(told) == kind(kernel, tmp_path).resume().told == ["paid 9000"]
    assert paid(tmp_path / "book") == [LARGE]
    saved = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"acme" in saved and b"krt1" not in saved and b"kcap1" not in saved
