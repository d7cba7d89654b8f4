"""`input.call.sql` lists every statement, and every write inside one."""

import pytest

from kernos.tools.deriver import Underivable
from kernos.tools.spec import ToolSpec
from kernos.tools.tool import Tool
from tests.support.sql import DIALECTS, reach

MERGE = "merge into t using s on"
CASES = [
    ("all", "select * from a join b on 1 = 1 where x", "select? a b"),
    ("all", "/* where */ DELETE from t -- where x\n", "delete t!"),
    ("all", "delete from t where id = 1; delete from t; delete from t", "delete? t!; delete t!; delete t!"),
    ("all", "update t set x = (select x from a where y)", "update a t!"),
    ("all", "update t set x = 'where' where id in (select 1 from a)", "update? a t!"),
    ("all", "with c as (select 1 from a where x) delete from t", "delete a t!"),
    ("all", "with c as (select 1) select * from c where x", "select?"),
    ("all", "select 1 from a where x union select 2", "select a"),
    ("all", "insert into t select * from a where x", "insert a t!"),
    ("all", "explain delete from t", "delete t!"),
    ("all", "explain select 1 from a where x", "select? a"),
    (
        "all",
        "begin; savepoint s; rollback to s; release savepoint s; commit",
        "begin; savepoint; rollback; release; commit",
    ),
    ("all", "create table t (x int); alter table t rename to u; drop table u", "create t!; alter t! u!; drop u!"),
    ("all", "create view v as select * from a; create index i on t (x)", "create a v!; create t!"),
    ("postgres mysql", "explain analyze update t set x = 1", "update t!"),
    ("postgres mysql", "start transaction; truncate table t", "begin; truncate t!"),
    ("postgres mysql", "(select 1 from hr.a where x)", "select? hr.a"),
    ("postgres sqlite", "insert into t values (1) on conflict (x) do update set x = 1", "insert t!; update? t!"),
    ("postgres sqlite", "update t set x = 1 from (select 1 from a where y) b", "update a t!"),
    ("sqlite mysql", "replace into t values (1)", "insert t!; delete? t!"),
    ("postgres", "with d as (delete from t returning *) select * from d, a where x", "select? a; delete t!"),
    ("postgres", "with d as (update a set x = 1) delete from t where x", "delete? t!; update a!"),
    ("postgres", "explain (analyze) with d as (delete from t) select 1", "select; delete t!"),
    ("postgres", "copy (delete from t returning *) to stdout", "copy; delete t!"),
    ("postgres", "create table n as with d as (delete from t returning *) table d", "create n!; delete t!"),
    ("postgres", "select * into n from a", "create a n!"),
    ("postgres", f"{MERGE} true when matched then delete", "merge s t!; delete s t!"),
    ("postgres", f"{MERGE} t.x = s.x when not matched by source then delete", "merge s t!; delete s t!"),
    (
        "postgres",
        f"{MERGE} t.x = s.x when matched then update set y = 1 when not matched then insert values (1)",
        "merge? s t!; update? s t!; insert s t!",
    ),
    ("postgres", "set local work_mem = 1; show work_mem; analyze t; lock t", "set; show; analyze t!; lock t!"),
    ("sqlite", "create trigger g after insert on a when 1 begin delete from t; end", "create a!; delete t!"),
    ("sqlite", "pragma table_info(t); values (1)", "pragma t; select"),
    ("mysql", "delete t from t join (select 1 from a where x) b on 1", "delete a t!"),
    ("mysql", "create or replace table t (id int)", "create t!; drop t!"),
    ("mysql", "CREATE OR REPLACE TEMPORARY TABLE t as select 1 from a", "create a t!; drop a t!"),
    ("postgres mysql", "create or replace view v as select 1", "create v!"),
    ("mysql", "delete from t limit 5", "delete t!"),
    ("mysql", "insert into t values (1) on duplicate key update x = 1", "insert t!; update? t!"),
    ("mysql", "describe t; show columns from t; rename table t to u", "show t; show t; alter t! u!"),
]


def noted(statements):
    """`delete? a t!`: a DELETE with WHERE that reads a and writes t."""
    return "; ".join(
        " ".join([each.type + "?" * each.has_where, *(name + "!" * (name in each.written) for name in each.tables)])
        for each in statements
    )


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [(each, *case) for dialects, *case in CASES for each in (DIALECTS if dialects == "all" else dialects.split())],
)
def test_each_statement_is_listed_with_its_own_tables_and_where(dialect, sql, expected):
    assert noted(reach(dialect, sql).sql) == expected


def test_the_statements_of_several_derivers_and_of_a_list_are_all_there():
    scopes = [{"from": "sql", "arg": arg, "dialect": "sqlite"} for arg in "ab"]
    tool = Tool("db.run", ToolSpec.model_validate({"writes": True, "scopes": [*scopes, {"from": "url", "arg": "c"}]}))
    found = tool.reach({"a": ["select 1", "select 1"], "b": "delete from t", "c": "https://example.test"}, None)
    assert noted(found.sql) == "select; select; delete t!"


def test_an_executor_lists_each_statement_once():
    tool = Tool("db.run", ToolSpec.model_validate({"run": "sql", "database": "postgresql:///shop"}))
    found = tool.reach({"query": "delete from t where x = :x; delete from t where x = :x", "params": {"x": 1}}, None)
    assert noted(found.sql) == "delete? t!; delete? t!"


@pytest.mark.parametrize(
    ("dialect", "sql", "message"),
    [
        ("sqlite", "delete from t limit 10", "not valid for SQLite$"),
        ("sqlite", "select 1; update t set x = 1 order by x limit 1", "not valid for SQLite$"),
        ("sqlite", "select 1 from from", "line 1, column 15"),
        ("postgres", "\ufeffselect 1", "byte order mark"),
        ("mysql", "\ufeffselect 1", "byte order mark"),
    ],
)
def test_a_refusal_names_its_cause_and_no_wrong_place(dialect, sql, message):
    with pytest.raises(Underivable, match=message):
        reach(dialect, sql)
