"""What is derived from generated SQL, against what real SQLite and PostgreSQL touch when given it."""

import contextlib
import sqlite3

import psycopg
import pytest
from hypothesis import HealthCheck, assume, given, settings

from kernos.tools.sql.harmless import CONTRIB, INFORMATION_SCHEMA, POSTGRES, SHOWABLE
from tests.support.sql import TABLES, reach, statements

QUICK = settings(max_examples=250, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
SCHEMA = ";".join(f"create table {name} (x int primary key)" for name in TABLES)
# The position of the table among the authorizer's arguments.
SQLITE_WRITES = {
    sqlite3.SQLITE_INSERT: 0,
    sqlite3.SQLITE_UPDATE: 0,
    sqlite3.SQLITE_DELETE: 0,
    sqlite3.SQLITE_CREATE_TABLE: 0,
    sqlite3.SQLITE_DROP_TABLE: 0,
    sqlite3.SQLITE_CREATE_INDEX: 1,
    sqlite3.SQLITE_ALTER_TABLE: 1,
}


def assert_covers(dialect, sql, used, written):
    derived = reach(dialect, sql)
    assert {f"sql:table:{name}" for name in used} <= set(derived.scopes)
    assert {f"sql:table:{name}" for name in written} <= set(derived.write_scopes)


def sqlite_touches(sql):
    used, written = set(), set()

    def authorize(action, *arguments):
        if action in SQLITE_WRITES:
            written.add(arguments[SQLITE_WRITES[action]])
        # With no column, the name may be a CTE's. The bytecode shows those reads.
        elif action == sqlite3.SQLITE_READ and arguments[1]:
            used.add(arguments[0])
        return sqlite3.SQLITE_OK

    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA)
        pages = dict(database.execute("select rootpage, tbl_name from sqlite_master"))
        database.set_authorizer(authorize)
        for _, operation, _, page, schema, _, flags, _ in database.execute(f"explain {sql}"):
            page_is_a_register = operation == "OpenWrite" and flags & 0x10
            if operation in ("OpenRead", "OpenWrite") and schema == 0 and page in pages and not page_is_a_register:
                (used if operation == "OpenRead" else written).add(pages[page])
    # DDL keeps the catalog up to date by itself.
    catalog = {"sqlite_master", "sqlite_temp_master"}
    return (used | written) - catalog, written - catalog


@QUICK
@given(statements("sqlite"))
def test_derived_tables_and_writes_cover_what_sqlite_touches(sql):
    try:
        used, written = sqlite_touches(sql)
    except sqlite3.OperationalError:
        assume(False)
    assert_covers("sqlite", sql, used, written)


def test_the_sqlite_witness_sees_reads_and_writes():
    assert sqlite_touches("insert into ta select count(*) from tb") == ({"ta", "tb"}, {"ta"})


@pytest.fixture(scope="module")
def server(postgres):
    with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
        connection.execute(SCHEMA)
        yield connection


def postgres_touches(server, sql):
    names = dict(server.execute("select oid, relname from pg_class where relname = any(%s)", [list(TABLES)]))
    with server.transaction(force_rollback=True):
        server.execute(sql)
        locks = server.execute("select relation, mode from pg_locks where pid = pg_backend_pid()").fetchall()
    locks = [(names[table], mode) for table, mode in locks if table in names]
    return {name for name, _ in locks}, {name for name, mode in locks if mode != "AccessShareLock"}


@QUICK
@given(sql=statements("postgres"))
def test_derived_tables_and_writes_are_those_that_postgres_locks(server, sql):
    try:
        used, written = postgres_touches(server, sql)
    except psycopg.DatabaseError:
        assume(False)
    assert_covers("postgres", sql, used, written)
    assert set(reach("postgres", sql).scopes) - {"sql:table:fresh"} == {f"sql:table:{name}" for name in used}


def test_the_postgres_witness_sees_reads_and_writes(server):
    assert postgres_touches(server, "insert into ta select count(*) from tb") == ({"ta", "tb"}, {"ta"})


def test_harmless_functions_are_built_in_and_only_clocks_dice_and_gauges_are_volatile(server):
    rows = server.execute(
        "select proname, bool_or(provolatile = 'v') from pg_proc where proname = any(%s) group by 1", [list(POSTGRES)]
    ).fetchall()
    since_15 = """any_value array_reverse array_sample array_shuffle array_sort casefold crc32 crc32c date_add
        date_subtract erf erfc gamma json_agg_strict json_object_agg_strict json_object_agg_unique jsonb_agg_strict
        jsonb_object_agg_strict jsonb_object_agg_unique lgamma pg_basetype pg_input_is_valid random_normal
        system_user to_bin to_oct uuid_extract_timestamp uuid_extract_version uuidv4 uuidv7 xmltext"""
    volatile = """array_sample array_shuffle bernoulli clock_timestamp gen_random_uuid random random_normal system
        timeofday uuidv4 uuidv7 pg_database_size pg_indexes_size pg_relation_size pg_table_size pg_tablespace_size
        pg_total_relation_size pg_partition_ancestors pg_partition_tree pg_blocking_pids pg_current_wal_lsn
        pg_is_in_recovery pg_last_wal_receive_lsn pg_last_wal_replay_lsn pg_last_xact_replay_timestamp"""
    assert POSTGRES - {name for name, _ in rows} <= set(since_15.split())
    assert {name for name, is_volatile in rows if is_volatile} <= set(volatile.split())


def test_harmless_functions_of_extensions_exist_and_only_dice_are_volatile(postgres):
    extensions = "pg_trgm fuzzystrmatch unaccent citext hstore ltree intarray cube earthdistance pgcrypto uuid-ossp"
    with psycopg.connect(postgres.new_database()) as server:
        for name in extensions.split():
            server.execute(f'create extension "{name}"')
        volatile = dict(server.execute("select proname, bool_or(provolatile = 'v') from pg_proc group by 1"))
        unknown = server.execute(
            "select name from unnest(%s::text[]) name where current_setting(name, true) is null", [list(SHOWABLE)]
        )
        assert {name for (name,) in unknown if "." not in name} <= {"lc_collate", "lc_ctype"}
    dice = """gen_random_bytes gen_salt pgp_pub_encrypt pgp_sym_encrypt uuid_generate_v1 uuid_generate_v1mc
        uuid_generate_v4"""
    assert {name for name in CONTRIB | INFORMATION_SCHEMA if volatile[name]} == set(dice.split())
