"""Shell commands on their way through a decision: scopes, both engines, and the ledger."""

from importlib.resources import files
from types import SimpleNamespace

import pytest

from kernos.command_masking import mask_request_args
from kernos.documents import from_json, to_json
from kernos.engine.wasm.build import sidecar_uses
from kernos.errors import KernosError
from kernos.tools.shell.commands import of_text
from tests.support.twins import Twins, call_input

RECIPE = (files("kernos.authoring") / "recipes/no-force-push/policy.rego").read_text().replace("NAME", "git")
SHELL = {"from": "shell", "arg": "script"}
TOOLS = {
    "bash.run": {"writes": False, "scopes": [SHELL]},
    "bash.on": {"writes": False, "scopes": [{"from": "template", "template": "ci:host:{host}"}, SHELL]},
}
SECRET = "hunter two"


@pytest.fixture(scope="module")
def site(new_site):
    return new_site({"git.rego": RECIPE}, tools=TOOLS, always=["git"])


@pytest.fixture(scope="module")
def kernel(site):
    with site.kernel() as kernel:
        yield kernel


@pytest.fixture
def decide(site, kernel):
    def decide(script, tool="bash.run", scopes=("shell:*", "ci:*"), **args):
        return kernel.decide(site.token(tools=["bash.*"], scopes=list(scopes)), tool, {"script": script, **args})

    return decide


@pytest.mark.parametrize("script", ["git push -f", ["git", "push", "-f"], ["sh", "-c", "git push -f"]])
def test_a_rule_sees_a_text_and_a_list_alike_among_several_derivers(decide, script):
    assert [decide(script).reason, decide(script, "bash.on", host="a").reason] == ["force_push"] * 2


def test_a_text_needs_the_scope_of_each_program(decide):
    granted = ["shell:command:ls", "shell:command:wc"]
    assert decide("ls | wc -l", scopes=granted).reason == "within_remit"
    for script in ("ls $(rm a)", "ls; $X", "./ls"):
        assert decide(script, scopes=granted).reason == "scope_not_granted"


@pytest.mark.parametrize(
    ("script", "reason"),
    [("a 'b", "scope_underivable"), (" ", "args_invalid"), ("a\0", "args_invalid"), (1, "args_invalid")],
)
def test_what_is_no_shell_text_is_denied(decide, script, reason):
    assert decide(script).reason == reason


def test_the_executor_takes_no_argument_of_another_name(kernel):
    with pytest.raises(KernosError, match="needs `scopes"):
        kernel.register("sh.run", run="shell", writes=True, scopes=[SHELL])


@pytest.mark.parametrize(
    "script",
    [
        f"a --password '{SECRET}'",
        f"a --password='{SECRET}'",
        f"env API_KEY='{SECRET}' a",
        f"a <<< password='{SECRET}'",
        f'PASSWORD="$(echo {SECRET})" a',
        f"bash -c \"a --token '{SECRET}'\"",
        "a >'https://me:hunter@b.example'",
        "curl -u me:hunter b.example",
        r'curl -d "{\"password\":\"hunter\"}" https://x.example',
        "a --token \\\n hunter",
        r"export PASSWORD=a\ hunter",
        """PASSWORD="ab"'hunter' make""",
        "mysql -u root -phunter db",
        f"cat <<E\nit's\nE\nmysql -p'{SECRET}' db",
        f"ssh h \"docker exec db mysql -p'{SECRET}'\"",
        "docker login -u a -p hunter",
        "sshpass -p hunter ssh h ls",
        "redis-cli -a hunter ping",
        "aws configure set aws_secret_access_key hunter",
        "npm config set //r.example/:_authToken hunter",
        "echo hunter | docker login --password-stdin",
        "docker login --password-stdin <<E\nhunter\nE",
        f"sudo -S ls <<< '{SECRET}'",
        "mysql -phunter; " + "a " * 2100,
        ["mysql", "-phunter"],
        ["sh", "-c", "redis-cli -a hunter ping"],
        ["curl", "-u", f"me:{SECRET}"],
    ],
)
def test_a_secret_in_a_command_stays_out_of_its_event(kernel, decide, script):
    decide(script)
    kept = to_json(list(kernel.events())[-1]).decode()
    assert "redirections" in kept
    assert "hunter" not in kept
    assert "two" not in kept


def test_a_secret_stays_out_of_the_event_of_a_text_that_does_not_parse(kernel, decide):
    assert decide("mysql -phunter; a 'b").reason == "scope_underivable"
    assert b"hunter" not in to_json(list(kernel.events())[-1])


@pytest.mark.parametrize("script", ["mkdir -p a; ssh -p 22 h ls", "mysql -p db", "echo a | sudo tee b", "ls -a b"])
def test_what_only_resembles_a_password_option_is_kept(kernel, decide, script):
    decide(script)
    assert b"masked" not in to_json(list(kernel.events())[-1])


def test_an_approval_request_is_masked_as_its_event_is():
    request = SimpleNamespace(scopes=("shell:command:mysql",), args={"script": "mysql -phunter db"})
    assert mask_request_args(request) == {"script": "mysql -p[masked] db"}


def test_a_rule_against_rm_rf_lets_plain_removals_through():
    rule = (
        'import data.kernos.shell\ndeny contains {"reason": "rm"} if { some c in input.call.commands;'
        ' shell.could_run(c, ["rm", "cp"]); shell.could_have_flag(c, "-rf") }'
    )
    allowed = ["rm ~/x", "find . -name '*.pyc' -exec rm {} \\;", 'rm -f -- "$f"', "rm -f -- *.o", "rm -r x"]
    allowed += ['"$HOME/.cargo/bin/cargo" build', '"$HOME"/bin/a -rf', "~/bin/a -rf"]
    refused = ["rm -fr x", "rm -rfv x", "rm -r x -f", 'rm "$f"', "rm *.o", "rm ~/$x", "HOME=-rf; rm ~", "cp -S -- -rf"]
    with Twins({"rm": rule}, {}) as twins:
        for text in allowed + refused:
            document = call_input("rm")
            document["call"]["commands"] = from_json(to_json(of_text(text)))
            assert (twins.agreed(document).reason == "rm", twins.in_wasm(document)) == (text in refused, True), text


def test_the_helpers_stay_in_wasm_and_agree_with_the_sidecar():
    rules = RECIPE.partition("policies.git\n")[2] + (
        'deny contains {"reason": "other"} if { some c in input.call.commands; shell.runs(c, "rm");'
        ' shell.could_run_subcommand(c, "rm", "é"); shell.could_have_argument(c, "/") }'
    )
    expected = {
        **dict.fromkeys(["git -C . push -uf", "git push é$X", "$G", 'git push "$B"'], "force_push"),
        **dict.fromkeys(['git push origin "é/$X"', 'git commit -m "$M"', ">a", "É ''"], "within_remit"),
        "rm -r é /": "other",
    }
    with Twins({"git": rules}, {}) as twins:
        assert not sidecar_uses(twins.bundle)
        for text, reason in expected.items():
            document = call_input("git")
            document["call"]["commands"] = from_json(to_json(of_text(text)))
            assert (twins.agreed(document).reason, twins.in_wasm(document)) == (reason, True), text
