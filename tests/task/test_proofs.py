from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from hashlib import sha256

import pytest

import kernos
from kernos.network import direct_session
from kernos.remit.keys import encode
from tests.support.site import FINANCE
from tests.support.task import GET, LARGE, refund, refused


@pytest.fixture
def token(issue, holder):
    return issue(holder=holder.public_key, policy_set=["gated"])


def test_a_proof_is_good_once(api, token, holder):
    proof = holder.prove(token, *GET)
    reasons = [api.decide(token, *GET, proof=given).reason for given in (None, proof, proof)]
    assert reasons == ["proof_missing", "within_remit", "proof_used"]


def test_a_proof_made_from_the_manuals_formats_is_accepted(api, token, holder, clock):
    args = {"order_id": "123", "é": '😀/\u2028"\n\x1f', "n": [5.0, -0.0, 19.99, 1e-5, 1e-6, 1.5e-7, 1e20, 1e21, 10**22]}
    numbers = f"5,0,19.99,0.00001,1e-6,1.5e-7,1{'0' * 20},1e21,1{'0' * 22}"
    written = f'{{"n":[{numbers}],"order_id":"123","é":"😀/\u2028\\"\\n\\u001f"}}'
    at, nonce, digests = int(clock()), "n" * 16, [sha256(text.encode()).hexdigest() for text in (token, written)]
    signed = f'kernos-proof-1\n[{at},"{nonce}","{digests[0]}","orders.get","{digests[1]}",null]'
    proof = f"kprf1.{at}.{nonce}.{encode(holder._key.sign(signed.encode()))}"
    assert api.decide(token, "orders.get", args, proof=proof).reason == "within_remit"


def test_a_proof_serves_no_other_request(api, issue, token, holder, new_holder):
    others = [
        new_holder().prove(token, *GET),
        holder.prove(issue(holder=holder.public_key), *GET),
        holder.prove(token, "orders.search", GET[1]),
        holder.prove(token, GET[0], {"order_id": "124"}),
        holder.prove(token, *GET, run_id="other"),
        holder.prove(token, *GET)[:-3] + "AAA",
        "kprf1.",
    ]
    assert {api.decide(token, *GET, proof=proof).reason for proof in others} == {"proof_invalid"}


def test_key_order_and_the_spelling_of_numbers_do_not_matter(api, token, holder):
    proof = holder.prove(token, "orders.refund", {"amount": 5.0, "order_id": "123"}, run_id="r")
    assert api.decide(token, *refund(5), run_id="r", proof=proof).allowed


@pytest.mark.parametrize(("age", "allowed"), [(58, True), (61, False), (-25, True), (-40, False)])
def test_a_proof_is_good_for_a_minute(api, token, holder, clock, age, allowed):
    clock.skip(100)
    proof = holder.prove(token, *GET)
    clock.skip(age)
    assert api.decide(token, *GET, proof=proof).reason == ("within_remit" if allowed else "proof_invalid")


def test_two_gateways_accept_a_proof_once_between_them(site, kernel, token, holder):
    with site.kernel() as other, ThreadPoolExecutor(6) as pool:
        for proof in (holder.prove(token, *GET) for _ in range(10)):
            tries = [pool.submit(gateway.decide, token, *GET, proof=proof) for gateway in (kernel, other) * 3]
            assert sorted(each.result().reason for each in tries) == ["proof_used"] * 5 + ["within_remit"]


@pytest.mark.parametrize("first", [{"dry_run": True}, {}, {"idempotency_key": "k"}])
def test_an_overheard_request_cannot_take_the_approval_that_it_waited_for(api, kernel, token, holder, first):
    with kernos.acting(token, holder=holder):
        held = api.decide(token, *LARGE, idempotency_key="k")
    overheard = holder.prove(token, *LARGE)
    assert api.decide(token, *LARGE, proof=overheard, **first).verdict == "approval_required"
    kernel.approve(held.approval_id, actor=FINANCE, reason="fine")
    assert api.decide(token, *LARGE, proof=overheard).reason == "proof_used"


def test_a_retry_brings_a_new_proof_and_a_thief_learns_nothing_from_its_key(api, token, holder):
    def retry(proof):
        return api.decide(token, *GET, idempotency_key="k", proof=proof)

    first = retry(proof := holder.prove(token, *GET))
    assert [(each.reason, each.capability) for each in (retry(proof), retry(None))] == [
        *(("proof_used", None), ("proof_missing", None))
    ]
    assert retry(holder.prove(token, *GET)).capability == first.capability


def test_large_arguments_are_proven_too(api, token, holder):
    args = {"order_id": "123", "note": "x" * 100_000}
    reasons = [api.decide(token, GET[0], args, proof=holder.prove(token, GET[0], its)).reason for its in (GET[1], args)]
    assert reasons == ["proof_invalid", "within_remit"]


def test_a_refusal_is_in_the_remits_own_run_without_the_proof(api, kernel, token, new_holder):
    proof = new_holder().prove(token, *GET, run_id="victim")
    api.decide(token, *GET, run_id="victim", proof=proof)
    (event,) = kernel.events(run=kernel.verify(token).rids[0], kinds=["tool.refused"])
    assert event.reason == "proof_invalid"
    assert proof.rpartition(".")[2] not in event.body


ACTIONS = {
    "derive": (lambda api, token, **proof: api.derive(token, ttl="5m", **proof), {"ttl": "5m"}),
    "charge": (lambda api, token, **proof: api.charge(token, tokens=5, **proof), {"tokens": 5, "usd": 0}),
    "usage": (lambda api, token, **proof: api.usage(token, **proof), {}),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_all_else_that_a_remit_can_do_needs_a_proof_too(api, token, holder, name):
    act, args = ACTIONS[name]
    with refused("proof_missing"):
        act(api, token)
    with refused("proof_invalid"):
        act(api, token, proof=holder.prove(token, f"kernos:{name}", {**args, "more": 1}))
    proof = holder.prove(token, f"kernos:{name}", args)
    assert act(api, token, proof=proof)
    with refused("proof_used"):
        act(api, token, proof=proof)
    with kernos.acting(token, holder=holder):
        assert act(api, token)


def test_a_derived_child_stays_bound(api, token, holder):
    with kernos.acting(token, holder=holder):
        child = api.derive(token, holder=None)
    assert api.decide(child, *GET).reason == "proof_missing"


def test_a_proof_travels_through_authzen(url, token, holder):
    def evaluate(**context):
        asked = {
            "subject": {"type": "remit", "id": token},
            "action": {"name": "call"},
            "resource": {"type": "tool", "id": GET[0], "properties": GET[1]},
            "context": context,
        }
        with direct_session() as session:
            return session.post(f"{url}/access/v1/evaluation", json=asked).json()["context"]["reason"]

    proof = holder.prove(token, *GET)
    assert [evaluate(), evaluate(proof=proof), evaluate(proof=proof)] == ["proof_missing", "within_remit", "proof_used"]


def test_old_proofs_are_swept(kernel, token, holder, clock):
    assert kernel.decide(token, *GET, proof=holder.prove(token, *GET)).allowed
    clock.skip(700)
    proofs = iter(lambda: holder.prove(token, *GET), None)
    sweeping = next(each for each in proofs if each.split(".")[3].startswith(("AA", "AB", "AC")))
    assert kernel.decide(token, *GET, proof=sweeping).allowed
    assert kernel.database.read("SELECT count(*) FROM proofs WHERE at < ?", (int(clock()) - 600,)) == [(0,)]


def test_a_holder_charges_a_cost_with_many_digits(api, issue, holder):
    with kernos.acting(token := issue(holder=holder.public_key), holder=holder):
        assert float(api.charge(token, usd=Decimal(1) / 3).usd) == pytest.approx(1 / 3)
