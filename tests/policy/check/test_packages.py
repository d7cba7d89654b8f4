import pytest

from kernos.errors import ConfigError
from kernos.policy.loading import bundle_from_folders
from tests.support.rego import analyse_files

RULE = '\ndeny contains {"reason": "no"} if input.call.writes\n'
CASES = {
    "in the core": ("package kernos.call\nextra := true", "core_package"),
    "by a head from above": ("package kernos\nextra.decision := 1", "core_package"),
    "by a head beside the policies": ('package kernos.policies\nsly.deny contains {"reason": "x"}', "core_package"),
    "a misspelt policies": ("package kernos.policy.mine" + RULE, "core_package"),
    "the fixtures": ("package kernos.testing\nx := 1", "core_package"),
    "opa's own": ("package system.authz\nx := 1", "core_package"),
    "a reference policy": ('package kernos.policies["finance-default"]\n_small := true', "core_package"),
    "below a reference policy": ('package kernos.policies["finance-default"].more\nx := 1', "core_package"),
    "a reference policy in capitals": ('package kernos.policies["Finance-Default"]' + RULE, "policy_name_clash"),
    "mine": (
        "package kernos.policies.mine" + RULE + 'deny contains {"reason": "x"} if data.kernos.policies.mine.parts.x',
        None,
    ),
    "mine, continued": ("package kernos.policies.mine" + RULE, None),
    "mine, in parts": ("package kernos.policies.mine.parts\nx := true", None),
    "mine in capitals": ("package kernos.policies.Mine" + RULE, "policy_name_clash"),
    "nested, with a dot in a step": ('package kernos.policies.team["a.b"]' + RULE, "not_a_policy"),
    "nested in a reference policy": ('package kernos.policies["finance-default"].mine' + RULE, "core_package"),
    "outside kernos": ("package policies.mine" + RULE, "not_a_policy"),
    "an allow outside kernos": ("package authz\ndefault allow := false", "unread_rule"),
    "an unused library": ("package lib.text\nshout(x) := upper(x)", None),
}


@pytest.fixture(scope="module")
def findings():
    return analyse_files({name: text for name, (text, _) in CASES.items()}).findings({})


@pytest.mark.parametrize("name", CASES)
def test_only_a_new_policy_or_a_library_may_be_added(findings, name):
    codes = {finding.code for finding in findings if finding.file == f"{name}.rego" and finding.fails_open}
    assert CASES[name][1] in codes if CASES[name][1] else not codes


@pytest.mark.parametrize(
    "data",
    [
        {"kernos": {"call": {"decision": {"verdict": "allow"}}}},
        {"kernos": {"policies": {"ghost": {"deny": []}}}},
        {"kernos": 1},
        {"system": {}},
    ],
)
def test_data_cannot_stand_in_for_rules(data):
    assert [finding.code for finding in analyse_files({}, data).findings({})] == ["data_hides_rule"]


def test_a_clash_with_a_core_rule_is_blamed_on_the_users_file():
    with pytest.raises(ConfigError, match=r"^mine\.rego:1: core_package"):
        analyse_files({"mine": "package kernos.call\ndecision.verdict := 1"})


def test_the_floor_is_data():
    assert analyse_files({}, {"kernos": {"floor": {"system": []}}}).findings({}) == []


FIRST = 'package kernos.policies.a\ndeny contains {"reason": "no"} if not data.lib.calls.excused'
LIBRARY = "package lib.calls\nexcused if not input.call.writes"


@pytest.mark.parametrize(
    ("second", "found"),
    [
        ("package lib.calls\nexcused := true", [True]),
        ("package lib\ncalls.excused := true", [True]),
        ("package kernos.policies.a\ncount(_) := 0" + RULE + "# kernos:waive reopened_package ours", [True]),
        ("package kernos.policies.a" + RULE, [False]),
        ("package lib.more\nexcused := true", []),
    ],
)
def test_a_second_folder_cannot_reopen_a_package(tmp_path, second, found):
    for name, text in {"one/a.rego": FIRST, "one/sub/lib.rego": LIBRARY, "two/sub/b.rego": second}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def reopened(*folders):
        findings = bundle_from_folders(folders).analysis.findings({})
        return [(each.file, each.fails_open) for each in findings if each.code == "reopened_package"]

    assert reopened(tmp_path / "one", tmp_path / "two") == [(str(tmp_path / "two/sub/b.rego"), it) for it in found]
    assert reopened(tmp_path) == []
