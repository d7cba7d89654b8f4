"""An approver's jobs, in Chromium."""

# ruff: noqa: RUF001 - the texts are Arabic and Persian on purpose

import uuid

import pytest

from tests.support.service import GATED, Served
from tests.support.site import TOOLS

pytestmark = pytest.mark.slow

DESK = """package kernos.policies.desk
require_approval contains {"reason": "review", "approver": {"role": role}, "sla": sla} if {
	input.call.writes
	sla := object.get(input.call.args, "due", "24h")
	role := object.get(input.remit, ["requested_by", "role"], "admin")
}
"""
PHONE = {"width": 390, "height": 760}
DRAWN_AT = """(element, words) => words.map(word => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = document.createRange();
    while (texts.nextNode() && !texts.currentNode.data.includes(word));
    range.setStart(texts.currentNode, texts.currentNode.data.indexOf(word));
    range.setEnd(texts.currentNode, range.startOffset + word.length);
    return range.getBoundingClientRect().left;
})"""


@pytest.fixture(scope="module")
def service(new_site):
    tools = TOOLS | {
        "fs.write": {"run": "fs.write"},
        "payments.issue": TOOLS["payments.issue"] | {"currency": "currency"},
    }
    with Served(new_site({"gated.rego": GATED, "desk.rego": DESK}, tools=tools)) as served:
        yield served
        assert served.log == ""


class Desk:
    """Requests that wait for a role of their own, and two people who have it."""

    def __init__(self, service):
        self.service, self.role = service, f"desk-{uuid.uuid4().hex[:6]}"
        self.fay_id, self.bob_id = f"fay@{self.role}", f"bob@{self.role}"
        self.fay, self.bob = service.user(self.fay_id, self.role), service.user(self.bob_id, self.role)

    def token(self, **claims):
        asking = {"requested_by": {"id": "u-ana", "role": self.role}, "policy_set": ["desk"]}
        return self.service.site.token(scopes=["payments:*", "fs:*", "sql:*"], **asking | claims)

    def hold(self, tool, args, token=None):
        return self.service.decide(token or self.token(), tool=tool, args=args)["approval_id"]

    def pay(self, token=None, **args):
        return self.hold("payments.issue", {"account": self.role, "amount": 9000, "currency": "USD"} | args, token)


@pytest.fixture
def desk(service):
    return Desk(service)


def follow(page, name, role="link"):
    with page.expect_navigation() as arrival:
        page.get_by_role(role, name=name).first.click()
    return arrival.value


def answer(page, button, comment):
    page.get_by_label("Comment").fill(comment)
    return follow(page, button, "button")


def listed(page):
    return page.locator(".requests li").evaluate_all("rows => rows.map(row => row.id)")


def test_values_are_drawn_in_the_order_that_they_have(desk, visit):
    in_order = {
        "INSERT INTO t VALUES ('אבי', 'דנה', 5, 9000)": ["אבי", "דנה", "5", "9000"],
        '{"دافع": "علي", "مبلغ": 7}': ["دافع", "علي", "مبلغ", "7"],
        "אבי,דנה,5,9000": ["אבי", "דנה", "5", "9000"],
        "pay ٥ ٩٠٠٠": ["٥", "٩٠٠٠"],
    }
    id = desk.pay(**{f"text{n}": text for n, text in enumerate(in_order)}, nested={"دافع": 12}, name="אבי כהן")
    page = visit(desk.fay, f"/console/approvals/{id}")
    # The words of one name still read from the right.
    for text, words in (in_order | {'"دافع": 12': ["دافع", "12"], "אבי כהן": ["כהן", "אבי"]}).items():
        places = page.locator("pre", has_text=text).evaluate(DRAWN_AT, words)
        assert places == sorted(places), text


def test_an_event_draws_values_in_their_order_too(desk, visit):
    words = ["אבי", "דנה", "٥", "٩٠٠٠"]
    held = desk.service.decide(desk.token(), tool="payments.issue", args={"account": ",".join(words), "amount": 1})
    page = visit(desk.service.user(operator=True), f"/console/events/{held['decision_id']}")
    for part in ("pre", ".timeline .what"):
        places = page.locator(part).evaluate(DRAWN_AT, words)
        assert places == sorted(places), part


def test_her_answers_are_listed_latest_first(desk, visit):
    ids = [desk.pay(amount=amount) for amount in (1234567.5, 20, 30)]
    page = visit(desk.fay)
    for id, button in ((ids[0], "Approve"), (ids[1], "Reject")):
        page.click(f"#{id} a")
        answer(page, button, f"{button} it")
        assert "Needs" not in page.inner_text("main")
        follow(page, "All that is waiting")
    desk.service.post(f"/v1/approvals/{ids[2]}/approve", {"reason": "ok"}, desk.bob)
    follow(page, "History")
    assert listed(page) == [ids[1], ids[0]]
    assert all(words in page.inner_text(f"#{ids[0]}") for words in ("1,234,567.50 USD", "you approved", "Approve it"))
    page.get_by_label("Search").fill("1,234,567.50")
    follow(page, "Search", "button")
    assert listed(page) == [ids[0]]


def test_a_repeated_payment_says_so_and_shows_the_trees_total(service, desk, visit):
    token, args = desk.token(), {"account": desk.role, "amount": 9000, "currency": "USD"}
    service.post(f"/v1/approvals/{desk.pay(token)}/approve", {"reason": "ok"}, desk.bob)
    capability = service.decide(token, tool="payments.issue", args=args)["capability"]
    service.post("/v1/capabilities/consume", {"capability": capability, "tool": "payments.issue", "args": args})
    service.post("/v1/receipts", {"capability": capability})
    again, reworded, other = desk.pay(token), desk.pay(memo="second try"), desk.pay(token, amount=9001)

    page = visit(desk.fay)
    assert ["repeat" in page.inner_text(f"#{id}") for id in (again, reworded, other)] == [True, True, False]
    page.click(f"#{again} a")
    told = page.inner_text(".precedent")
    assert all(words in told for words in ("This exact call was already approved and made", desk.bob_id, "succeeded"))
    assert "9,000 USD allowed so far" in page.inner_text(".totals")
    page.go_back()
    page.click(f"#{reworded} a")
    assert all(words in page.inner_text(".precedent") for words in ("same amount", "another delegation tree"))


def test_a_phone_shows_the_count_and_the_most_urgent_of_sixty_first(desk, visit):
    tokens = [desk.token() for _ in range(3)]
    ids = [desk.pay(tokens[n % 3], amount=100 + n * 731, account=f"supplier-{n}") for n in range(58)]
    write = desk.hold("ledger.execute", {"query": "delete from invoices"})
    urgent = desk.pay(due="40m")
    page = visit(desk.fay)
    page.set_viewport_size(PHONE)
    assert page.inner_text("h1") == "60 waiting for you" and "1 expires within an hour" in page.inner_text("main")
    first = listed(page)
    assert first[0] == urgent and "min left" in page.inner_text(f"#{urgent} .bad")
    assert page.locator(f"#{urgent}").bounding_box()["y"] < PHONE["height"] / 2
    assert page.evaluate("document.documentElement.scrollHeight") < 6 * PHONE["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    follow(page, "Less urgent")
    assert first + listed(page) == [urgent, *ids, write]

    for label, value, expected in (("Tool", "ledger.execute", write), ("Expires", "1h", urgent)):
        page.get_by_label(label).select_option(value)
        follow(page, "Filter", "button")
        assert listed(page) == [expected]
        follow(page, "Clear the filters")
    page.get_by_label("Search").fill("SUPPLIER-57 u-ana")
    follow(page, "Filter", "button")
    assert listed(page) == [ids[57]]
    page.click(f"#{ids[57]} a")
    for control in page.locator("button:visible, .button, input:visible, nav a").all():
        assert min(control.bounding_box()["height"], control.bounding_box()["width"]) >= 44


def test_her_first_page_has_hers_however_many_wait_for_others(service, desk, visit):
    others = Desk(service)
    with service.site.kernel() as kernel:
        for token in (others.token() for _ in range(26)):
            for n in range(20):
                kernel.decide(token, "payments.issue", {"account": "x", "amount": n, "currency": "USD"})
    hers = desk.pay()
    assert listed(visit(desk.fay)) == [hers]
    assert [each["id"] for each in service.get("/v1/approvals", desk.fay).json()["approvals"]] == [hers]
    page = visit(service.user(None, operator=True))
    follow(page, "Everyone's")
    assert page.inner_text("h1") == "Over 500 waiting for anybody"


def test_a_comment_is_kept_or_she_is_told_first(service, desk, visit):
    prose = "https://docs.example/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms/edit token: confirmed by phone"
    first, second = desk.pay(), desk.pay(amount=1)
    page = visit(desk.fay, f"/console/approvals/{first}")
    answer(page, "Approve", prose)
    assert prose in page.inner_text(".reply")

    follow(page, "All that is waiting")
    page.click(f"#{second} a")
    answer(page, "Approve", '"אבי" gave password=hunter2 to me')
    assert "Nothing has been saved yet" in page.get_by_role("alert").inner_text()
    assert service.get(f"/v1/approvals/{second}", desk.fay).json()["replies"] == []
    assert page.get_by_label("Comment").input_value() == '"אבי" gave password=[masked] to me'
    follow(page, "Approve", "button")
    assert "password=[masked] to me" in page.inner_text(".reply")


def test_a_second_or_late_answer_shows_who_decided_what_and_when(desk, visit):
    path = f"/console/approvals/{desk.pay()}"
    first_tap, second_tap, colleague = visit(desk.fay, path), visit(desk.fay, path), visit(desk.bob, path)
    for page in (first_tap, second_tap):
        assert answer(page, "Approve", "matches the order").status == 200
        assert page.inner_text(".reply").startswith("You approved this on 20")
        assert f"Given by {desk.fay_id}" in page.inner_text("aside")
    answer(colleague, "Reject", "wrong account")
    assert colleague.inner_text(".reply").startswith(f"{desk.fay_id} approved this on 20")
    assert "not recorded" in colleague.get_by_role("status").inner_text()
    assert colleague.locator(".bad").count() == second_tap.locator(".bad, [role=status]").count() == 0


def test_a_write_shows_its_difference_and_a_changed_file_replaces_the_request(service, desk, visit):
    path, token = service.site.files / "terms.txt", desk.token()
    lines = [f"clause {n}\r\n" for n in range(300)]
    path.write_bytes("".join(lines).encode())
    lines[150] = "<b>pay</b> on demand\r\n"
    args = {"path": str(path), "content": "".join(lines)}
    page = visit(desk.fay, f"/console/approvals/{desk.hold('fs.write', args, token)}")
    assert "Overwrites an existing file" in page.inner_text(".file")
    assert page.locator(".removed code, .added code").all_text_contents() == ["clause 150\n", "<b>pay</b> on demand\n"]
    assert page.locator("mark").count() == 0

    path.write_text("edited meanwhile\n")
    page.reload()
    assert "has changed since" in page.inner_text(".file") and "meanwhile" not in page.content()
    newer = desk.hold("fs.write", args, token)
    answer(page, "Approve", "fine")
    assert page.inner_text("header .pill") == "replaced"
    follow(page, "a newer request")
    follow(page, "Read the whole difference")
    assert (page.locator(".removed").count(), page.locator(".added").count()) == (1, 300)
    follow(page, "Approvals")
    assert listed(page) == [newer]


def test_records_keep_their_indentation_and_ordinary_text_raises_no_alarm(desk, visit):
    records = [{"id": n, "payee": {"name": f"Supplier {n}", "notes": "word " * 30}} for n in range(120)]
    persian = "می\u200cخواهم 9000 تومان بپردازم، لطفاً تأیید کنید.\r\nسپاس\u200f ❤\ufe0f 👩\u200d💻 9\u202f000\u00a0€"
    id = desk.pay(records=records, note=persian, payee="ac\u200cme\rx")
    page = visit(desk.fay, f"/console/approvals/{id}")
    assert page.locator("mark").all_inner_texts() == ["U+200C", "U+000D"]
    assert "list of 120" in page.inner_text("main")
    follow(page, "Read all")
    assert '\n    "payee": {\n      "name": "Supplier 119"' in page.text_content("pre")


def test_a_stranger_is_not_told_who_is_awaited(service, desk, visit):
    id, stranger = desk.pay(), service.user(None, "intern")
    page = visit(stranger, f"/console/approvals/{id}")
    assert "not for" in page.inner_text("main") and desk.role not in page.content()
    before = service.post(f"/v1/approvals/{id}/approve", {"reason": "x"}, stranger)
    service.post(f"/v1/approvals/{id}/approve", {"reason": "ok"}, desk.fay)
    for response in (before, service.post(f"/v1/approvals/{id}/reject", {"reason": "x"}, stranger)):
        assert (response.status_code, response.json()["detail"]) == (403, page.get_by_role("alert").inner_text())


def test_every_console_address_gives_a_page(service, desk, visit):
    id = desk.pay()
    page = visit(desk.fay, "/console/approvals/")
    assert listed(page) == [id]
    base = page.url.removesuffix("/approvals")
    statuses = {f"/approvals/{id}/": 200, "/history//?q=x": 200, "/nothing": 404, "/nothing/": 404, "/sign-out": 405}
    for path, status in statuses.items():
        response = page.goto(base + path)
        assert (response.status, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    follow(page, "Back to approvals")
    assert listed(page) == [id]
    assert service.get("/consoles").json()["reason"] == "not_found"
