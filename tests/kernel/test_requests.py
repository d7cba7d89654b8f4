import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernos import AsyncKernel
from kernos.request import read_arguments
from kernos.store import audit, ledger

GET = ("http.get", {"url": "https://api.example/"})


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def circular():
    args = {}
    args["self"] = args
    return args


def shared(depth):
    return [shared(depth - 1)] * 10 if depth else "x" * 100


def test_a_decision_is_never_truthy_and_never_prints_its_capability(site, kernel):
    decision = kernel.decide(site.token(), *GET)
    with pytest.raises(TypeError, match="allowed"):
        bool(decision)
    assert decision.allowed
    assert decision.capability not in repr(decision)


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ({"x": float("nan")}, "request_invalid"),
        ({"x": [Decimal("Infinity")]}, "request_invalid"),
        ({"x": b"bytes"}, "request_invalid"),
        ({"x": "\ud800"}, "request_invalid"),
        ({"x": 10**5000}, "request_invalid"),
        ({1: "x"}, "request_invalid"),
        (None, "request_invalid"),
        ({"x": nested(63)}, "within_remit"),
        ({"x": nested(64)}, "request_too_large"),
        ({"x": "x" * 8 * 2**20}, "request_too_large"),
        ({"x": shared(12)}, "request_too_large"),
        (circular(), "request_too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_arguments_get_a_decision(site, kernel, args, reason):
    assert kernel.decide(site.token(), "clock.now", args).reason == reason


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ('"args": {"a": NaN}', "request_invalid"),
        ('"args": {"a": 1e999}', "request_invalid"),
        ('"args": {"a": 1, "a": 2}', "request_invalid"),
        ('"args": {}, "dryrun": true', "request_invalid"),
        ('"args": {}, "dry_run": "no"', "request_invalid"),
        ('"args": {}, "run_id": "kernos:system"', "request_invalid"),
        ('"args": {}, "run_id": "a\\u0000"', "request_invalid"),
        ('"args": {"a": ' + "[" * 100_000, "request_too_large"),
        ('"args": {"a": "\\u0000"}, "run_id": null', "within_remit"),
    ],
    ids=lambda value: value[:40],
)
def test_json_requests_have_one_reading(site, kernel, extra, reason):
    line = f'{{"remit_token": "{site.token()}", "tool": "clock.now", {extra}}}'
    assert kernel.decide_request(line.encode()).reason == reason


def test_a_long_sql_text_is_too_large(site, kernel):
    assert kernel.decide(site.token(), "ledger.query", {"query": "select 1 " * 40_000}).reason == "request_too_large"


VALUES = st.recursive(
    st.none() | st.integers(-(10**6), 10**6) | st.sampled_from([0.5, "", "1", "é", "e\u0301"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


def respelt(value):
    if isinstance(value, dict):
        return {key: respelt(item) for key, item in reversed(value.items())}
    if isinstance(value, list):
        return [respelt(item) for item in value]
    return float(value) if isinstance(value, int) else value


@given(VALUES, VALUES)
def test_a_digest_changes_with_the_meaning_and_with_nothing_else(one, other):
    digests = [read_arguments({"x": value}).digest for value in (one, respelt(one), other)]
    assert digests[0] == digests[1]
    assert (digests[0] == digests[2]) == (one == other)


def test_time_counts_on_every_call_of_a_known_token(kernel, clock):
    token = kernel.issue(tools=["http.get"], scopes=["http:*"], ttl="1m")
    assert kernel.decide(token, *GET).allowed
    clock.skip(60)
    assert kernel.decide(token, *GET).reason == "remit_expired"


def test_a_refusal_says_what_was_tried_and_keeps_no_secret(site, kernel):
    token = site.token(run="run_refused")
    args = {"url": "https://evil.test/?token=hunter2", "password": "hunter2", "remit": token, "body": "x" * 10**6}
    decision = kernel.decide(token, "http.get", args, run_id="run_refused")
    (event,) = kernel.events(run="run_refused")
    assert (event.name, event.kind, event.reason) == (decision.decision_id, "tool.refused", "scope_not_granted")
    assert event.details()["call"]["args"]["url"] == "https://evil.test/?token=[masked]"
    assert "hunter2" not in event.body
    assert token.split(".")[2] not in event.body
    assert len(event.body) < 2000


def test_nobody_writes_into_another_run(site, kernel):
    assert kernel.decide("krt1.x", *GET, run_id="run_theirs").reason == "token_malformed"
    assert kernel.decide(site.token(run="run_mine"), *GET, run_id="run_theirs").reason == "remit_run_mismatch"
    assert list(kernel.events(run="run_theirs")) == []
    assert [event.reason for event in kernel.events(run="run_mine")] == ["remit_run_mismatch"]


def test_a_flood_of_bad_tokens_keeps_only_the_newest(kernel, monkeypatch):
    monkeypatch.setattr(ledger, "CAP", 5)
    for _ in range(20):
        kernel.decide("junk", "clock.now", {"x": "y" * 10_000})
    kept = list(kernel.events(run=ledger.UNVERIFIED_RUN))
    assert [len(event.body) < 500 for event in kept] == [True] * 5
    assert audit.verify(kernel.database).faults == []


def test_audit_only_waives_a_refusal_but_never_a_protected_target(site, kernel):
    def attempt(tool, args):
        return kernel.decide_request({"remit_token": site.token(), "tool": tool, "args": args}, audit_only=True)

    outside = attempt("http.get", {"url": "https://other.example/"})
    assert (outside.reason, outside.waived, outside.capability) == ("scope_not_granted", True, None)
    assert not attempt("fs.read", {"path": str(site.folder / "issuer.key")}).waived


def test_threads_tasks_and_a_forked_child_share_one_kernel(site, kernel):
    token = site.token(run="run_shared")

    def call(number):
        url = f"https://{'api' if number % 2 else f'host{number}'}.example/"
        return token, "http.get", {"url": url, "pad": "x" * 20_000 * (number % 10 == 0)}

    async def in_tasks():
        return await asyncio.gather(*(AsyncKernel(kernel).decide(*call(n), run_id="run_shared") for n in range(40)))

    if (child := os.fork()) == 0:
        os._exit(sum(kernel.decide(*call(n), run_id="run_shared").allowed for n in range(40)))
    with ThreadPoolExecutor(8) as pool:
        threaded = list(pool.map(lambda n: kernel.decide(*call(n), run_id="run_shared"), range(40)))
    assert [decision.allowed for decision in (*threaded, *asyncio.run(in_tasks()))] == [False, True] * 40
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 20
    assert audit.verify(kernel.database, "run_shared") == audit.Report(1, 120, [])
    assert kernel.usage(token).calls == 60


def test_tasks_cannot_overspend(site, kernel):
    twin, limited, free = AsyncKernel(kernel), site.token(spend={"calls": 3}), site.token()

    async def together():
        return await asyncio.gather(*(twin.decide(token, *GET) for token in [limited, free] * 10))

    decisions = asyncio.run(together())
    assert [sum(decision.allowed for decision in decisions[first::2]) for first in (0, 1)] == [3, 10]
    assert len({decision.decision_id for decision in decisions}) == 20
    assert (kernel.usage(limited).calls, kernel.usage(free).calls) == (3, 10)
