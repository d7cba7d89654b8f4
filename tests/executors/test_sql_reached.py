"""On PostgreSQL, data classes hold for what a statement really reached."""

import psycopg
import pytest

from kernos.errors import ConfigError
from tests.support.effects import call

ADDRESS = "ana@example.test"
SHOP = f"""
    create table customers (id int primary key, email text);
    insert into customers values (1, '{ADDRESS}');
    analyze customers;
    create table notes (id int); insert into notes values (1);
    create view contacts as select * from customers;
    create view nested as select * from contacts;
    create view jottings as select * from notes;
    create view samples as select attname, histogram_bounds::text from pg_stats;
    create materialized view copied as select * from contacts;
    create function an_email() returns text language plpgsql stable parallel safe
        as 'begin return (select min(email) from customers); end';
    create function author(notes) returns text stable return an_email();
    create view computed as select an_email() as email;
    create view totals as select count(*) as n from contacts;
    create view over_totals as select * from totals;
    create view masked as select left(an_email(), 1) as initial;
    create view ids as select id from customers;

    create function wipe() returns trigger language plpgsql
        as 'begin update customers set email = null; return new; end';
    create function peek() returns trigger language plpgsql as 'begin new.x = an_email(); return new; end';
    create function tell() returns trigger language plpgsql
        as $$begin raise unique_violation using message = an_email(); end$$;
    create function hold() returns trigger language plpgsql
        as 'begin select email into new.x from customers for update; return new; end';
    create function stamp() returns trigger language plpgsql as 'begin new.x = 1; return new; end';
    create function put_off() returns trigger language plpgsql
        as 'begin set constraints all deferred; insert into late values (1); return new; end';
    create table wiping (x text); create trigger t after insert on wiping for each row execute function wipe();
    create table peeking (x text); create trigger t before insert on peeking for each row execute function peek();
    create table telling (x text); create trigger t before insert on telling for each row execute function tell();
    create table topics (id int primary key); insert into topics values (1);
    create table posts (topic int references topics on delete cascade); insert into posts values (1);
    create trigger t before delete on posts for each row execute function tell();
    create table holding (x text, customer int references customers);
    create trigger t before insert on holding for each row execute function hold();
    create table orders (x text, customer int references customers);
    create trigger t before insert on orders for each row execute function stamp();
    create table late (x text);
    create constraint trigger t after insert on late initially deferred for each row execute function wipe();
    create table later (x text);
    create constraint trigger t after insert on later initially deferred for each row execute function put_off();
    create table ruled (x text); create rule r as on insert to ruled do also update customers set email = null;
    create table regions (id int primary key); insert into regions values (1), (2);
    alter table customers add region int default 1 references regions on delete set null;

    create table patients (id int) partition by list (id);
    create table ward_1 partition of patients for values in (1);
    create table events (zone text) partition by list (zone);
    create table events_eu partition of events for values in ('eu');
    create table events_us partition of events for values in ('us');
    create table people (email text); create table staff () inherits (people);
    create table leads () inherits (staff);
"""
PII = ["sql:table:customers", "sql:table:patients", "sql:table:events_eu", "sql:table:staff"]


FOR_HR = 'package kernos.policies.hr\n\ndeny contains {"reason": "for_hr"} if "pii" in input.call.labels\n'


@pytest.fixture(scope="module")
def shop(new_site, postgres):
    site, url = new_site({"hr.rego": FOR_HR}), postgres.new_database()
    tool = {
        "run": "sql",
        "writes": True,
        "database": url,
        "max_output": "20KB",
        "cleared_views": ["totals", "public.Masked", "ids"],
        "scopes": [{"from": "sql", "arg": "query", "dialect": "postgres", "pure_functions": ["an_email"]}],
    }
    send = {"writes": False, "scopes": "none", "labels": ["untrusted", "outbound"]}
    site.configure(tools={"shop.query": tool, "shop.send": send}, data_classes={"pii": PII}, always=["no-exfiltration"])
    with psycopg.connect(url, autocommit=True) as direct, site.kernel() as kernel:
        direct.execute(SHOP)

        def run(query, grants=(), scopes=("sql:*",), **args):
            token = site.token(tools=["shop.*"], scopes=scopes, grants=grants)
            done = call(kernel, token, "shop.query", {"query": query, **args})
            assert done.decision.allowed, done.decision
            assert direct.execute("select email, region from customers").fetchall() == [(ADDRESS, 1)]
            assert grants or ADDRESS not in str(done.to_dict())
            return done

        run.site, run.kernel = site, kernel
        yield run


@pytest.mark.parametrize(
    "query",
    [
        "select * from contacts",
        "select * from nested",
        "select * from copied",
        "select * from computed",
        "select * from samples",
        "select an_email() -- views",
        "select email::int from contacts",
        "select email from computed, generate_series(1, 1000000)",
        "explain analyze select email::int from nested",
        "savepoint s; select * from computed; rollback to s",
        "create temp table pg_locks as select * from pg_catalog.pg_locks limit 0; select * from computed",
        "create table mine as select * from computed",
        "delete from contacts where id < 0",
        "insert into wiping values ('')",
        "insert into peeking values ('') returning x",
        "insert into holding values ('', 1) returning x",
        "insert into late values ('')",
        "insert into ruled values ('')",
        "delete from regions where id = 1",
        "insert into orders values ('', 1); select * from contacts for update",
        "select * from ward_1",
        "select * from events",
        "drop table events",
        "select * from people",
        "select * from leads",
        "select * from totals, contacts",
        "select * from totals, computed",
        "select * from totals; insert into peeking values ('') returning x",
        "select an_email() from masked",
        "select n.author from notes n, totals",
        "delete from ids where id < 0",
        "create or replace view totals as select length(email)::bigint as n from contacts",
        "select definition, email from pg_views, computed",
    ],
)
def test_a_class_that_is_reached_unseen_stops_the_call(shop, query):
    done = shop(query)
    assert (done.result, done.receipt.status) == (None, "failed")
    assert done.refusal.reason == "grant_missing"
    assert "lacks the grant pii" in done.refusal.detail


@pytest.mark.parametrize(
    "query",
    [
        "select * from jottings",
        "select * from ruled, wiping, orders",
        "insert into orders values ('', 1) returning *",
        "select * from events where zone = 'us'",
        "insert into events_us values ('us')",
        "select * from only people",
        "select * from totals",
        "select * from over_totals, jottings",
        "select * from masked",
        "insert into notes select n from totals",
        "create temp table t (x int) on commit drop; insert into t values (1); drop table t",
        "select view_definition from information_schema.views",
        "select pg_get_viewdef('contacts'), pg_total_relation_size('customers')",
        "explain select * from notes",
        "set local work_mem = '8MB'; show work_mem",
    ],
)
def test_a_statement_that_reads_and_changes_none_of_a_class_runs(shop, query):
    assert (done := shop(query)).succeeded, done.error


def test_the_grant_and_the_view_s_own_scope_are_enough(shop):
    assert shop("select email from nested", ["pii"], ["sql:table:nested"]).result["rows"] == [[ADDRESS]]


@pytest.mark.parametrize(("view", "reason"), [("contacts", "possible_exfiltration"), ("totals", "within_remit")])
def test_a_class_that_is_reached_unseen_labels_the_tree(shop, view, reason):
    root = shop.kernel.issue(tools=["shop.*"], scopes=["sql:*", "shop:*"], grants=["pii"], autonomy="autonomous")
    assert call(shop.kernel, shop.kernel.derive(root), "shop.query", {"query": f"select * from {view}"}).succeeded
    assert [shop.kernel.decide(root, "shop.send", {}).reason for _ in range(2)] == ["within_remit", reason]


def test_rules_about_a_class_hold_where_it_is_reached_unseen(shop):
    token = shop.site.token(tools=["shop.*"], scopes=["sql:*"], grants=["pii"], policy_set=["hr"])
    done = call(shop.kernel, token, "shop.query", {"query": "select * from contacts"})
    assert (done.result, done.to_dict()["refusal"]["reason"]) == (None, "for_hr")
    assert call(shop.kernel, token, "shop.query", {"query": "select * from totals"}).succeeded


def test_a_watched_query_gives_all_its_rows_and_stops_at_the_limit(shop):
    assert shop("select generate_series(1, 768)").result["rows"] == [[n] for n in range(1, 769)]
    assert shop("select generate_series(1, 1e12)").result["truncated"]


def test_work_that_is_put_off_until_the_commit_cannot_write(shop):
    assert shop("insert into later values ('')").result is None


@pytest.mark.parametrize(
    "query",
    [
        "select email::int from computed",
        "select email::regclass from computed",
        "select n.author::int from notes n",
        "insert into telling values ('')",
        "delete from topics",
        "insert into peeking values ('') returning x::int",
    ],
)
def test_an_error_quotes_no_row_that_was_not_judged(shop, query):
    assert "might quote a data class" in shop(query).error
    assert "ana@example" in shop(query, ["pii"]).error


def test_an_error_that_can_quote_no_class_is_given_whole(shop):
    assert '"nope" does not exist' in shop("select nope from notes").error
    assert 'integer: "1x"' in shop("select (id || 'x')::int from jottings").error
    assert 'integer: "x"' in shop("select from notes where id = $1", params=["x"]).error
    assert "orders_customer_fkey" in shop("insert into orders values ('', 9)").error


@pytest.mark.parametrize(
    ("database", "view", "fault"),
    [("shop.db", "totals", "is for PostgreSQL"), ("postgresql:///shop", "sql:table:totals", "a view's name")],
)
def test_a_cleared_view_that_could_clear_nothing_is_an_error(new_site, database, view, fault):
    site = new_site()
    site.configure(tools={"shop.query": {"run": "sql", "database": database, "cleared_views": [view]}})
    with pytest.raises(ConfigError, match=fault):
        site.kernel()
