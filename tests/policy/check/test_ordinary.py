"""Sound policies as a company's authors would write them. None may raise an alarm."""

import pytest

from kernos.policy.input import ToolShape
from tests.support.rego import analyse_files, arguments

TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
TEXTS = {"type": "array", "items": TEXT}
LINES = {"type": "array", "items": arguments({"sku": TEXT, "qty": NUMBER, "price": NUMBER}, {"discount": NUMBER})}
PAYMENT = {"vendor": TEXT, "account": TEXT, "amount": NUMBER, "currency": {"enum": ["USD", "EUR"]}}

TOOLS = {
    "payments.issue": ToolShape("payment.issue", True, arguments(PAYMENT, {"memo": TEXT, "days": NUMBER})),
    "orders.refund": ToolShape("order.refund", True, arguments({"order": TEXT, "amount": NUMBER}, {"why": TEXT})),
    "orders.place": ToolShape(None, False, arguments({"lines": LINES}, {"coupon": TEXT})),
    "mail.send": ToolShape(
        "mail.send", False, arguments({"to": TEXTS, "subject": TEXT}, {"cc": TEXTS, "bcc": TEXTS, "body": TEXT})
    ),
    "tickets.update": ToolShape(
        None,
        False,
        arguments(
            {"id": TEXT, "state": {"enum": ["open", "pending", "closed"]}},
            {"resolution": {"type": ["string", "null"]}, "priority": NUMBER, "labels": TEXTS},
        ),
    ),
    "deploy.run": ToolShape(
        None, False, arguments({"service": TEXT, "env": TEXT, "replicas": NUMBER}, {"force": FLAG, "change": TEXT})
    ),
    "db.query": ToolShape(None, False, arguments({"query": TEXT}, {"limit": NUMBER})),
    "chat.post": ToolShape(None, False, {"type": "object"}),
    "clock.now": ToolShape(None, False, {"type": "object"}),
}
DATA = {
    "vendors": {
        "acme": {"name": "Acme", "blocked": False, "limit": 5000, "owner": "u-ana", "score": 9},
        "zed": {"name": "Zed", "blocked": True, "limit": 0, "owner": "u-bo", "note": "in dispute"},
    },
    "frozen": {"0417": True},
    "limits": {"sales": 2000, "ops": 1000},
    "by_currency": {"USD": 5000, "EUR": 4500},
    "domains": ["corp.example", "partner.example"],
    "holidays": ["2027-12-25"],
    "watched": [],
    "freeze": {"on": False, "from": "2027-12-20T00:00:00Z", "until": "2028-01-03T00:00:00Z"},
    "teams": [{"name": "web", "services": ["shop"], "lead": "u-cy"}],
    "caps": [
        {"tool": "deploy.run", "arg": "replicas", "most": 20},
        {"tool": "orders.refund", "arg": "amount", "most": 9},
    ],
    "secrets": ["AKIA[0-9A-Z]{16}", r"(?i)\bpassword\s*="],
}

POLICIES = {
    "a list of vendors": """
deny contains {"reason": "unknown_vendor", "detail": sprintf("%s is no vendor", [input.call.args.vendor])} if {
	input.call.kind == "payment.issue"
	not data.vendors[input.call.args.vendor]
}""",
    "blocked vendors": """
deny contains {"reason": "blocked_vendor", "detail": sprintf("%s is blocked", [vendor.name])} if {
	input.call.kind == "payment.issue"
	vendor := data.vendors[input.call.args.vendor]
	vendor.blocked
}""",
    "a vendor's limit, beside a rule for strangers": """
paying if input.call.kind == "payment.issue"
vendor := data.vendors[input.call.args.vendor]
deny contains {"reason": "unknown_vendor"} if { paying; not vendor }
require_approval contains {"reason": "over_limit", "approver": {"user": vendor.owner}} if {
	paying
	input.call.amount > vendor.limit
}""",
    "frozen accounts": 'deny contains {"reason": "frozen"} if data.frozen[input.call.args.account]',
    "limits by account, with a default": """
deny contains {"reason": "over_limit"} if {
	input.call.tool == "payments.issue"
	input.call.amount > object.get(data.limits, input.call.args.account, 0)
}""",
    "limits for the accounts that have one": """
deny contains {"reason": "over_limit", "detail": sprintf("the limit is %v", [limit])} if {
	input.call.tool == "payments.issue"
	input.call.args.account in object.keys(data.limits)
	limit := data.limits[input.call.args.account]
	input.call.amount > limit
}""",
    "limits found by search": """
deny contains {"reason": "over_limit"} if {
	input.call.tool == "payments.issue"
	some account, limit in data.limits
	account == input.call.args.account
	input.usage.running_total > limit
}""",
    "limits that a payment must be shown to keep": """
deny contains {"reason": "over_limit"} if { input.call.kind == "payment.issue"; not within }
within if input.call.amount <= data.limits[input.call.args.account]""",
    "a limit for each currency": """
require_approval contains {"reason": "large", "approver": {"role": "finance"}} if {
	input.call.kind == "payment.issue"
	input.call.amount >= data.by_currency[input.call.args.currency]
}""",
    "a limit by role": """
default limit := 50
limit := 500 if input.remit.requested_by.role == "lead"
limit := 5000 if input.remit.requested_by.role == "director"
deny contains {"reason": "refund_too_large"} if { input.call.kind == "order.refund"; input.call.amount > limit }""",
    "a limit by autonomy": """
most := {"observe": 10, "propose": 50, "supervised": 200, "autonomous": 100}
deny contains {"reason": "long_run"} if input.usage.calls >= most[input.remit.autonomy]""",
    "a limit by kind": """
limit := 5000 if input.call.kind == "payment.issue"
limit := 200 if input.call.kind == "order.refund"
deny contains {"reason": "too_large"} if {
	input.call.kind in {"payment.issue", "order.refund"}
	input.call.amount > limit
}""",
    "a higher limit for trusted vendors": """
trusted if data.vendors[input.call.args.vendor].score >= 8
limit := 10000 if trusted
else := 1000
deny contains {"reason": "too_large"} if { input.call.kind == "payment.issue"; input.call.amount > limit }""",
    "a limit either way": """
senior if input.remit.requested_by.role in {"lead", "director"}
limit := 1000 if senior
limit := 100 if not senior
deny contains {"reason": "too_large"} if input.call.amount > limit""",
    "approvers by size": """
approver := {"role": "cfo"} if input.call.amount >= 50000
else := {"role": "finance"} if input.call.amount >= 5000
else := data.kernos.supervision.manager
require_approval contains {"reason": "payment", "approver": approver, "sla": "4h"} if {
	input.call.kind == "payment.issue"
	input.call.amount >= 500
}""",
    "office hours": """
now := [input.now * 1000000000, "Europe/Berlin"]
open if {
	not time.weekday(now) in {"Saturday", "Sunday"}
	[hour, _, _] := time.clock(now)
	hour >= 8
	hour < 18
}
deny contains {"reason": "after_hours"} if { input.call.writes; not open }""",
    "no deploys on Friday afternoon": """
deny contains {"reason": "friday"} if {
	input.call.tool == "deploy.run"
	input.call.args.env == "prod"
	ns := input.now * 1000000000
	time.weekday([ns, "America/New_York"]) == "Friday"
	time.clock([ns, "America/New_York"])[0] >= 15
}""",
    "holidays and a freeze": """
ns := input.now * 1000000000
deny contains {"reason": "holiday"} if { input.call.writes; time.format([ns, "UTC", "2006-01-02"]) in data.holidays }
deny contains {"reason": "freeze"} if { data.freeze.on; input.call.writes }
deny contains {"reason": "freeze"} if {
	startswith(input.call.tool, "deploy.")
	ns >= time.parse_rfc3339_ns(data.freeze.from)
	ns < time.parse_rfc3339_ns(data.freeze.until)
}""",
    "copies that leave the company": """
require_approval contains {"reason": "outside", "approver": {"role": "security"}, "detail": address} if {
	input.call.tool == "mail.send"
	some address in input.call.args.cc
	not endswith(lower(address), "@corp.example")
}""",
    "recipients in every field": """
recipients contains lower(address) if {
	some field in ["to", "cc", "bcc"]
	some address in input.call.args[field]
}
inside(address) if split(address, "@")[1] in data.domains
outside := {address | some address in recipients; not inside(address)}
deny contains {"reason": "outside", "detail": concat(", ", sort(outside))} if {
	input.call.kind == "mail.send"
	count(outside) > 0
}""",
    "a recipient's domain": """
domain(address) := lower(parts[count(parts) - 1]) if parts := split(address, "@")
deny contains {"reason": "outside"} if {
	input.call.kind == "mail.send"
	some address in array.concat(input.call.args.to, object.get(input.call.args, "cc", []))
	not domain(address) in data.domains
}""",
    "bulk mail": """
deny contains {"reason": "bulk"} if {
	input.call.tool == "mail.send"
	count(input.call.args.to) + count(object.get(input.call.args, "cc", [])) > 50
}""",
    "secrets in text": """
deny contains {"reason": "secret"} if { some pattern in data.secrets; regex.match(pattern, input.call.args.body) }
deny contains {"reason": "shouting"} if { input.call.tool == "chat.post"; contains(input.call.args.text, "@all") }""",
    "ticket states": """
require_approval contains {"reason": "wontfix", "approver": {"role": "support_lead"}} if {
	input.call.tool == "tickets.update"
	input.call.args.state == "closed"
	input.call.args.resolution == "wontfix"
}
deny contains {"reason": "no_resolution"} if {
	input.call.tool == "tickets.update"
	input.call.args.state == "closed"
	not input.call.args.resolution
}
deny contains {"reason": "legal_hold"} if "legal" in input.call.args.labels
deny contains {"reason": "watched"} if input.call.args.id in data.watched""",
    "ticket priority": """
deny contains {"reason": "too_urgent"} if {
	input.call.tool == "tickets.update"
	is_number(input.call.args.priority)
	input.call.args.priority < 2
}""",
    "order lines": """
lines := input.call.args.lines
total := sum([cost | some line in lines; cost := line.qty * line.price])
deny contains {"reason": "large_order"} if { input.call.tool == "orders.place"; total - 100 > 10000 }
deny contains {"reason": "deep_discount", "detail": line.sku} if {
	input.call.tool == "orders.place"
	some line in lines
	object.get(line, "discount", 0) > 0.3
}
deny contains {"reason": "odd_quantity"} if { input.call.tool == "orders.place"; not sensible }
sensible if every line in lines { line.qty > 0; line.qty <= 100 }""",
    "a refund needs a reason": """
deny contains {"reason": "unexplained"} if { input.call.kind == "order.refund"; not explained }
explained if count(trim_space(input.call.args.why)) >= 10""",
    "changes to production": """
deny contains {"reason": "forced"} if { input.call.tool == "deploy.run"; input.call.args.force }
deny contains {"reason": "no_change_ticket"} if {
	input.call.tool == "deploy.run"
	input.call.args.env != "staging"
	not regex.match(`^CHG-\\d+$`, object.get(input.call.args, "change", ""))
}
require_approval contains {"reason": "owner", "approver": {"user": team.lead}} if {
	input.call.tool == "deploy.run"
	some team in data.teams
	input.call.args.service in team.services
}""",
    "a table of caps": """
deny contains {"reason": "over_cap", "detail": $"{cap.arg} is over {cap.most}"} if {
	some cap in data.caps
	cap.tool == input.call.tool
	input.call.args[cap.arg] > cap.most
}""",
    "only admins write": """
admins := {"u-ana", "u-bo"}
is_admin if input.remit.requested_by.id in admins
deny contains {"reason": "not_admin"} if { input.call.system_of_record; not is_admin }""",
    "queries": """
deny contains {"reason": "destructive"} if {
	input.call.tool == "db.query"
	some word in {"drop ", "truncate "}
	contains(lower(input.call.args.query), word)
}
deny contains {"reason": "unbounded"} if { input.call.tool == "db.query"; not input.call.args.limit }
deny contains {"reason": "too_many_rows"} if { input.call.tool == "db.query"; input.call.args.limit > 1000 }""",
    "scopes": """
deny contains {"reason": "payroll", "detail": name} if {
	some scope in input.write_scopes
	[kind, _, name] := split(scope, ":")
	kind == "sql"
	startswith(name, "hr.")
}
deny contains {"reason": "deep_delegation"} if count(input.remit.ancestors) > 3""",
}


@pytest.fixture(scope="module")
def analysis():
    files = {name: f"package kernos.policies.p{n}\n{text}\n" for n, (name, text) in enumerate(POLICIES.items())}
    return analyse_files(files, DATA)


@pytest.mark.parametrize("name", POLICIES)
def test_an_ordinary_policy_has_no_findings(analysis, name):
    for tools in (TOOLS, {}):
        assert [str(finding) for finding in analysis.findings(tools) if finding.file == f"{name}.rego"] == []
