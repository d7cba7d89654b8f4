"""Facts, labels, parsed calls and the newer keys of a result, as the checks see them."""

import pytest

from kernos.config import Config
from kernos.decision.facts.shapes import tool_shapes
from kernos.tools import registry
from tests.support.rego import analyse_files, arguments

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
REFUND = arguments({"order_id": TEXT, "amount": NUMBER}, {"why": TEXT})
TOOLS = {
    "mail.send": {"writes": True, "scopes": "none", "labels": ["outbound"], "args": arguments({"to": TEXT})},
    "orders.refund": {"writes": True, "scopes": "none", "kind": "refund", "amount": "amount", "args": REFUND},
    "orders.get": {"writes": False, "scopes": "none"},
    "tickets.get": {"writes": False, "scopes": "none", "labels": ["untrusted"]},
    "tickets.close": {"writes": True, "scopes": "none"},
    "shop.query": {"run": "sql", "database": "/shop.db"},
    "web.fetch": {"writes": False, "scopes": [{"from": "url", "arg": "url"}], "args": arguments({"n": NUMBER})},
}
LOOKUP = {"tool": "shop.query", "args": {"query": "select total from orders"}}
ROWS = {"properties": {"rows": {"items": {"prefixItems": [NUMBER, TEXT], "minItems": 2}}}}
TIER = {
    "$defs": {"tier": {"enum": ["gold", "basic"]}},
    **arguments({"tier": {"$ref": "#/$defs/tier"}}, {"age": NUMBER}),
}
FACTS = {
    "recent_mail": {"before": ["mail.send"], "history": {"tools": ["mail.send"], "per": "requester", "within": "1h"}},
    "refunded": {"before": ["orders.refund"], "history": {"tools": ["orders.refund"], "same": ["order_id"]}},
    "refunds": {"before": ["orders.*"], "history": {"tools": ["orders.refund"], "keep": ["args.amount", "args.why"]}},
    "ticket": {"before": ["tickets.close"], "history": {"tools": ["tickets.get"], "keep": ["result.status"]}},
    "order": {"before": ["orders.refund"], "lookup": LOOKUP},
    "typed": {"before": ["orders.refund"], "lookup": LOOKUP, "schema": ROWS},
    "customer": {"before": ["orders.*"], "function": "shop_facts:customer", "schema": TIER},
}
MAIL, REFUNDS, CLOSE = (f'input.call.tool == "{tool}"' for tool in ("mail.send", "orders.refund", "tickets.close"))


def deny(*tests):
    return 'deny contains {"reason": "no"} if {\n' + "\n".join(tests) + "\n}\n"


def ask(result):
    return f'require_approval contains {{"reason": "ask", {result}}} if input.call.writes\n'


BOTH = "array.concat(input.usage.labels, input.call.labels)"
OVER = "input.facts.refunded.total + input.call.amount"
SOUND = [
    deny(MAIL, "input.facts.recent_mail.count >= 3"),
    deny("input.facts.recent_mail.count >= 3", MAIL),
    deny('"outbound" in input.call.labels', "input.facts.recent_mail.count >= 3"),
    deny('object.get(input.facts, ["recent_mail", "count"], 0) >= 3'),
    "import input.facts\n" + deny('input.call.kind == "refund"', "facts.refunded.total > 100"),
    deny(REFUNDS, "not fits") + f"fits if {OVER} <= input.facts.order.rows[0][0]\n".replace("order", "typed"),
    deny(REFUNDS, "not fits") + f"fits if {{ [[total]] := input.facts.order.rows; is_number(total); {OVER} <= total }}",
    deny(REFUNDS, "count(input.facts.typed.rows) == 0") + deny(REFUNDS, f"{OVER} > input.facts.typed.rows[0][0]"),
    deny(REFUNDS, "some row in input.facts.typed.rows", f"{OVER} > row[0]", 'row[1] != "paid"'),
    deny(REFUNDS, "some row in input.facts.order.rows", f"{OVER} > to_number(row[0])"),
    deny(CLOSE, "not solved") + 'solved if { some c in input.facts.ticket.calls; c.result.status == "solved" }',
    deny(CLOSE, "input.facts.ticket.count == 0"),
    deny(CLOSE, "not solved") + 'solved if { c := input.facts.ticket.calls; c[count(c) - 1].result.status == "ok" }',
    deny(REFUNDS, 'sum([c.args.amount | some c in input.facts.refunds.calls; c.outcome != "failed"]) > 500'),
    deny(REFUNDS, "some c in input.facts.refunds.calls", "input.now - c.at < 60"),
    deny('startswith(input.call.tool, "orders.")', 'input.facts.customer.tier != "gold"'),
    deny('input.call.http.method != "GET"', "input.call.args.n > 3"),
    deny('not input.call.http.host in {"corp.example"}'),
    deny("input.call.http != null", 'startswith(input.call.http.path, "/admin")'),
    deny('input.call.tool == "web.fetch"', "request := input.call.http", "count(request.query) > 3"),
    deny('"pii" in input.usage.labels', '"untrusted" in input.usage.labels', '"outbound" in input.call.labels'),
    deny('input.usage.tools["mail.send"] >= 3'),
    deny(CLOSE, 'not input.usage.tools["tickets.get"]'),
    deny("some s in input.call.sql", 's.type == "delete"', "not s.has_where", "count(s.written) > 0"),
    deny("some s in input.call.sql", 's.type in {"drop", "grant", "DROP"}', '"Orders" in s.tables'),
    deny('input.call.http.method in {"PURGE", "DELETE"}'),
    deny('lower(input.call.http.method) == "delete"'),
    deny("some command in input.call.commands", 'command.argv[0] == "git"', '"--force" in command.argv'),
    'warn contains {"reason": "large", "control": "SOX-4.2"} if input.call.amount > 5',
    ask('"approver": {"role": "finance"}, "count": 2, "control": "SOX-4.2"'),
    ask('"approver": {"requester": true}'),
]
FAULTY = [
    (deny(MAIL, "input.facts.recent_mails.count > 3"), "unknown_fact", "`recent_mail`"),
    (deny(MAIL, 'object.get(input.facts, ["weather", "wet"], false)'), "unknown_fact", "declare it"),
    (deny(MAIL, "input.facts.recent_mail.cuont > 3"), "misspelt_field", "`count`"),
    (deny(MAIL, "count(input.facts.recent_mail.calls) > 3"), "unknown_field", "`keep`"),
    (deny("input.facts.recent_mail.count > 3"), "fact_not_established", "facts.recent_mail.before"),
    (deny(CLOSE, 'input.facts.customer.tier == "basic"'), "fact_not_established", "facts.customer.before"),
    (deny(CLOSE, "not ok") + "ok if input.facts.refunded.count == 0", "fact_not_established", "guard"),
    (deny(REFUNDS, 'input.facts.customer.teir == "basic"'), "misspelt_field", "`tier`"),
    (deny(REFUNDS, 'input.facts.customer.tier == "Basic"'), "impossible_value", "`basic`"),
    (deny(REFUNDS, "input.facts.customer.age < 18"), "undefined_value", "`schema`"),
    (deny(REFUNDS, "count(input.facts.order.row) == 0"), "misspelt_field", "`rows`"),
    (deny(REFUNDS, f"{OVER} > input.facts.typed.rows[0][0]"), "undefined_value", "object.get"),
    (deny(REFUNDS, "some row in input.facts.order.rows", f"{OVER} > row[0]"), "mixed_types", "`schema`"),
    (deny(REFUNDS, "some row in input.facts.order.rows", "row.total == 0"), "wrong_type", ""),
    (deny(CLOSE, "some c in input.facts.ticket.calls", 'c.result.status != "ok"'), "undefined_value", "object.get"),
    (deny(CLOSE, "some c in input.facts.ticket.calls", 'c.result.owner == "x"'), "unknown_field", "`keep`"),
    (deny(CLOSE, "some c in input.facts.ticket.calls", 'c.outcome == "success"'), "impossible_value", "succeeded"),
    (deny(REFUNDS, "some c in input.facts.refunds.calls", 'c.args.order_id == "1"'), "unknown_field", "`keep`"),
    (deny(REFUNDS, "some c in input.facts.refunds.calls", 'time.weekday(c.at) == "Friday"'), "wrong_type", "* 1000"),
    (deny(MAIL, 'input.call.http.method == "POST"'), "never_holds", "from: url"),
    (deny('input.call.http.hots == "x"'), "misspelt_field", "`host`"),
    (deny("some s in input.call.sql", 's.type == "DELETE"'), "impossible_value", '"delete"'),
    (deny('input.call.sql[0].type in {"drop", "Truncate"}'), "impossible_value", '"truncate"'),
    (deny("some s in input.call.sql", 's.type in {"drop", "delte"}'), "impossible_value", '"delete"'),
    (deny("some s in input.call.sql", '"sql:table:t" in s.written'), "impossible_value", '"t"'),
    (deny('startswith(input.call.sql[_].tables[_], "sql:table:hr.")'), "impossible_value", '"hr."'),
    (deny('input.call.http.method == "delete"'), "impossible_value", '"DELETE"'),
    (deny('input.call.http.method in {"PUT", "PSOT"}'), "impossible_value", '"POST"'),
    (deny('input.call.http.host == "Corp.example"'), "impossible_value", '"corp.example"'),
    (deny("some label in input.call.labels", "label in out") + 'out := {"outbond"}', "unknown_label", "`outbound`"),
    (deny(f"some label in {BOTH}", "label in out") + 'out := {"outbond"}', "unknown_label", "`outbound`"),
    (deny(f'"outbond" in {BOTH}'), "unknown_label", "`outbound`"),
    (
        deny("some label in out", "label in seen") + f'out := {{"outbond"}}\nseen := {BOTH}',
        "unknown_label",
        "`outbound`",
    ),
    (deny('"outbond" in input.call.labels'), "unknown_label", "`outbound`"),
    (deny("some label in input.usage.labels", 'label == "PII"'), "unknown_label", "`pii`"),
    (deny('input.usage.tools["mail.sent"] > 3'), "unknown_tool", "`mail.send`"),
    (deny('input.usage.tools["tickets.get"] < 1'), "absent_usage", "object.get"),
    (f'warn contains {{"reason": "w"}} if {{ {REFUNDS}; input.call.args.why != "x" }}', "optional_argument", ""),
]
HARMLESS = [
    (deny('"secret" in input.usage.labels'), "unknown_label", "`labels`"),
    (ask('"approver": {"role": "a"}, "count": 0'), "malformed_result", "1 to 10"),
    (ask('"approver": {"user": "a"}, "count": 2'), "malformed_result", "role"),
    (ask('"approver": {"requester": false}'), "malformed_result", '"requester": true'),
    (ask('"approver": {"role": "a"}, "control": 4'), "malformed_result", "SOX"),
    ('warn contains {"reason": "w", "count": 2} if input.call.writes', "malformed_result", "control"),
]


def shapes(facts):
    settings = {"keys": ["https://issuer.example/v1/keys"], "data_classes": {"pii": ["tickets:tool:get"]}}
    config = Config.model_validate({**settings, "tools": TOOLS, "facts": facts})
    return tool_shapes(registry.configured_tools(config), config)


@pytest.fixture(scope="module")
def findings_of():
    texts = [*SOUND, *(text for text, *_ in FAULTY + HARMLESS)]
    analysis = analyse_files({f"p{n}": f"package kernos.policies.p{n}\n{text}\n" for n, text in enumerate(texts)})

    def findings(text, facts=FACTS):
        return [each for each in analysis.findings(shapes(facts)) if each.file == f"p{texts.index(text)}.rego"]

    return findings


@pytest.mark.parametrize("text", SOUND)
def test_an_ordinary_rule_has_no_findings(findings_of, text):
    assert list(map(str, findings_of(text))) == []


@pytest.mark.parametrize(("text", "code", "fix"), FAULTY + HARMLESS)
def test_a_fault_is_one_finding_with_its_fix(findings_of, text, code, fix):
    found = findings_of(text)
    assert [(each.code, each.fails_open) for each in found] == [(code, (text, code, fix) in FAULTY)], found
    assert fix in found[0].fix


def test_a_changed_declaration_is_checked_afresh(findings_of):
    assert not findings_of(SOUND[0])
    moved = FACTS | {"recent_mail": FACTS["recent_mail"] | {"before": ["tickets.*"]}}
    assert [each.code for each in findings_of(SOUND[0], moved)] == ["fact_not_established"]
