import re
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from kernos import Kernel
from kernos.authoring.cookbook import recipes, write_recipe
from kernos.cli.init import lay_out
from kernos.config import load
from kernos.errors import ConfigError
from kernos.executors import invoke


@pytest.fixture
def project(tmp_path):
    lay_out(tmp_path)
    return SimpleNamespace(folder=tmp_path, config=tmp_path / "kernos.yaml")


@pytest.mark.parametrize("recipe", recipes())
def test_a_recipe_passes_check_and_its_scenarios_in_a_new_project(project, kernos, recipe):
    assert kernos(project, "policy", "new", "my-rule", "--from", recipe).exit_code == 0
    for command in (["check"], ["test", "--min-coverage", "100"]):
        done = kernos(project, "policy", *command)
        assert done.exit_code == 0, done.output


def test_all_recipes_pass_in_one_project(project, kernos):
    for recipe in recipes():
        assert write_recipe(recipe, project.folder / "policies", recipe, project.config).kept == []
    done = kernos(project, "policy", "test")
    assert done.exit_code == 0, done.output


def test_the_manual_lists_every_recipe():
    page = (Path(__file__).parents[2] / "docs/cookbook.md").read_text()
    assert dict(re.findall(r"(?m)^\| `([a-z-]+)` \| (.*?) \|", page)) == recipes()


def test_the_user_is_told_what_was_added_and_kept(project, kernos):
    told = kernos(project, "policy", "new", "mail-rate", "--from", "rate-limit").stdout
    assert "Added to kernos.yaml: tools.mail.send, facts.mail_rate_recent." in told
    assert "To adapt:\n- The tools: `before` and `tools` of the fact mail_rate_recent" in told
    project.config.write_text(project.config.read_text().replace("arg: to", "arg: [to]"))
    again = kernos(project, "policy", "new", "other", "--from", "rate-limit", "--json").json
    assert (again["added"], again["kept"]) == (["facts.other_recent"], ["mail.send"])
    assert "arg: to" not in project.config.read_text()


KEYS, TOOL = "keys: [issuer.pub]  # Zoë's\n", "a.b: {writes: false, scopes: none}"
LAYOUTS = {
    "no sections": KEYS,
    "no last line end": f"{KEYS}tools:\n  {TOOL}  # mine",
    "empty sections": f"{KEYS}tools:  # none yet\nfacts: null  # nor these\n# the end\n",
    "BOM and CRLF": f"\ufefftools:\n  {TOOL}\n\n# about keys\n{KEYS}".replace("\n", "\r\n"),
    "wide indents": f"---\n  {KEYS}  tools:\n      {TOOL}\n      # c.d: {{}}\n...\n",
    "braces": f"{KEYS}tools: {{{TOOL}}}  # mine\nfacts: {{}}\n",
    "JSON": '{\n  "keys": ["issuer.pub"],\n  "tools": {}\n}\n',
    "anchors": f"{KEYS}tools:\n  a.b: &read {{writes: false, scopes: none}}\n  c.d: *read\nstore: ${{HOME}}/s.db\n",
    "a text block": f"{KEYS}tools:\n  a.b:\n    writes: false\n    scopes: none\n    description: |\n      # Use\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_configuration_only_gains_text(tmp_path, layout):
    config, before = tmp_path / "kernos.yaml", LAYOUTS[layout]
    config.write_bytes(before.encode())
    write_recipe("rate-limit", tmp_path, "rate", config)
    after = config.read_bytes().decode()
    rest = iter(after)
    assert all(character in rest for character in before.replace("null", ""))
    assert after.count("\r\n") == after.count("\n") * ("\r" in before)
    assert "mail.send" in load(config).tools
    assert list(load(config).facts) == ["rate_recent"]


def test_a_linked_configuration_keeps_its_link_and_mode(project):
    real = project.config.rename(project.folder / "real.yaml")
    real.chmod(0o640)
    project.config.symlink_to(real)
    write_recipe("rate-limit", project.folder, "rate", project.config)
    assert (project.config.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert "rate_recent" in real.read_text()


@pytest.mark.parametrize(
    ("name", "recipe", "config", "told"),
    [
        ("rate", "../recipes/rate-limit", KEYS, "the recipes are:\n  four-eyes  "),
        ("Rate", "rate-limit", KEYS, "lower-case"),
        ("r" * 60, "rate-limit", KEYS, "would not load with the additions"),
        ("taken", "rate-limit", KEYS, "taken_test.yaml exists"),
        ("rate", "rate-limit", KEYS + "facts: {rate_recent: {before: [a.b], function: 'a:b'}}", "another facts.rate_"),
        ("rate", "rate-limit", KEYS + "tools: &none {}\ndata: *none\n", "add these entries yourself"),
    ],
)
def test_a_recipe_that_cannot_be_written_changes_nothing(tmp_path, name, recipe, config, told):
    before = {tmp_path / "kernos.yaml": config, tmp_path / "taken_test.yaml": "mine"}
    for file, text in before.items():
        file.write_text(text)
    with pytest.raises(ConfigError, match=told):
        write_recipe(recipe, tmp_path, name, tmp_path / "kernos.yaml")
    assert {file: file.read_text() for file in tmp_path.iterdir()} == before


def test_the_look_ups_work_on_real_tables(project):
    """Scenarios give these facts, and so never run their queries."""
    tables = {
        "shop.db": "create table orders as select 1 as id, 100 as total",
        "erp.db": "create table vendors as select 'acme' as id, 'acct-1' as account, true as approved",
    }
    for file, statement in tables.items():
        with closing(sqlite3.connect(project.folder / file)) as connection:
            connection.execute(statement)
    for recipe in (names := ["refund-cap", "vendor-list"]):
        write_recipe(recipe, project.folder / "policies", recipe, project.config)
    with Kernel.from_config(project.config) as kernel:
        tools, scopes = ["orders.*", "vendors.*"], ["orders:*", "vendors:*"]
        token = kernel.issue(tools=tools, scopes=scopes, autonomy="autonomous", policy_set=names)
        refunds = [kernel.decide(token, "orders.refund", {"order_id": id, "amount": 60}) for id in (1, 1, 2)]
        payment = {"account": "acct-1", "amount": 5}
        payments = [kernel.decide(token, "vendors.pay", {"vendor": id, **payment}) for id in ("acme", "other")]
    assert [each.reason for each in refunds] == ["within_remit", "refund_over_total", "refund_over_total"]
    assert [each.reason for each in payments] == ["within_remit", "vendor_not_listed"]


def test_the_sql_that_the_tenant_recipe_prints_filters_rows(project, postgres):
    written = write_recipe("tenant-rows", project.folder / "policies", "tenants", project.config)
    with psycopg.connect(url := postgres.new_database(), autocommit=True) as connection:
        connection.execute("create table accounts as select unnest(array['acme', 'other']) as tenant")
        connection.execute("create role cookbook login; grant select on accounts to cookbook")
        connection.execute("".join(re.findall(r"(?m)^    .*;$", written.adapt)))
    as_agent = url.replace("postgres@", "cookbook@")
    project.config.write_text(project.config.read_text().replace("postgresql://agent@localhost/app", as_agent))
    with Kernel.from_config(project.config) as kernel:
        token = kernel.issue(
            tools=["tenant.*"], scopes=["sql:*"], policy_set=["tenants"], requested_by={"tenant": "acme"}
        )
        done = invoke(kernel, {"remit_token": token, "tool": "tenant.query", "args": {"query": "table accounts"}})
    assert done.result["rows"] == [["acme"]]
