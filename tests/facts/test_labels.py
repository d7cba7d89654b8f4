"""Labels over a delegation tree, `no-exfiltration`, and the parts of a URL."""

import pytest

from tests.support.site import CLAIMS, MANAGER, TOOLS

PRIVATE = ("ledger.query", {"query": "select * from customers"})
PUBLIC = ("ledger.query", {"query": "select * from invoices"})
PAGE = ("http.get", {"url": "https://api.example/page"})
MAIL = ("mail.send", {})
RULES = """package kernos.policies.usage

deny contains {"reason": "one_mail"} if {
	input.call.tool == "mail.send"
	object.get(input.usage.tools, "mail.send", 0) > 0
}

deny contains {"reason": "admin"} if {
	input.call.tool == "http.get"
	input.call.http.method == "GET"
	input.call.http.path == "/admin"
	"a b" in input.call.http.query.q
}
"""


@pytest.fixture(scope="module", params=["sidecar", "wasm"])
def site(new_site, new_store, request):
    tools = TOOLS | {
        "http.get": TOOLS["http.get"] | {"labels": ["untrusted", "outbound"]},
        "mail.send": {"writes": False, "scopes": "none", "labels": ["Outbound"]},
    }
    settings = {"data_classes": {"pii": ["sql:table:customers"]}, "always": ["no-exfiltration"], "tools": tools}
    return new_site({"usage.rego": RULES}, store=new_store(), engine=request.param, **settings)


def tree(kernel, **more):
    scopes = ["sql:*", "mail:*", "http:host:api.example"]
    return kernel.issue(**CLAIMS | {"tools": ["*"], "scopes": scopes, "grants": ["pii"]} | more)


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ([PRIVATE, PAGE], "possible_exfiltration"),
        ([PAGE, PRIVATE], "possible_exfiltration"),
        ([PRIVATE, MAIL], "within_remit"),
        ([PUBLIC, PAGE], "within_remit"),
    ],
)
def test_a_call_out_is_held_once_the_tree_has_seen_both(kernel, before, reason):
    root = tree(kernel)
    assert all(kernel.decide(kernel.derive(root), *call).allowed for call in before)
    assert [kernel.decide(root, *call).reason for call in (MAIL, PAGE, PUBLIC)] == [reason, reason, "within_remit"]
    assert kernel.decide(tree(kernel), *MAIL).allowed


def test_the_manager_can_let_it_go(kernel):
    root = tree(kernel)
    assert all(kernel.decide(root, *call).allowed for call in (PRIVATE, PAGE))
    kernel.approve(kernel.decide(root, *MAIL).approval_id, actor=MANAGER, reason="checked")
    assert [kernel.decide(root, *MAIL).reason for _ in range(2)] == ["approved", "possible_exfiltration"]


def test_a_refused_call_leaves_no_label(kernel):
    root = tree(kernel, grants=[])
    assert [kernel.decide(root, *call).allowed for call in (PRIVATE, PAGE, MAIL)] == [False, True, True]


def test_calls_are_counted_by_tool(kernel):
    root = tree(kernel, policy_set=["usage"])
    assert [kernel.decide(kernel.derive(root), *call).allowed for call in (PAGE, MAIL, MAIL)] == [True, True, False]


@pytest.mark.parametrize("rest", ["admin?q=a+b", "/%61dmin?q=1&%71=a%20b", "x/../admin?q=a%20b#c"])
def test_a_url_is_read_as_a_server_would(kernel, rest):
    token = tree(kernel, policy_set=["usage"])
    assert kernel.decide(token, "http.get", {"url": "https://api.example/admin?q=c"}).allowed
    assert kernel.decide(token, "http.get", {"url": f"https://api.example/{rest}"}).reason == "admin"
