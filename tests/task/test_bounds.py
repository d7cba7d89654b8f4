"""What one entry of `limits` lets an argument be, on both engines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.site import TOOLS
from tests.support.task import ORDERS, refund, refused


@pytest.fixture(scope="module", params=["sidecar", "wasm"])
def site(request, new_site):
    return new_site(engine=request.param, tools=TOOLS | ORDERS)


@pytest.fixture(scope="module")
def fits(site, kernel):
    def fits(bounds, args, name="x"):
        token = site.token(tools=["*"], scopes=["*"], limits=[{"tools": ["orders.*"], "args": {name: bounds}}])
        decision = kernel.decide(token, "orders.search", args)
        assert decision.reason in ("within_remit", "argument_not_granted"), decision
        return decision.allowed

    return fits


@pytest.mark.parametrize(
    ("bounds", "good", "bad"),
    [
        (
            {"one_of": ["123", 7, True]},
            ["123", 7, 7.0, True, ["123", 7]],
            [123, "7", 1, "12", {}, ["123", "9"], "123 "],
        ),
        ({"one_of": [0.1, 5000.0]}, [0.1, 5000], [5, 0.10001, "0.1"]),
        ({"none_of": ["root"]}, ["ana", ["a", "b"], "Root"], ["root", 5, ["a", "root"], {"a": 1}, [["root"]], True]),
        ({"max": 50}, [50, 50.0, 49.99, -1, [1, 50]], [50.01, 5000.0, 4000, "5", True, [1, 51], {}, 1e30]),
        ({"min": 0.5, "max": 1}, [0.5, 1], [0.49, 10.0, 0, "0.7"]),
        ({"prefix": "eu-"}, ["eu-", "eu-west", ["eu-1"]], ["us-1", "EU-1", 5, " eu-1"]),
        ({"prefix": "a", "none_of": ["admin"]}, ["ana"], ["admin", "bob"]),
    ],
)
def test_a_value_must_be_there_and_fit(fits, bounds, good, bad):
    assert [value for value in (*good, *bad, None, []) if fits(bounds, {"x": value})] == good
    assert not fits(bounds, {})


def test_an_optional_argument_may_be_left_out_but_must_fit_if_it_is_there(fits):
    given = [{}, {"x": None}, {"x": []}, {"x": 5}, {"x": 6}, {"x": ""}]
    assert [fits({"max": 5, "optional": True}, args) for args in given] == [True] * 4 + [False] * 2


def test_an_absent_argument_may_have_no_value(fits):
    given = [{}, {"x": None}, {"x": []}, {"x": ""}, {"x": False}, {"x": {}}, {"x": [None, 1]}]
    assert [fits({"absent": True}, args) for args in given] == [True] * 3 + [False] * 4


@pytest.mark.parametrize(
    ("args", "allowed"),
    [
        ({"a": {"b": 1}}, True),
        ({"a": [{"b": 1}, {"b": [2, 3]}]}, True),
        ({"a.b": 1}, True),
        ({"a": [{"b": 1}, {"b": 9}]}, False),
        ({"a": [{"b": 1}, {}]}, False),
        ({"a": {"b": 1}, "a.b": 9}, False),
        ({"a": {"b": 9}, "a.b": 1}, False),
        ({"a": '{"b": 9}'}, False),
    ],
)
def test_every_value_that_a_dotted_name_could_mean_must_fit(fits, args, allowed):
    assert fits({"max": 5}, args, "a.b") is allowed


def test_an_optional_bound_is_not_dodged_by_nesting_in_a_text(fits):
    assert not fits({"max": 5, "optional": True}, {"a": '{"b": 9}'}, "a.b")


CENTS = st.integers(-(10**7), 10**7).map(lambda cents: cents / 100)


@given(CENTS, CENTS)
def test_numbers_compare_as_numbers(fits, bound, value):
    assert (fits({"max": bound}, {"x": value}), fits({"min": bound}, {"x": value})) == (value <= bound, value >= bound)


def test_a_total_in_cents_is_exact(site, kernel):
    token = site.token(tools=["*"], scopes=["*"], limits=[{"tools": ["orders.refund"], "total": 0.3}])
    decisions = [kernel.decide(token, *refund(amount)) for amount in (0.1, 0.21, 0.2, 0, 0.01)]
    assert [each.allowed for each in decisions] == [True, False, True, True, False]
    assert (
        "limits the total of orders.refund to 0.3, and this call would take that from 0.1 to 0.31"
        in decisions[1].detail
    )


def test_a_total_is_not_waved_through_for_a_named_tool_that_has_no_amount(site, kernel):
    def reason(*tools):
        token = site.token(tools=["*"], scopes=["*"], limits=[{"tools": tools, "total": 5}])
        return kernel.decide(token, "orders.search", {}).reason

    assert (reason("orders.search"), reason("orders.*")) == ("limit_exceeded", "within_remit")


@pytest.mark.parametrize(
    ("limit", "told"),
    [
        ({"tools": ["orders.refnud"], "calls": 1}, "orders.refund"),
        ({"tools": ["orders*"], "calls": 1}, "tools"),
        ({"tools": [], "calls": 1}, "tools"),
        ({"tools": ["orders.get"]}, "limits nothing"),
        ({"tools": ["orders.get"], "calls": None}, "calls is empty"),
        ({"tools": ["orders.get"], "call": 1}, "unknown key"),
        ({"tools": ["orders.get"], "total": 5}, "names no `amount`"),
        ({"tools": ["orders.refund"], "args": {"amuont": {"max": 5, "optional": True}}}, "did you mean `amount`"),
        ({"tools": ["orders.get"], "args": {"x": {}}}, "give either"),
        ({"tools": ["orders.get"], "args": {"x": {"absent": True, "max": 1}}}, "give either"),
        ({"tools": ["orders.get"], "args": {"x": {"min": 2, "max": 1}}}, "min is above max"),
        ({"tools": ["orders.get"], "args": {"x": {"max": "50"}}}, "max"),
        ({"tools": ["orders.get"], "args": {"x": {"one_of": [[1]]}}}, "expected a text"),
        ({"tools": ["orders.get"], "calls": 1, "set_by": "rem_other"}, "set_by"),
    ],
)
def test_a_limit_that_would_not_do_what_was_meant_is_not_issued(kernel, limit, told):
    with refused("request_invalid", told):
        kernel.issue(tools=["orders.*"], limits=[limit])


@pytest.mark.parametrize(
    ("name", "bounds", "args", "allowed"),
    [
        ("force", {"absent": True}, {"Force": True}, False),
        ("size", {"max": 5}, {"size": 5, "\u017fIZE": 9}, False),
        ("size", {"max": 5}, {"Size": 5}, False),
        ("size", {"max": 5, "optional": True}, {"Size": 5}, True),
        ("a.b", {"max": 5}, {"a": {"b": 1}, "A": [{"B": 9}]}, False),
    ],
)
def test_a_bound_holds_for_its_name_in_any_letter_case(fits, name, bounds, args, allowed):
    assert fits(bounds, args, name) == allowed


@pytest.mark.parametrize("twin", [{"Amount": 4000}, {"ORDER_ID": "9"}])
def test_an_amount_or_a_target_cannot_be_given_again_in_another_letter_case(site, kernel, twin):
    tool, args = refund(1)
    decision = kernel.decide(site.token(tools=["*"], scopes=["*"]), tool, args | twin)
    assert (decision.reason, "must be spelt" in decision.detail) == ("args_invalid", True)
