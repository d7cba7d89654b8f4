"""A data class may name a column, which a statement touches if it names it or could reach it."""

import random
import sqlite3
from contextlib import closing

import psycopg
import pytest

from kernos.errors import ConfigError, KernosError
from kernos.tools.sql.classes import as_spelt_in, in_classes
from kernos.tools.sql.postgres import OF_A_ROW
from tests.support.sql import DIALECTS, reach

EMAIL = {"pii": ["sql:column:customers.email"]}
TOUCH = {
    "all": """
        select email from customers
        select EMAIL from shop.Customers
        select id from customers where email like 'a%'
        select id from customers c order by c.email
        select * from customers
        select c.* from orders o, customers c
        select * from orders o join (notes n join customers c on 1 = 1) on 1 = 1
        select x.id from (select * from customers) x
        select id from notes union select * from customers
        with c as (select * from customers) select 1 from c
        select (select email) from customers
        select (select c.email from notes n) from customers c
        select 1 from customers natural join leads
        select 1 from leads natural join customers
        select 1 from customers c join notes n on 1 = 1 natural left join leads
        select 1 from leads natural join (notes n join customers c on 1 = 1)
        select 1 from customers join leads using (email)
        insert into customers values (1, 'a')
        insert into customers (email) values ('a')
        insert into leads select * from customers
        update customers set email = null
        delete from customers where email = 'a'
        alter table customers rename to people
        alter table customers rename column email to e
        create view v as select * from customers
        select 1 where exists (select * from customers where email = 'a')
        select 1 where exists (select * from customers natural join leads)
        select 1 where exists (select distinct * from customers limit 1 offset 1)
        select 1 where exists (select * from customers group by 1, 2 having count(*) > 1)
        select 1 where exists (select * from customers order by 2)
        select 1 where exists (select * from customers except select * from leads)
        select 1 where exists (select * from leads intersect select * from customers)
        select 1 where exists (select * from (select * from customers) c)
        select 1 where (1, 'a') in (select * from customers)
        create index i on customers (id, email desc)
        create unique index i on customers ((lower(email)))
        alter table customers add column email text
        alter table customers add column e text generated always as (email) stored
        alter table customers add column n int check (email > 'a')
        alter table customers add column e text references customers (email)
        select 1; select email from customers""",
    "postgres": """
        table customers
        create index i on customers (id) include (email)
        create index i on customers (id) where email > 'a'
        create index i on customers ((customers is null))
        alter table customers add column n int, drop column email
        select c from customers c
        select (c).id, to_json(customers) from customers, notes c
        select c.to_jsonb from customers c
        select count(c.*) from customers c
        select b from customers c(a, b)
        select b from (customers join notes on true) j(a, b)
        select j from (customers join notes on true) j
        select j.email from (customers join notes on true) j
        select * from customers tablesample system (1)
        select public.customers.email from customers
        delete from customers returning *
        delete from notes using customers returning *
        update customers set (id, email) = (1, 'a')
        insert into customers (id) values (1) on conflict (email) do nothing
        insert into customers (id) values (1) on conflict (id) do update set email = 'a'
        merge into customers using notes on true when not matched then insert values (1, 'a')
        merge into notes using customers on true when matched then delete returning *
        copy customers to stdout
        copy customers (email) from stdin
        select most_common_vals from pg_stats
        select table_to_xml('customers', true, true, '')""",
    "sqlite": """
        create index i on customers ('email')
        create index i on customers (id collate nocase, ('email') collate nocase)
        create index i on customers (id) where email > 'a'
        alter table customers add column "Email" text
        select * from (customers)
        select "Email", 1 from customers
        select c.'email' from customers c
        select 1 where (1, 'a') in customers
        select j.email from (customers) j
        with x as (select email) select (select * from x) from customers
        delete from customers returning *
        update customers as c set id = 1 returning customers.email
        update customers set (id, email) = (1, 'a')
        select snippet(customers, 1, '', '', '', 9) from customers
        update customers set [Email] = 1
        update customers set 'email' = 1
        select c1 from customers_content
        select rowid from customers
        create trigger t after insert on customers begin insert into notes (id) values (new.email); end""",
    "mysql": """
        select * from (customers)
        create index i on customers (email(10))
        alter table customers add column n int, drop column email
        select * from ((customers, notes))
        select "id" from customers; select "email" from customers
        select `émail` from customers
        select shop.customers.email from shop.customers
        select 1 from customers where match (email) against ('a')
        select group_concat(id order by email) from customers
        insert into customers set email = 'a'
        insert into customers (id) values (1) on duplicate key update email = 'a'
        update customers natural join leads set id = 1
        select info from information_schema.processlist""",
}
SPARE = {
    "all": """
        select id, name from customers where name = 'email'
        select count(*) from customers
        select id as email from customers
        select email from leads
        select l.email, l.* from leads l join customers c using (id)
        select * from orders where customer in (select id from customers)
        select * from (select id from customers) c
        select c.* from (select id from customers) c
        with c as (select id from customers) select c.*, 1 from c
        with customers as (select 1 as email) select * from customers
        select email from leads; select id from customers
        insert into leads (email) select name from customers
        insert into customers (id) select * from notes
        update customers set name = 'a' where id = 1
        delete from customers where id = 1
        select id from notes n where not exists (select * from customers c where c.id = n.id)
        select exists (select * from customers c join notes n on c.id = n.id limit 1)
        create index i on customers (name)
        create unique index i on customers (id desc, (lower(name)))
        alter table customers add column nick text
        alter table customers add nick varchar(20) not null default 'a'
        create table names as select name from customers""",
    "postgres": "copy customers (id) to stdout\nupdate customers set id = 1 returning id",
    "sqlite": 'select id from customers where name = ""\npragma table_info(customers)',
    "mysql": "describe customers\ninsert into customers set id = 1",
}


def cases(texts):
    return [(each, sql.strip()) for each in DIALECTS for sql in f"{texts['all']}\n{texts[each]}".split("\n") if sql]


def touches(dialect, sql, classes=EMAIL):
    found = reach(dialect, sql)
    spelt = as_spelt_in(found.scopes, found.name_rules, in_classes(found.columns, classes), classes)
    return bool(set(spelt["pii"]) & set(found.scopes))


@pytest.mark.parametrize(("dialect", "sql"), cases(TOUCH))
def test_a_statement_that_names_or_could_reach_a_column_touches_it(dialect, sql):
    assert touches(dialect, sql)


@pytest.mark.parametrize(("dialect", "sql"), cases(SPARE))
def test_any_other_does_not(dialect, sql):
    assert not touches(dialect, sql)


@pytest.mark.parametrize(
    ("pattern", "sql", "expected"),
    [
        ("hr.payroll.salary", "select salary from payroll", True),
        ("hr.payroll.salary", "select salary from shop.payroll", False),
        ("customers.card_*", "select card_number from customers", True),
        ("customers.card_*", "select card from customers", False),
        ("customers.*", "select id from customers", True),
        ("customers.*", "select count(*) from customers", False),
        ('"a.b"."c.d"', 'select "c.d" from "a.b"', True),
    ],
)
def test_a_pattern_may_have_a_schema_a_prefix_or_quotes(pattern, sql, expected):
    assert touches("postgres", sql, {"pii": [f"sql:column:{pattern}"]}) == expected


RULES = """package kernos.policies.rules

deny contains {"reason": "labelled"} if "pii" in input.call.labels

deny contains {"reason": "unbounded"} if {
	some statement in input.call.sql
	statement.type in {"delete", "update"}
	not statement.has_where
}
"""


@pytest.fixture(scope="module", params=["sidecar", "wasm"])
def site(new_site, request):
    site = new_site({"rules.rego": RULES}, engine=request.param, always=["rules"])
    sql = {"from": "sql", "arg": "query", "dialect": "sqlite"}
    named = {"from": "template", "template": "sql:table:{table}"}
    tools = {"db.query": [sql], "db.export": [named], "db.both": [sql, named]}
    site.configure(tools={id: {"writes": True, "scopes": scopes} for id, scopes in tools.items()}, data_classes=EMAIL)
    return site


def test_a_column_needs_its_grant_and_no_scope_and_labels_the_call(site):
    with site.kernel() as kernel:
        lacks, has = (site.token(tools=["db.*"], scopes=["sql:table:customers"], grants=each) for each in ([], ["pii"]))
        refused = kernel.decide(lacks, "db.query", {"query": "select * from customers"})
        assert (refused.reason, refused.scopes) == ("grant_missing", ["sql:table:customers"])
        assert "sql:column:customers.email" in refused.detail
        assert kernel.decide(lacks, "db.query", {"query": "select id from customers"}).allowed
        for column, reason in [("id", "within_remit"), ("email", "labelled")]:
            assert kernel.decide(has, "db.query", {"query": f"select {column} from customers"}).reason == reason
        args = {"query": "select id from customers", "table": "customers"}
        assert {kernel.decide(lacks, tool, args).reason for tool in ("db.export", "db.both")} == {"grant_missing"}
        with pytest.raises(KernosError, match="a remit names tables"):
            kernel.issue(tools=["db.*"], scopes=["sql:column:customers.id"])


def test_a_rule_reads_the_statements(site):
    with site.kernel() as kernel:
        token = site.token(tools=["db.*"], scopes=["sql:*"], autonomy="autonomous")
        assert kernel.decide(token, "db.query", {"query": "delete from notes where id = 1"}).allowed
        assert kernel.decide(token, "db.query", {"query": "select 1; /* x */ delete from notes"}).reason == "unbounded"


def test_no_name_outside_a_class_is_kept():
    assert "hunter2" not in str(in_classes(reach("sqlite", 'update customers set x = "hunter2"').columns, EMAIL))


@pytest.mark.parametrize(
    ("pattern", "fault"),
    [
        ("sql:column:email", "a table and its column"),
        ("sql:column:cust*", "a table and its column"),
        ("sql:column:a.b.c.d", "a table and its column"),
        ("sql:columns:customers.email", "did you mean `sql:column`"),
        ("sql:column:public.Customers.email", "as sql:column:customers.email"),
    ],
)
def test_a_pattern_that_could_match_nothing_is_an_error(new_site, pattern, fault):
    site, scopes = new_site(), [{"from": "sql", "arg": "query", "dialect": "postgres"}]
    site.configure(tools={"db.query": {"writes": False, "scopes": scopes}}, data_classes={"pii": [pattern]})
    with pytest.raises(ConfigError, match=fault):
        site.kernel()


TABLES = "create table customers (id int, email text); create table leads (id int, email text);"
GRAMMAR = {
    "table": ["customers", "leads"],
    "label": ["a", "b", "customers"],
    "column": ["id", "id", "id", "email", "<label>.id", "<label>.email"],
    "result": ["<column>", "<column>", "*", "<label>.*", "count(*)", "<label>", "(<query>)", "1"],
    "source": [
        *["<table>", "<table> as <label>"] * 3,
        "(<query>) as <label>",
        "<source> natural join <table> as <label>",
        "<source> join <table> as <label> using (id)",
        "(<source> join <table> on true) as <label>",
        "<table> as <label>(email, id)",
    ],
    "test": ["true", "<column> is null", "exists (<query>)"],
    "query": [
        *["select <result> from <source> where <test>"] * 4,
        "with <table> as (<query>) select <result> from <source>",
        "select <result> from <source> union all select <result> from <source>",
    ],
    "statement": [
        *["<query>"] * 4,
        "delete from <table> where <test> returning <result>",
        "update <table> as a set id = 1 from <source> where <test> returning <result>",
        "insert into <table> (id) <query> returning <result>",
    ],
}


def generated(count):
    choose = random.Random(12).choice

    def write(part):
        first, *rest = choose(GRAMMAR[part]).split("<")
        return first + "".join(write(name) + after for name, after in (each.split(">") for each in rest))

    return [sql for sql in (write("statement") for _ in range(count)) if len(sql) < 400]


def test_a_statement_whose_result_changes_when_sqlite_s_authorizer_hides_the_column_touches_it():
    def hide(action, table, column, *_):
        hidden = (action, table, column) == (sqlite3.SQLITE_READ, "customers", "email")
        return sqlite3.SQLITE_IGNORE if hidden else sqlite3.SQLITE_OK

    def result(sql, authorizer):
        database.set_authorizer(authorizer)
        try:
            return database.execute(sql).fetchall()
        except sqlite3.Error:
            return None
        finally:
            database.rollback()

    with closing(sqlite3.connect(":memory:", cached_statements=0)) as database:
        database.executescript(f"{TABLES} insert into customers values (1, 'a'); insert into leads values (1, 'a')")
        shown = [sql for sql in generated(4000) if result(sql, None) != result(sql, hide)]
    assert len(shown) > 50
    assert [sql for sql in shown if not touches("sqlite", sql)] == []


def test_what_postgres_wants_the_column_s_privilege_for_is_touched(postgres):
    agreed = 0
    with psycopg.connect(postgres.new_database()) as database, database.transaction(force_rollback=True):
        database.execute(f"""{TABLES} create role no_email; grant all on leads to no_email;
            grant select (id), insert (id), update (id), delete on customers to no_email; set local role no_email""")
        for sql in generated(2000):
            try:
                with database.transaction():
                    # It wants the privilege for this star too, but reads nothing for it, as the next test shows.
                    database.execute(f"explain {sql}".replace("exists (select * ", "exists (select 1 "))
            except psycopg.errors.InsufficientPrivilege:
                assert touches("postgres", sql), sql
                agreed += 1
            except psycopg.Error:
                continue
    assert agreed > 100


def test_on_postgres_no_value_of_the_column_shows_through_a_star_in_exists(postgres):
    spared = [sql for sql in generated(8000) if "exists (select * " in sql and not touches("postgres", sql)]
    with psycopg.connect(postgres.new_database()) as database:
        database.execute(f"{TABLES} insert into leads values (1, 'a')")

        def result(sql, email):
            try:
                with database.transaction(force_rollback=True):
                    database.execute("insert into customers values (1, 'a'), (1, %s)", [email])
                    return database.execute(sql).fetchall()
            except psycopg.Error:
                return None

        valid = [sql for sql in spared if result(sql, "a") is not None]
        assert len([sql for sql in valid if "exists (select * from customers" in sql]) > 2
        assert [sql for sql in valid if not result(sql, "a") == result(sql, "b") == result(sql, None)] == []


def test_every_built_in_function_that_can_show_a_row_as_a_column_is_known(postgres):
    with psycopg.connect(postgres.new_database(), autocommit=True) as database:
        database.execute(TABLES)
        names = database.execute("""select distinct proname from pg_proc join pg_type t on t.oid = proargtypes[0]
            where typtype = 'p' and pronargs - pronargdefaults = 1""").fetchall()
        callable = set()
        for (name,) in names:
            try:
                database.execute(f'select c."{name}" from customers c')
            except psycopg.Error:
                continue
            callable.add(name)
    assert callable - OF_A_ROW <= {"count", "num_nonnulls", "num_nulls", "pg_collation_for", "pg_typeof"}
    assert "to_json" in callable
