import signal
import subprocess

import pytest

from kernos.authoring.scaffold import write_policy
from kernos.errors import ConfigError
from tests.support.authoring import PAYMENTS
from tests.support.site import KERNOS, TOOLS


@pytest.mark.parametrize("tools", [TOOLS, None], ids=["tools", "no tools"])
def test_a_new_policy_passes_check_and_test(new_site, kernos, tools):
    site = new_site(tools=tools)
    for name in ("limits", "my-team"):
        assert kernos(site, "policy", "new", name).exit_code == 0
    assert kernos(site, "policy", "check").exit_code == 0
    tested = kernos(site, "policy", "test", "--json").json
    assert (tested["ok"], tested["passed"], tested["coverage"]["percent"]) == (True, 4, 100)


@pytest.mark.parametrize("name", ["", "../up", "Caps", "a b", "a_test", "finance-default", 'a"b', "mine"])
def test_a_bad_or_taken_name_writes_nothing(tmp_path, name):
    (tmp_path / "mine_test.rego").write_text("kept")
    with pytest.raises(ConfigError):
        write_policy(tmp_path, name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]


def test_a_new_policy_never_joins_one_in_another_file(new_site, kernos):
    done = kernos(new_site({"other.rego": PAYMENTS}), "policy", "new", "payments")
    assert done.exit_code == 2
    assert "named payments already" in done.stderr


def test_check_says_which_policies_are_always_on(new_site, kernos):
    report = kernos(new_site({"p.rego": PAYMENTS}, always=["payments"]), "policy", "check", "--json").json
    assert (report["ok"], report["always"]) == (True, ["payments"])
    assert report["by_name"] == ["finance-default", "no-exfiltration", "supervised-writes"]


@pytest.mark.parametrize(
    ("wrong", "right", "told"),
    [("call.amuont", "call.amount", "policies/p.rego:10: misspelt_field"), ("> >", ">", "policies/p.rego:10: ")],
)
def test_a_fault_is_a_finding_with_file_and_line(new_site, kernos, wrong, right, told):
    site = new_site({"p.rego": PAYMENTS.replace(f"{right} ", f"{wrong} ")})
    done = kernos(site, "policy", "check")
    assert done.exit_code == 1
    assert told in done.stdout
    finding = kernos(site, "policy", "check", "--json").json["findings"][0]
    assert (finding["file"], finding["line"]) == ("policies/p.rego", 10)


def test_a_folder_or_a_definition_is_checked_without_a_configuration(new_site, kernos):
    site = new_site({"p.rego": PAYMENTS})
    site.config.unlink()
    (site.folder / "team.yaml").write_text("name: team\npolicies: [policies]\nalways: [payments]\n")
    assert "No tools are configured" in kernos(site, "policy", "check", "policies").stdout
    assert kernos(site, "policy", "check", "team.yaml", "--json").json["always"] == ["payments"]
    assert kernos(site, "policy", "check", "nowhere").exit_code == 2
    assert kernos(site, "policy", "check").exit_code == 2


def test_watch_checks_again_after_each_save_and_outlives_a_fault(new_site):
    site = new_site({"p.rego": PAYMENTS})
    command = [KERNOS, "policy", "check", "--watch", "--json"]
    with subprocess.Popen(command, cwd=site.folder, stdout=subprocess.PIPE, text=True) as watching:
        try:
            assert '"ok":true' in watching.stdout.readline()
            for text, ok in (("package", "false"), (PAYMENTS, "true")):
                (site.folder / "draft").write_text(text)
                (site.folder / "draft").replace(site.folder / "policies/p.rego")
                assert f'"ok":{ok}' in watching.stdout.readline()
        finally:
            watching.send_signal(signal.SIGTERM)


def test_check_lists_waivers_and_passes(new_site, kernos):
    rule = 'deny contains {"reason": "no"} if input.remit.run != "a" # kernos:waive optional_claim only bound remits'
    site = new_site({"p.rego": f"\ufeffpackage kernos.policies.p\r\n{rule}\r\n"})
    done = kernos(site, "policy", "check")
    assert done.exit_code == 0
    assert "policies/p.rego:2: waives optional_claim: only bound remits" in done.stdout
    assert kernos(site, "policy", "check", "--json").json["waivers"] == [
        {"file": "policies/p.rego", "line": 2, "code": "optional_claim", "reason": "only bound remits"}
    ]
