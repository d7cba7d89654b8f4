import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernos import Refused
from tests.support.site import CLAIMS

NOW = ("clock.now", {})
SEARCH = ("model.search", {})


def test_a_ceiling_is_shared_by_the_whole_tree(kernel):
    root = kernel.issue(**CLAIMS, spend={"calls": 3})
    children = [kernel.derive(kernel.derive(root)) for _ in range(4)]
    assert [kernel.decide(child, *NOW).reason for child in children] == ["within_remit"] * 3 + ["budget_exceeded"]
    assert (kernel.usage(root).calls, kernel.usage(children[0]).calls) == (3, 1)
    assert kernel.decide(root, *NOW).reason == "budget_exceeded"


def test_money_is_summed_exactly(kernel):
    token = kernel.issue(**CLAIMS, spend={"usd": 0.3})
    assert [kernel.decide(token, *SEARCH).allowed for _ in range(4)] == [True, True, True, False]
    assert (kernel.usage(token).usd, kernel.usage(token).tokens) == (Decimal("0.3"), 30)


def test_a_cost_that_would_pass_a_ceiling_is_refused(kernel):
    token = kernel.issue(**CLAIMS, spend={"tokens": 15})
    assert [kernel.decide(token, *call).allowed for call in (SEARCH, SEARCH, NOW)] == [True, False, True]


def test_reported_usage_counts_against_every_ancestor(kernel):
    root = kernel.issue(**CLAIMS, spend={"usd": 1})
    assert kernel.decide(root, *NOW).allowed
    for _ in range(10):
        kernel.charge(kernel.derive(root, spend={"usd": 0.5}), tokens=7, usd=0.1)
    assert (kernel.usage(root).usd, kernel.usage(root).tokens) == (1, 70)
    assert kernel.decide(root, *NOW).reason == "budget_exceeded"


@pytest.mark.parametrize("charge", [{"usd": -1}, {"tokens": -1}, {"usd": float("nan")}, {"tokens": 1.5}, {"usd": True}])
def test_a_charge_never_gives_anything_back(site, kernel, charge):
    with pytest.raises(Refused, match="request_invalid"):
        kernel.charge(site.token(), **charge)


def test_refusals_and_dry_runs_cost_nothing(kernel):
    token = kernel.issue(**CLAIMS, spend={"calls": 1})
    dry = kernel.decide(token, *NOW, dry_run=True)
    assert (dry.allowed, dry.capability, kernel.decide(token, "mail.send", {}).allowed) == (True, None, False)
    assert kernel.decide(token, *NOW).allowed


def test_siblings_cannot_split_a_large_payment(kernel):
    root = kernel.issue(**CLAIMS, policy_set=["finance-default"])
    payments = [{"account": "ops", "amount": amount} for amount in (4999.7, 0.2, 0.1)]
    reasons = [kernel.decide(kernel.derive(root), "payments.issue", payment).reason for payment in payments]
    assert reasons == ["within_remit", "within_remit", "large_payment"]


def test_revoking_stops_descendants_on_every_replica(site, kernel):
    root = kernel.issue(**CLAIMS)
    child, sibling = kernel.derive(root), kernel.derive(root)
    grandchild = kernel.derive(child)
    capability = kernel.decide(grandchild, *NOW).capability
    with site.kernel() as replica:
        assert replica.revoke(kernel.verify(child).claims.rid)
    assert kernel.decide(grandchild, *NOW).reason == "remit_revoked"
    for act in (lambda: kernel.consume(capability, *NOW), lambda: kernel.derive(child), lambda: kernel.offer(child)):
        with pytest.raises(Refused, match="remit_revoked"):
            act()
    assert kernel.decide(sibling, *NOW).allowed


def test_a_remit_issued_elsewhere_can_be_revoked_before_it_is_seen(site, kernel):
    assert kernel.revoke("rem_elsewhere") is False
    assert kernel.decide(site.token(parent="rem_elsewhere"), *NOW).reason == "remit_revoked"


def test_a_sub_run_is_new_or_in_the_same_tree(kernel):
    ours, _ = kernel.issue(**CLAIMS, run="run_ours"), kernel.issue(**CLAIMS, run="run_theirs")
    for _ in range(2):
        assert kernel.verify(kernel.derive(ours, run="run_ours_a")).claims.run == "run_ours_a"
    for run in ("run_theirs", "kernos:system"):
        with pytest.raises(Refused) as caught:
            kernel.derive(ours, run=run)
        assert (caught.value.reason, caught.value.field) == ("remit_widens", "run")


@pytest.mark.parametrize(
    "claims", [{"ancestors": []}, {"rid": "x"}, {"tool": ["a.b"]}, {"spend": {"usd": float("nan")}}, {"tools": "a.b"}]
)
def test_a_child_cannot_choose_its_place_or_blur_its_claims(site, kernel, claims):
    with pytest.raises(Refused, match="request_invalid"):
        kernel.derive(site.token(), **claims)


def some(*values):
    return st.lists(st.sampled_from(values), max_size=4, unique=True)


HOSTS = ["*", "a.example", "a.example*", "*.a.example", "x.a.example", "x.a.example*", "a.example:8443", "*.example"]
PATHS = ["/*", "/k/a", "/k/a*", "/k/a/*", "/k/ab", "/k/a/b/*", "*"]
SCOPES = [*(f"http:host:{host}" for host in HOSTS), *(f"fs:path:{path}" for path in PATHS), "sql:*", "sql:table:in*"]
CLAIM_VALUES = {
    "tools": some("http.get", "http.*", "fs.*", "fs.read", "ledger.*", "ledger.query"),
    "scopes": some(*SCOPES),
    "autonomy": st.sampled_from(["observe", "propose", "supervised", "autonomous"]),
    "policy_set": some("rules", "supervised-writes"),
    "spend": st.fixed_dictionaries({}, optional={"calls": st.integers(0, 1)}),
}
URLS = [f"https://{host}{port}/" for host in ("a.example", "x.a.example", "a.examples") for port in ("", ":8443")]
FILES = ["/k/a", "/k/a/f", "/k/ab/f", "/k/a/b/f"]
CALLS = [
    *(("http.get", {"url": url}) for url in URLS),
    *((tool, {"path": path}) for tool in ("fs.read", "fs.write", "fs.walk") for path in FILES),
    ("ledger.query", {"query": "select 1 from invoices"}),
    ("ledger.execute", {"query": "delete from invoices"}),
]


@settings(max_examples=120)
@given(st.fixed_dictionaries(CLAIM_VALUES), st.lists(st.sampled_from(list(CLAIM_VALUES)), min_size=1), st.data())
def test_a_derived_remit_never_allows_what_its_parent_refuses(site, kernel, claims, names, data):
    parent = child = site.token(**claims | {"tools": ["http.get", "fs.*", *claims["tools"]]})
    for name in names[:5]:
        wanted = data.draw(CLAIM_VALUES[name])
        try:
            child = kernel.derive(child, **{name: wanted[:1] if name == "scopes" else wanted})
        except Refused as refusal:
            assert (refusal.reason, refusal.field.partition(".")[0]) == ("remit_widens", name)
    rank = ["deny", "approval_required", "allow"].index
    for call in CALLS if child != parent else ():
        if verdict := rank(kernel.decide(child, *call, dry_run=True).verdict):
            assert verdict <= rank(kernel.decide(parent, *call, dry_run=True).verdict), call


@settings(max_examples=40)
@given(some(*SCOPES, "fs:path:/k/a/", "http:host:*.a.example*", "http:host:*.a.example:8443", "http:*"))
def test_a_long_remit_decides_as_its_relevant_patterns_do(site, kernel, patterns):
    padding = [f"http:host:*.h{n}.example" if n % 2 else f"fs:path:/srv/{n}/*" for n in range(40)]
    short, long = site.token(scopes=patterns), site.token(scopes=[*padding, *patterns])
    for call in CALLS:
        assert kernel.decide(long, *call).reason == kernel.decide(short, *call).reason, call


@pytest.mark.parametrize(
    "claims", [{"tools": ["caf\udce9"]}, {"requested_by": {"x": json.loads("[" * 220 + "]" * 220)}}]
)
def test_nothing_is_issued_that_could_not_be_verified(kernel, claims):
    with pytest.raises(Refused, match="request_invalid"):
        kernel.issue(**claims)


def test_claims_from_a_file_are_read_as_meant_or_refused(kernel):
    parent = kernel.issue(autonomy="Supervised")
    assert kernel.verify(parent).claims.autonomy == "supervised"
    with pytest.raises(Refused, match="unknown key"):
        kernel.derive(parent, spend={"usd": 2, "50": None})  # YAML's reading of {usd: 2,50}


def test_a_revocation_takes_any_reason_but_no_secret_for_a_rid(site, kernel):
    assert kernel.revoke(site.token(), reason=None)
    assert kernel.revoke(site.token(), reason="caf\udce9")
    with pytest.raises(Refused, match="capability"):
        kernel.revoke(kernel.decide(site.token(), "clock.now", {}).capability)


def test_no_remit_is_issued_for_a_run_of_kernos_own(kernel):
    with pytest.raises(Refused, match="request_invalid"):
        kernel.issue(run="kernos:system")
