"""Generated remits and calls, under the core rules and everyday policies: the engines never differ."""

import random
from collections import Counter

import pytest

from kernos.documents import to_json
from tests.support.twins import NOW, Twins, call_input, numbers, outcome

POLICIES = {
    "no-web": 'deny contains {"reason": "web_closed"} if startswith(input.call.tool, "http.")',
    "payments": """
        require_approval contains {"reason": "large", "approver": {"role": "finance"}, "sla": "4h", "detail": why} if {
            is_number(input.call.amount)
            input.call.amount * 1.2 + input.usage.running_total >= data.limits.daily / 2
            why := sprintf("%v is over half of %d (%v%%)", [input.call.amount, data.limits.daily, 12.25])
        }
        deny contains {"reason": "frozen", "detail": sprintf("%s!", [input.call.args.account])} if {
            lower(input.call.args.account) in data.frozen
        }""",
    "ranks": 'deny contains {"reason": "rank_too_high"} if to_number(input.call.args.rank) > 3',
    "scopes": """
        deny contains {"reason": "secret_scope", "detail": concat(", ", found)} if {
            found := {scope | some scope in input.scopes; regex.match(`([Pp]ayroll|é)$`, scope)}
            count(found) > object.get(data.limits, "secrets", 0)
        }""",
    "conflict": """
        level := 1 if input.call.writes
        level := 2 if input.call.system_of_record
        require_approval contains {"reason": "second_level", "approver": {"user": "u-tom"}} if level == 2""",
    "echo": 'deny contains {"reason": "seen", "detail": concat("", ["<", input.call.args.text, ">"])}',
    "results": "deny contains result if some result in input.call.args.deny\nrequire_approval := input.call.args.ask",
    "malformed": 'deny contains {"reason": input.call.tool, "why": 1} if input.call.writes',
}
DATA = {"limits": {"daily": 10_000}, "frozen": ["frozen", "émile"]}
TOOLS = ["http.get", "fs.read", "fs.write", "ledger.query", "ledgerx.query", "payments.issue"]
SCOPES = [
    *["sql:table:invoices", "sql:table:Payroll", "sql:table:patients", "sql:table:café", 'sql:table:"a.b"', "x:\x00\n"],
    *["http:host:api.example", "http:host:api.example:8443", "http:host:eu.example.com", "http:host:[::1]:80"],
    *["fs:path:/exports", "fs:path:/exports/é/q3", "fs:path:/exports-old", "fs:path:/exports/*", "fs:path:/"],
]
PATTERNS = [
    *SCOPES,
    *["*", "sql:*", "sql:table:p*", "http:host:api.example*", "http:host:*.example.com", "http:host:*.example.com*"],
    *["http:host:[::1*", "fs:path:/exports*", "fs:path:/exports/", "fs:path:/*", "fs:*", "sql:table:caf*"],
]
PATHS = [
    *["/exports/a.csv", "/home/é/.SSH/id", "/home/a/.ßh", "/srv/.env.example", "/srv/.env.local", "/etc/hosts", "/"],
    *[
        "/proc/12/environ",
        "/usr/src/app/x",
        "/home/a/.config",
        "/repo/.git",
        "/home/a/.\u212aube",
        "/tmp/a\nb",
        "/home",
    ],
]
AMOUNTS = numbers("0 1 0.1 12.5 4166.66 4999.999999999 5000 5000.01 900719925474099")
APPROVERS = [{"user": "u-tom"}, {"role": "finance"}, {"role": "finance_admin"}, {"role": "admin"}]
REASONS = ["large", "large_payment", "supervised_write", "system_of_record_write", "second_level"]
LEVELS = ["observe", "propose", "supervised", "autonomous"]


class Draw(random.Random):
    def usually(self, usual, *others):
        return self.choice(others) if self.random() < 0.06 else usual

    def flip(self):
        return self.random() < 0.5

    def few(self, options, most=3):
        return self.sample(options, self.randint(0, most))

    def claims(self):
        claims = {
            "exp": self.usually(NOW + 60, NOW, NOW - 5, NOW + 10**12),
            "nbf": self.usually(None, NOW, NOW + 7),
            "run": self.usually(None, "run_1", "rün_2"),
            "tools": self.few([*TOOLS, "ledger.*", "fs.*"]) + ["*"] * (self.random() < 0.85),
            "scopes": self.few(PATTERNS, self.choice([3, 24])) + ["*"] * (self.random() < 0.6),
            "grants": self.few(["pii", "hr"], 2),
            "autonomy": self.choice(LEVELS + LEVELS[2:] * 4),
            "policy_set": self.few([*POLICIES, "finance-default", "supervised-writes"], 2) + self.usually([], ["gone"]),
            "spend": {name: self.choice(AMOUNTS) for name in self.few(["calls", "usd", "tokens"], 1)},
            "requested_by": self.usually(
                {"id": "u-ana", "manager": "u-tom"}, None, {"id": "u-tom", "manager": "u-tom"}
            ),
        }
        return {name: claim for name, claim in claims.items() if claim is not None}

    def places(self, most):
        return [{"path": path, "tree": self.flip(), "writes": self.flip()} for path in self.few(PATHS, most)]

    def budget(self):
        used, after, ceiling = sorted(self.sample(AMOUNTS, 3), reverse=self.random() < 0.2)
        return {"name": "usd", "rid": "rem_1", "used": used, "after": after, "ceiling": ceiling}

    def call(self):
        account = self.choice(["acme", "acme", "acme", "FROZEN", "Émile"])
        document = call_input(account=account, rank=self.choice(["1", "2.5", "003", "4", "high"]))
        document |= {"remit": self.claims(), "scopes": self.few(SCOPES, self.usually(2, 9))}
        document["usage"]["running_total"] = self.choice(AMOUNTS)
        document["call"] |= {
            "tool": self.choice(TOOLS),
            "run_id": self.choice([None, "run_1"]),
            "kind": self.choice([None, "payment.issue"]),
            "amount": self.choice([None, *AMOUNTS]),
            "writes": self.flip(),
            "system_of_record": self.flip(),
        }
        problems = [
            {"reason": name, "detail": "<why>"} for name in ("tool_unknown", "args_invalid", "scope_underivable")
        ]
        given = [{"reason": reason, "approver": approver} for reason in REASONS for approver in APPROVERS]
        document["core"] |= {
            "revoked": self.usually(False, True),
            "problem": self.usually(None, *problems),
            "read_only": self.usually(False, True),
            "places": self.places(self.choice([0, 0, 0, 2])),
            "own_files": self.usually([], ["/srv/kernos.yaml"]),
            "data_classes": {name: self.few(PATTERNS, 2) for name in self.few(["pii", "hr"], 1)},
            "budgets": [self.budget() for _ in range(self.choice([0, 0, 2]))],
            "unattended": self.random() < 0.2,
            "unavailable": self.usually(None, "it is late"),
            "approval": {
                "given": self.choice([[], given, self.few(given, 9)]),
                "rejected": self.random() < 0.2,
                "queue_full": self.usually(False, True),
            },
        }
        return document

    def narrowing(self):
        parent, other = self.claims(), self.claims()
        child = parent | {name: other[name] for name in self.few(sorted(other), 2)}
        facts = {"revoked": self.usually(False, True), "run_taken": self.usually(False, "run" in child)}
        return {"now": NOW, "parent": parent, "child": child, **facts}

    def approval(self):
        needs = [
            {"reason": "r", "approver": one, "escalate_to": self.choice([None, *APPROVERS]), "given": self.flip()}
            for one in self.few(APPROVERS)
        ]
        return {
            "now": NOW + self.choice([0.25, 1799.5, 1800.125, 3601]),
            "actor": {"id": self.choice(["u-tom", "u-ana", "ü"]), "roles": self.few(["finance", "admin"], 2)},
            "requester": self.choice([None, "u-ana"]),
            "opened_at": NOW + 0.1,
            "expires_at": NOW + 3600.1,
            "closed": self.usually(False, True),
            "answered_by": self.few(["u-tom"], 1),
            "needs": needs,
        }

    def offer(self):
        return {"now": NOW, "remit": self.claims(), "revoked": self.usually(False, True), "tools": self.few(TOOLS, 6)}

    def floor_check(self):
        return {"now": NOW, "places": self.places(8)}

    def damaged(self, value, names_too=True):
        """With one fact missing, or of another type."""
        is_names = isinstance(value, list) and any(isinstance(member, str) for member in value)
        if is_names and not names_too:
            return self.choice([None, "5", 7, {}])
        if not value or not isinstance(value, dict | list) or self.random() < 0.1:
            return self.choice([None, "5", 7, True, [], {}, *[[1]] * names_too])
        key = self.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if self.random() < 0.1:
            del value[key]
        else:
            value[key] = self.damaged(value[key], names_too)
        return value


@pytest.fixture(scope="module")
def twins():
    with Twins(POLICIES, DATA) as twins:
        yield twins


@pytest.mark.parametrize(
    ("entry", "cases", "reasons"),
    [("call", 1200, 27), ("narrowing", 300, 5), ("approval", 200, 4), ("offer", 150, 4), ("floor_check", 60, 1)],
)
def test_both_engines_give_the_same_answer(twins, entry, cases, reasons):
    draw = getattr(Draw(entry), entry)
    seen = Counter(twins.agreed(draw(), entry).reason for _ in range(cases))
    assert len(seen) >= reasons, seen


@pytest.mark.parametrize("entry", ["call", "narrowing", "approval", "offer", "floor_check"])
def test_the_core_and_the_reference_policies_start_no_sidecar(entry):
    draw = Draw(entry)
    with Twins({}) as twins:
        for _ in range(150):
            twins.agreed(getattr(draw, entry)(), entry)
        assert twins.wasm.sidecar.process is None


@pytest.mark.parametrize("entry", ["call", "narrowing", "approval", "offer", "floor_check"])
def test_damaged_facts_get_the_same_answer_or_a_deny_where_the_core_fails(twins, entry):
    draw = Draw(entry)
    for _ in range(150):
        document = draw.damaged(getattr(draw, entry)(), names_too=False)
        if " at core/" in outcome(twins.sidecar, entry, document).detail:
            assert getattr(outcome(twins.wasm, entry, document), "verdict", "deny") == "deny"
        else:
            twins.agreed(document, entry)


def test_a_failing_builtin_is_reported_by_the_sidecar(twins):
    refusal = twins.agreed(call_input("ranks", rank="hunter2"))
    assert refusal.reason == "policy_error"
    assert "to_number at policies/ranks.rego:2" in refusal.detail
    assert "hunter2" not in refusal.detail


@pytest.mark.parametrize(
    "text",
    [rb'"\u00c9mile"', rb'"\u0046ROZEN"', rb'"\ud83d\ude00\/"', rb'"a\u0000\u001f\u007f"', b' \r\n\t"frozen" '],
)
def test_any_spelling_of_a_string_is_read_alike(twins, text):
    assert twins.in_wasm(to_json(call_input("echo", text="@")).replace(b'"@"', text))


def test_odd_results_of_a_policy_are_judged_alike(twins):
    draw = Draw("results")
    details = ["<b>", "=", "é\n", "", '"', "😀"]
    for _ in range(300):
        deny = [{"reason": draw.choice(["b", "a_1"]), "detail": detail} for detail in draw.few(details, 2)]
        ask = [{"reason": "r", "approver": one, "sla": draw.choice(["1h30m", "7d"])} for one in draw.few(APPROVERS)]
        args = {"deny": deny * draw.flip(), "ask": ask}
        if draw.random() < 0.6:
            name = draw.choice(["deny", "ask"])
            args[name] = draw.damaged(args[name])
        twins.agreed(call_input("results", **args))


@pytest.mark.parametrize("amount", [2**63, 2**64 + 1, 10**30, 1e21, 1e300, *numbers("5000.000000000000000000001")])
def test_a_huge_or_long_amount_does_not_pass_for_a_small_one(twins, amount):
    document = call_input("finance-default")
    document["call"] |= {"kind": "payment.issue", "amount": amount}
    assert twins.agreed(document).reason == "large_payment"


@pytest.mark.parametrize("entries", [[], ["Été/*", "/ΟΔΟΣ", "~/.x/", "a\nb"], ["a*b"], ["/", "*"]])
def test_an_operators_floor_protects_alike(entries):
    draw = Draw("floor")
    places = [{"path": path, "tree": False, "writes": False} for path in ("/a/éTÉ/x", "/οδοσ/a", "/h/.X", "/\x00😀")]
    with Twins({}, {"kernos": {"floor": {"credentials": entries}}}) as twins:
        for _ in range(10):
            assert twins.agreed({"now": NOW, "places": places + draw.places(8)}, "floor_check").revision
