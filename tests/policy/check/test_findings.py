"""Each case is one policy. They are analysed together, since opa's start-up would otherwise be most of the time."""

import re
from pathlib import Path

import pytest

from kernos.errors import ConfigError
from kernos.policy.input import ToolShape
from kernos.policy.sources import core_sources
from tests.support.rego import analyse_files, arguments

TEXT, NUMBER = {"type": "string"}, {"type": "number"}

TOOLS = {
    "payments.issue": ToolShape(
        "payment.issue", True, arguments({"account": TEXT, "amount": NUMBER}, {"memo": TEXT, "days": NUMBER})
    ),
    "jobs.stop": ToolShape(None, False, arguments({}, {"force": {"type": "boolean"}})),
    "payments.refund": ToolShape("payment.refund", True, arguments({"account": TEXT, "amount": NUMBER})),
    "legacy.refund": ToolShape("payment.refund", False, arguments({})),
    "notes.rank": ToolShape("note.rank", False, arguments({"rank": TEXT})),
    "http.get": ToolShape(None, False, arguments({"url": {"type": ["string", "array"], "items": TEXT}})),
    "clock.now": ToolShape(None, False, {"type": "object"}),
    "mail.send": ToolShape(
        "mail.send",
        False,
        arguments(
            {"to": {"type": "array", "items": {"$ref": "#/$defs/person"}}, "mode": {"enum": ["draft", "send"]}},
            {"copies": {"anyOf": [{"type": "integer"}, {"type": "null"}]}},
            additionalProperties=False,
            **{"$defs": {"person": arguments({"address": TEXT}, {"name": TEXT})}},
        ),
    ),
    "queue.push": ToolShape(None, False, arguments({"size": {}})),
}
DATA = {"limits": {"payments.issue": 10, "notes.rank": 3}, "lists": {"frozen": ["a"], "tools": ["payments.issue"]}}
DATA["lists"] |= {"one": "a", "blank": None}
DATA["lists"]["long"] = [str(number) for number in range(5000)]
DATA["vendors"] = {"a": {"name": "A", "blocked": False, "note": "x"}, "b": {"name": "B", "blocked": True}}
DATA["odd"] = {"frozen": ["0417", 4170], "ids": [4170], "caps": {"sales": "2,000", "ops": 1000}, "hosts": ["Evil.test"]}
DATA["odd"] |= {"flags": {"a": {"ok": True}, "b": {"ok": "no"}}, "words": {"a": "yes", "b": "no"}, "zone": "Paris"}
DATA["odd"] |= {"open": {"a": 5, "b": None}, "cc": {"a": ["x"], "b": "y"}}
DATA["caps"], DATA["none"] = {"sales": 2000, "ops": 1000}, {}
LIBRARY = """package lib.calls
is_payment if input.call.kind == "payment.issue"
account_of(call) := call.args.account
result(reason) := {"reason": reason}
deny contains {"reason": "shared"} if input.call.writes
"""

PAY, MAIL, QUEUE = (f'input.call.tool == "{tool}"; ' for tool in ("payments.issue", "mail.send", "queue.push"))
ACCOUNT, DAYS, NOW = "input.call.args.account", "input.call.args.days", "input.now * 1000000000"


def deny(body, *others, result='{"reason": "no"}'):
    return "\n".join([f"deny contains {result} if {{ {body} }}", *others])


def approve(result, body="input.call.writes", *others):
    return "\n".join([f"require_approval contains {result} if {{ {body} }}", *others])


def by_manager(user="input.remit.requested_by.manager"):
    return f'{{"reason": "r", "approver": {{"user": {user}}}}}'


SOUND = {
    "a required argument under a kind": deny('input.call.kind == "payment.issue"; input.call.args.account != "x"'),
    "a guard after the read": deny('input.call.args.account != "x"; input.call.tool == "payments.issue"'),
    "text made a number": deny('input.call.kind == "note.rank"; to_number(input.call.args.rank) > 3'),
    "scopes": deny('some s in input.scopes; startswith(s, "sql:")'),
    "a further key of the requester": deny('input.remit.requested_by.department == "x"'),
    "roles beside role": deny('"intern" in input.remit.requested_by.roles'),
    "an optional claim": deny('input.remit.requested_by.role == "intern"'),
    "a prefix guard": deny('startswith(input.call.tool, "payments."); input.call.args.account != "x"'),
    "a set guard": deny('input.call.tool in {"payments.issue", "payments.refund"}; input.call.amount > 5'),
    "a guard from data": deny("input.call.tool in data.lists.tools; input.call.args.account in data.lists.frozen"),
    "a guard by lookup": deny(
        'paying[input.call.tool]; input.call.args.account != "x"', 'paying := {"payments.issue"}'
    ),
    "a guard by iteration": deny('some t in ["payments.issue"]; t == input.call.tool; input.call.args.account != "x"'),
    "a glob guard": deny('glob.match("payments.*", [], input.call.tool); input.call.args.account != "x"'),
    "a connector guard": deny('split(input.call.tool, ".")[0] == "payments"; input.call.args.account != "x"'),
    "a guard by substring": deny('substring(input.call.tool, 0, 3) == "pay"; input.call.args.account != "x"'),
    "a negated guard": deny('not other; input.call.args.account != "x"', 'other if input.call.kind != "payment.issue"'),
    "a helper guard with two bodies": deny(
        'pays; input.call.args.account != "x"',
        "default pays := false",
        'pays if input.call.tool == "payments.issue"',
        'pays if input.call.tool == "payments.refund"',
    ),
    "a function guard": deny('is("note.rank"); input.call.args.rank != "1"', "is(kind) if input.call.kind == kind"),
    "a library": "import data.lib.calls\n" + deny('calls.is_payment; calls.account_of(input.call) != "x"'),
    "a library's results": "deny contains result if some result in data.lib.calls.deny",
    "a default": deny('object.get(input.call.args, "force", false) == true'),
    "a default and a limit": deny('object.get(input.call.args, "rows", 0) > 100'),
    "a default of another type": deny(PAY + 'object.get(input.call.args, "days", "none") == "none"'),
    "a default by path": deny('object.get(input, ["call", "args", "force"], false) == true'),
    "a default as presence test": deny(
        PAY + 'object.get(input.call.args, "days", null) != null; input.call.args.days > 1'
    ),
    "a default rule": deny(PAY + "days > 3", "default days := 0", "days := input.call.args.days"),
    "a negated helper": deny(PAY + "not explained", 'explained if input.call.args.memo == "rent"'),
    "a helper compared with false": deny(
        PAY + "short == false", "default short := false", "short if input.call.args.days < 3"
    ),
    "a negated helper that tests the type": deny(
        QUEUE + "not small", "small if { is_number(input.call.args.size); input.call.args.size <= 9 }"
    ),
    "a negated equality": deny(PAY + 'not input.call.args.memo == "rent"'),
    "a presence test": deny(PAY + "input.call.args.days; input.call.args.days > 3"),
    "a presence test in a helper": deny(PAY + "dated; input.call.args.days > 3", "dated if input.call.args.days"),
    "a presence test by key": deny(PAY + '"days" in object.keys(input.call.args); input.call.args.days > 3'),
    "a presence test by wildcard": deny(PAY + "_ = input.call.args.days; input.call.args.days > 3"),
    "a test by type_name": deny('type_name(input.call.args.rows) == "number"; input.call.args.rows < 1'),
    "a guard in a table's row": deny(
        'some tool, row in table; tool == input.call.tool; row.on; input.call.args.account != "x"',
        'table := {"payments.issue": {"on": true}, "clock.now": {"on": false}}',
    ),
    "a long list": deny(PAY + "input.call.args.account in data.lists.long"),
    "a path split on slashes": deny('glob.match("/exports/*", ["/"], input.targets[_])'),
    "a flag that must be set": deny('input.call.tool == "jobs.stop"; input.call.args.force == true'),
    "a date in nanoseconds": deny('input.now * 1000000000 > time.parse_rfc3339_ns("2027-01-01T00:00:00Z")'),
    "data that is a list or not": deny('is_array(data.lists.one); "a" in data.lists.one'),
    "a limit that may be blank": deny("data.lists.blank != null; input.usage.calls > data.lists.blank"),
    "a bare argument": deny("input.call.args.force"),
    "a type test": deny("is_number(input.call.args.rows); input.call.args.rows < 1"),
    "another rule for absence": deny(PAY + "input.call.args.days > 3", deny(PAY + "not input.call.args.days")),
    "a limit on every amount": deny("input.call.amount > 10000"),
    "an amount that is tested": deny(
        'input.call.kind == "payment.refund"; input.call.amount != null; input.call.amount > 1'
    ),
    "usage so far": deny('input.usage.amounts["payment.issue"] > 100'),
    "usage with a default": deny(PAY + 'object.get(input.usage.amounts, "payment.issue", 0) + input.call.amount > 9'),
    "every argument": deny('some key, value in input.call.args; key == "a"; value == "b"'),
    "a walk": deny('walk(input.call.args, [_, value]); is_string(value); contains(value, "secret")'),
    "items through a $ref": deny(MAIL + 'some person in input.call.args.to; person.address == "x"'),
    "an argument's enum": deny(MAIL + 'input.call.args.mode == "send"'),
    "levels of autonomy": deny('input.remit.autonomy in {"observe", "supervised"}'),
    "a named zone": deny('[hour, _, _] := time.clock([input.now * 1000000000, "Europe/Paris"]); hour < 8'),
    "a shadowed import": "import input.call\n" + deny("call.writes; f({})", 'f(call) if call.anything == "x"'),
    "a template": deny("input.call.writes", result='{"reason": "no", "detail": $"{input.remit.run}"}'),
    "a result from a function": deny("input.call.writes", result='data.lib.calls.result("no")'),
    "a set by comprehension": 'deny := {{"reason": "no"} | input.call.writes}',
    "an allow that is read": deny("not allow", "allow if not input.call.writes"),
    "a manager who is tested": approve(by_manager(), "input.remit.requested_by.manager"),
    "a manager with a fallback": approve(
        by_manager("boss"), "input.call.writes", 'boss := input.remit.requested_by.manager if true\nelse := "root"'
    ),
    "a claim that the body settles": deny(
        'input.remit.requested_by.role == "intern"', result='{"reason": "no", "detail": input.remit.requested_by.role}'
    ),
    "the core's manager": approve('{"reason": "r", "approver": data.kernos.supervision.manager, "sla": "1h30m"}'),
    "an optional argument that is only tested": deny(PAY + 'input.call.args.memo == "x"'),
    "an undeclared list that is only searched": deny('some a in input.call.args.cc; a != "me"'),
    "a row that is only tested": deny(PAY + f"not data.vendors[{ACCOUNT}]"),
    "a row that is tested, then used": deny(PAY + f"data.caps[{ACCOUNT}]; input.call.amount > data.caps[{ACCOUNT}]"),
    "a field that only some rows have": deny(PAY + f'data.vendors[{ACCOUNT}].note == "x"'),
    "a field that no row has yet": deny(PAY + f'object.get(data.vendors[{ACCOUNT}], "sanctioned", false)'),
    "a table with no rows yet": deny(PAY + f"data.none[{ACCOUNT}].blocked"),
    "null for no limit": deny(PAY + f"cap := data.odd.open[{ACCOUNT}]; cap != null; input.call.amount > cap"),
    "another rule for other types": deny(
        QUEUE + "input.call.args.size > 9", deny(QUEUE + "not is_number(input.call.args.size)")
    ),
    "another rule for no amount": deny(
        'input.call.kind == "payment.refund"; input.call.amount > 5',
        deny('input.call.kind == "payment.refund"; not is_number(input.call.amount)'),
    ),
    "another rule for each item": deny(
        MAIL + 'some p in input.call.args.to; p.name != "x"',
        deny(MAIL + "not named"),
        "named if every p in input.call.args.to { p.name }",
    ),
    "a part that is known to be there": deny(PAY + f'contains({ACCOUNT}, "@"); split({ACCOUNT}, "@")[1] != "x"'),
    "parts that are counted": deny(PAY + f'parts := split({ACCOUNT}, "@"); count(parts) == 2; parts[1] != "x"'),
    "the largest of some": deny("sizes := [count(s) | some s in input.scopes]; count(sizes) > 0; max(sizes) > 9"),
    "items that were filtered": deny(
        MAIL + 'named := [p | some p in input.call.args.to; p.name]; some p in named; p.name != "x"'
    ),
    "two items of one set": deny(
        'some a in all; some b in all; a == "x"; b == "y"', "all contains s if some s in input.scopes"
    ),
    "a limit for each tool that has an amount": deny(
        "input.call.amount > most[input.call.tool]", 'most := {"payments.issue": 5, "payments.refund": 9}'
    ).replace("{ input", '{ input.call.tool != "legacy.refund"; input'),
    "tools that are exempt": deny(
        'not exempt; input.call.args.account != "x"',
        "exempt if { some p in free; startswith(input.call.tool, p) }",
        'free := ["jobs.", "legacy.", "notes.", "http.", "clock.", "mail.", "queue."]',
    ),
    "a table made of rules": deny(
        "input.usage.calls > most[input.remit.autonomy]",
        *(f"most.{level} := 5" for level in ("observe", "propose", "supervised", "autonomous")),
    ),
    "settings over defaults": deny(
        PAY + f'input.call.amount > object.union({{"most": 5}}, object.get(data.none, {ACCOUNT}, {{}})).most'
    ),
    "a result from a helper": deny("true", "deny contains late", 'late := {"reason": "late"} if input.usage.calls > 9'),
    "a range": deny("input.usage.calls > 5; input.usage.calls < 7; input.usage.calls != 9"),
    "both cases": deny(PAY + f'lower({ACCOUNT}) in {{"a", "A"}}; regex.match(`^\\D(?i:X)`, lower({ACCOUNT}))'),
    "a defence that no tool needs": deny(PAY + "not is_number(input.call.amount)"),
    "tiers that leave nothing out": deny(
        PAY + "input.usage.calls > most",
        "most := 9 if input.call.amount < 10",
        "most := 5 if { input.call.amount >= 10; input.call.amount < 99 }",
        "most := 1 if input.call.amount >= 99",
    ),
    "a case for each value": deny(
        MAIL + "input.usage.calls > most",
        'most := 9 if input.call.args.mode == "draft"',
        'most := 1 if input.call.args.mode == "send"',
    ),
    "the parts of a known prefix": deny('some s in input.scopes; startswith(s, "sql:table:"); split(s, ":")[2] != "x"'),
    "a unification after its use": deny("n > 5; n = count(input.scopes)"),
    "the newer not": "import future.keywords.not\n" + deny(PAY + "not is_number(input.call.args.days)"),
}

# name: (policy, code, a part of the message or fix)
FAILS_OPEN = {
    "a claim outside a set": (deny('not input.remit.requested_by.role in {"admin"}'), "optional_claim", ""),
    "a claim that must differ": (deny('input.remit.requested_by.role != "admin"'), "optional_claim", "object.get"),
    "a misspelt field": (deny("input.call.amuont > 5"), "misspelt_field", "`amount`"),
    "through an import": ("import input.call as c\n" + deny('c.tol == "x"'), "misspelt_field", "`tool`"),
    "through a variable": (deny("r := input.remit; r.grnats[_]"), "misspelt_field", "`grants`"),
    "through a later unification": (deny("r.grnats[_]; r = input.remit"), "misspelt_field", "`grants`"),
    "through a rule": (deny("c.wirtes", "c := input.call"), "misspelt_field", "`writes`"),
    "through a function": (deny("f(input.call)", "f(c) if c.wirtes"), "misspelt_field", "`writes`"),
    "through object.get": (deny('object.get(input.call, "amuont", 0) > 5'), "misspelt_field", "`amount`"),
    "in a template": (deny("true", result='{"reason": "no", "detail": $"{input.call.tol}"}'), "misspelt_field", "tool"),
    "in a list's items": (deny("input.remit.ancestors[_].spned.usd > 1"), "misspelt_field", "`spend`"),
    "of the requester": (deny('input.remit.requested_by.rol == "x"'), "misspelt_field", "`role`"),
    "of an argument": (deny(PAY + 'input.call.args.acount == "x"'), "misspelt_field", "`account`"),
    "of an argument with a default": (
        deny('object.get(input.call.args, "acount", "") == "x"'),
        "misspelt_field",
        "`account`",
    ),
    "a field at the wrong level": (deny("input.amount > 5"), "unknown_field", "call, facts, now"),
    "an argument of a closed schema": (deny(MAIL + "input.call.args.urgent"), "unknown_field", "copies, mode, to"),
    "the core's facts": (deny("input.core.revoked"), "unknown_field", "core rules alone"),
    "a field of text": (deny('input.call.tool.name == "x"'), "wrong_type", "a string"),
    "an optional argument": (deny(PAY + 'input.call.args.memo != "x"'), "optional_argument", "is optional"),
    "an undeclared argument": (deny(PAY + 'input.call.args.currency != "EUR"'), "optional_argument", "not declared"),
    "no guard": (deny('input.call.args.account != "x"'), "optional_argument", "for clock.now, http.get"),
    "one tool of a kind": (
        deny('input.call.kind == "payment.refund"; input.call.args.account != "x"'),
        "optional_argument",
        "for legacy.refund,",
    ),
    "one tool of a table": (
        deny("data.limits[input.call.tool]; input.call.args.amount > data.limits[input.call.tool]"),
        "optional_argument",
        "for notes.rank,",
    ),
    "a negated builtin": (deny(PAY + "not is_number(input.call.args.days)"), "optional_argument", "days"),
    "a type that differs": (deny(PAY + 'type_name(input.call.args.days) != "number"'), "optional_argument", "days"),
    "a negated membership": (deny(PAY + 'not input.call.args.memo in {"a"}'), "optional_argument", "memo"),
    "a negated function's operand": (
        deny(PAY + "not f(input.call.args.days)", "f(n) if n == 1"),
        "optional_argument",
        "",
    ),
    "in a helper": (
        deny(PAY + "late", "default late := false", "late if input.call.args.days > 3"),
        "optional_argument",
        "",
    ),
    "under two negations": (
        deny(PAY + "not fine", "fine if not late", "late if input.call.args.days > 3"),
        "optional_argument",
        "days",
    ),
    "in the result": (
        deny(PAY + "true", result='{"reason": "no", "detail": input.call.args.memo}'),
        "optional_argument",
        "",
    ),
    "in a list's item": (deny(MAIL + 'input.call.args.to[_].name != "x"'), "optional_argument", "to[_].name"),
    "in every": (deny(PAY + "every x in input.call.args.items { x }"), "optional_argument", "items"),
    "text ordered with a number": (deny('input.call.kind == "note.rank"; input.call.args.rank > 3'), "wrong_type", ""),
    "text equal to a number": (deny(PAY + "input.call.args.account == 7"), "wrong_type", "a number"),
    "an amount against text": (deny('input.call.amount > "5000"'), "wrong_type", "a string"),
    "a Boolean against text": (deny('input.call.writes == "true"'), "wrong_type", "boolean"),
    "a list against text": (deny('input.scopes == "sql:table:x"'), "wrong_type", "an array"),
    "membership of text": (deny('"pay" in input.call.tool'), "wrong_type", "no members"),
    "autonomy by the alphabet": (deny('input.remit.autonomy < "supervised"'), "wrong_type", "alphabet"),
    "one value or a list": (
        deny('input.call.tool == "http.get"; input.call.args.url == "x"'),
        "argument_type",
        "array",
    ),
    "a list or one value": (
        deny('input.call.tool == "http.get"; some u in input.call.args.url; u == "x"'),
        "argument_type",
        "a string",
    ),
    "an untyped limit": (deny(QUEUE + "input.call.args.size > 9"), "argument_type", "null"),
    "an untyped floor with a default": (deny('object.get(input.call.args, "n", 5) < 1'), "argument_type", "string"),
    "null under a negated limit": (
        deny(MAIL + "not few", "few if input.call.args.copies <= 3"),
        "argument_type",
        "null",
    ),
    "a kind with a tool without amount": (
        deny('input.call.kind == "payment.refund"; input.call.amount > 5'),
        "no_amount",
        "legacy.refund",
    ),
    "usage before the first call": (
        deny(PAY + 'input.usage.amounts["payment.issue"] + input.call.amount > 9'),
        "absent_usage",
        "running_total",
    ),
    "usage by the call's kind": (deny("input.usage.amounts[input.call.kind] + 1 > 9"), "absent_usage", ""),
    "an absent manager": (approve(by_manager()), "optional_claim", "supervision.manager"),
    "an absent manager through a variable": (
        approve(by_manager("m"), "m := input.remit.requested_by.manager"),
        "optional_claim",
        "",
    ),
    "an absent claim in a detail": (
        deny("input.call.writes", result='{"reason": "no", "detail": sprintf("%s", [input.remit.run])}'),
        "optional_claim",
        "input.remit.run",
    ),
    "a level that does not exist": (deny('input.remit.autonomy == "supervized"'), "impossible_value", "`supervised`"),
    "one such level in a set": (deny('input.remit.autonomy in {"observe", "full"}'), "impossible_value", '"full"'),
    "a value outside an enum": (deny(MAIL + 'input.call.args.mode == "sent"'), "impossible_value", "`send`"),
    "a misspelt kind": (deny('input.call.kind == "payment.isue"'), "unknown_kind", "`payment.issue`"),
    "a misspelt tool in a set": (deny('input.call.tool in {"http.get", "mail.sned"}'), "unknown_tool", "`mail.send`"),
    "a tool in capitals": (deny('input.call.tool == "HTTP.GET"'), "unknown_tool", "`http.get`"),
    "a misspelt prefix": (deny('startswith(input.call.tool, "payment.")'), "unknown_tool", "`payments.`"),
    "a pattern for a tool": (deny('input.call.tool == "payments.*"'), "unknown_tool", "startswith"),
    "a tool for a kind": (deny('input.call.kind == "http.get"'), "unknown_kind", "input.call.tool"),
    "a misspelt deny": (deny("true", 'denny contains {"reason": "x"} if true'), "unread_rule", "`deny`"),
    "a misspelt require_approval": (deny("true", "requires_approval contains 1"), "unread_rule", "`require_approval`"),
    "results under another name": (deny("true", 'notice contains {"reason": "x"}'), "unread_rule", "notice"),
    "allow": (deny("true", "default allow := false"), "unread_rule", "if not allow"),
    "no rule at all": ("", "empty_policy", "has no `deny`"),
    "a Boolean": ("deny if input.call.writes", "not_a_set", "contains"),
    "an object": ('deny[r] if r := {"reason": "x"}', "not_a_set", "contains"),
    "one result": ('deny := {"reason": "x"} if input.call.writes', "not_a_set", "contains"),
    "a function": ("deny(x) if x", "not_a_set", "contains"),
    "a rule below deny": ('deny.more contains {"reason": "x"}', "not_a_set", "contains"),
    "a missing rule": (deny("data.lib.calls.is_paymnt"), "unknown_reference", "`is_payment`"),
    "missing data": ("import data.lists\n" + deny("input.call.tool in lists.frozn"), "unknown_reference", "`frozen`"),
    "the network": (deny('http.send({"method": "get", "url": "x"}).body'), "impure", "http.send"),
    "the network under another name": (deny("count([]) with count as net.lookup_ip_addr"), "impure", "net.lookup"),
    "a path split on dots": (deny('glob.match("/exports/*", [], input.targets[_])'), "glob_delimiter", '["/"]'),
    "a flag that must be off": (
        deny('input.call.tool == "jobs.stop"; input.call.args.force == false'),
        "optional_argument",
        "is optional",
    ),
    "seconds for nanoseconds": (deny('time.weekday(input.now) == "Sunday"'), "wrong_type", "input.now * 1000000000"),
    "seconds with a zone": (deny('time.clock([input.now, "UTC"])[0] > 18'), "wrong_type", "in seconds"),
    "seconds against a date": (deny('input.now > time.parse_ns("2006", "2027")'), "wrong_type", "in seconds"),
    "text searched as a list": (deny(PAY + "input.call.args.account in data.lists.one"), "wrong_type", "lists.one is"),
    "text iterated as a list": (deny("data.lists.one[_] in input.scopes"), "wrong_type", "as a list"),
    "a list used as a set": (deny(PAY + "data.lists.frozen[input.call.args.account]"), "wrong_type", "with `in`"),
    "a limit left blank": (deny("input.usage.calls < data.lists.blank"), "mixed_types", "lists.blank may be null"),
    "a misspelt glob": (deny('glob.match("payment.*", [], input.call.tool)'), "unknown_tool", "`payments.`"),
    "the clock": (deny("time.now_ns() > 1"), "impure", "input.now"),
    "chance": (deny('rand.intn("a", 2) == 1'), "impure", "rand.intn"),
    "the environment": (deny("opa.runtime().env.X"), "impure", "opa.runtime"),
    "the machine's zone": (deny('time.weekday([0, zone]) == "Sunday"', 'zone := "Local"'), "impure", "zone"),
    "a certificate's dates": (deny('crypto.x509.parse_and_verify_certificates("")[0]'), "impure", "clock"),
    "a key that is left out": (deny(PAY + "not data.vendors[input.call.args.memo]"), "optional_argument", "memo"),
    "no requester": (
        deny("not admins[input.remit.requested_by.id]", 'admins := {"a"}'),
        "optional_claim",
        'object.get(input.remit, ["requested_by", "id"], <default>)',
    ),
    "a row in a detail": (
        deny(PAY + "true", result=f'{{"reason": "no", "detail": data.vendors[{ACCOUNT}].name}}'),
        "undefined_value",
        f'object.get(data.vendors, [{ACCOUNT}, "name"], <default>)',
    ),
    "a row in an approver": (approve(by_manager(f"data.vendors[{ACCOUNT}].name"), PAY + "true"), "undefined_value", ""),
    "a row in a helper's result": (
        deny(
            "true",
            "deny contains r",
            f'r := {{"reason": "no", "detail": data.vendors[{ACCOUNT}].name}} if input.call.tool == "payments.issue"',
        ),
        "undefined_value",
        "vendors",
    ),
    "a test in a helper's result": (
        deny("true", "deny contains r", f'r := {{"reason": "no"}} if {{ {PAY}{DAYS} > 3 }}'),
        "optional_argument",
        "days",
    ),
    "a limit with no row": (deny(PAY + f"input.call.amount > data.caps[{ACCOUNT}]"), "undefined_value", "object.get"),
    "a limit from an empty table": (deny(PAY + f"input.call.amount > data.none[{ACCOUNT}]"), "undefined_value", ""),
    "a tool with no row": (
        deny("input.call.amount > data.limits[input.call.tool]"),
        "undefined_value",
        "for payments.refund, data.limits",
    ),
    "a row that is assigned": (
        deny(PAY + f"cap := data.caps[{ACCOUNT}]\ninput.call.amount > cap"),
        "undefined_value",
        ":2:",
    ),
    "a field that one row lacks": (deny('some v in data.vendors; v.note != "x"'), "undefined_value", "[_].note"),
    "a limit with no default": (
        deny("input.usage.calls > limit", 'limit := 5 if input.remit.requested_by.role == "a"'),
        "undefined_value",
        "`default`",
    ),
    "a function with no else": (
        deny("input.usage.calls > most(input.remit.rid)", 'most("a") := 5'),
        "undefined_value",
        "`else`",
    ),
    "a level with no limit": (
        deny("input.usage.calls > most[input.remit.autonomy]", 'most := {"observe": 1, "propose": 2}'),
        "undefined_value",
        "",
    ),
    "a ceiling that is not set": (deny("input.usage.usd > input.remit.spend.usd / 2"), "optional_claim", "spend.usd"),
    "a part that may not be there": (deny(PAY + f'not split({ACCOUNT}, "@")[1] in {{"x"}}'), "undefined_value", "[1]"),
    "a pattern that may not match": (deny(PAY + f'[_, d] := split({ACCOUNT}, "@"); d != "x"'), "undefined_value", ""),
    "the largest of none": (deny("max([count(s) | some s in input.scopes]) < 9"), "undefined_value", "count("),
    "a field of parsed text": (deny(PAY + f"json.unmarshal({ACCOUNT}).qty > 1"), "undefined_value", "qty"),
    "an item that a sum leaves out": (
        deny(MAIL + "sum([count(p.name) | some p in input.call.args.to]) > 9"),
        "optional_argument",
        "name",
    ),
    "a lower level by default": (
        deny(PAY + 'level == "high"', f'level := "high" if {DAYS} > 3\nelse := "low"'),
        "optional_argument",
        "days",
    ),
    "a lesser approver by default": (
        approve(
            '{"reason": "r", "approver": who}',
            PAY + "true",
            f'who := {{"role": "cfo"}} if {DAYS} > 3\nelse := {{"role": "clerk"}}',
        ),
        "optional_argument",
        "days",
    ),
    "a rule for absence that is narrower": (
        deny(PAY + f"{DAYS} > 3", deny(PAY + f"input.call.amount > 9; not {DAYS}")),
        "optional_argument",
        "days",
    ),
    "a test of another item": (
        deny(MAIL + 'some a in input.call.args.to; some b in input.call.args.to; a.name; b.name != "x"'),
        "optional_argument",
        "name",
    ),
    "text that must not be empty": (deny(PAY + 'input.call.args.memo == ""'), "optional_argument", "memo"),
    "under other input": (deny(PAY + "late with input.now as 0", f"late if {DAYS} > 3"), "optional_argument", "days"),
    "a misspelt column": (deny(PAY + f"data.vendors[{ACCOUNT}].blokced"), "misspelt_field", "`blocked`"),
    "a misspelt column with a default": (
        deny('some v in data.vendors; object.get(v, "blokced", false)'),
        "misspelt_field",
        "`blocked`",
    ),
    "a column that no row has": (deny("some v in data.vendors; v.banned"), "unknown_field", "blocked, name, note"),
    "a number among texts": (
        deny(PAY + f"{ACCOUNT} in data.odd.frozen"),
        "mixed_types",
        '4170 in one place and "0417"',
    ),
    "a number among texts, searched": (deny(f"some a in data.odd.frozen; a == {ACCOUNT}"), "mixed_types", "in quotes"),
    "numbers for texts": (deny(PAY + f"{ACCOUNT} in data.odd.ids"), "wrong_type", "correct the data"),
    "a text among numbers": (
        deny(PAY + f"input.call.amount > object.get(data.odd.caps, {ACCOUNT}, 0)"),
        "mixed_types",
        '"2,000"',
    ),
    "one text for a number": (deny("input.usage.calls > data.odd.caps.sales"), "wrong_type", "caps.sales"),
    "a text among flags": (deny(PAY + f"not data.odd.flags[{ACCOUNT}].ok"), "mixed_types", '"no"'),
    "words for flags": (deny(PAY + f"not data.odd.words[{ACCOUNT}]"), "wrong_type", "true or false"),
    "a text among lists": (deny(PAY + f'"y" in data.odd.cc[{ACCOUNT}]'), "mixed_types", "a list"),
    "a total with no amount": (
        deny('input.call.kind == "note.rank"; input.usage.running_total > 2'),
        "no_amount",
        "for notes.rank,",
    ),
    "a sum for a kind with no amount": (
        deny('object.get(input.usage.amounts, "note.rank", 0) > 2'),
        "no_amount",
        "note.rank",
    ),
    "a day in lower case": (deny(f'time.weekday({NOW}) == "friday"'), "impossible_value", "`Friday`"),
    "a day cut short": (deny(f'time.weekday({NOW}) in {{"Saturday", "Sun"}}'), "impossible_value", '"Sun"'),
    "a month of zero": (deny(f"time.date({NOW})[1] == 0"), "impossible_value", "1, 2"),
    "capitals in lower case": (deny(PAY + f'contains(lower({ACCOUNT}), "DROP")'), "impossible_value", '"drop"'),
    "small letters in upper case": (deny(PAY + f'upper({ACCOUNT}) == "usd"'), "impossible_value", '"USD"'),
    "capitals in data": (deny(PAY + f"lower({ACCOUNT}) in data.odd.hosts"), "impossible_value", '"evil.test"'),
    "capitals in a regular expression": (
        deny(PAY + f"regex.match(`DROP\\s`, lower({ACCOUNT}))"),
        "impossible_value",
        "lower case",
    ),
    "two tools at once": (deny(PAY + MAIL + "true"), "never_holds", "a rule for each case"),
    "a tool of another kind": (deny(PAY + 'input.call.kind == "mail.send"'), "never_holds", "no tool passes"),
    "a tool and another's helper": (deny(MAIL + "data.lib.calls.is_payment"), "never_holds", "no tool passes"),
    "a night in one body": (deny(f"hour := time.clock({NOW})[0]; hour >= 22; hour < 6"), "never_holds", ""),
    "an hour past the last": (deny(f"time.clock({NOW})[0] >= 24"), "never_holds", ""),
    "an empty range": (deny("input.call.amount > 5000; 100 > input.call.amount"), "never_holds", "amount"),
    "tiers with a hole": (
        deny(
            PAY + "input.usage.calls > most",
            "most := 9 if input.call.amount < 10",
            "most := 1 if input.call.amount > 10",
        ),
        "undefined_value",
        "`default`",
    ),
    "one of two texts": (
        deny(PAY + f'contains(concat(" ", [{ACCOUNT}, input.call.args.memo]), "x")'),
        "optional_argument",
        "memo",
    ),
    "one of two lists": (
        deny(PAY + '"x" in array.concat(input.scopes, input.call.args.more)'),
        "optional_argument",
        "more",
    ),
    "a rare field beside an argument": (
        deny(PAY + f'"x" in [data.vendors[{ACCOUNT}].note, {ACCOUNT}]'),
        "undefined_value",
        "note",
    ),
    "a rule that would cover for itself": (
        deny(
            MAIL + 'some p in input.call.args.to; p.name != "x"; not named',
            "named if every p in input.call.args.to { p.name != p.address }",
        ),
        "optional_argument",
        "name",
    ),
    "null that passes one test and fails the next": (
        deny("some cap in data.odd.open; cap <= 9; cap >= 1"),
        "mixed_types",
        "null",
    ),
    "print": (deny("print(input.call.args)"), "impure", "logs"),
}

FAILS_CLOSED = {
    "a tool that may come later": (deny('input.call.tool == "crm.delete"'), "unknown_tool", "add the tool"),
    "a kind that may come later": (deny('input.call.kind == "invoice.void"'), "unknown_kind", ""),
    "an unused helper": (deny("true", "limit := 5"), "unread_rule", "remove it"),
    "a builtin on the wrong type": (deny(PAY + 'startswith(input.call.args.amount, "1")'), "builtin_error", "a number"),
    "a builtin on no kind": (deny('startswith(input.call.kind, "payment.")'), "builtin_error", "clock.now"),
    "a bad regular expression": (deny('regex.match("(?!a)b", input.remit.rid)'), "builtin_error", "RE2"),
    "a bad glob": (deny('glob.match("[a", null, input.remit.rid)'), "builtin_error", "no glob"),
    "a bad time zone": (deny(f'time.clock([{NOW}, "Europe/Pari"])[0] > 18'), "builtin_error", "Europe/Pari"),
    "a bad time zone in data": (deny(f'time.weekday([{NOW}, data.odd.zone]) == "Sunday"'), "builtin_error", "IANA"),
    "a bad time": (deny(f'{NOW} > time.parse_rfc3339_ns("2027-01-01")'), "builtin_error", "T09:00:00Z"),
    "a bad duration": (deny(f'{NOW} > time.parse_duration_ns("2 days")'), "builtin_error", "36h"),
    "a bad network": (deny('net.cidr_contains("10.0.0.0", input.remit.rid)'), "builtin_error", "/8"),
    "a limit of null": (
        deny(PAY + f"input.call.amount > object.get(data.odd.open, {ACCOUNT}, 0)"),
        "mixed_types",
        "!= null",
    ),
    "guards that a later tool may pass": (
        deny('startswith(input.call.tool, "payments."); input.call.kind == "mail.send"'),
        "never_holds",
        "",
    ),
    "no reason": (deny("true", result='{"detail": "x"}'), "malformed_result", "`reason`"),
    "text for a result": (deny("true", result='"stop"'), "malformed_result", "a string"),
    "a sentence for a reason": (deny("true", result='{"reason": "Not Now"}'), "malformed_result", "snake_case"),
    "a misspelt key": (deny("true", result='{"reason": "x", "detial": "y"}'), "malformed_result", "`detail`"),
    "no approver": (approve('{"reason": "x"}'), "malformed_result", "`approver`"),
    "a bare approver": (approve('{"reason": "x", "approver": "admin"}'), "malformed_result", "names nobody"),
    "a misspelt approver": (approve('{"reason": "x", "approver": {"rol": "a"}}'), "malformed_result", "names nobody"),
    "a loose sla": (approve('{"reason": "x", "approver": {"role": "a"}, "sla": "soon"}'), "malformed_result", "sla"),
    "one of Rego's reasons": (deny("true", result='{"reason": "budget_exceeded"}'), "core_reason", ""),
    "one of Python's reasons": (deny("true", result='data.lib.calls.result("token_malformed")'), "core_reason", ""),
}

CASES = SOUND | {name: case[0] for name, case in (FAILS_OPEN | FAILS_CLOSED).items()}
# Only Kernos's own rules may read `input.core`, so a copy of those would be at fault.
REFERENCE = [source for source in core_sources() if "/policies/" in source.path and "input.core" not in source.text]


@pytest.fixture(scope="module")
def analysis():
    files = {name: f"package kernos.policies.p{number}\n{text}\n" for number, (name, text) in enumerate(CASES.items())}
    copies = {source.path: source.text.replace('policies["', 'policies["copy-') for source in REFERENCE}
    return analyse_files(files | copies | {"library": LIBRARY}, DATA)


def found_in(analysis, name, tools=TOOLS):
    return [finding for finding in analysis.findings(tools) if finding.file == f"{name}.rego"]


def test_every_case_has_a_name_of_its_own():
    assert len(CASES) == len(SOUND) + len(FAILS_OPEN) + len(FAILS_CLOSED)


@pytest.mark.parametrize("name", [*SOUND, "library", *(source.path for source in REFERENCE)])
def test_a_sound_policy_has_no_findings(analysis, name):
    assert found_in(analysis, name) == []
    assert found_in(analysis, name, {}) == []


@pytest.mark.parametrize("name", [*FAILS_OPEN, *FAILS_CLOSED])
def test_a_fault_is_found_once_and_explained(analysis, name):
    _, code, words = (FAILS_OPEN | FAILS_CLOSED)[name]
    found = found_in(analysis, name)
    assert [(finding.code, finding.fails_open) for finding in found] == [(code, name in FAILS_OPEN)], found
    assert words in str(found[0])
    assert found[0].fix


def test_without_tools_only_the_checks_that_need_them_are_skipped(analysis):
    codes = {finding.code for finding in analysis.findings({})}
    assert not codes & {"optional_argument", "argument_type", "no_amount", "unknown_tool", "unknown_kind"}
    assert codes >= {"misspelt_field", "optional_claim", "absent_usage", "impure"}


def test_a_limit_on_every_amount_needs_a_tool_that_names_one(analysis):
    forgotten = {**TOOLS, "bank.wire": ToolShape(None, False, arguments({"amount": NUMBER}))}
    for tools, named in ((forgotten, "bank.wire"), ({"clock.now": TOOLS["clock.now"]}, "clock.now")):
        (finding,) = found_in(analysis, "a limit on every amount", tools)
        assert (finding.code, finding.message.split(",")[0]) == ("no_amount", f"for {named}")


def test_admit_lists_what_could_fail_open_with_file_and_line():
    text = "# A note\n\npackage kernos.policies.a\n\nspare := 1\n\n" + deny(
        "\n\tinput.call.writes\n\tinput.call.amuont > 1\n"
    )
    with pytest.raises(ConfigError) as refusal:
        analyse_files({"a": text}).admit(TOOLS)
    assert "a.rego:9: misspelt_field: input.call has no field `amuont`; did you mean `amount`?" in str(refusal.value)
    assert "spare" not in str(refusal.value)


def test_layers_of_helpers_are_followed_once_each():
    layers = [f"f{n}(x) if {{ f{n + 1}(x); f{n + 1}(x) }}" for n in range(16)]
    text = "package kernos.policies.a\n" + deny("f0(input.call)", *layers, "f16(x) if x.wirtes")
    assert [finding.line for finding in analyse_files({"a": text}).findings(TOOLS)] == [19]


def test_the_manual_explains_every_code_and_its_examples_hold(analysis):
    manual = (Path(__file__).parents[3] / "docs/checks.md").read_text()
    assert all(f"| `{finding.code}` |" in manual for finding in analysis.findings(TOOLS))
    skipped, sound = re.findall(r"```rego\n(.*?)```", manual, re.DOTALL)
    (finding,) = analyse_files({"policies/terms": skipped}).findings(TOOLS)
    assert str(finding) in " ".join(manual.split())
    assert analyse_files({"terms": sound}).findings(TOOLS) == []
