"""Under `run: sql`, a class of columns holds for what lies behind the text too."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support.effects import call

SHOP = """
    create table customers (id int, email text, stamp int); insert into customers values (1, 'ana@example.test', 0);
    create table notes (x text);
    create view contacts as select id, email as address from customers;
    create view ids as select id from customers;
"""
POSTGRES = """
    create function stamp() returns trigger language plpgsql as 'begin new.stamp = 1; return new; end';
    create trigger t before update on customers for each row execute function stamp();
    create function peek() returns trigger language plpgsql
        as 'begin new.x = (select min(email) from customers); return new; end';
    create trigger t before insert on notes for each row execute function peek();
    create function card(customers) returns text immutable return $1.email;
    create table patients (id int, illness text) partition by list (id);
    create table ward partition of patients for values in (1);
"""
SQLITE = """
    create trigger t after update on customers begin update customers set stamp = 1 where id = new.id; end;
    create table leads (email text);
    create view shared as select 1 as found from customers join leads using (email);
    create view over_shared as select count(*) as n from shared;
    create virtual table search using fts5(email, content = customers);
    create trigger u after insert on notes begin update notes set x = (select email from customers); end;
"""
HIDDEN = [
    "select address from contacts",
    "select exists (select * from contacts where address > 'a')",
    "select c.id, v.address from customers c, contacts v",
    "with x as (select address from contacts) select id, address from customers, x",
    "create view v as select address from contacts; select id, address from customers, v",
    "insert into notes (x) select id from customers returning x",
]
OPEN = [
    "select exists (select * from customers c where c.id = 1)",
    "create index on_stamp on customers (stamp)",
    "alter table customers add column nick text",
    "select id from customers",
    "select count(*) from customers",
    "update customers set id = 1 where id = 1",
]


@pytest.fixture(scope="module")
def run(new_site, postgres, tmp_path_factory):
    site, url, file = new_site(), postgres.new_database(), tmp_path_factory.mktemp("shop") / "shop.db"
    with psycopg.connect(url) as direct, closing(sqlite3.connect(file)) as local:
        direct.execute(SHOP + POSTGRES)
        local.executescript(SHOP + SQLITE)
    tools = {
        "db.postgres": {"run": "sql", "writes": True, "database": url, "cleared_views": ["ids"]},
        "db.sqlite": {"run": "sql", "writes": True, "database": str(file)},
    }
    site.configure(tools=tools, data_classes={"pii": ["sql:column:customers.email", "sql:column:patients.illness"]})
    with site.kernel() as kernel:
        yield lambda name, query, grants=(): call(
            kernel, site.token(tools=["db.*"], scopes=["sql:*"], grants=grants), f"db.{name}", {"query": query}
        )


@pytest.mark.parametrize(
    ("name", "query"),
    [
        *[(name, query) for name in ("postgres", "sqlite") for query in HIDDEN],
        ("sqlite", "select id from ids"),
        ("sqlite", "select id, n from customers, over_shared"),
        ("sqlite", "select c.id, s.email from customers c, search s"),
        ("postgres", "select id from contacts"),
        ("postgres", "select c.card from customers c"),
        ("postgres", "select illness from ward"),
    ],
)
def test_a_column_that_is_reached_unseen_stops_the_call(run, name, query):
    done = run(name, query)
    assert (done.result, (done.refusal or done.decision).reason) == (None, "grant_missing")


@pytest.mark.parametrize(
    ("name", "query"),
    [
        *[(name, query) for name in ("postgres", "sqlite") for query in OPEN],
        ("postgres", "select c.id from customers c join ids using (id)"),
        ("postgres", "select id from patients"),
        ("postgres", "select id from ward"),
    ],
)
def test_the_other_columns_stay_open(run, name, query):
    assert (done := run(name, query)).succeeded, done


@pytest.mark.parametrize("name", ["postgres", "sqlite"])
def test_the_grant_opens_the_view(run, name):
    assert run(name, "select address from contacts", ["pii"]).result["rows"] == [["ana@example.test"]]
