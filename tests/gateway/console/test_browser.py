"""The console in Chromium."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.engines import serving
from tests.support.service import Served
from tests.support.shop import FACTS, claims, shop

pytestmark = pytest.mark.slow


def follow(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


@pytest.mark.parametrize(
    ("button", "state", "reason"), [("Approve", "approved", "approved"), ("Reject", "rejected", "approval_rejected")]
)
def test_an_approver_reads_the_call_and_answers_it(service, visit, button, state, reason):
    request, id = service.hold(memo="rent for März")
    page = visit(f"  {service.user(None, 'finance_admin')} ")
    page.click(f"#{id} a")
    card = page.locator(f"article#{id}")
    card.wait_for()
    for fact in ("payments.issue", "rent for März", "9000", "payments:account:acme", "u-ana", "large_payment"):
        assert fact in card.inner_text()
    card.get_by_label("Comment").fill("checked the invoice")
    card.get_by_label("Comment").press("Enter")
    assert service.decide(**request)["verdict"] == "approval_required"
    with page.expect_navigation():
        card.get_by_role("button", name=button).click()
    assert page.locator("header .pill").inner_text() == state
    assert "checked the invoice" in card.inner_text()
    assert service.decide(**request)["reason"] == reason


def test_hostile_arguments_stay_text_and_hide_nothing(service, visit):
    markup = '</pre><script>document.title = "x"</script><img src=x onerror="alert(1)">{{ 7 * 7 }}'
    hidden = {"payee": "acme\u202egpj.exe\u200b\U000e0041\0\r", "<b>na\u2066me": "\nU+202E", "count": "5"}
    _, id = service.hold(memo=markup, nested={"a": ["\ufe0f"]}, **hidden)
    page = visit(service.user(None, "finance_admin"), f"/console/approvals/{id}")
    assert markup in page.locator("pre").all_text_contents()
    assert "\nU+202E" in page.locator("pre").all_text_contents()
    assert page.locator("main script, main img, dt b").count() == 0
    marks = {"U+202E", "U+200B", "U+E0041", "U+0000", "U+000D", "U+2066", "U+FE0F"}
    assert sorted(page.locator("mark").all_inner_texts()) == sorted(marks)
    assert not set("\u202e\u200b\u2066\ufe0f") & set(page.content())


FOUR_EYES = """package kernos.policies.two
require_approval contains {"reason": "four_eyes", "approver": {"role": "finance"}, "count": 2} if input.call.writes
require_approval contains {"reason": "confirm", "approver": {"requester": true}} if input.call.writes
"""


class TestFacts:
    MARKUP = "</pre><img src=x><script>alert(1)</script>"

    @pytest.fixture
    def service(self, new_site):
        note = {"before": ["orders.*"], "function": "crm:note"}
        site = shop(new_site, facts=FACTS | {"note": note}, always=["two"])
        (site.folder / "policies/two.rego").write_text(FOUR_EYES)
        (site.folder / "crm.py").write_text(f"def note(call, facts):\n    return {self.MARKUP!r} + ' word' * 500\n")
        with Served(site) as served:
            yield served

    def test_an_approver_reads_the_facts_as_text_and_sees_who_has_approved(self, service, visit):
        token = service.site.token(**claims("u-ana", autonomy="autonomous"))
        id = service.decide(token, tool="orders.refund", args={"order": 1, "amount": 5})["approval_id"]
        page = visit(service.user("<i>fay", "finance"), f"/console/approvals/{id}")
        page.get_by_label("Comment").fill("fine")
        follow(page, "Approve", "button")
        for words in (
            self.MARKUP,
            '"total": 0',
            "2 people with role finance",
            "1 of 2 so far: <i>fay",
            "the requester",
        ):
            assert words in page.inner_text("main")
        assert page.locator("main script, main img").count() == 0
        follow(page, "Read all")
        assert page.inner_text("pre") == self.MARKUP + " word" * 500


def test_all_of_an_8_mib_argument_can_be_read_and_it_buries_no_other(service, visit):
    long = "word " * 1_660_000 + "THE END"
    request, id = service.hold(a_long=long, z_short="to the other account")
    page = visit(service.user(None, "finance_admin"))
    with page.expect_navigation():
        page.click(f"#{id} a")
    assert "to the other account" in page.inner_text("main") and len(page.content()) < 20_000
    with page.expect_download() as saved:
        page.get_by_role("link", name="Download").click()
    assert json.loads(saved.value.path().read_text()) == request["args"]
    follow(page, "Read all 8,300,007 characters")
    follow(page, "Next")
    assert page.text_content("pre") == long[100_000:200_000]
    follow(page, "Last")
    assert page.text_content("pre") == "THE END"


class Neighbour(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.cookies.append(self.headers["cookie"])
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.page.encode())

    def log_message(self, *_):
        pass


def test_a_page_on_another_loopback_port_gets_no_cookie_and_cannot_post(service, visit):
    request, id = service.hold()
    page = visit(service.user(None, "finance_admin"), f"/console/approvals/{id}")
    form = page.locator(f"#{id} form")
    fields = {"csrf": form.locator("[name=csrf]").input_value(), "reason": "x", "answer": "approve"}
    inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Neighbour)) as other:
        other.cookies = []
        other.page = f'<form method="post" action="{service.url}{form.get_attribute("action")}">{inputs}<button>Go'
        page.goto(f"http://127.0.0.1:{other.server_port}/console/approvals")
        follow(page, "Go", "button")
    assert set(other.cookies) == {None}
    assert "Cross site" in page.content()
    assert service.decide(**request)["verdict"] == "approval_required"
