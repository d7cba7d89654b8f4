"""Deciding and carrying out, the same way through a Kernel and through a client."""

import asyncio
import threading
from functools import wraps
from hashlib import sha256

import pytest

import kernos
from kernos import Done, EffectFailed, NotAllowed
from kernos.api import Note, Request
from tests.support.site import FINANCE
from tests.support.task import GET, LARGE, refund, refused


@pytest.fixture
def token(issue, holder):
    token = issue(holder=holder.public_key, policy_set=["gated"])
    with kernos.acting(token, holder=holder):
        yield token


def receipts(kernel, token):
    allows = kernel.events(run=kernel.verify(token).rids[0], kinds=["tool.allowed"])
    return [kernel.receipt(event.name) for event in allows]


def test_a_guarded_function_runs_on_an_allow_with_its_result_masked(api, kernel, token):
    @api.tool("orders.get")
    def get(order_id):
        return Done({"id": order_id, "email": "a@b.example"}, rollback="nothing")

    assert get("123") == {"id": "123", "email": "[redacted]"}
    with pytest.raises(NotAllowed, match="args_invalid"):
        get(None)
    (receipt,) = receipts(kernel, token)
    assert (receipt.status, receipt.rollback) == ("succeeded", "nothing")
    assert receipt.result_digest == sha256(b'{"email":"[redacted]","id":"123"}').hexdigest()


def test_a_failure_is_recorded_without_its_text(api, kernel, token):
    @api.tool("orders.get")
    def get(order_id):
        raise KeyError("hunter2")

    with pytest.raises(KeyError):
        get("123")
    assert [(each.status, each.error) for each in receipts(kernel, token)] == [("failed", "KeyError")]


def test_a_keyed_call_has_its_effect_once(api, token):
    made = []

    @api.tool("orders.refund")
    def give_back(order_id, amount):
        made.append(amount)
        if amount == 2:
            raise EffectFailed("the bank said no", "rolled_back")
        return {"refund": len(made)}

    with kernos.acting(token, idempotency_key="one"):
        assert [give_back("123", 1) for _ in range(2)] == [{"refund": 1}] * 2
    with kernos.acting(token, idempotency_key="two"):
        for told in ("the bank said no", "made before, and rolled_back"):
            with pytest.raises(EffectFailed, match=told):
                give_back("123", 2)
    assert made == [1, 2]


@pytest.mark.parametrize(
    "result", ["x" * 9_000_000, float("nan"), "\ud83d", object()], ids=["large", "nan", "half", "object"]
)
def test_any_result_gets_its_receipt(api, token, result):
    decision = api.decide(token, *GET, idempotency_key="k")
    assert api.carry_out(decision.capability, *GET, lambda _: result).receipt.status == "succeeded"


def test_a_capability_is_for_one_call_once(api, token):
    capability = api.decide(token, *refund(5)).require()
    for wrong in ({"args": refund(6)[1]}, {"args": refund(5)[1], "audience": "payments"}):
        with refused("capability_mismatch"):
            api.consume(capability, "orders.refund", **wrong)
    intent = api.consume(capability, *refund(5), audience="orders")
    assert (intent.args, intent.reach.scopes, intent.remit.requested_by.id) == (
        refund(5)[1],
        ("orders:order:123",),
        "u-ana",
    )
    with refused("capability_used"):
        api.consume(capability, *refund(5))
    assert api.complete(capability, error="declined").status == "failed"
    with refused("capability_invalid"):
        api.consume(None, *GET)


@pytest.mark.parametrize("request_", [b"{", {"tool": "a.b"}, {"remit_token": "t", "tool": "a.b", "args": {"x": {1}}}])
def test_an_unreadable_request_is_a_deny(api, request_):
    assert api.decide_request(request_).reason == "request_invalid"


def test_notes_offers_and_charges(api, token):
    context = Request(token, "", {})
    assert api.note(context, "c1", lambda _: Note(approval_id="a")) == api.note(context, "c1") == Note(approval_id="a")
    assert "orders.get" in api.offer(token)
    assert api.covered(token, ["orders:order:1", "mail:address:a"]) == ["orders:order:1"]
    assert str(api.charge(token, tokens=3, usd="0.10").usd) == "0.10"


def test_an_async_agent_waits_for_its_approval(api, kernel, token):
    async def agent():
        awaited = kernos.AsyncKernel(api)

        @awaited.tool("payments.issue")
        async def pay(account, amount):
            return "paid"

        with pytest.raises(NotAllowed) as held:
            await pay(**LARGE[1])
        waiting = asyncio.create_task(awaited.wait(token, held.value.decision.approval_id))
        await asyncio.to_thread(kernel.approve, held.value.decision.approval_id, actor=FINANCE, reason="fine")
        return (await waiting).state, await pay(**LARGE[1])

    assert asyncio.run(agent()) == ("approved", "paid")


def test_a_context_parameter_reaches_the_function_as_it_is_and_is_not_decided(api, token):
    @api.tool("orders.get", context="tool_context")
    def get(order_id, tool_context):
        return tool_context.locked()

    with kernos.acting(token), (lock := threading.Lock()):
        assert get("123", tool_context=lock) is True
        with pytest.raises(kernos.Refused, match="context="):
            api.tool("orders.get")(lambda order_id, tool_context: None)("123", lock)
    with pytest.raises(kernos.ConfigError, match="no parameter"):
        api.tool("orders.get", context=["ctx"])(lambda order_id: None)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("name", "context"), [("cc", "cc"), ("copy", ()), ("copy", "more")])
def test_an_argument_that_a_scope_depends_on_cannot_go_unseen(api, kernel, token, name, context, is_async):
    if (tool := "orders.mail") not in kernel.tools:
        to = {"from": "template", "template": "orders:id:{to}"}
        kernel.register(tool, writes=False, scopes=[to, {"from": "email", "arg": "cc", "optional": True}])
    function = {
        "cc": lambda to, cc: pytest.fail(),
        (): lambda to, copy: pytest.fail(),
        "more": lambda to, **more: pytest.fail(),
    }[context]

    @wraps(function)
    async def awaited(*args, **kwargs):
        function(*args, **kwargs)

    with pytest.raises(kernos.ConfigError, match="'cc'"):
        called = api.tool(tool, context=context)(awaited if is_async else function)("1", **{name: "eve@x.example"})
        asyncio.run(called)
    assert receipts(kernel, token) == []
