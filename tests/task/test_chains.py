"""Children that holders make offline."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernos
from kernos.remit.keys import decode, encode
from kernos.remit.token import extend
from kernos.store import quota
from tests.support.site import CLAIMS
from tests.support.task import GET, refund, refused


def reason(api, token, holder, call=GET, **options):
    return api.decide(token, *call, proof=holder.prove(token, *call, run_id=options.get("run_id")), **options).reason


@pytest.fixture
def root(issue, holder):
    limits = [{"tools": ["orders.refund"], "calls": 2}]
    return issue(tools=["orders.*"], holder=holder.public_key, spend={"calls": 3}, limits=limits, autonomy="supervised")


def test_a_child_is_narrower_and_bound_to_its_own_holder(api, root, holder, new_holder):
    other = new_holder()
    child = holder.delegate(root, holder=other.public_key, tools=["orders.get"], ttl="5m")
    assert [reason(api, child, other), reason(api, child, other, refund(1)), reason(api, child, holder)] == [
        *("within_remit", "tool_not_in_remit", "proof_invalid")
    ]


def test_children_share_the_roots_budget_and_limits(api, issue, holder):
    root = issue(holder=holder.public_key, spend={"calls": 3}, limits=[{"tools": ["orders.refund"], "calls": 2}])
    calls = [refund(1), refund(1), refund(1), GET, GET]
    assert [reason(api, holder.delegate(holder.delegate(root)), holder, call) for call in calls] == [
        *("within_remit", "within_remit", "limit_exceeded", "within_remit", "budget_exceeded")
    ]


@pytest.mark.parametrize(
    "wider",
    [
        {"tools": ["*"]},
        {"scopes": ["*"]},
        {"grants": ["pii"]},
        {"spend": {"calls": 4}},
        {"ttl": "2h"},
        {"nbf": 0},
        {"autonomy": "autonomous"},
        {"requested_by": {"id": "u-tom"}},
        {"run": "kernos:system"},
    ],
    ids=lambda wider: next(iter(wider)),
)
def test_a_link_that_widens_is_refused_however_deep_it_lies(api, root, holder, wider):
    child = holder.delegate(root, **wider)
    narrowed_again = holder.delegate(child, tools=["orders.get"])
    assert {reason(api, token, holder) for token in (child, narrowed_again)} == {"remit_widens"}
    with refused("remit_widens"):
        api.verify(child)


@pytest.mark.parametrize(
    "slip",
    [
        {"tools": ["orders.refnud"], "calls": 0},
        {"tools": ["Orders.Refund"], "calls": 0},
        {"tools": ["orders.refund"], "args": {"amuont": {"max": 1, "optional": True}}},
        {"tools": ["orders.get"], "total": 5},
    ],
)
def test_a_link_whose_limit_would_limit_nothing_is_refused(api, root, holder, slip):
    assert reason(api, holder.delegate(root, limits=[slip]), holder) == "request_invalid"


def test_a_link_may_limit_a_tool_that_it_grants_and_only_another_gateway_knows(api, root, holder):
    limits = [{"tools": ["orders.refunds"], "calls": 1}]
    child = holder.delegate(root, tools=["orders.get", "orders.refunds"], limits=limits)
    assert reason(api, child, holder) == "within_remit"


def test_revoking_a_widened_child_does_not_admit_it(kernel, root, holder):
    child = holder.delegate(root, tools=["*"])
    assert not kernel.revoke(child)
    with refused("remit_revoked"):
        kernel.verify(child)


@pytest.mark.parametrize("claim", ["rid", "parent", "ancestors", "iat", "renewable_until"])
def test_a_link_cannot_state_what_is_kernoss_to_set(api, root, holder, claim):
    assert reason(api, extend(root, {claim: 1}, holder._key, 0), holder) == "request_invalid"


def test_a_chain_that_is_reordered_cut_or_moved_is_refused(api, issue, root, holder, new_holder):
    last = new_holder()
    parts = holder.delegate(holder.delegate(root, tools=["orders.get"]), holder=last.public_key).split(".")
    head, first, second = parts[:4], parts[4:6], parts[6:]
    edited = encode(json.dumps(json.loads(decode(first[0])) | {"claims": {}}).encode())
    forged = {
        "signature_invalid": [
            head + second + first,
            head + second,
            head + first + first + second,
            issue(holder=holder.public_key).split(".") + first + second,
            [*head, edited, first[1], *second],
        ],
        "proof_invalid": [head + first, head],
        "token_malformed": [parts[:-1]],
    }
    assert reason(api, ".".join(parts), last) == "within_remit"
    for expected, tokens in forged.items():
        assert {reason(api, ".".join(token), last) for token in tokens} == {expected}


def test_only_the_holder_can_add_a_link(api, issue, root, new_holder):
    thief = new_holder()
    for token in (root, issue()):
        with refused("request_invalid", "only the key"):
            thief.delegate(token)
        assert reason(api, extend(token, {"holder": thief.public_key}, thief._key, 0), thief) == "signature_invalid"


def test_a_sub_run_of_another_tree_is_refused(api, kernel, issue, root, holder):
    taken, free = (f"{name}-{holder.public_key}" for name in ("taken", "free"))
    issue(run=taken)
    runs = [reason(api, holder.delegate(root, run=run), holder, run_id=run) for run in (taken, free)]
    assert runs == ["remit_widens", "within_remit"]
    assert [event.kind for event in kernel.events(run=taken)] == ["remit.issued"]


def test_a_holder_revokes_a_child_or_itself_but_no_parent_or_sibling(api, root, holder, new_holder):
    other = new_holder()
    child, sibling, unseen = (holder.delegate(root, holder=other.public_key) for _ in range(3))
    grandchild = other.delegate(child)
    assert reason(api, grandchild, other) == "within_remit"
    with kernos.acting(child, holder=other):
        for target in (root, sibling):
            with refused("not_a_descendant"):
                api.revoke(target, by=child)
        with refused("proof_invalid"):
            api.revoke(root, by=root)
    with kernos.acting(root, holder=holder):
        api.revoke(api.verify(child).rids[-1], by=root)
        api.revoke(unseen, by=root)
    assert [reason(api, each, other) for each in (grandchild, unseen, sibling)] == [
        *("remit_revoked", "remit_revoked", "within_remit")
    ]
    with kernos.acting(root, holder=holder):
        api.revoke(root, by=root)
    assert reason(api, sibling, other) == "remit_revoked"


def test_minting_children_without_end_fills_nothing(kernel, root, holder, monkeypatch):
    def rows():
        tree = kernel.verify(root).rids[:1]
        counts = (f"SELECT count(*) FROM {table} WHERE tree = ?" for table in ("remits", "events"))
        return [kernel.database.read(query, tree) for query in counts], kernel.database.read(
            "SELECT count(*) FROM counters"
        )

    def mint(count):
        for _ in range(count):
            last = reason(kernel, holder.delegate(root), holder)
        return last

    monkeypatch.setitem(quota.BYTES, quota.REMITS, 10_000)
    mint(10)
    before = rows()
    assert (mint(20), rows()) == ("request_too_large", before)


def test_a_chain_may_be_as_deep_as_one_that_is_derived(api, root, holder):
    token = root
    for _ in range(64):
        token = extend(token, {}, holder._key, 0)
    assert reason(api, token, holder) == "within_remit"
    with refused("request_too_large"):
        holder.delegate(token)


TOOLS = st.lists(st.sampled_from(["*", "orders.*", "orders.get", "orders.refund"]), max_size=2)
SCOPES = st.lists(st.sampled_from(["*", "orders:*", "orders:order:1*", "orders:order:123"]), max_size=2)
BOUNDS = st.sampled_from([{"amount": {"max": 5}}, {"amount": {"min": 5}}, {"order_id": {"none_of": ["9"]}}])
LIMIT = st.fixed_dictionaries(
    {
        "tools": st.sampled_from([["*"], ["orders.*"], ["orders.refund"], ["orders.get", "orders.refund"]]),
        "calls": st.integers(0, 3),
    },
    optional={"args": BOUNDS, "scopes": SCOPES, "total": st.integers(0, 20)},
)
PARTS = {
    "tools": TOOLS,
    "scopes": SCOPES,
    "autonomy": st.sampled_from(["observe", "supervised", "autonomous"]),
    "limits": st.lists(LIMIT, max_size=2),
    "spend": st.fixed_dictionaries({"calls": st.integers(0, 4)}),
}
ONE_PART = st.one_of([st.just({}), *(st.fixed_dictionaries({name: part}) for name, part in PARTS.items())])
CALLS = st.lists(
    st.just(GET) | st.builds(refund, st.integers(0, 9), st.sampled_from(["123", "15", "9"])), min_size=1, max_size=5
)


@settings(max_examples=settings().max_examples // 2)
@given(ONE_PART, ONE_PART, st.lists(st.lists(ONE_PART, min_size=1, max_size=3), min_size=1, max_size=2), CALLS)
def test_no_chain_allows_a_call_that_its_root_refuses(site, kernel, one, other, chains, calls):
    holder = kernos.Holder.generate()
    claims = {**CLAIMS, "tools": ["orders.*"], "scopes": ["orders:*"], "holder": holder.public_key, **one, **other}
    root, twin, tokens = site.token(**claims), site.token(**claims), []
    for links in chains:
        tokens.append(root)
        for link in links:
            tokens[-1] = holder.delegate(tokens[-1], **link)
    with kernos.acting(root, holder=holder):
        # The twin makes every call that any chain was allowed, and so has used what the whole tree has.
        for call, token in ((call, token) for call in calls for token in tokens):
            if kernel.decide(token, *call).allowed:
                assert kernel.decide(twin, *call).allowed
