"""`run: sql.schema` shows what the remit could query, and nothing of the rest."""

import json

import psycopg
import pytest

from kernos import ConfigError
from tests.support.effects import call, sqlite_run

SHOP = """
    create table payroll (id integer primary key, salary integer);
    create table customers (
        id integer primary key, name text not null default 'secret-default', email text unique,
        agent integer references payroll (id), check (email <> 'secret-check'));
    create table orders (
        id integer primary key, customer integer references customers, buyer text references customers (email));
    create table cards (email text, serial integer, primary key (email, serial));
    create table "order" ("Unit Price" integer);
    create table "a.b*" (x integer);
    create table patients (id integer);
    create view wages as select salary as pay from payroll;
    create view contacts as select email from customers;
    create view nested as select * from contacts;
    create view recent as select id from orders where id > 424242;
"""
POSTGRES = """
    create schema hr; create table hr.grades (level integer, holder payroll, earlier payroll[]);
    create table visits (id integer, illness text) partition by list (id);
    create table ward partition of visits for values in (1);
    create view ids as select id from customers;
    comment on table orders is 'secret-comment';
"""
SQLITE = """
    create table gone (x); create view broken as select x from gone; drop table gone;
    create virtual table search using fts5(email, content = customers);
    create virtual table notes using fts5(body);
"""
CLASSES = {
    "pii": ["sql:column:customers.email", "sql:column:cards.email", "sql:column:visits.illness"],
    "health": ["sql:table:patients"],
}
both = pytest.mark.parametrize("engine", ["sqlite", "postgres"])


class Shop:
    def __init__(self, site, kernel):
        self.site, self.kernel = site, kernel

    def call(self, tool, tables, args, grants=()):
        token = self.site.token(tools=["*"], scopes=[f"sql:table:{name}" for name in tables], grants=grants)
        return call(self.kernel, token, tool, args)

    def schema(self, engine, *covered, grants=(), **args):
        done = self.call(f"{engine}.schema", covered, args, grants)
        assert done.succeeded, (done.decision, done.error)
        return {table["name"]: table for table in done.result["tables"]}


def names(table):
    return [column["name"] for column in table["columns"]]


@pytest.fixture(scope="module")
def shop(new_site, postgres):
    site, url = new_site(), postgres.new_database()
    sqlite_run(file := site.files / "shop.db", SHOP + SQLITE)
    with psycopg.connect(url) as direct:
        direct.execute(SHOP + POSTGRES)
    databases = {"sqlite": {"database": str(file)}, "postgres": {"database": url, "cleared_views": ["ids"]}}
    tools = {
        f"{engine}.{name}": {"run": run, **settings}
        for engine, settings in databases.items()
        for name, run in (("schema", "sql.schema"), ("query", "sql"))
    }
    tools["small.schema"] = {"run": "sql.schema", "database": str(file), "max_output": 400}
    tools["absent.schema"] = {"run": "sql.schema", "database": str(site.files / "absent.db")}
    site.configure(tools=tools, data_classes=CLASSES)
    with site.kernel() as kernel:
        yield Shop(site, kernel)


@both
def test_a_table_has_its_open_columns_and_the_keys_between_them(shop, engine):
    schema = shop.schema(engine, "customers", "orders")
    assert list(schema) == ["customers", "orders"]
    columns = [(each["name"], each["type"].lower(), each["nullable"]) for each in schema["customers"]["columns"]]
    assert columns == [("id", "integer", False), ("name", "text", False), ("agent", "integer", True)]
    assert (schema["customers"]["primary_key"], schema["customers"]["foreign_keys"]) == (["id"], [])
    assert schema["orders"]["foreign_keys"] == [{"columns": ["customer"], "table": "customers", "references": ["id"]}]


@both
def test_nothing_hidden_is_named_and_no_definition_is_quoted(shop, engine):
    covered = ("customers", "orders", "cards", "patients", "contacts", "nested", "recent", "search*", "hr.*", "ward")
    schema = shop.schema(engine, *covered)
    assert schema["recent"]["type"] == "view"
    for word in ("payroll", "salary", "email", "patients", "illness", "secret", "424242", "contacts", "nested"):
        assert word not in json.dumps(schema)


@both
def test_a_grant_shows_its_columns_tables_and_keys(shop, engine):
    schema = shop.schema(engine, "*", grants=["pii", "health"])
    assert {"patients", "nested", '"order"', '"a.b*"'} <= schema.keys()
    assert (schema["cards"]["primary_key"], len(schema["orders"]["foreign_keys"])) == (["email", "serial"], 2)


@both
@pytest.mark.parametrize("covered", [("*",), ("wages", "recent", "order*", "ids", "notes", "search")])
def test_all_that_is_shown_can_be_queried_by_that_name(shop, engine, covered):
    schema = shop.schema(engine, *covered)
    assert "recent" in schema
    for name, table in schema.items():
        columns = ", ".join(f'"{column}"' for column in names(table))
        assert shop.call(f"{engine}.query", covered, {"query": f"select {columns} from {name}"}).succeeded, name


def test_a_view_follows_the_rules_of_its_engine(shop):
    assert list(shop.schema("sqlite", "wages", "broken", "notes*")) == ["notes"]
    assert list(shop.schema("postgres", "wages", "ids")) == ["ids", "wages"]


@both
def test_a_hidden_table_is_like_one_that_does_not_exist(shop, engine):
    assert shop.schema(engine, "orders", tables=["payroll"]) == shop.schema(engine, "orders", tables=["nothing"]) == {}
    assert shop.schema(engine) == {}
    assert shop.schema(engine, "*", tables=["ORDERS"]) == {"orders": shop.schema(engine, "*")["orders"]}


@pytest.mark.parametrize("tables", [None, [], ["`orders`"], [" [Orders]"]])
def test_tables_may_be_asked_for_as_models_write_them(shop, tables):
    assert list(shop.schema("sqlite", "orders", tables=tables)) == ["orders"]


def test_a_long_schema_is_cut_between_tables(shop):
    result = shop.call("small.schema", ["*"], {}).result
    assert result["truncated"]
    assert 0 < len(json.dumps(result["tables"], separators=(",", ":"))) <= 400


def test_a_missing_file_fails_and_is_not_made(shop):
    assert "cannot be read" in shop.call("absent.schema", ["*"], {}).error
    assert not (shop.site.files / "absent.db").exists()


@pytest.mark.parametrize(
    ("settings", "database", "message"),
    [
        ({"store": "state.db"}, "state.db", "own store"),
        ({"data_classes": {"pii": ["sql:column:main.customers.email"]}}, "shop.db", "list that"),
    ],
)
def test_it_is_configured_as_strictly_as_a_query_tool(new_site, settings, database, message):
    with pytest.raises(ConfigError, match=message):
        new_site(tools={"db.schema": {"run": "sql.schema", "database": database}}, **settings).kernel()


def test_a_limit_on_the_tool_narrows_what_is_shown(shop):
    limits = [{"tools": ["sqlite.*"], "scopes": ["sql:table:orders"]}, {"tools": ["postgres.*"], "scopes": []}]
    token = shop.kernel.issue(tools=["*"], scopes=["sql:*"], limits=limits)
    (table,) = call(shop.kernel, token, "sqlite.schema", {}).result["tables"]
    assert (table["name"], table["foreign_keys"]) == ("orders", [])
