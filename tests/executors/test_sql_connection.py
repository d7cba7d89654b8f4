"""A PostgreSQL tool gives what a direct connection would, and says so when a commit is uncertain."""

from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from tests.support.effects import call
from tests.support.pgbouncer import PgBouncer
from tests.support.relay import Relay

SCHEMAS = """
    create schema extensions; create extension citext schema extensions;
    create table users (email extensions.citext);
    create schema hr; create table hr.payroll as select 9000 as salary;
    create function hr.whose() returns text return 'hr'; create function whose() returns text return 'public';
    create table rows (id int unique deferrable initially deferred);
"""


@pytest.fixture(scope="module")
def url(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as direct:
        direct.execute(SCHEMAS)
    return url


@contextmanager
def tool(site, url, **settings):
    site.configure(tools={"db.query": {"run": "sql", "writes": True, "database": url, "timeout": 20}}, **settings)
    with site.kernel() as kernel:
        yield lambda query: call(kernel, site.token(tools=["db.*"], scopes=["sql:*"]), "db.query", {"query": query})


def direct(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchall()


@pytest.mark.parametrize("path", ["public,extensions", "hr,extensions,public", "public"])
def test_operators_and_functions_are_found_as_on_a_direct_connection(new_site, url, path):
    url += f"?options=-csearch_path%3D{path}"
    fill = "insert into users values ('Ana@EXAMPLE.test'), ('bo@other.test')"
    delete = "delete from users where email not like '%@example.test' returning email::text, whose()"
    with psycopg.connect(url) as connection, connection.transaction(force_rollback=True):
        connection.execute(fill)
        expected = [list(row) for row in connection.execute(delete)]
    assert len(expected) == (1 if "extensions" in path else 2)
    with tool(new_site(), url) as run:
        assert run(f"{fill}; {delete}; truncate users").result["rows"] == expected


def test_a_bare_name_means_the_table_in_public_or_none(new_site, url):
    with tool(new_site(), url + "?options=-csearch_path%3Dhr") as run:
        done = run("select * from payroll")
        assert (done.result, done.refusal.reason) == (None, "capability_mismatch")
        assert "write hr.payroll" in done.error
        assert run("select * from hr.payroll").result["rows"] == [[9000]]
        assert run("select count(*) from users").succeeded
        assert run("create table made (x int)").succeeded
        assert "write hr.payroll" in run("create table public.payroll (); drop table payroll; table payroll").error
        assert run("create temp table users as select 7; select * from users").result["rows"] == [[7]]
    assert direct(url, "select schemaname from pg_tables where tablename = 'made'") == [("public",)]


def test_a_statement_can_shorten_the_timeout_and_not_lift_it(new_site, url):
    with tool(new_site(), url) as run:
        for asked, given in [("'5s'", "5s"), ("0", "20s"), ("'1h'", "20s"), ("default", "20s")]:
            assert run(f"set local statement_timeout = {asked}; show statement_timeout").result["rows"] == [[given]]


def test_a_temporary_table_that_stays_on_a_pooler_s_session_is_not_found(new_site, postgres, url):
    with PgBouncer(postgres, default_pool_size=1) as pooler, tool(new_site(), pooler.url_for(url)) as run:
        assert run("create temp table users as select 'left over' as email").succeeded
        assert run("select * from users").result["rows"] == []


@pytest.mark.parametrize("pooled", [True, False])
def test_a_commit_whose_answer_is_lost_is_partial(new_site, postgres, url, pooled):
    with ExitStack() as running:
        relay = running.enter_context(Relay(postgres))
        address = relay.url = relay.url_for(url)
        if pooled:
            address = running.enter_context(PgBouncer(relay)).url_for(address)
        with tool(new_site(), address) as run:
            run("delete from rows")
            before = relay.trips
            run("delete from rows")
            relay.cut(relay.trips - before)
            done = run("insert into rows values (1)")
    assert (done.receipt.status, direct(url, "select * from rows")) == ("partial", [(1,)])


def test_a_commit_that_the_server_refuses_is_rolled_back(new_site, url):
    with tool(new_site(), url) as run:
        done = run("insert into rows values (2), (2)")
    assert (done.receipt.status, "unique constraint" in done.error) == ("rolled_back", True)
