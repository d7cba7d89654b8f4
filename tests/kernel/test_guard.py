import asyncio
import json
import os
from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace

import pytest

from kernos import ConfigError, Done, EffectFailed, NotAllowed, Refused, acting
from kernos.effects.redaction import REDACTED, redacted
from tests.support.site import FINANCE


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(kernel, paid):
    @kernel.tool("payments.issue")
    def pay(amount, account="ops"):
        if account == "broken":
            raise OSError("the bank said hunter2")
        paid.append(amount)
        return Done({"transfer": len(paid)}, rollback="recall it")

    return pay


def outcomes(kernel, run):
    return [event.details() for event in kernel.events(run=run, kinds=["effect.completed"])]


def test_a_guarded_function_runs_only_on_an_allow(site, kernel, pay, paid):
    with pytest.raises(Refused, match="acting"):
        pay(1)
    with acting(site.token(policy_set=["finance-default", "rules"]), run_id="run_guard"):
        assert pay(Decimal("10.50")) == {"transfer": 1}
        with pytest.raises(NotAllowed, match="blocked_account"):
            pay(1, account="frozen")
        with pytest.raises(NotAllowed) as held:
            pay(9000)
        kernel.approve(held.value.decision.approval_id, actor=FINANCE, reason="ok")
        pay(9000)
    assert paid == [Decimal("10.50"), 9000]
    assert [(len(o["approved_by"]), o["rollback"]) for o in outcomes(kernel, "run_guard")] == [
        (0, "recall it"),
        (1, "recall it"),
    ]


def test_a_failure_is_raised_and_recorded_without_its_text(site, kernel, pay):
    with acting(site.token(), run_id="run_broken", idempotency_key="k"):
        with pytest.raises(OSError, match="hunter2"):
            pay(1, "broken")
        with pytest.raises(EffectFailed, match="made before"):
            pay(1, "broken")
    assert [(o["status"], o["error"]) for o in outcomes(kernel, "run_broken")] == [("failed", "OSError")]


def test_a_repeat_under_one_key_gets_the_result_and_no_second_effect(site, pay, paid):
    with acting(site.token(), idempotency_key="k"):
        assert pay(5) == pay(5) == {"transfer": 1}
    assert paid == [5]


def test_an_async_function_is_guarded_and_redacted(site, kernel):
    @kernel.tool("crm.find", writes=False, scopes="none", redact={"pii": ["email"]})
    async def find(name):
        return [{"name": name, "Email": "ana@example.com"}]

    async def as_remit(**claims):
        with acting(site.token(tools=["crm.*"], scopes=["crm:*"], **claims)):
            return (await find("Ana"))[0]["Email"]

    async def both():
        return await asyncio.gather(as_remit(), as_remit(grants=["pii"]))

    assert asyncio.run(both()) == [REDACTED, "ana@example.com"]


def test_a_tool_is_described_in_one_place(kernel):
    with pytest.raises(ConfigError, match="described already"):
        kernel.tool("payments.issue", writes=False, scopes="none")
    with pytest.raises(ConfigError, match="scopes"):
        kernel.tool("mail.send")


@dataclass
class Contact:
    email: str


class Slotted:
    __slots__ = ("email",)

    def __init__(self, email):
        self.email = email


@pytest.mark.parametrize(
    "wrap",
    [
        Contact,
        Slotted,
        namedtuple("Row", "email"),
        lambda e: SimpleNamespace(email=e),
        lambda e: json.dumps({"email": e}),
    ],
)
def test_redaction_reaches_into_any_shape_of_result(wrap):
    masked = json.dumps(redacted({"rows": (row for row in [wrap("ana@example.com")])}, frozenset({"email"})))
    assert REDACTED in masked
    assert "ana@" not in masked


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"email": "a@b"}',
        '{"id": 1}\r\n{"email": "a@b"}\r\n',
        '{"email": "a@b", "note": "two\nlines"}',
        '{"email": "a@b"}'.encode("utf-16"),
        bytearray(b'{"email": "a@b"}'),
    ],
)
def test_json_text_is_redacted_however_it_was_saved(text):
    masked = redacted(text, frozenset({"email"}))
    assert REDACTED in str(masked)
    assert "a@b" not in str(masked)


def test_a_result_that_cannot_be_searched_is_masked_whole():
    loop = {"email": "a@b"}
    loop["self"] = loop
    assert redacted(loop, frozenset({"email"})) == REDACTED


def test_a_result_that_would_act_later_or_fails_while_read_is_a_recorded_failure(site, kernel, paid):
    async def later():
        paid.append(1)

    results = [later(), (1 / n for n in [0])]
    lazy = kernel.tool("clock.lazy", writes=False, scopes="none", redact={"pii": ["email"]})(lambda n: results[n])
    with acting(site.token(), run_id="run_lazy"):
        with pytest.raises(EffectFailed, match="coroutine"):
            lazy(0)
        with pytest.raises(ZeroDivisionError):
            lazy(1)
    assert (paid, [o["status"] for o in outcomes(kernel, "run_lazy")]) == ([], ["failed", "failed"])


def test_an_object_with_an_async_call_is_awaited(site, kernel):
    class Now:
        async def __call__(self):
            return 5

    with acting(site.token()):
        assert asyncio.run(kernel.tool("clock.now")(Now())()) == 5


def test_bytes_are_never_decided_as_another_text(site, kernel):
    scopes = [{"from": "path", "arg": "path", "root": str(site.files)}]
    size = kernel.tool("fs.size", writes=False, scopes=scopes)(lambda path, data=b"": len(data))
    with acting(site.token(scopes=[f"fs:path:{site.files}/*"])):
        assert size("a.txt", b"abc") == 3
        with pytest.raises(NotAllowed, match="args_invalid"):
            size(os.fsencode(site.config))


def test_a_stored_result_is_given_only_for_the_same_arguments(site, kernel):
    capability = kernel.decide(site.token(), "clock.now", {"zone": "UTC"}, idempotency_key="k").capability
    assert kernel.carry_out(capability, "clock.now", {"zone": "UTC"}, lambda _: 5).result == 5
    with pytest.raises(Refused, match="capability_used"):
        kernel.carry_out(capability, "clock.now", {"zone": "CET"}, lambda _: 6)


def test_a_result_that_cannot_even_be_printed_gets_its_receipt(site, kernel):
    capability = kernel.decide(site.token(), "clock.now", {}).capability
    assert kernel.carry_out(capability, "clock.now", {}, lambda _: 10**5000).receipt.status == "succeeded"
