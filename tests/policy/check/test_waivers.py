import pytest

from kernos.errors import ConfigError
from kernos.policy.bundle.contents import Bundle
from kernos.policy.input import ToolShape
from kernos.policy.loading import bundle_from_folders
from tests.support.rego import analyse_files, arguments

TOOLS = {"a.b": ToolShape(None, False, arguments({}, {"days": {"type": "number"}, "any": {}}))}
LATE, WAIVE = "input.call.args.days > 3", "# kernos:waive optional_argument no days, no terms"
UNWAIVED = ["bad_waiver", "optional_argument"]
# The body of a rule, and the codes that are left.
CASES = {
    "on the line": (f"{LATE} {WAIVE}", []),
    "above the line": (f"{WAIVE}\n\t# and more\n\t{LATE}", []),
    "loosely spelt": (f"{LATE} #Kernos: waive OPTIONAL_ARGUMENT: no days", []),
    "with a hyphen": (f"{LATE} #kernos:waive optional-argument why", []),
    "after a text with a hash": (f'{LATE}; input.remit.rid != "#" {WAIVE}', []),
    "where the value is first used": (f"days := input.call.args.days {WAIVE}\ndays > 3\ndays < 9", []),
    "inside a text": (f'{LATE}; input.remit.rid != "{WAIVE}"', ["optional_argument"]),
    "on another line": (f"input.call.writes {WAIVE}\n{LATE}", UNWAIVED),
    "without a reason": (f"{LATE} # kernos:waive optional_argument -", UNWAIVED),
    "without a code": (f"{LATE} # kernos:waive it is fine", UNWAIVED),
    "of another code": (f"{LATE} # kernos:waive undefined_value no days", UNWAIVED),
    "of nothing": (f"input.call.writes {WAIVE}", ["bad_waiver"]),
    "of one finding among two": (f"input.call.args.any < 3 {WAIVE}", ["argument_type"]),
    "of the network": ('http.send({"url": "x"}) # kernos:waive impure it is ours', ["bad_waiver", "impure"]),
}


def policy(body, name="a"):
    return f'package kernos.policies.{name}\n\ndeny contains {{"reason": "no"}} if {{\n\t{body}\n}}\n'


@pytest.fixture(scope="module")
def analysis():
    return analyse_files({name: policy(body, f"p{n}") for n, (name, (body, _)) in enumerate(CASES.items())})


@pytest.mark.parametrize("name", CASES)
def test_a_waiver_lifts_one_finding_of_its_line_or_is_reported(analysis, name):
    assert [each.code for each in analysis.findings(TOOLS) if each.file == f"{name}.rego"] == CASES[name][1]


def test_without_tools_a_waiver_about_an_argument_is_not_called_unused(analysis):
    assert not [each for each in analysis.findings({}) if each.file == "on the line.rego"]


def test_a_refusal_to_load_says_how_to_waive():
    with pytest.raises(ConfigError, match="# kernos:waive <code> <reason>"):
        analyse_files({"a": policy(LATE)}).admit(TOOLS)


def test_a_waiver_travels_with_the_bundle(tmp_path):
    (tmp_path / "a.rego").write_text(policy(f"{LATE} {WAIVE}"))
    shipped = Bundle.from_files(bundle_from_folders([tmp_path]).versioned(1).files())
    shipped.admit(TOOLS)
    assert shipped.analysis.waivers() == [("policies/a.rego", 4, "optional_argument", "no days, no terms")]


def test_a_bad_waiver_is_not_listed(analysis):
    listed = {waiver.file.removesuffix(".rego") for waiver in analysis.waivers(analysis.findings(TOOLS))}
    assert listed == {name for name, (_, codes) in CASES.items() if "bad_waiver" not in codes} - {"inside a text"}
