"""An operator's jobs, in Chromium."""

import time

import pytest

from kernos.gateway.console.runs import EVENTS_A_PAGE, RUNS_A_PAGE, SEARCHED_FIRST
from kernos.store.database import Change, NewEvent
from tests.support.engines import eventually

pytestmark = pytest.mark.slow

RUN = "pay a/b?c#<i>"
SCOPES = ["http:host:api.example", "payments:account:*", *(f"sql:table:table_number_{n}" for n in range(30))]


def follow(page, name, role="link", **options):
    with page.expect_navigation():
        page.get_by_role(role, name=name, **options).first.click()


def record(service, runs, kind="tool.allowed", reason="", ago=0):
    change, at = Change("test", durable=False), int((time.time() - ago) * 1e6)
    change.events = [NewEvent(run, at + n, kind, reason, "", f'{{"detail":"no. {n}"}}') for n, run in enumerate(runs)]
    with service.store() as database:
        database.commit(change)


def derive(service, parent, **claims):
    return service.post("/v1/remits/derive", {"remit_token": parent, **claims}).json()


@pytest.fixture(scope="module")
def operator(service):
    return service.user("u-olga", operator=True)


@pytest.fixture(scope="module")
def child(service):
    """It pays in a sub-run of RUN, and has a sibling in another."""
    root = service.site.token(run=RUN, spend={"calls": 4}, scopes=SCOPES)
    child = derive(service, root, run="sub-run", scopes=["payments:account:acme"], spend={"calls": 1})
    derive(service, root, run="sibling")
    service.decide(root, run_id=RUN)
    payment = {"tool": "payments.issue", "args": {"account": "acme", "amount": 1234.5}}
    allow = service.decide(child["remit_token"], run_id="sub-run", **payment)
    assert service.post("/v1/capabilities/consume", {"capability": allow["capability"], **payment}).ok
    assert service.decide(child["remit_token"], run_id="sub-run", **payment)["reason"] == "budget_exceeded"
    return child


def kinds(page):
    return page.locator(".timeline .pill").all_inner_texts()


def test_a_timeline_takes_in_sub_runs_shows_each_call_and_filters_by_kind(visit, operator, child):
    page = visit(operator, "/console/runs?q=PAY+A")
    follow(page, RUN)
    assert kinds(page) == [*["remit.derived"] * 2, *["tool.allowed"] * 2, "effect.intended", "tool.refused"]
    follow(page, "effect.intended")
    for fact in ("payments.issue", "1,234.50", "payments:account:acme", child["rid"], "sub-run"):
        assert fact in page.locator(".timeline > li").inner_text()
    follow(page, "All", exact=True)
    follow(page, "This run alone")
    assert kinds(page) == ["tool.allowed"]
    with page.expect_navigation():
        page.locator(".timeline .when").click()
    assert "https://api.example/report" in page.inner_text("pre")
    page.go_back()
    follow(page, "sub-run", exact=True)
    assert kinds(page) == ["remit.derived", "tool.allowed", "effect.intended", "tool.refused"]


def test_the_tree_shows_what_was_paid_and_every_scope(visit, operator, child):
    page = visit(operator, "/console/run?id=sub-run")
    root = page.locator(".tree > li > .remit")
    root.get_by_text("32 scopes").click()
    assert all(fact in root.inner_text() for fact in ("2 of 4 calls", "1,234.50", "payment.issue", *SCOPES))
    assert "1 of 1 calls" in page.locator(".tree ul .remit", has_text=child["rid"]).inner_text()


def test_an_operator_stops_a_remit_from_its_run_and_the_run_says_who_did(service, visit, operator):
    root = service.site.token(run="runaway")
    stopped = derive(service, root)
    below = derive(service, stopped["remit_token"])
    page = visit(operator, "/console/run?id=runaway")
    colleague = visit(service.user(operator=True), f"/console/remit?id={stopped['rid']}")
    follow(page, f"Stop {stopped['rid']}")
    page.get_by_label("Reason").fill(reason := "<b>it loops; token: reported by phone")
    follow(page, "Stop this remit", "button")
    follow(colleague, "Stop this remit", "button")
    assert "Stopped by u-olga" in colleague.inner_text("main")
    tokens = (root, stopped["remit_token"], below["remit_token"])
    assert [service.decide(token, run_id="runaway")["verdict"] for token in tokens] == ["allow", "deny", "deny"]
    follow(page, "runaway")
    assert all(words in page.inner_text(".tree") for words in ("by u-olga", reason, "revoked with its parent"))
    assert kinds(page).count("remit.revoked") == 1


def test_the_tree_says_each_limit_in_words_with_what_is_used_of_it(service, visit, operator):
    bounds = {"amount": {"max": 4000}, "account": {"one_of": ["acme"]}}
    limits = [{"tools": ["payments.issue"], "calls": 3, "total": 10_000, "args": bounds}]
    token = derive(service, service.site.token(run="limited", limits=limits))["remit_token"]
    service.decide(token, run_id="limited", tool="payments.issue", args={"account": "acme", "amount": 1234.5})
    page = visit(operator, "/console/run?id=limited")
    said = page.inner_text(".tree > li > .remit .limit")
    assert all(part in said for part in ("1 of 3 calls", "1,234.50 of 10,000", "amount max 4,000", 'one of ["acme"]'))
    assert "1 inherited limit" in page.inner_text(".tree ul")


def test_an_expired_remit_can_be_stopped_since_it_could_be_renewed(service, visit, operator):
    issued = service.post("/v1/remits", {"tools": ["http.get"], "run": "lapsed", "ttl": "1s"}, operator).json()
    page = visit(operator, "/console/run?id=lapsed")
    eventually(lambda: page.reload() and "expired" in page.inner_text(".tree"))
    follow(page, f"Stop {issued['rid']}")
    follow(page, "Stop this remit", "button")
    renewal = service.post("/v1/remits/reissue", {"remit_token": issued["remit_token"]}, operator)
    assert renewal.json()["reason"] == "remit_revoked"


def test_a_bar_leads_to_its_runs_with_counts_over_time(service, visit, operator):
    record(service, ["noisy"] * 250, "tool.refused", "frozen", ago=3 * 3600)
    record(service, ["later"] * 21, "tool.refused", "frozen")
    page = visit(operator, "/console/refusals")
    follow(page, "frozen 271")
    assert [row.split() for row in page.locator(".refused li").all_inner_texts()] == [["noisy", "250"], ["later", "21"]]
    tall, short = (bar.bounding_box()["height"] for bar in page.locator(".columns rect").all())
    assert tall / short == pytest.approx(250 / 21, rel=0.1)
    with page.expect_navigation():
        page.locator(".columns a").first.click()
    assert page.inner_text(".refused").split() == ["noisy", "250"]
    follow(page, "noisy")
    assert kinds(page) == ["tool.refused"] * EVENTS_A_PAGE and "no. 249" in page.inner_text(".timeline")
    follow(page, "Earlier")
    assert page.locator(".timeline .detail").last.inner_text() == f"no. {249 - EVENTS_A_PAGE}"
    follow(page, "First")
    follow(page, "Later", exact=True)
    assert page.locator(".timeline .detail").first.inner_text() == f"no. {EVENTS_A_PAGE}"


def test_runs_are_paged_and_searched_however_old(service, visit, operator, child):
    record(service, ["Invoice-77"], ago=9 * 86400)
    record(service, [f"batch-{n}" for n in range(SEARCHED_FIRST)], ago=86400)
    page = visit(operator, "/console/runs")

    def search(text):
        page.get_by_label("Search").fill(text)
        follow(page, "Search", "button")
        return page.locator(".runs .name").all_inner_texts()

    newest_first = [f"batch-{n}" for n in reversed(range(SEARCHED_FIRST))]
    assert search("atch-") == newest_first[:RUNS_A_PAGE]
    follow(page, "Older")
    assert page.locator(".runs .name").all_inner_texts() == newest_first[RUNS_A_PAGE : 2 * RUNS_A_PAGE]
    assert (search("invoice"), search("ice-77")) == (["Invoice-77"], [])
    follow(page, "Search older runs")
    assert page.inner_text(".runs .name") == "Invoice-77"
    search(child["rid"])
    follow(page, child["rid"])
    assert "sub-run" in page.inner_text(".chosen")


def test_every_page_fits_a_phone(service, visit, operator, child):
    record(service, [long := "x" * 256], "tool.refused", "r" * 100)
    page = visit(operator)
    base = page.url
    page.set_viewport_size({"width": 360, "height": 740})
    refusals = f"refusals?reason={'r' * 100}"
    for address in ("runs", "run?id=sub-run", f"run?id={long}", f"remit?id={child['rid']}", refusals):
        assert page.goto(base + address).ok
        past_the_edge = (
            "all => all.filter(each => each.getBoundingClientRect().right > 360).map(each => each.outerHTML)"
        )
        assert page.locator("main *").evaluate_all(past_the_edge) == []
