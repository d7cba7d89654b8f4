"""`explain` and `remit suggest` on remits with limits."""

import json

import pytest
import yaml

from tests.support.site import TOOLS
from tests.support.task import GET, ORDERS, refund

TASK = {"tools": ["orders.refund"], "total": 60, "scopes": ["orders:order:12*"], "args": {"amount": {"max": 50}}}


@pytest.fixture(scope="module")
def site(new_site):
    return new_site(tools=TOOLS | ORDERS)


@pytest.mark.parametrize(
    ("call", "change"),
    [
        (refund(1, "9"), "add orders:order:9 to limits.0.scopes of its ancestor"),
        (refund(30), "set limits.0.total of its ancestor"),
        (refund(51), "remove limits.0.args.amount of its ancestor"),
    ],
)
def test_explain_names_the_entry_that_refused(site, kernel, issue, call, change):
    child = kernel.derive(issue(limits=[TASK]))
    assert kernel.decide(child, *refund(40)).allowed
    assert change in site.run("explain", kernel.decide(child, *call).decision_id).stdout


def test_suggest_keeps_the_runs_limits_and_drafts_those_of_its_task(site, kernel, issue):
    token = issue(limits=[TASK])
    for call in (GET, refund(20.5), refund(10, "124"), refund(4000)):
        kernel.decide(token, *call)
    suggest = ("remit", "suggest", "--run", kernel.verify(token).rids[0])
    assert json.loads(site.run(*suggest, "--json").stdout)["claims"]["limits"] == [TASK]
    drafted = site.run(*suggest, "--limits").stdout
    args = {"amount": {"max": 20.5}, "order_id": {"one_of": ["123", "124"]}}
    assert yaml.safe_load(drafted)["limits"][1:] == [
        {"tools": ["orders.refund"], "calls": 2, "total": 30.5, "args": args}
    ]
    (site.files / "task.yaml").write_text(drafted)
    again = site.run("remit", "issue", "--file", site.files / "task.yaml").stdout.strip()
    assert [kernel.decide(again, *call).allowed for call in (refund(20.5), refund(10, "124"), refund(0))] == [
        True,
        True,
        False,
    ]


def test_suggest_keeps_every_value_of_an_argument_that_only_began_like_the_amount(site, kernel, issue):
    token = issue()
    for order, amount in ((5, 5), (7, 7), (3, 100)):
        assert kernel.decide(token, *refund(amount, order)).allowed
    told = json.loads(site.run("remit", "suggest", "--run", kernel.verify(token).rids[0], "--limits", "--json").stdout)
    assert told["claims"]["limits"][0]["args"] == {"amount": {"max": 100}, "order_id": {"one_of": [5, 7, 3]}}
    assert told["covered"] == 3


def test_explain_takes_a_request_of_an_offline_child(site, issue, holder):
    child = holder.delegate(issue(holder=holder.public_key), limits=[TASK])
    tool, args = refund(51)
    (file := site.files / "request.json").write_text(json.dumps({"remit_token": child, "tool": tool, "args": args}))
    assert "argument_not_granted" in site.run("explain", file).stdout
