import re
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from kernos.config import load
from kernos.store import sessions, users
from kernos.store.database import PATIENCE
from tests.support.service import GATED, Served


@pytest.fixture(scope="module")
def service(new_site, new_store):
    with Served(new_site({"gated.rego": GATED}, store=new_store())) as served:
        yield served
        assert served.log == ""


class Visitor:
    def __init__(self, service, token):
        self.service, self.welcome = service, service.post("/console/sign-in", data={"token": token})
        self.base, self.cookies = self.welcome.headers["location"].rstrip("/"), self.welcome.cookies.get_dict()
        self.csrf = re.search(r'name="csrf" value="(\w+)"', self.get("/").text)[1]

    def get(self, path):
        return self.service.get(self.base + path, cookies=self.cookies)

    def post(self, path, **form):
        return self.service.post(self.base + path, data=form, cookies=self.cookies)


def asks_to_sign_in(response):
    return 'name="token"' in response.text


def test_pages_forbid_scripts_frames_and_caching(service):
    visitor = Visitor(service, service.user())
    assert all(flag in visitor.welcome.headers["set-cookie"] for flag in ("HttpOnly", "SameSite=lax"))
    for response in (service.get("/console"), visitor.get("/"), visitor.get("/runs")):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"
        assert "<script" not in response.text and "://" not in response.text


def test_a_remit_or_a_wrong_token_signs_nobody_in_and_is_not_echoed(service):
    for token in (service.site.token(), "kusr1.mistyped"):
        response = service.post("/console/sign-in", data={"token": token})
        assert (response.status_code, "set-cookie" in response.headers, token in response.text) == (401, False, False)


@pytest.mark.parametrize("destination", ["//other.example", "https://other.example", "/../../x", "/a\r\nb: c", "/\\x"])
def test_signing_in_never_leads_elsewhere(service, destination):
    response = service.post("/console/sign-in", data={"token": service.user(), "next": destination})
    assert re.fullmatch(r"/console/~\w+/", response.headers["location"])


def test_off_loopback_the_pages_keep_plain_addresses(service):
    named = {"host": "192.0.2.1"}
    welcome = service.post("/console/sign-in", data={"token": service.user("u-far")}, headers=named)
    cookie = {"cookie": welcome.headers["set-cookie"].partition(";")[0]}
    assert welcome.headers["location"] == "/console/"
    assert "u-far" in service.get("/console", headers=named | cookie).text


def test_an_answer_needs_this_sessions_csrf_token(service):
    token, (request, id) = service.user(None, "finance_admin"), service.hold()
    visitor, other = Visitor(service, token), Visitor(service, token)
    for csrf in (None, "", "é", other.csrf):
        assert visitor.post(f"/approvals/{id}/answer", csrf=csrf, answer="approve", reason="x").status_code == 403
    assert visitor.post(f"/approvals/{id}/answer", csrf=visitor.csrf, answer="approve", reason=" ").status_code == 400
    assert service.decide(**request)["verdict"] == "approval_required"


def test_a_session_ends_on_signing_out_on_removal_and_in_time(service):
    token = service.user("u-leaver")
    first, second = Visitor(service, token), Visitor(service, token)
    assert asks_to_sign_in(service.get("/console", cookies=first.cookies))
    assert service.get("/v1/approvals", cookies=first.cookies).status_code == 401
    first.post("/sign-out", csrf=first.csrf)
    assert (asks_to_sign_in(first.get("/")), asks_to_sign_in(second.get("/"))) == (True, False)
    with service.store() as database:
        secret = f"{second.base} {second.cookies['kernos_session']}"
        assert [bool(sessions.person_in(database.read, secret, time.time() + h * 3600)) for h in (7, 9)] == [
            True,
            False,
        ]
        users.remove(database, "u-leaver", "test")
    service.user("u-leaver")
    assert asks_to_sign_in(second.get("/"))


def test_only_an_operator_stops_a_remit(service):
    token, visitor = service.site.token(rid="rem_going"), Visitor(service, service.user())
    service.decide(token)
    assert visitor.post("/remit/stop?id=rem_going", csrf=visitor.csrf).status_code == 403
    assert service.decide(token)["verdict"] == "allow"


def test_unsent_comments_are_sealed_and_cannot_fill_the_store(service):
    with service.store() as database:
        for n in range(sessions.MAX_DRAFTS + 3):
            sessions.keep_draft(database, "browser", f"/{n}", "pin 4711", 2e9 + n)
        kept = database.read("SELECT * FROM drafts")
        assert len(kept) == sessions.MAX_DRAFTS and "pin 4711" not in str(kept)
        asked = [("browser", "/9", 2e9), ("other", "/9", 2e9), ("browser", "/0", 2e9), ("browser", "/9", 3e9)]
        assert [sessions.draft(database.read, *each) for each in asked] == ["pin 4711", "", "", ""]


def test_one_person_cannot_fill_the_store_with_sessions(service):
    token = service.user("u-eager")
    for _ in range(sessions.MAX_SESSIONS + 3):
        service.post("/console/sign-in", data={"token": token})
    with service.store() as database:
        assert database.read("SELECT count(*) FROM sessions WHERE person = 'u-eager'") == [(sessions.MAX_SESSIONS,)]


def test_a_person_sees_neither_others_requests_nor_the_ledger(service):
    request, id = service.hold(memo="confidential")
    event, visitor = service.decide(**request)["decision_id"], Visitor(service, service.user(None, "intern"))
    assert id not in visitor.get("/").text
    closed = [f"/approvals/{id}{end}" for end in ("", "/value?index=2", "/arguments")]
    for path in (*closed, "/runs", "/run?id=kernos:system", f"/events/{event}", "/refusals", "/remit?id=x"):
        response = visitor.get(path)
        assert (response.status_code, "confidential" in response.text) == (403, False)


def test_odd_addresses_and_foreign_remits_break_no_page(service):
    visitor, (_, id) = Visitor(service, service.user(None, operator=True)), service.hold()
    service.decide(
        service.site.token(run="orphan", parent="rem_elsewhere", tools=[], spend={"calls": 0}), run_id="orphan"
    )
    service.decide("no token")
    assert "rem_elsewhere" in visitor.get("/run?id=orphan").text
    fine = ["/?after=%00", "/runs", "/refusals?reason=%00&window=x", "/refusals", "/run?id=orphan&after=99"]
    fine += ["/run?id=kernos:system&after=²", "/run?id=kernos:unverified"]
    fine += [
        "/runs?q=%00&after=%00&at=1",
        "/runs?q=%25'",
        "/run?id=orphan&kind=%00&before=0",
        "/refusals?slot=1&runs=7",
    ]
    absent = [
        "/remit?id=%00",
        "/remit",
        "/run?id=%00",
        "/run",
        "/events/%00",
        "/approvals/%00",
        f"/approvals/{id}/value?index=99",
    ]
    assert [visitor.get(path).status_code for path in fine + absent] == [200] * len(fine) + [404] * len(absent)


@contextmanager
def stalled_writer(store):
    is_file = isinstance(store, Path)
    with closing(sqlite3.connect(store) if is_file else psycopg.connect(store)) as connection:
        connection.execute("BEGIN IMMEDIATE" if is_file else "LOCK events IN ROW EXCLUSIVE MODE")
        yield


def test_pages_that_cannot_catch_up_say_so_without_a_long_wait(service):
    operator, notice = Visitor(service, service.user(operator=True)), "newest events may be missing"
    event = service.decide(service.site.token(tools=["other.*"]), run_id="newest")["decision_id"]
    pages = {"/runs": "<code>newest</code>", "/run?id=newest": event, "/refusals": "tool_not_in_remit"}
    with stalled_writer(load(service.site.config).store_location()):
        for page in map(operator.get, pages):
            assert notice in page.text and page.elapsed.total_seconds() < PATIENCE
        assert notice not in (whole := operator.get(f"/events/{event}")).text and whole.ok
    for path, newest in pages.items():
        assert notice not in (text := operator.get(path).text) and newest in text
