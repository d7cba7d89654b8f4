"""A PostgreSQL tool's `session` keeps a call to its requester's rows, whatever its SQL says."""

from contextlib import ExitStack
from uuid import uuid4

import psycopg
import pytest

from kernos.errors import ConfigError
from tests.support.effects import call
from tests.support.pgbouncer import PgBouncer

SHOP = """
    create role {role} login;
    create table orders (tenant text, id int); insert into orders values ('acme', 1), ('globex', 2), ('7', 3);
    create table flips (id int); create table cards (number text);
    create function first_card() returns text stable return (select min(number) from cards);
    grant all on orders, flips to {role};
    alter table orders enable row level security;
    create policy own on orders using (tenant = current_setting('app.tenant', true));
    create function run(text) returns void language plpgsql as 'begin execute $1; end';
    create function relay(text) returns void begin atomic select run($1); end;
    create function switch() returns void language plpgsql as 'begin set local app.tenant = globex; end';
    create function total() returns bigint stable return (select sum(id) from orders);
    create function flip() returns trigger language plpgsql as 'begin perform switch(); return new; end';
    create trigger t after insert on flips for each row execute function flip();
"""
RULES = """package kernos.policies.rules

deny contains {"reason": "has_first"} if {
	input.call.tool == "db.gated"
	input.facts.orders.rows == [[1]]
}
"""
SESSION = {"app.tenant": "{remit.requested_by.tenant}", "app.source": "agent"}
SWITCH = "set_config('app.tenant', 'globex', true)"


@pytest.fixture(scope="module", params=["direct", "pooled"])
def run(request, new_site, postgres):
    site, url, role = new_site({"rules.rego": RULES}), postgres.new_database(), f"agent_{uuid4().hex}"
    with psycopg.connect(url) as direct:
        direct.execute(SHOP.format(role=role))
    with ExitStack() as running:
        url += f"?user={role}"
        if request.param == "pooled":
            url = running.enter_context(PgBouncer(postgres, role, default_pool_size=1)).url_for(url)
        plain = {"run": "sql", "writes": True, "database": url, "max_output": "20KB"}
        scopes = [{"from": "sql", "arg": "query", "dialect": "postgres", "pure_functions": ["set_config", "run"]}]
        own = {**plain, "session": SESSION, "scopes": scopes}
        tools = {"db.own": own, "db.plain": plain, "db.read": {**own, "writes": False}, "db.gated": plain}
        lookup = {"tool": "db.read", "args": {"query": "select id from orders"}}
        site.configure(tools=tools, facts={"orders": {"before": ["db.gated"], "lookup": lookup}}, always=["rules"])
        site.configure(data_classes={"pii": ["sql:table:cards"]} if request.param == "direct" else None)
        kernel = running.enter_context(site.kernel())

        def run(query, tenant="acme", tool="db.own"):
            token = site.token(tools=["db.*"], scopes=["sql:*"], requested_by={"id": "ana", "tenant": tenant})
            return call(kernel, token, tool, {"query": query})

        yield run


def test_each_requester_has_their_own_rows_and_the_next_call_none(run):
    for tenant, rows in [("acme", [[1]]), ("globex", [[2]]), (7, [[3]]), ("x', true); --", [])]:
        assert run("select id from orders", tenant).result["rows"] == rows
    assert run("update orders set id = id returning id").result["rows"] == [[1]]
    assert run("select id from orders", tool="db.plain").result["rows"] == []
    assert "row-level security" in run("insert into orders values ('globex', 9)").error


def test_a_look_up_sees_the_rows_of_the_call_s_requester(run):
    reasons = [run("select 1", tenant, "db.gated").decision.reason for tenant in ("acme", "globex", None)]
    assert reasons == ["has_first", "within_remit", "fact_unavailable"]


def test_ordinary_work_goes_on(run):
    assert run("savepoint s; rollback to s; select total(), current_setting('app.source')").result["rows"] == [
        [1, "agent"]
    ]
    assert run("select generate_series(1, 1e12)").result["truncated"]


@pytest.mark.parametrize("tenant", [None, "", ["acme"], {"id": "acme"}])
def test_a_remit_without_a_plain_value_is_refused(run, tenant):
    refused = run("select 1", tenant).decision
    assert (refused.reason, "requested_by.tenant" in refused.detail) == ("scope_underivable", True)


@pytest.mark.parametrize(
    "change",
    [
        f"select {SWITCH}",
        f'select pg_catalog."set_config"{SWITCH[10:]}',
        f"create temp view v as select {SWITCH}",
        "set local app.tenant = 'globex'",
        "set app.tenant = 'globex'",
        "reset app.tenant",
        "reset all",
        "discard all",
        "set local role postgres",
        "set session authorization postgres",
        "set local row_security = off",
        "commit",
        f"do $$ begin perform {SWITCH}; end $$",
        f"select query_to_xml($$select {SWITCH}$$, true, true, '')",
        f"select ($$select {SWITCH}::tsvector$$::text).ts_stat",
        "update pg_settings set setting = 'globex' where name = 'app.tenant'",
        "alter table orders disable row level security",
        "truncate orders",
        "select run('set local app.tenant = globex')",
        "select relay('set local app.tenant = globex')",
        "select switch()",
        "insert into flips values (1)",
    ],
)
def test_the_sql_cannot_change_the_values(run, change):
    done = run(f"{change}; select id from orders")
    assert done.result is None
    assert (done.refusal or done.decision).reason in ("scope_underivable", "args_invalid", "capability_mismatch")


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"database": "shop.db"}, "is for PostgreSQL"),
        ({"session": {"tenant": "a"}}, "needs a dot"),
        ({"session": {"app.tenant": "{args.tenant}"}}, "one whole placeholder"),
        ({"session": {"app.tenant": "t-{remit.requested_by.tenant}"}}, "one whole placeholder"),
    ],
)
def test_a_session_that_could_not_hold_is_an_error(new_site, settings, fault):
    site = new_site()
    site.configure(tools={"db.own": {"run": "sql", "database": "postgresql:///shop", "session": SESSION, **settings}})
    with pytest.raises(ConfigError, match=fault):
        site.kernel()
