import sys
from pathlib import Path

import jsonschema_rs
import pytest

from kernos.errors import ConfigError
from kernos.policy import program
from kernos.policy.check import analyse, cache, compiler
from kernos.policy.check.evaluation import Evaluation
from kernos.policy.check.inputs import input_schema
from kernos.policy.check.syntax import call_of, line_of, walk
from kernos.policy.input import CallInput, ToolShape
from kernos.policy.sources import core_sources
from kernos.remit.claims import Claims
from kernos.remit.limits import Limit
from tests.support.rego import analyse_files, user_source

POLICY = 'package kernos.policies["no-web"]\n\ndeny contains {"reason": "no"} if input.call.tol == "http.get"\n'


def test_policies_include_the_reference_ones():
    assert analyse_files({"web": POLICY}).policies == (
        "finance-default",
        "no-exfiltration",
        "no-web",
        "supervised-writes",
    )


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("p { true }", "`if`"),
        ("p if nope(1)", "undefined function nope"),
        ("p if y", "var y"),
        ('p if caps.mx\ncaps := {"max": 1}', "`max`"),
        ("p := upper(1)", "upper"),
    ],
)
def test_rego_that_does_not_compile_names_file_and_line(rule, words):
    with pytest.raises(ConfigError, match=rf"^broken\.rego:3: .*{words}"):
        analyse_files({"fine": POLICY, "broken": f"package lib\n\n{rule}\n"})


def test_an_empty_file_says_what_it_lacks():
    with pytest.raises(ConfigError, match=r"^blank\.rego:1: .*start the file with `package"):
        analyse_files({"blank": ""})


def test_a_warm_start_runs_no_opa_and_names_the_files_where_they_now_are(monkeypatch):
    cold = analyse_files({"web": POLICY})
    (finding,) = cold.findings({})
    monkeypatch.setattr(program.subprocess, "run", lambda *_, **__: 1 / 0)
    warm = analyse([*core_sources(), user_source("web", POLICY)._replace(origin="moved.rego")], {})
    assert warm.findings({}) == [finding._replace(file="moved.rego")]
    assert warm.reads(["no-web"]) == cold.reads(["no-web"])
    assert warm.modules[-1].rules == cold.modules[-1].rules
    with pytest.raises(ZeroDivisionError):
        analyse_files({"web": POLICY + "# changed"})


@pytest.mark.parametrize("model", [CallInput, Claims, Limit])
def test_a_new_version_of_a_model_of_the_input_is_checked_afresh(model):
    assert Path(sys.modules[model.__module__].__file__) in cache.CODE


@pytest.mark.parametrize("damage", [lambda entry: entry[:80], lambda entry: entry.replace(b"tol", b"tool")])
def test_a_damaged_cache_is_worked_out_again(own_cache, damage):
    before = analyse_files({"web": POLICY}).findings({})
    for entry in (own_cache / "checks").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert analyse_files({"web": POLICY}).findings({}) == before != []


def test_files_parsed_together_give_the_trees_that_each_gives_alone(monkeypatch):
    texts = [
        "# METADATA\n# title: a\npackage a\n\nimport input.call as c\n\n# METADATA\n# title: p\np if c.writes # end",
        '  package b["c-d"].e\nimport future.keywords.in\nq := `\npackage z\n`\n\n\n',
        "package empty",
        "package c\n\n# METADATA\n# scope: document\n# custom: {location: Oslo}\np if true",
        *(source.text for source in core_sources()[:3]),
    ]
    together = compiler._parse_together(texts)
    for text in texts:
        alone = compiler._parse_alone(text)
        assert compiler._module(None, together[text]) == compiler._module(None, alone)


def test_modules_can_be_walked_with_lines():
    (rule,) = analyse_files({"web": POLICY}).modules[-1].rules
    assert [(call[0], line_of(node)) for node in walk(rule) if (call := call_of(node))] == [("equal", 3)]


def test_the_input_schema_is_what_policies_get():
    remit = {"rid": "r", "exp": 1, "autonomy": "observe", "requested_by": {"team": "a"}}
    remit |= {name: [] for name in ("ancestors", "tools", "scopes", "grants", "policy_set")}
    call = {"tool": "a.b", "args": {}, "run_id": None, "kind": None, "amount": None}
    parsed = {"labels": [], "sql": [], "commands": [], "http": None}
    used = {"totals": {}, "labels": [], "tools": {}}
    document = {
        "now": 0,
        "remit": remit,
        "call": call | {"writes": False, "system_of_record": False, "currency": None} | parsed,
        "usage": {"calls": 0, "tokens": 0, "usd": 0, "amounts": {}, "running_total": 0} | used,
        "facts": {},
    } | {name: [] for name in ("scopes", "write_scopes", "targets")}
    fits = jsonschema_rs.validator_for(input_schema()).is_valid
    assert fits(document)
    assert not fits(document | {"core": {}})
    assert not fits(document | {"remit": remit | {"run": None}})


def test_the_shell_helpers_are_followed_once_for_all_tools(monkeypatch):
    text = 'package kernos.policies.push\n\ndeny contains {"reason": "no"} if {\n'
    text += 'some each in input.call.commands\ndata.kernos.shell.could_run_subcommand(each, "git", "push")\n}\n'
    followed, definition = [], Evaluation.definition
    monkeypatch.setattr(
        Evaluation, "definition", lambda self, rule, *rest: followed.append(rule) or definition(self, rule, *rest)
    )

    def helpers_followed(tools):
        followed.clear()
        shapes = {f"bash.run{at}": ToolShape(None, False, {"type": "object"}) for at in range(tools)}
        assert analyse_files({"push": text}).findings(shapes) == []
        return sum("kernos/shell/" in rule.module.source.path for rule in followed)

    assert helpers_followed(1) == helpers_followed(10) > 0
