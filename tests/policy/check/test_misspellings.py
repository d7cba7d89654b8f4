"""Null for absent, currencies, odd rows and near misses; and that the fix of a finding works as it is written."""

import json
import re

import pytest

from kernos.policy.input import ToolShape
from kernos.policy.program import run_opa
from tests.support.rego import analyse_files, arguments

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
FILES = {"type": "array", "items": arguments({"name": TEXT}, {"size": NUMBER})}
OPTIONAL = {"vendor": TEXT, "days": NUMBER, "note": {"type": ["string", "null"]}, "mode": {"enum": ["a", "b"]}}
TOOLS = {
    "payments.issue": ToolShape("pay", True, arguments({"account": TEXT}, OPTIONAL), currencies=("USD", "EUR", "JPY")),
    "payments.refund": ToolShape("pay", True, arguments({"account": TEXT})),
    "mail.send": ToolShape(
        None, False, arguments({"to": {"type": "array", "items": TEXT}}, {"files": FILES}), grants=("pii",)
    ),
}
DATA = {
    "limits": {"USD": 5, "EUR": 5, "JPY": 500, "GBP": 4, "default": 1},
    "few": {"USD": 5},
    "lower": {"list": ["jpy"], "table": {"usd": 5}},
    "domains": ["example.test"],
    "odd": {"acme": {"blocked": False, "status": "active"}, "evil": {"blokced": True, "status": "Suspended"}},
    "mixed": {"a": {"status": "suspended"}, "b": {"status": "Suspended"}},
    "rows": {
        "a": {"status": "suspended", "tier1": True, "date": "x", "owner": "a", "land": "Ireland", "zone": "west-1"},
        "b": {"status": "active", "tier2": True, "rate": 1, "owners": ["a"], "land": "Austria", "zone": "west-2"},
    },
}
PAY, MAIL = (f'input.call.tool == "{tool}"; ' for tool in ("payments.issue", "mail.send"))
CURRENCY, KEY = "input.call.currency", "[input.call.args.account]"

# A body, and any helpers after a blank line.
SOUND = [
    f"{CURRENCY} == null",
    "input.call.amount; input.call.amount > 5",
    "input.call.run_id != null",
    PAY + "not input.call.args.vendor",
    PAY + "input.call.args.vendor != null",
    PAY + "input.call.args.note == null",
    PAY + 'object.get(input.call.args, "vendor", null) == null',
    PAY + "none\n\nnone if not input.call.args.vendor\nnone if input.call.args.vendor == null",
    PAY + f"input.call.amount > data.limits[{CURRENCY}]",
    f'{CURRENCY} == "JPY"',
    f'is_string({CURRENCY}); lower({CURRENCY}) == "jpy"',
    PAY + f'{CURRENCY} in {{"RUB", "JPY"}}',
    f'input.call.kind == "pay"; {CURRENCY} == "USDC"',
    'object.get(input.usage.totals, "EUR", 0) > 100',
    *(f"data.rows{KEY}.{test}" for test in ("tier1", "date", "owner", 'land == "Iceland"', 'zone == "west-3"')),
    *(f'data.rows{KEY}.status == "{status}"' for status in ("suspended", "inactive", "closed")),
    f'lower(data.mixed{KEY}.status) == "suspended"',
    f'data.mixed{KEY}.status in {{"suspended", "Suspended"}}',
    *(f'"{name}" in input.remit.tools' for name in ("payments.issue", "payments.*", "crm.delete")),
    *(f'"{name}" in input.remit.grants' for name in ("pii", "health")),
]
FAULTY = {
    **{f"not input.call.{name}": ("never_holds", "== null") for name in ("currency", "run_id", "amount", "kind")},
    f"not named\n\nnamed if {CURRENCY}": ("never_holds", "!= null"),
    PAY + 'not object.get(input.call.args, "vendor", null)': ("never_holds", "null counts as true"),
    PAY + "input.call.args.vendor == null": ("optional_argument", "object.get"),
    PAY + "input.call.args.mode == null": ("optional_argument", "object.get"),
    PAY + "is_null(input.call.args.vendor)": ("optional_argument", "object.get"),
    "input.remit.run == null": ("optional_claim", "object.get"),
    f'{CURRENCY} == "jpy"': ("impossible_value", '"JPY"'),
    PAY + f'{CURRENCY} == "jpy"': ("impossible_value", '"JPY"'),
    f"{CURRENCY} in data.lower.list": ("impossible_value", '"JPY"'),
    PAY + f"input.call.amount > object.get(data.lower.table, {CURRENCY}, 9)": ("impossible_value", '"USD"'),
    'object.get(input.usage.totals, "eur", 0) > 100': ("impossible_value", '"EUR"'),
    "input.usage.totals.eur > 100": ("impossible_value", '"EUR"'),
    PAY + f'{CURRENCY} == "EURO"': ("impossible_value", "`EUR`"),
    PAY + f'{CURRENCY} in {{"UDS", "JPY"}}': ("impossible_value", "`USD`"),
    PAY + f"input.call.amount > data.few[{CURRENCY}]": ("undefined_value", "object.get"),
    f'input.call.kind == "pay"; input.call.amount > data.limits[{CURRENCY}]': ("undefined_value", "payments.refund"),
    f"data.odd{KEY}.blocked": ("misspelt_field", "`blokced`"),
    'some row in data.odd; object.get(row, "blocked", false)': ("misspelt_field", "`blokced`"),
    f'data.odd{KEY}.status == "suspended"': ("impossible_value", '"Suspended"'),
    f'data.mixed{KEY}.status == "suspended"': ("impossible_value", '"Suspended"'),
    f'data.rows{KEY}.status == "suspnded"': ("impossible_value", '"suspended"'),
    f'data.rows{KEY}.status in {{"closed", "suspanded"}}': ("impossible_value", '"suspended"'),
    '"PII" in input.remit.grants': ("impossible_value", "`pii`"),
    '"payments.isue" in input.remit.tools': ("impossible_value", "`payments.issue`"),
    PAY + f'input.call.amount > object.get(data.few, {CURRENCY}, "0")': ("mixed_types", "make the default a number"),
    PAY + 'object.get(input.call.args, "days", "0") < 3': ("mixed_types", 'the default "0"'),
    'object.get(input.targets, 0, "") == "/tmp"': ("builtin_error", 'object.get({"all": input.targets}, ["all", 0]'),
}
# A body with its doubtful read in «», a default for that, and whether the mended rule denies CALL.
MENDED = {
    'not startswith(«input.targets[0]», "/tmp/")': ('""', True),
    MAIL + 'some a in input.call.args.to; not «split(a, "@")[1]» in data.domains': ('""', True),
    MAIL + "some f in input.call.args.files; «f.size» > 1000": ("2000", True),
    MAIL + "some i, _ in input.call.args.files; «input.call.args.files[i].size» > 1000": ("0", False),
    MAIL + "some f in input.call.args.files; big(f)\n\nbig(file) if { «file.size» > 1000 }": ("2000", True),
    MAIL + '«input.call.args.files[0].name» != "a"': ('""', False),
}
CALL = {"targets": [], "call": {"tool": "mail.send", "args": {"to": ["nobody"], "files": [{"name": "a"}]}}}


def policies(texts):
    files = {}
    for number, text in enumerate(texts):
        body, _, helpers = re.sub("[«»]", "", text).partition("\n\n")
        files[f"p{number}"] = f'package kernos.policies.p{number}\ndeny contains {{"reason": "no"}} if {{ {body} }}\n'
        files[f"p{number}"] += f"{helpers}\n"
    return files


def findings_of(texts):
    found = analyse_files(policies(texts), DATA).findings(TOOLS)
    return {text: [each for each in found if each.file == f"p{at}.rego"] for at, text in enumerate(texts)}


@pytest.fixture(scope="module")
def found():
    return findings_of([*SOUND, *FAULTY, *MENDED])


@pytest.mark.parametrize("text", SOUND)
def test_a_right_policy_has_no_findings(found, text):
    assert found[text] == []


@pytest.mark.parametrize("text", FAULTY)
def test_a_slip_is_found_once_and_explained(found, text):
    code, words = FAULTY[text]
    assert [(each.code, each.fails_open) for each in found[text]] == [(code, code != "builtin_error")], found[text]
    assert words in str(found[text][0])


def test_each_fix_clears_its_finding_and_runs(found, tmp_path):
    defaulted, tested = [], []
    for text, (default, _) in MENDED.items():
        (finding,) = found[text]
        getter = re.search(r"write (object\.get.*?<default>\))", finding.fix)[1].replace("<default>", default)
        test = re.search("add the test `(.*)`", finding.fix)[1]
        defaulted.append(re.sub("«.*»", getter, text))
        tested.append(re.sub(r"(not \S*)?«", rf"{test}; \g<0>", text))
    assert not any(findings_of([*defaulted, *tested]).values())

    for name, text in policies(defaulted).items():
        (tmp_path / f"{name}.rego").write_text(text)
    (tmp_path / "data.json").write_text(json.dumps(DATA))
    query = f"data.kernos.policies with input as {json.dumps(CALL)}"
    answer = json.loads(run_opa("eval", "--strict-builtin-errors", "-f", "raw", "-d", str(tmp_path), query).stdout)
    assert [bool(answer[name]["deny"]) for name in policies(defaulted)] == [denies for _, denies in MENDED.values()]
