"""A record that is not whole is compared if the rules do not read what it lacks, and never passes as unchanged."""

import json

import pytest

from kernos.authoring.exact_reads import exact_reads
from kernos.store import quota
from tests.support.authoring import candidate
from tests.support.twins import bundle_of

HEAD = "package kernos.policies.mail\n\n"
OUTSIDE = """deny contains {"reason": "outside"} if {
	input.call.tool == "mail.send"
	some field in ["to", "cc"]
	not endswith(object.get(input.call.args, field, "@corp.example"), "@corp.example")
}
"""
UNSIGNED = """deny contains {"reason": "unsigned"} if {
	input.call.tool == "mail.post"
	not endswith(input.call.args.body, "Ana")
}
"""
TEXTS = {"type": "object", "required": ["body"], "additionalProperties": {"type": "string"}}
TEXTS["properties"] = {"body": {"type": "string"}}
TOOLS = {f"mail.{name}": {"writes": False, "scopes": "none", "args": TEXTS} for name in ("send", "post")}
LONG = "Dear all, " * 500 + "Ana"
MAIL = {"tools": ["mail.*"], "scopes": ["mail:*"]}


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site({"mail.rego": HEAD + OUTSIDE + UNSIGNED}, always=["mail"], tools=TOOLS)
    token = site.token(**MAIL)
    with site.kernel() as kernel, pytest.MonkeyPatch.context() as patch:

        def reason(run, tool, token=token, **args):
            return kernel.decide(token, tool, {"body": LONG, **args}, run_id=run).reason

        assert reason("unread", "mail.send", to="x@other.example") == "outside"
        assert reason("unread", "mail.send", to="x@corp.example") == "within_remit"
        assert reason("unread", "mail.post", site.token()) == "tool_not_in_remit"
        assert reason("unread", "mail.post", site.token(exp=5), body="x" * 500_000) == "remit_expired"
        assert reason("read", "mail.post", body=LONG + "!") == "unsigned"
        assert reason("signed", "mail.post") == "within_remit"
        patch.setitem(quota.BYTES, quota.REFUSALS, 0)
        for run in ("flood", "later"):
            assert reason(run, "mail.send", to="x@other.example") == "outside"
        for run in ("read", "flood", "later"):
            assert reason(run, "mail.post", body="Ana") == "within_remit"
    candidate(site, "looser", HEAD + OUTSIDE.replace('"to", ', "") + UNSIGNED)
    candidate(site, "reworded", HEAD + OUTSIDE + UNSIGNED + "# Nothing has changed.\n")
    return site


def causes(gaps):
    return {gap["cause"]: gap["count"] for gap in gaps}


def test_a_cut_argument_that_no_rule_comes_to_read_hides_no_loosening(site, kernos):
    done = kernos(site, "policy", "diff", "looser", "--run=unread", "--json")
    assert (done.exit_code, done.json["compared"], done.json["loosened"], done.json["unfaithful"]) == (1, 3, 1, [])
    assert causes(done.json["skipped"]) == {"remit_expired": 1}
    assert kernos(site, "policy", "diff", "reworded", "--run=unread").exit_code == 0


def test_one_that_a_rule_reads_fails_the_command_unless_the_policy_is_the_same(site, kernos):
    done = kernos(site, "policy", "diff", "reworded", "--run=read")
    assert done.exit_code == 1
    assert "not faithful 1  args.body: the rules read this" in done.stdout
    assert "1 more could not be compared" in done.stdout
    assert kernos(site, "policy", "diff", "reworded", "--run=read", "--no-strict").exit_code == 0
    assert kernos(site, "policy", "diff", "--run=read").exit_code == 0


@pytest.mark.parametrize(
    ("run", "lost"), [("flood", {"quota_exceeded": 1, "digest_only": 1}), ("later", {"digest_only": 1})]
)
def test_a_call_of_which_only_a_digest_is_kept_fails_it_too(site, kernos, run, lost):
    done = kernos(site, "policy", "diff", "looser", f"--run={run}", "--json")
    assert (done.exit_code, done.json["loosened"], causes(done.json["unfaithful"])) == (1, 0, lost)


def test_an_export_shows_the_same_gaps_and_those_of_its_own(site, kernos):
    def lost(corpus):
        done = kernos(site, "policy", "diff", "reworded", "--corpus=-", "--json", input=corpus)
        assert (done.exit_code, done.json["loosened"]) == (1, 0)
        return causes(done.json["unfaithful"])

    export = kernos(site, "events", "--json").stdout
    assert lost(export) == causes(kernos(site, "policy", "diff", "reworded", "--json").json["unfaithful"])
    first, *rest = kernos(site, "events", "--json", "--run=unread").stdout.splitlines()
    foreign = {"remit_token": site.token(**MAIL) + "x", "tool": "mail.send", "args": {"body": ""}}
    corpus = "\n".join([json.dumps(json.loads(first) | {"claims": None}), json.dumps(foreign), *rest])
    assert lost(corpus) == {"claims_missing": 1, "signature_invalid": 1}


@pytest.mark.parametrize(("run", "tool", "unconfirmed"), [("unread", "send", []), ("signed", "post", ["masked"])])
def test_a_suggestion_covers_a_call_with_a_cut_argument(site, kernos, run, tool, unconfirmed):
    done = kernos(site, "remit", "suggest", "--run", run, "--json")
    assert (done.exit_code, done.json["covered"], done.json["claims"]["tools"]) == (0, 1, [f"mail.{tool}"])
    assert [group["reason"] for group in done.json["unconfirmed"]] == unconfirmed
    with site.kernel() as kernel:
        assert kernel.decide(kernel.issue(**done.json["claims"]), f"mail.{tool}", {"body": LONG}).allowed


DENY = 'deny contains {"reason": "r"} if '
ONLY_TO_AND_CC = [
    DENY + '{ some f in ["to", "cc"]; input.call.args[f] }',
    DENY + '{ args := input.call.args; some _, f in {"to", "cc"}; some a in args[f]; a == 1 }',
    DENY + '{ every f in ["to", "cc"] { object.get(input.call.args, f, false) } }',
    DENY + "{ count([1 | some f in data.fields; input.call.args[f].x]) > 0 }",
    'fields := ["to", "cc"]\n' + DENY + "{ f := fields[_]; not input.call.args[f] }",
    "has(f) if input.call.args[f]\n" + DENY + '{ has("to"); f := "cc"; has(f) }',
]
ANYTHING = [
    DENY + "{ some f, _ in input.call.args; input.call.args[f] }",
    DENY + '{ some f in ["to", input.call.tool]; input.call.args[f] }',
    DENY + '{ some f, _ in ["to"]; input.call.args[f] }',
    DENY + '{ some f in ["to"]; input.call.args[f]; [1 | some f in input.scopes; input.call.args[f]] }',
    DENY + '{ some f in input.scopes; not f in ["to"]; input.call.args[f] }',
    DENY + '{ some f in ["to"]; object.get(input.call.args, f, input.call.args) }',
    'default fields := ["to"]\nfields := input.scopes\n' + DENY + "{ some f in fields; input.call.args[f] }",
    'fields contains "to"\nfields contains input.call.tool\n' + DENY + "{ some f in fields; input.call.args[f] }",
    "has(f) if input.call.args[f]\n" + DENY + '{ has("to"); has(input.call.tool) }',
]


def test_a_variable_key_reads_only_the_names_that_it_can_stand_for():
    policies = {f"p{at}": rules for at, rules in enumerate([*ONLY_TO_AND_CC, *ANYTHING])}
    reads = exact_reads(bundle_of(policies, {"fields": ["to", "cc"]}))
    for name, rules in policies.items():
        read = {path[2:3] for path in reads.of([name], {}) if path[:2] == ("call", "args")}
        assert read == {("to",), ("cc",)} if rules in ONLY_TO_AND_CC else () in read, rules
