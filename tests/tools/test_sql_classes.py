"""A data class holds under every name that SQL has for its tables."""

import pytest

from tests.support.sql import DIALECTS

CLASSES = {
    "pii": ["sql:table:customers"],
    "pay": ["sql:table:hr.payroll", "sql:table:card_*"],
    "files": ["fs:path:/exports/*"],
}


def tool(dialect, **settings):
    return {"writes": False, "scopes": [{"from": "sql", "arg": "query", "dialect": dialect, **settings}]}


@pytest.fixture(scope="module")
def decide(new_site):
    tools = {f"db.{dialect}": tool(dialect) for dialect in DIALECTS}
    tools |= {
        "db.shop": tool("mysql", default_schema="shop"),
        "db.public": tool("postgres", default_schema="public"),
        "db.write": {**tool("postgres"), "writes": True},
    }
    site = new_site()
    site.configure(tools=tools, data_classes={**CLASSES, "vault": ["sql:table:vault.*"]})
    with site.kernel() as kernel:

        def decide(name, query, grants=("vault",), scopes=("sql:*",), **claims):
            token = site.token(tools=["db.*"], scopes=scopes, grants=grants, **claims)
            return kernel.decide(token, f"db.{name}", {"query": query})

        yield decide


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("table", "needs"),
    [
        ("shop.customers", "pii"),
        ("Shop.CUSTOMERS", "pii"),
        ("temp.customers", "pii"),
        ("shop.card_numbers", "pay"),
        ("payroll", "pay"),
        ("HR.Payroll", "pay"),
    ],
)
def test_a_class_holds_with_or_without_a_schema_and_in_any_case(decide, dialect, table, needs):
    refused = decide(dialect, f"select * from {table}")
    assert refused.reason == "grant_missing"
    assert refused.detail == f"the remit lacks the grant {needs}, needed for {refused.scopes[0]}"
    assert decide(dialect, f"select * from {table}", ["vault", needs], refused.scopes).allowed


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("table", ["shop.orders", "shop.customers_count", "customers.orders", "shop.payroll", "cards"])
def test_other_tables_need_no_grant(decide, dialect, table):
    assert decide(dialect, f"select * from {table}").allowed


def test_a_quoted_dot_is_no_schema(decide):
    assert decide("postgres", 'select from "shop.customers"').allowed
    assert decide("postgres", 'select from "a.b".customers').reason == "grant_missing"


def test_a_bare_name_is_certain_once_the_text_or_the_tool_gives_its_schema(decide):
    assert decide("postgres", "select from public.payroll").allowed
    assert decide("public", "select from payroll").allowed
    assert decide("shop", "select 1 from payroll, orders", []).allowed
    assert decide("shop", "select 1 from shop.customers", []).reason == "grant_missing"


def test_only_in_mysql_may_any_bare_name_be_in_a_schema_that_is_a_class(decide):
    reasons = {dialect: decide(dialect, "select 1 from orders", []).reason for dialect in DIALECTS}
    assert reasons == {"postgres": "within_remit", "sqlite": "within_remit", "mysql": "grant_missing"}
    assert decide("mysql", "select 1 from shop.orders", []).allowed


def test_a_class_holds_for_the_tables_that_keep_a_sqlite_full_text_index(decide):
    assert decide("sqlite", "select * from main.customers_content").reason == "grant_missing"
    assert decide("postgres", "select * from customers_content").allowed


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("postgres", "select most_common_vals from pg_stats"),
        ("postgres", "table pg_catalog.pg_statistic"),
        ("postgres", "table pg_stats_ext_exprs"),
        ("postgres", "select query from pg_stat_activity"),
        ("postgres", "select query from extensions.pg_stat_statements"),
        ("postgres", "table pg_toast.pg_toast_16384"),
        ("write", "select * from pg_stat_get_activity(null)"),
        ("write", "select table_to_xml('customers', true, true, '')"),
        ("mysql", "select histogram from INFORMATION_SCHEMA.COLUMN_STATISTICS"),
        ("mysql", "show full processlist"),
        ("mysql", "select sql_text from performance_schema.events_statements_history"),
        ("mysql", "select * from mysql.general_log"),
        ("mysql", "select * from sys.`x$session`"),
        ("sqlite", "select sample from sqlite_stat4"),
    ],
)
def test_what_shows_row_values_or_query_texts_touches_every_class(decide, name, query):
    every = {*CLASSES, "vault"}
    for lacking in every:
        assert f"lacks the grant {lacking}," in decide(name, query, sorted(every - {lacking})).detail
    assert decide(name, query, sorted(every)).allowed


def test_the_rest_of_the_catalog_touches_no_class(decide):
    assert decide("postgres", "select from pg_class, pg_stat_user_tables, information_schema.columns", []).allowed
    assert decide("mysql", "select 1 from information_schema.statistics", []).allowed
    assert decide("sqlite", "select 1 from sqlite_master, sqlite_stat1", []).allowed


def test_a_refusal_names_the_function_that_made_a_query_a_write(decide):
    for name, autonomy, reason in [("postgres", "autonomous", "tool_is_read_only"), ("write", "observe", "autonomy")]:
        refused = decide(name, "select lower(x), hr.grade(x) from orders", autonomy=autonomy)
        assert refused.reason.startswith(reason)
        assert refused.detail.endswith("`pure_functions`: hr.grade")
    assert "pure_functions" not in decide("postgres", "delete from orders").detail
