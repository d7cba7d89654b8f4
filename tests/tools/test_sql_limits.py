"""Whatever the text, the answer is a reach or a refusal, and a remembered shape never changes it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from kernos.errors import Refused
from kernos.tools.sql.deriver import SqlDeriver, _reach
from kernos.tools.sql.shape import shape
from tests.support.sql import DIALECTS, reach, statements, touched

QUICK = settings(max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
PIECES = [*"'\"`[]();,.\\#$%?:@*\n\0\ud800é 1", "''", "--", "/*", "*/", "$$", "%s", "e'", " from ", " as ", " td "]

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def refusal(dialect, sql):
    with pytest.raises(Refused) as caught:
        reach(dialect, sql)
    return caught.value


@st.composite
def mutated(draw, dialect):
    sql = draw(statements(dialect))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(sql)))
        sql = sql[:start] + draw(st.sampled_from(PIECES)) + sql[start + draw(st.integers(0, 6)) :]
    return sql


@every_dialect
@QUICK
@given(data=st.data())
def test_any_text_gives_a_reach_or_a_refusal_and_the_same_reach_as_its_shape(dialect, data):
    sql = data.draw(mutated(dialect) | st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
    try:
        derived = reach(dialect, sql)
        exact = _reach(dialect, (), sql)
    except Refused as refused:
        assert refused.reason == "scope_underivable"
    else:
        assert derived == exact
        assert list(derived.scopes) == sorted(derived.scopes)
        assert not any(scope.endswith("*") for scope in derived.scopes)


def test_calls_that_differ_only_in_values_have_one_shape():
    template = "select t1.a from t1 where b = {} and c = '{}' limit {}"
    assert shape(template.format(12.5, "y", 3)) == shape(template.format(7, "x", 90))


@pytest.mark.parametrize("sql", ["select 1 -- '", "select 1 /* ' */", "select $$'$$", r"select '\'", '''"a'b" "'"'''])
def test_text_whose_quotes_may_not_be_strings_has_no_shape(sql):
    assert shape(sql) is None


def test_a_string_that_names_a_table_is_not_remembered_as_a_value():
    for name in ("invoices", "payroll"):
        assert touched("sqlite", f"select * from '{name}'") == name
        assert touched("sqlite", f"select * from '{name}'.t") == f"{name}.t"
        assert touched("sqlite", f"create table t (x references '{name}')") == f"{name}! t!"
        assert touched("sqlite", f"select * from pragma_table_info('{name}')") == name
    assert touched("postgres", """table U&"_0061" uescape '_' """) == "a"
    assert touched("sqlite", "with 'a' as (select 1) select * from 'a'") == ""
    assert touched("sqlite", "with 'a' as (select 1) select * from 'b'") == "b"


@every_dialect
@pytest.mark.parametrize("sql", ["", " \n", ";", "/* nothing */", "select 1\0; drop table t", "select '\ud800'"])
def test_empty_and_unsendable_text_is_underivable(dialect, sql):
    assert refusal(dialect, sql).reason == "scope_underivable"


@every_dialect
def test_the_size_limit_counts_bytes(dialect):
    frame = "select '{}' from t"
    room = 256 * 1024 - len(frame.format(""))
    assert touched(dialect, frame.format("x" * room)) == "t"
    assert refusal(dialect, frame.format("x" * (room - 1) + "é")).reason == "request_too_large"


@every_dialect
@pytest.mark.parametrize("sql", ["select 1 from t where 'hunter2' 'hunter2' (", "select 'hunter2", "'hunter2'"])
def test_a_refusal_does_not_repeat_a_literal(dialect, sql, caplog):
    assert "hunter2" not in str(refusal(dialect, sql)) + caplog.text


def test_a_statement_that_sqlglot_cannot_parse_logs_nothing(caplog):
    assert refusal("mysql", "alter table a exchange partition p with table b").reason == "scope_underivable"
    assert not caplog.records


@every_dialect
def test_a_syntax_error_gives_its_place(dialect):
    assert "line 2, column 3" in refusal(dialect, "select 'é'\n  \\ from t").detail


@every_dialect
def test_long_ordinary_statements_are_derived(dialect):
    assert touched(dialect, "insert into t values " + ", ".join(f"({n}, 'n{n}')" for n in range(3000))) == "t!"
    assert touched(dialect, "select 1 from t where " + " or ".join(f"a = {n}" for n in range(300))) == "t"
    assert touched(dialect, " union all ".join(["select a from t"] * 200)) == "t"
    assert touched(dialect, "select * from (" * 15 + "select 1 from t" + ") s" * 15) == "t"


def test_assignments_that_the_postgres_parser_would_multiply_are_refused():
    wide = "update t set (" + "a," * 20000 + "a) = (" + "1," * 20000 + "1)"
    nested = "update t set (a, b) = (with w as (" * 40 + "select 1" + ") select 1, 2)" * 40
    disguised = nested.replace("set (a, b) =", "set/* /* ' */ */(a, \"b)\") -- '\n=")
    for sql in (wide, nested, disguised):
        assert refusal("postgres", sql).reason == "request_too_large"


DEEP = """
import sys, threading
from kernos.errors import Refused
from tests.support.sql import reach

def attempt():
    for count in (20, 75, 150, 1000, 20000):
        for sql in (
            "select 1" + "+1" * count,
            "select " + "~ " * count + "1",
            "select " + "~" * count + "1",
            "select " + "(" * count + "1" + ")" * count,
            "select " + "f(" * count + "1" + ")" * count,
            "select " + "(select " * count + "1" + ")" * count,
            "select " + "char(" * count + "1 1" + ")" * count,
            "select 1 from a" + " join a" * min(count, 1000),
            "select " + "/* " * count,
        ):
            try:
                reach(sys.argv[1], sql)
            except Refused:
                pass
    print("survived")

reach(sys.argv[1], "select 1")
threading.stack_size(64 * 1024)
thread = threading.Thread(target=attempt)
thread.start()
thread.join()
"""


@every_dialect
def test_deep_text_does_not_crash_a_thread_with_a_small_stack(dialect, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", DEEP, dialect], cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout) == (0, "survived\n"), done.stderr


@every_dialect
def test_threads_get_their_own_answers(dialect):
    texts = [f"select {'a, ' * (n % 100)} b from t{n}" for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda sql: touched(dialect, sql), texts)) == [f"t{n}" for n in range(200)]


def test_no_parser_loads_until_its_dialect_is_used():
    code = "import sys, kernos.tools.sql; print({'pgparse', 'syntaqlite', 'sqlglot'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_dialect_must_be_stated():
    with pytest.raises(ValidationError, match="dialect"):
        SqlDeriver(arg="query")


@pytest.mark.parametrize("dialect", ["sqlite", "mysql"])
def test_a_text_of_too_many_terms_is_refused_before_it_is_parsed(dialect):
    for sql in ("select a" + ",a" * 70_000, "select 1" + "+1" * 40_000):
        assert "64,000" in refusal(dialect, sql).detail


@pytest.mark.parametrize("dialect", ["sqlite", "mysql"])
def test_the_densest_bulk_inserts_are_within_the_limit(dialect):
    assert touched(dialect, "insert into t values (1,1)" + ",(-1,'')" * 30_000) == "t!"
    assert touched(dialect, "insert into t (a,b) values (1,'x');" * 7400 + "delete from u") == "t! u!"
    assert touched(dialect, "select a from t where a in (1" + ",1" * 70_000 + ") union select a from u") == "t u"


def test_only_lists_of_values_are_left_out_of_a_sqlite_parse():
    assert touched("sqlite", "select 1 from ('a', 'b') where 1 in (1)") == "a b"
    assert touched("sqlite", "insert into t values (1), ((select 1 from u)), (2)") == "t! u"
    assert touched("sqlite", "select 'in (', x from u where ')' in ('a')") == "u"
    assert touched("sqlite", 'select 1 from "in (1, 2)"') == "in (1, 2)"
    assert "line 3, column 1" in refusal("sqlite", "insert into t values ('é'),\n(2)\n\\ x").detail
