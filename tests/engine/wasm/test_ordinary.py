"""Policies as teams write them: each loads, agrees with the sidecar, and uses it no more than it must."""

from contextlib import closing
from decimal import Decimal

import pytest

from kernos.documents import to_json
from kernos.engine.active import start_engine
from kernos.engine.wasm.build import sidecar_uses
from tests.support.twins import Twins, call_input

DATA = {
    "frozen": ["acme"],
    "limits": {"a.read": 100},
    "networks": ["10.0.0.0/8"],
    "owners": {"ledger": {"team": "finance"}},
}
NO = 'deny contains {"reason": "no"} if '
MONDAY_NOON, SUNDAY_NOON = 1_799_668_800, 1_799_582_400

# Each has a value of `x` that it allows, and one that it denies.
IN_WASM = {
    "threshold": (NO + "x > 5000", Decimal("4999.99"), Decimal("5000.01")),
    "listed": (NO + "lower(x) in data.frozen", "Other", "ACME"),
    "by-tool": (NO + "x > data.limits[input.call.tool]", 100, 101),
    "looked-up": (NO + 'not data.owners[x].team == "finance"', "ledger", "payroll"),
    "domain": (NO + '{ some to in x; not endswith(to, "@a.example") }', ["b@a.example"], ["b@c.example"]),
    "all-tagged": (NO + "not tagged\ntagged if every item in x { item.tag }", [{"tag": "a"}], [{"tag": "a"}, {}]),
    "wildcard": (NO + 'x[_] == "admin"', ["reader"], ["reader", "admin"]),
    "pattern": (NO + r"regex.match(`(?i)\bdrop\b`, x)", "select 1", "DROP TABLE a"),
    "whole-sum": (NO + "sum([line.cents | some line in x]) * 2 > 1000", [{"cents": 500}], [{"cents": 501}]),
    "tiered": (NO + 'tier(x) == "high"\ntier(n) := "low" if n < 10 else := "high" if n >= 10', 9, 10),
    "converted": (NO + "to_number(x) >= 20", "19.99", "20.0"),
}
BY_VALUE = {
    "cents": (NO + "round(x * 100) != 1999", Decimal("19.99"), Decimal("19.98")),
    "with-tax": (NO + "x * 1.2 + 0.3 > 5000", Decimal("4166.41"), Decimal("4166.42")),
    "basket": (NO + "sum(x) > 1", [Decimal("0.1"), Decimal("0.2")], [Decimal("0.7"), Decimal("0.4")]),
}
BY_RULE = {
    "office-hours": (NO + '{ [hour, _, _] := time.clock([x * 1000000000, "UTC"]); hour < 9 }', MONDAY_NOON, 0),
    "weekend": (NO + 'time.weekday(x * 1000000000) in {"Saturday", "Sunday"}', MONDAY_NOON, SUNDAY_NOON),
    "expiry": (NO + "time.parse_rfc3339_ns(x) < input.now * 1e9", "2030-01-01T00:00:00Z", "2020-01-01T00:00:00Z"),
    "globbed": (NO + 'glob.match("/srv/**/*.pem", ["/"], x)', "/srv/a/b.txt", "/srv/a/b/c.pem"),
    "network": (NO + "{ some cidr in data.networks; net.cidr_contains(cidr, x) }", "192.0.2.1", "10.1.2.3"),
    "parsed": (NO + "json.unmarshal(x).force == true", '{"force": false}', '{"force": true}'),
    "version": (NO + 'semver.compare(x, "2.0.0") < 0', "2.1.0", "1.10.0"),
    "size": (NO + 'units.parse_bytes(x) > units.parse_bytes("1GiB")', "10MB", "2GB"),
    "encoded": (NO + 'contains(base64.decode(x), "key")', "YWJj", "a2V5"),
    "prefixes": (NO + 'strings.any_prefix_match(x, ["prod-", "live-"])', "test-a", "live-a"),
    "nested": (NO + '{ walk(x, [_, value]); value == "secret" }', {"a": ["b"]}, {"a": ["secret"]}),
    "indexed": (NO + "{ some i; x[i] == x[i + 1] }", [1, 2], [1, 1]),
}
WHEN_DENYING = {
    "formatted": ('deny contains {"reason": "no", "detail": sprintf("%.2f is over", [x])} if x > 5', 5, 5.125),
    "templated": ('deny contains {"reason": "no", "detail": $"{x} is frozen"} if x in data.frozen', "other", "acme"),
}
ALL = IN_WASM | BY_VALUE | BY_RULE | WHEN_DENYING
GATED = {"gated": NO + '{ input.call.tool == "fs.read"; count(x) > 1; glob.match("*.pem", [], x) }'}


@pytest.fixture(scope="module")
def twins():
    policies = {name: rules for name, (rules, _, _) in ALL.items()} | GATED
    with Twins({name: f"import input.call.args.x\n{rules}" for name, rules in policies.items()}, DATA) as twins:
        yield twins


@pytest.mark.parametrize("name", ALL)
def test_it_decides_as_its_author_meant(twins, name):
    assert [twins.agreed(call_input(name, x=x)).reason for x in ALL[name][1:]] == ["within_remit", "no"]


@pytest.mark.parametrize("name", ALL)
def test_it_agrees_on_arguments_that_it_did_not_expect(twins, name):
    for x in (None, True, "", "é", -1, Decimal("0.5"), [], [1, "a"], {"a": 1}):
        twins.agreed(call_input(name, x=x))
    twins.agreed(call_input(name))


@pytest.mark.parametrize("name", ALL)
def test_wasm_decides_what_it_can(twins, name):
    expected = [name in IN_WASM | WHEN_DENYING, name in IN_WASM]
    assert [twins.in_wasm(call_input(name, x=x)) for x in ALL[name][1:]] == expected


def test_a_call_that_the_first_tests_rule_out_stays_in_wasm(twins):
    def in_wasm(tool, x):
        document = call_input("gated", x=x)
        document["call"]["tool"] = tool
        return twins.in_wasm(document)

    assert [in_wasm("a.read", "a.pem"), in_wasm("fs.read", "a"), in_wasm("fs.read", "a.pem")] == [True, True, False]


def test_a_policy_that_is_not_active_starts_no_sidecar(twins):
    with closing(start_engine(twins.bundle, "wasm", 60)) as fresh:
        for name, (_, *values) in IN_WASM.items():
            for x in values:
                fresh.ask("call", to_json(call_input(name, "finance-default", x=x)))
        assert fresh.sidecar.process is None


def test_exactly_the_rules_that_hand_over_are_foretold(twins):
    assert {use.policy for use in sidecar_uses(twins.bundle)} == {*BY_RULE, *WHEN_DENYING, *GATED}
