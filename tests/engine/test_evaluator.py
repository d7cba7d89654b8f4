"""Whatever the evaluator leaves out or remembers, its answer is the engine's answer to the whole input."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernos.api import Place
from kernos.decision.call import CallFacts
from kernos.decision.input import input_of
from kernos.decision.records import StateFacts
from kernos.documents import to_json
from kernos.engine.active import start_engine
from kernos.engine.evaluator import Evaluator
from kernos.policy.loading import bundle_from_folders
from tests.support.site import CLAIMS, Clock

NOW = 1_800_000_000
CONDITIONS = {
    "hours": "input.now % 2 == 0",
    "soon": "input.remit.exp - input.now < 2",
    "ends": f"input.remit.exp == {NOW + 5}",
    "starts": f'object.get(input.remit, "nbf", 0) == {NOW - 5}',
    "run": 'input.call.run_id == "r1"',
    "bound": 'object.get(input.remit, "run", "") == "r2"',
    "who": 'object.get(input.remit, ["requested_by", "id"], "") == "u1"',
    "wide": '"fs:*" in input.remit.scopes',
    "third": "input.usage.calls >= 2",
    "drafts": 'some target in input.targets; endswith(target, "draft")',
    "pays": 'input.call.kind == "pay"; input.now % 2 == 1',
    "listed": 'input.call.tool in {"a.x", "b.y"}; object.get(input.call.args, "n", 0) == 1',
    "writes": 'input.call.writes; input.remit.autonomy == "autonomous"; input.usage.calls == 1',
    "unless": 'not input.call.tool == "a.x"; input.usage.calls == 1',
}
FLOOR = {"credentials": [".env", ".env.*", "vault/keys", "/k/a/Secret*", "/proc/*/"], "exceptions": ["/k/a/secret.ok"]}
FOLDERS = ["/k/a", "/k/vault", "/k/a/.git", "/k/a/.env", "/proc", "/usr/src", "/usr/x", "/k"]
NAMES = ["a.csv", "b", "draft", ".env", ".ENV.local", "keys", "\u212aeys", "secret.1", "secret.ok", "hooks", "0", "src"]
SCOPES = ["fs:path:/k/a", "fs:path:/k/ab", "http:host:eu.api.example", "http:host:api.example:81", "sql:table:pii"]
PATTERNS = ["*", "fs:*", "fs:path:/k/a/", "fs:path:/k/*", "http:host:*.api.example", "http:host:api.example*", "sql:*"]


def mostly(usual, *rare):
    return st.sampled_from([usual] * (3 * len(rare)) + list(rare))


@st.composite
def inputs(draw):
    """Most are allowed, and the rest fail by little."""
    run = draw(st.sampled_from(["r1", "r2", "r3"]))
    claims = {
        "rid": draw(st.sampled_from("ab")),
        "ancestors": [],
        "exp": NOW + draw(mostly(100, 5, 2, 1, 0.5, 0)),
        "nbf": draw(mostly(NOW - 5, None, NOW, NOW + 1)),
        "run": draw(mostly(run, None, "r2")),
        "tools": ["a.*", "b.y"],
        "scopes": draw(st.lists(st.sampled_from(PATTERNS), min_size=3, max_size=6)),
        "grants": draw(mostly(["pii"], [])),
        "autonomy": draw(mostly("autonomous", "supervised", "observe")),
        "policy_set": draw(st.lists(st.sampled_from([*CONDITIONS, "finance-default"]), max_size=1)),
        "requested_by": draw(st.sampled_from([None, {"id": "u1", "manager": "m1"}, {"id": "u2", "manager": "m2"}])),
    }
    writes, used, cost = draw(mostly(False, True)), draw(mostly(1, 9, 10)), draw(st.integers(0, 2))
    path = f"{draw(mostly('/k/a', *FOLDERS))}/{draw(mostly('a.csv', *NAMES))}"
    call = CallFacts(
        now=NOW + draw(mostly(0, 1, 2, 3)),
        tool=draw(mostly("a.x", "b.y", "b.z")),
        args={"n": draw(st.integers(0, 1))},
        run_id=draw(mostly(run, None)),
        kind=draw(st.sampled_from([None, "pay", "payment.issue"])),
        amount=draw(st.sampled_from([1, 5000])),
        writes=writes,
        system_of_record=writes,
        scopes=(draw(st.sampled_from(SCOPES)),),
        targets=(path,),
        places=(Place(path, draw(mostly(False, True)), writes),) * draw(st.integers(0, 1)),
    )
    usage = {"calls": draw(st.integers(0, 2)), "tokens": 0, "usd": 0, "amounts": {}, "running_total": call.amount}
    budget = {"name": "calls", "rid": claims["rid"], "ceiling": 10, "used": used, "after": used + cost}
    config = SimpleNamespace(always=(), data_classes={"pii": ["sql:table:pii"]})
    stated = {name: value for name, value in claims.items() if value is not None}
    return input_of(stated, call, StateFacts(usage, [budget], draw(mostly(False, False, True))), config)


@pytest.fixture(scope="module", params=[None, NOW + 3])
def evaluator(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rego")
    for name, condition in CONDITIONS.items():
        rule = f'deny contains {{"reason": "no_{name}"}} if {{ {condition} }}'
        (folder / f"{name}.rego").write_text(f"package kernos.policies.{name}\n{rule}\n")
    bundle = bundle_from_folders([folder], data={"kernos": {"floor": FLOOR}}).versioned(1, NOW, request.param)
    with closing(start_engine(bundle, deadline=60)) as engine:
        yield Evaluator(engine, bundle)


@settings(max_examples=60)
@given(st.lists(inputs(), min_size=25, max_size=25))
def test_cached_answers_are_those_that_the_whole_input_gets_afresh(evaluator, calls):
    for whole in calls:
        assert evaluator.answer(whole, evaluator.projection(whole)) == evaluator.engine.ask("call", to_json(whole))


PAYMENTS = """package kernos.policies.payments

deny contains {"reason": "late"} if {
	input.call.kind == "payment.issue"
	input.now % 86400 > 86400
	input.usage.calls > 3
}
"""


@pytest.fixture
def asked(new_site, monkeypatch):
    """A site, its Kernel, and the inputs that reach the engine."""
    site, inputs = new_site({"payments.rego": PAYMENTS}, always=["finance-default", "payments"]), []
    with site.kernel(Clock()) as kernel:
        ask = kernel.policy.engine.ask
        monkeypatch.setattr(kernel.policy.engine, "ask", lambda *question: inputs.append(question) or ask(*question))
        yield site, kernel, inputs


@pytest.mark.parametrize("tool", ["http.get", "fs.read"])
def test_one_answer_serves_runs_that_differ_in_all_that_no_active_rule_reads(asked, tool):
    site, kernel, inputs = asked
    for n in range(20):
        scopes = [*CLAIMS["scopes"], f"fs:path:{site.files}/*", f"fs:path:/home/u{n}/*"]
        spend = {"calls": 5 + n, "usd": 0.5 + n}
        token = site.token(run=f"r{n}", spend=spend, scopes=scopes, requested_by={"id": f"u{n}"}, nbf=n)
        args = {"url": f"https://api.example/{n}", "path": f"{site.files}/{n}.csv"}
        kernel.clock.skip(7)
        assert [kernel.decide(token, tool, args, run_id=f"r{n}").allowed for _ in range(2)] == [True, True]
    assert [entry for entry, _ in inputs].count("call") == 1


def test_an_argument_that_no_rule_reads_is_not_sent(asked):
    site, kernel, inputs = asked
    assert kernel.decide(site.token(), "mail.send", {"body": "unread"}).reason == "tool_not_in_remit"
    assert inputs
    assert not any(b"unread" in document for _, document in inputs)
