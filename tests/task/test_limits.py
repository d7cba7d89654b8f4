from concurrent.futures import ThreadPoolExecutor

from tests.support.engines import eventually
from tests.support.task import GET, refund

TASK = {
    "tools": ["orders.refund"],
    "calls": 2,
    "total": 80,
    "args": {"order_id": {"one_of": ["123"]}, "amount": {"max": 50}},
}


def reasons(api, token, *calls):
    return [api.decide(token, *call).reason for call in calls]


def test_a_task_is_held_to_its_order_amount_count_and_total(api, issue):
    token = issue(limits=[TASK])
    assert reasons(api, token, refund(4000), refund(5, "124"), refund(50), refund(31), refund(30), refund(0), GET) == [
        *("argument_not_granted", "argument_not_granted", "within_remit"),
        *("limit_exceeded", "within_remit", "limit_exceeded", "within_remit"),
    ]
    assert [(each["name"], each["used"]) for each in api.usage(token).limits] == [("calls", 2), ("total", 80)]


def test_an_entrys_scopes_narrow_only_its_tools(api, issue):
    token = issue(limits=[{"tools": ["orders.refund"], "scopes": ["orders:order:12*"]}])
    assert reasons(api, token, refund(1), refund(1, "9"), ("orders.get", {"order_id": "9"})) == [
        *("within_remit", "scope_not_granted", "within_remit")
    ]
    assert "limits for this tool do not cover orders:order:9" in api.decide(token, *refund(1, "9")).detail


def test_children_share_their_parents_count_and_keep_their_own(api, issue):
    parent = issue(limits=[{"tools": ["orders.*"], "calls": 3}])
    one, other = (api.derive(parent, limits=[{"tools": ["orders.get"], "calls": 1}]) for _ in range(2))
    assert reasons(api, one, GET, GET) == reasons(api, other, GET, GET) == ["within_remit", "limit_exceeded"]
    assert reasons(api, api.derive(one, limits=[]), refund(1), refund(1)) == ["within_remit", "limit_exceeded"]
    assert reasons(api, parent, GET) == ["limit_exceeded"]


def test_a_looser_entry_in_a_child_loosens_nothing(api, issue):
    child = api.derive(issue(limits=[TASK]), limits=[{"tools": ["orders.refund"], "args": {"amount": {"max": 9000}}}])
    assert reasons(api, child, refund(51)) == ["argument_not_granted"]


def test_racing_calls_get_exactly_the_limit(api, issue):
    parent = issue(limits=[{"tools": ["orders.refund"], "total": 70}])
    tokens = [api.derive(parent) for _ in range(4)] * 6
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda token: api.decide(token, *refund(10)).allowed, tokens)) == 7


def test_a_dry_run_and_a_withdrawn_allow_count_for_nothing(api, issue):
    token = issue(limits=[{"tools": ["orders.refund"], "calls": 1, "total": 10}])
    assert api.decide(token, *refund(10), dry_run=True).allowed
    api.withdraw(api.decide(token, *refund(10)))
    eventually(lambda: api.usage(token).calls == 0)
    assert reasons(api, token, refund(10), refund(0)) == ["within_remit", "limit_exceeded"]


def test_a_retry_after_its_capability_lapsed_counts_once(api, issue, clock):
    token = issue(limits=[{"tools": ["orders.refund"], "calls": 1, "total": 10}])
    first = api.decide(token, *refund(10), idempotency_key="k")
    clock.skip(40)
    second = api.decide(token, *refund(10), idempotency_key="k")
    assert second.allowed
    assert second.capability != first.capability
    assert [each["used"] for each in api.usage(token).limits] == [1, 10]


def test_two_entries_for_the_same_tools_each_count_a_call_once(api, issue):
    token = issue(limits=[{"tools": ["clock.now"], "calls": 3}, {"tools": ["clock.now"], "calls": 2}])
    assert [api.decide(token, "clock.now", {}).allowed for _ in range(3)] == [True, True, False]
