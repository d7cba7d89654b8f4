"""Signing in and out, in Chromium."""

from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from kernos.config.service import OpenIdConnect
from kernos.errors import Refused
from kernos.gateway.console.oidc import Attempt, RelyingParty
from kernos.store import users
from kernos.store.database import Change
from tests.support.engines import free_port
from tests.support.identity import identity_provider, tls_proxy
from tests.support.service import GATED, Served

pytestmark = pytest.mark.slow

COMMENT = 'می\u200cشود <b>"checked"</b> ' + "é" * 4000
SECRET = "a secret: with + and %41"
PEOPLE = {
    "fay": {"email": "fay@corp.example", "email_verified": True, "groups": ["finance_admin", "platform"]},
    "leaver": {"email": "leaver@corp.example", "groups": []},
    "unverified": {"email": "fay@corp.example", "email_verified": False},
}


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def is_signed_in(page):
    return page.get_by_role("button", name="Sign out").count() == 1


def let_sessions_run_out(service, person="%"):
    change = Change("test")
    change.write("UPDATE sessions SET expires_at = 0 WHERE person LIKE ?", person)
    with service.store() as database:
        database.commit(change)


def sign_in(page, token):
    page.fill("#token", token)
    press(page, "Sign in")


def test_signing_out_ends_every_sign_in_of_the_browser_and_no_other(service, visit, browser):
    token, (request, id) = service.user(None, "finance_admin"), service.hold()
    page, left_open = visit(token), visit(service.user(None, "finance_admin"), f"/console/approvals/{id}")
    with browser.new_context() as other_browser:
        (elsewhere := other_browser.new_page()).goto(service.url)
        sign_in(elsewhere, token)
        page.goto(f"{service.url}/console/approvals/{id}")
        sign_in(page, token)
        press(page, "Sign out")
        for _ in range(3):
            page.go_back()
            assert not is_signed_in(page)
        left_open.get_by_label("Comment").fill("from a tab that was left open")
        press(left_open, "Approve")
        assert service.decide(**request)["verdict"] == "approval_required"
        elsewhere.reload()
        assert is_signed_in(elsewhere)


def test_signing_out_works_from_a_page_whose_own_sign_in_has_ended(service, visit):
    live, ended = visit(service.user()), visit(service.user("u-lapsed"))
    let_sessions_run_out(service, "u-lapsed")
    press(ended, "Sign out")
    live.reload()
    assert not is_signed_in(live)


def test_a_comment_outlives_the_sign_in_and_nothing_is_answered_unasked(service, visit):
    token, (request, id) = service.user(None, "finance_admin"), service.hold()
    page = visit(token, f"/console/approvals/{id}")
    page.get_by_label("Comment").fill(COMMENT)
    let_sessions_run_out(service)
    press(page, "Approve")
    sign_in(page, "kusr1.mistyped")
    sign_in(page, token)
    assert page.get_by_label("Comment").input_value() == COMMENT
    assert service.decide(**request)["verdict"] == "approval_required"
    press(page, "Approve")
    assert service.get(f"/v1/approvals/{id}", token).json()["replies"][0]["reason"] == COMMENT


@pytest.fixture(scope="module")
def deployed(new_site, postgres, tmp_path_factory):
    """Two replicas on PostgreSQL, behind nginx."""
    url = f"https://console.test:{(port := free_port())}"
    client = {"client_id": "kernos", "client_secret": SECRET, "redirect_uris": [f"{url}/console/sign-in/callback"]}
    public = {"client_id": "public", "token_endpoint_auth_method": "none", "redirect_uris": client["redirect_uris"]}
    with ExitStack() as stack:
        issuer = stack.enter_context(identity_provider([client, public], PEOPLE))
        oidc = {"issuer": issuer, "client_id": "kernos", "client_secret": SECRET}
        oidc |= {"id_claim": "email", "roles_claim": "groups", "operator_role": "platform"}
        site = new_site({"gated.rego": GATED}, store=postgres.new_database(), service={"url": url, "oidc": oidc})
        replicas = [stack.enter_context(Served(site)) for _ in range(2)]
        ports = [replica.port for replica in replicas]
        log = stack.enter_context(tls_proxy(tmp_path_factory.mktemp("nginx"), "console.test", port, ports))
        yield SimpleNamespace(url=url, service=replicas[0], log=log, oidc=oidc)
        assert [replica.log for replica in replicas] == ["", ""]


@pytest.fixture
def page(browser):
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


def log_in(page, login):
    press(page, "Continue with your identity provider", "link")
    page.fill("[name=login]", login)
    press(page, "Log in")


def test_a_link_leads_through_the_provider_to_its_request_on_either_replica(deployed, page):
    request, id = deployed.service.hold()
    page.goto(link := f"{deployed.url}/console/approvals/{id}")
    log_in(page, "fay")
    assert page.url == link and page.get_by_role("link", name="Runs").count() == 1
    cookies = page.context.cookies(f"{deployed.url}/console/sign-in/callback")
    assert {cookie["name"] for cookie in cookies} == {"kernos_session", "kernos_browser"}
    assert all(cookie["secure"] and cookie["httpOnly"] for cookie in cookies)
    with deployed.service.store() as database:
        assert database.read("SELECT round(expires_at - opened_at) FROM sessions") == [(8 * 3600,)]

    page.get_by_label("Comment").fill(COMMENT)
    let_sessions_run_out(deployed.service)
    press(page, "Approve")
    press(page, "Continue with your identity provider", "link")
    press(page, "Approve")
    reply = deployed.service.get(f"/v1/approvals/{id}", deployed.service.user(operator=True)).json()["replies"][0]
    assert (reply["actor"], reply["reason"]) == ("fay@corp.example", COMMENT)
    assert reply["via"] == f"oidc:{deployed.oidc['issuer']}"
    assert deployed.service.decide(**request)["reason"] == "approved"
    # The provider is left by one replica and returned from to the other.
    steps = [replica for replica, path in deployed.log() if path.startswith("/console/sign-in/")]
    assert steps[-1] != steps[-2]

    press(page, "Sign out")
    press(page, "Continue with your identity provider", "link")
    assert page.locator("[name=login]").count() == 1


def test_a_comment_outlives_a_new_sign_in_in_another_tab(deployed, page):
    page.goto(f"{deployed.url}/console/approvals/{deployed.service.hold()[1]}")
    log_in(page, "fay")
    page.get_by_label("Comment").fill("half a thought")
    page.context.new_page().goto(f"{deployed.url}/console/sign-in/provider")
    press(page, "Reject")
    press(page, "Back to the form", "link")
    assert page.get_by_label("Comment").input_value() == "half a thought"


@pytest.mark.parametrize(("login", "cause"), [("stranger", "access_denied"), ("unverified", "not verified")])
def test_whom_the_provider_does_not_vouch_for_is_told_why(deployed, page, login, cause):
    page.goto(deployed.url)
    log_in(page, login)
    assert cause in page.get_by_role("alert").inner_text() and not is_signed_in(page)


def test_a_removed_person_cannot_come_back_through_the_provider(deployed, page):
    page.goto(deployed.url)
    log_in(page, "leaver")
    with deployed.service.store() as database:
        users.remove(database, "leaver@corp.example", "test")
    page.reload()
    press(page, "Continue with your identity provider", "link")
    assert "removed" in page.get_by_role("alert").inner_text()


def test_an_answer_counts_only_for_the_attempt_and_the_client_that_asked(deployed, page):
    mine = Attempt("mine", f"{deployed.url}/console/sign-in/callback")

    def party(**changes):
        return RelyingParty(OpenIdConnect(**deployed.oidc | changes), None)

    def answer(address):
        page.goto(address)
        if page.locator("[name=login]").count():
            page.fill("[name=login]", "fay")
            press(page, "Log in")
        assert "began in another browser" in page.get_by_role("alert").inner_text()
        return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}

    address = party().address_for(mine, afresh=False)
    for asker, attempt, asked, cause in (
        (party(), mine._replace(secret="other"), address, "invalid_grant"),
        (party(), mine, address.replace(mine.derived("nonce"), "other"), "not made for this sign-in"),
        (party(client_secret="wrong"), mine, address, "check service.oidc.client_id and client_secret"),
    ):
        with pytest.raises(Refused, match=cause):
            asker.identify(attempt, answer(asked))
    public = party(client_id="public", client_secret=None, issuer=deployed.oidc["issuer"] + "/")
    assert public.identify(mine, answer(public.address_for(mine, afresh=False))).operator
    with pytest.raises(Refused, match="identity_unavailable"):
        party(issuer=deployed.oidc["issuer"] + "/no-such-realm").address_for(mine, afresh=False)
