"""Eight processes, each with its own connection, go for something that only one may have."""

import multiprocessing

import pytest

from kernos import Refused
from kernos.store import audit
from tests.support.shop import claims, refund, shop
from tests.support.site import CLAIMS, FINANCE, TOOLS

PROCESSES, ROUNDS = 8, 200
LARGE = ("payments.issue", {"account": "ops", "amount": 9000})

pytestmark = pytest.mark.slow


def racer(kernel, barrier, pipe):
    while order := pipe.recv():
        method, args, keywords = order
        barrier.wait(60)
        try:
            outcome = getattr(kernel, method)(*args, **keywords)
        except Refused as refusal:
            pipe.send((refusal.reason, None))
        else:
            pipe.send((outcome.reason, outcome) if method == "decide" else ("done", None))


@pytest.fixture(scope="module")
def kernel(new_site, new_store):
    site = shop(new_site, store=new_store())
    site.configure(tools=site.settings["tools"] | TOOLS)
    with site.kernel() as kernel:
        yield kernel
        assert audit.verify(kernel.database).faults == []


@pytest.fixture(scope="module")
def race(kernel):
    context = multiprocessing.get_context("fork")
    barrier, pipes = context.Barrier(PROCESSES), [context.Pipe() for _ in range(PROCESSES)]
    racers = [context.Process(target=racer, args=(kernel, barrier, theirs), daemon=True) for _, theirs in pipes]
    for process, (_, theirs) in zip(racers, pipes, strict=True):
        process.start()
        theirs.close()

    def race(method, *each_args, **keywords):
        for number, (ours, _) in enumerate(pipes):
            ours.send((method, each_args[number % len(each_args)], keywords))
        reasons, race.decisions = zip(*(ours.recv() for ours, _ in pipes), strict=True)
        return {reason: reasons.count(reason) for reason in reasons}

    yield race
    for process, (ours, _) in zip(racers, pipes, strict=True):
        ours.send(None)
        process.join(30)


def test_one_consumes_a_capability(kernel, race):
    token = kernel.issue(**CLAIMS)
    for _ in range(ROUNDS):
        assert race("consume", (kernel.decide(token, *LARGE).capability, *LARGE)) == {"done": 1, "capability_used": 7}


def test_one_request_opens_one_answer_counts_and_one_call_is_approved(kernel, race):
    for _ in range(ROUNDS):
        call = (kernel.issue(**CLAIMS, policy_set=["finance-default"]), *LARGE)
        assert race("decide", call) == {"large_payment": 8}
        (approval_id,) = {decision.approval_id for decision in race.decisions}
        assert race("approve", (approval_id,), actor=FINANCE, reason="ok") == {"done": 1, "already_decided": 7}
        assert race("decide", call) == {"approved": 1, "large_payment": 7}


def test_one_gets_the_last_unit_of_a_budget(kernel, race):
    for number in range(ROUNDS):
        root = kernel.issue(**CLAIMS, spend=[{"calls": 1}, {"usd": 0.1}][number % 2])
        calls = [(kernel.derive(root), "model.search", {}) for _ in range(2)]
        assert race("decide", *calls) == {"within_remit": 1, "budget_exceeded": 7}


def test_one_sibling_pays_4999(kernel, race):
    for _ in range(ROUNDS):
        root = kernel.issue(**CLAIMS, policy_set=["finance-default"])
        calls = [(kernel.derive(root), "payments.issue", {"account": "ops", "amount": 4999}) for _ in range(PROCESSES)]
        assert race("decide", *calls) == {"within_remit": 1, "large_payment": 7}


def test_retries_under_one_key_share_one_decision(kernel, race):
    token = kernel.issue(**CLAIMS)
    for number in range(20):
        race("decide", (token, *LARGE), idempotency_key=f"k{number}")
        assert len({decision.capability for decision in race.decisions}) == 1
    assert kernel.usage(token).calls == 20


def test_runs_of_one_requester_get_exactly_their_rate(kernel, race):
    for number in range(ROUNDS // 5):
        calls = [(kernel.issue(**claims(f"u-{number}")), "mail.send", {}) for _ in range(PROCESSES)]
        assert race("decide", *calls) == {"within_remit": 3, "too_much_mail": 5}


def test_refunds_of_one_order_get_exactly_its_looked_up_total(kernel, race):
    tokens = [kernel.issue(**claims()) for _ in range(PROCESSES)]
    for order in range(1, ROUNDS // 5):
        calls = [(token, *refund(order, 20)) for token in tokens]
        assert race("decide", *calls) == {"within_remit": 5, "over_the_total": 3}
