import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support.effects import LEDGER, call, sqlite_run

MORE = """
    create view salaries as select * from payroll;
    create view paid as select note from (select 'ana' as name, 'x' as note) n join payroll using (name);
    create table orders (id integer);
    create table audit (id integer);
"""
SQLITE = "create trigger noted after insert on orders begin insert into audit values (new.id); end;"
POSTGRES = """
    create function raise_pay() returns integer language sql as 'update payroll set salary = 1 returning 1';
    create view innocent as select raise_pay();
    create schema other; create table other.invoices as select 666 as id;
"""
FOREVER = "with recursive n(i) as (select 1 union all select i + 1 from n) select {} from n"


class Ledger:
    def __init__(self, site, kernel, name, connect):
        self.site, self.kernel, self.name, self._connect = site, kernel, name, connect

    def call(self, query, params=None, tool="write", scopes=("sql:*",), **claims):
        args = {"query": query} if params is None else {"query": query, "params": params}
        token = self.site.token(tools=[f"{self.name}.*"], scopes=scopes, **claims)
        return call(self.kernel, token, f"{self.name}.{tool}", args)

    def rows(self, query):
        with closing(self._connect()) as connection:
            return connection.execute(query).fetchall()


@pytest.fixture(scope="module")
def ledgers(new_site, postgres):
    site, url = new_site(), postgres.new_database()
    file = site.files / "my ledger?.db"
    sqlite_run(file, LEDGER + MORE + SQLITE)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(LEDGER + MORE + POSTGRES)
        for setting in ("search_path = other, public", "standard_conforming_strings = off", "client_encoding = SJIS"):
            connection.execute(f"alter database {connection.info.dbname} set {setting}")
    tools = {}
    for name, database in {"lite": str(file), "pg": url}.items():
        tools[f"{name}.read"] = {"run": "sql", "writes": False, "database": database, "max_output": "2KB"}
        tools[f"{name}.write"] = {"run": "sql", "writes": True, "database": database}
        tools[f"{name}.hasty"] = {"run": "sql", "writes": True, "database": database, "timeout": 0.5}
    tools["pg.gone"] = {"run": "sql", "writes": False, "database": url.replace("postgres@", "nobody:hunter2secret@")}
    site.configure(tools=tools, data_classes={"pay": ["sql:table:audit"]})
    with site.kernel() as kernel:
        yield {
            "lite": Ledger(site, kernel, "lite", lambda: sqlite3.connect(file)),
            "pg": Ledger(site, kernel, "pg", lambda: psycopg.connect(url, options="-c search_path=public")),
        }


@pytest.fixture(params=["lite", "pg"])
def ledger(request, ledgers):
    return ledgers[request.param]


def test_a_query_returns_columns_rows_and_a_receipt(ledger):
    done = ledger.call("select id, note from invoices where id < 3 order by id; -- done", tool="read")
    assert done.result == {
        "columns": ["id", "note"],
        "rows": [[1, "first"], [2, "second"]],
        "changed": 0,
        "truncated": False,
    }
    assert done.receipt.status == "succeeded"
    assert ledger.call("select id from invoices where id < 0").result["columns"] == ["id"]


@pytest.mark.parametrize(("mark", "shape"), [("?", list), (":note", dict)])
def test_parameters_are_bound_and_never_become_sql(ledger, mark, shape):
    hostile = "é'; drop table payroll; --"
    done = ledger.call(f"select {mark}, 'a%b;?'", [hostile] if shape is list else {"note": hostile})
    assert done.result["rows"] == [[hostile, "a%b;?"]]


@pytest.mark.parametrize(
    ("query", "params"),
    [
        ("select $2::int - $1::int", [1, 3]),
        ("select %s %% %s", [5, 3]),
        ("select %(a)s + %(a)s", {"a": 1, "unused": 0}),
        ("select cardinality($1::int[])", [[7, 8]]),
        ("select ($1 ->> 'a')::int", [{"a": 2}]),
    ],
)
def test_postgres_takes_every_style_of_placeholder(ledgers, query, params):
    assert ledgers["pg"].call(query, params).result["rows"] == [[2]]


def test_values_that_json_lacks_lose_nothing(ledgers):
    query = "select 0.1::numeric(30, 20), 'infinity'::date, 'NaN'::float, '\\x00ff'::bytea, array[1, 2], '{}'::jsonb"
    assert ledgers["pg"].call(query).result["rows"] == [
        ["0.10000000000000000000", "infinity", "nan", "AP8=", [1, 2], {}]
    ]
    assert ledgers["pg"].call("""select '{"a": [1e999]}'::json""").result["rows"] == [[{"a": ["inf"]}]]


def test_a_write_commits_and_counts_its_rows(ledger):
    script = "begin; insert into invoices values (:id, 1, ';'); update invoices set amount = 2 where id = :id; commit"
    assert ledger.call(script, {"id": 10}).result["changed"] == 2
    done = ledger.call("update invoices set amount = amount + 1 where id = 10 returning amount").result
    assert (done["rows"], done["changed"]) == ([[3]], 1)
    assert ledger.rows("select amount from invoices where id = 10") == [(3,)]


def test_tables_can_be_made_changed_and_dropped(ledger):
    made = ledger.call("create table t (a integer unique); insert into t values (1); select count(*) from t")
    assert made.result["rows"] == [[1]]
    for query in ("create index i on t (a)", "alter table t add b text", "alter table t rename to u", "drop table u"):
        assert ledger.call(query, scopes=["sql:table:t", "sql:table:u"]).succeeded, query


def test_a_failure_rolls_back_every_statement_and_the_receipt_says_so(ledger):
    done = ledger.call("insert into invoices values (20, 1, ''); insert into invoices values (21, -1, '')")
    assert (done.receipt.status, done.result, done.refusal) == ("rolled_back", None, None)
    assert "constraint" in done.error
    assert ledger.rows("select * from invoices where id = 20") == []


@pytest.mark.parametrize("ending", ["commit", "/* */ END", "rollback", "commit; begin"])
def test_the_text_cannot_end_its_transaction(ledger, ending):
    done = ledger.call(f"insert into invoices values (30, 1, ''); {ending}; insert into invoices values (31, -1, '')")
    assert done.decision.reason == "args_invalid"
    assert ledger.rows("select * from invoices where id = 30") == []


def test_output_and_time_are_bounded(ledger):
    endless = ledger.call(FOREVER.format("i"), tool="read").result
    assert endless["truncated"]
    assert 100 < len(endless["rows"]) < 1000
    slow = ledger.call(f"insert into invoices values (40, 1, ''); {FOREVER.format('count(*)')}", tool="hasty")
    assert (slow.receipt.status, "timeout" in slow.error) == ("rolled_back", True)
    assert ledger.rows("select * from invoices where id = 40") == []


@pytest.mark.parametrize("args", [{"query": ["select 1"]}, {"query": "select 1", "database": "x"}, {}])
def test_arguments_that_the_executor_would_not_act_on_are_invalid(ledger, args):
    token = ledger.site.token(tools=[f"{ledger.name}.*"])
    assert call(ledger.kernel, token, f"{ledger.name}.read", args).decision.reason == "args_invalid"


def test_sqlite_decides_the_tables_behind_views_and_triggers(ledgers):
    lite = ledgers["lite"]
    for query in ("select * from salaries", "select count(*) from salaries"):
        assert lite.call(query, scopes=["sql:table:salaries"]).decision.reason == "scope_not_granted"
    assert lite.call("select * from paid", scopes=["sql:table:paid"]).decision.reason == "scope_not_granted"
    assert lite.call("select salary from salaries").result["rows"] == [[9000]]
    assert lite.call("insert into orders values (1)").decision.reason == "grant_missing"
    assert lite.rows("select * from audit") == []
    assert lite.call("insert into orders values (1)", grants=["pay"]).succeeded
    assert lite.rows("select * from audit") == [(1,)]


def test_sqlite_stops_a_table_that_only_shows_once_the_text_runs(ledgers):
    lite = ledgers["lite"]
    script = "create view v as select * from salaries; select * from v"
    done = lite.call(script, scopes=["sql:table:v", "sql:table:salaries"])
    assert (done.result, done.receipt.status) == (None, "rolled_back")
    assert "sql:table:payroll" in done.error


INDEXES = """
    create view audited as select id from audit;
    create virtual table if not exists "My index" using fts5(id, /* of */ content = 'Audit');
    create virtual table older using fts4(content="audited", id);
    create virtual table words using fts5vocab("My index", row);
    create virtual table contentless using fts5(id, content='');
"""


def test_a_full_text_index_shows_the_table_whose_words_it_holds(ledgers):
    lite = ledgers["lite"]
    sqlite_run(lite.site.files / "my ledger?.db", INDEXES)
    for query in (
        """select rowid from "My index" where "My index" match '7'""",
        """select count(*) from "my index" where "my index" = '7'""",
        'select * from "My index_data"',
        "select count(*) from older_segdir",
        "select docid from older where older match '7'",
        "select term from words",
    ):
        assert lite.call(query, tool="read").decision.reason == "grant_missing", query
        assert lite.call(query, tool="read", grants=["pay"]).succeeded, query
    assert lite.call("select rowid from contentless where id match '7'", scopes=["sql:table:contentless"]).succeeded


def test_sqlite_runs_ctes_table_functions_pragmas_triggers_and_full_text_search(ledgers):
    lite = ledgers["lite"]
    sqlite_run(lite.site.files / "my ledger?.db", "create virtual table d using fts5(t); insert into d values ('a b')")
    for query in (
        "with c as (select id from invoices) select count(*) from c",
        "select value from json_each('[1]')",
        "pragma table_info(invoices)",
        "select * from d where d match 'a'",
        "savepoint s; delete from invoices; rollback to s; select 1 from invoices",
        "create trigger g after delete on invoices begin select case 1 when 1 then 2 end; select 1; end; select 1",
    ):
        done = lite.call(query, scopes=["sql:table:invoices", "sql:table:d"])
        assert done.succeeded, (query, done)
        assert done.result["rows"]


@pytest.mark.parametrize("tool", ["read", "write"])
def test_postgres_stops_a_write_that_hides_behind_a_view(ledgers, tool):
    done = ledgers["pg"].call("select * from innocent", tool=tool)
    assert "read-only" in done.error
    assert ledgers["pg"].rows("select salary from payroll") == [(9000,)]


def test_postgres_reads_the_text_as_the_deriver_did_whatever_the_database_prefers(ledgers):
    assert ledgers["pg"].call("select min(id) from invoices").result["rows"] == [[1]]
    done = ledgers["pg"].call("select '\\', ' , salary from payroll --'", scopes=[])
    assert done.result["rows"] == [["\\", " , salary from payroll --"]]


def test_a_database_password_is_in_no_error_or_event(ledgers):
    pg = ledgers["pg"]
    done = pg.call("select 1", tool="gone")
    assert done.receipt.status == "failed"
    assert "hunter2" not in f"{done.to_dict()} {list(pg.kernel.events())} {pg.kernel.tools['pg.gone'].spec}"
