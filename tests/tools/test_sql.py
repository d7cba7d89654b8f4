"""Statements and their reach. `a b! f()` reads a, writes b and calls the unknown f; `-` is underivable."""

# ruff: noqa: E501 (one case a line)

import pytest

from kernos.tools.deriver import Underivable
from kernos.tools.sql.deriver import SqlDeriver
from kernos.tools.sql.mysql_text import DEFINITION_KEYWORDS, RESERVED
from tests.support.sql import DIALECTS, touched

EVERYWHERE = r"""
SELECT 1 =>
select count(*), lower(note), coalesce(total, 0), round(avg(total), 2) from a group by note, total; => a
select a.x from a join b using (id) left join c on c.id = b.id, d => a b c d
select id from a where note = 'x; delete from b' -- drop table b => a
select id from a order by (select max(id) from b) => a b
select rank() over (partition by x order by y rows between 1 preceding and current row) from a => a
select sum(x) over w from a window w as (order by (select 1 from b)) => a b
select case when exists (select 1 from a) then cast(1 as char(3)) else (select 2 from b) end => a b
select x from a union select x from b except select x from c intersect select x from d => a b c d
select x from a where x not between 1 and 2 and y not like 'a!%' escape '!' and z is not null => a
select 1 from a; select 1 from b => a b
select id from hr.b => hr.b
select id from a where id = ? and x = ? => a
select id from a where id = :id => a
with big as (select id from a) select id from big => a
with b as (select 1) select * from hr.b => hr.b
select (with b as (select 1) select count(*) from b) from b => b
with c as (select 1), d as (select * from c) select * from d union select * from c =>
with recursive n(x) as (select 1 union all select x + 1 from n where x < 3) select x from n =>
with a as (select 1) delete from a => a!
with z as (select 0 as n) update a set total = (select n from z) => a!
with a as (select 1) select 1; select * from a => a
insert into a (x) select x from b => a! b
insert into user_log (x) values (1), (2) => user_log!
delete from a where x in (select x from b) => a! b
begin; update a set x = 1; savepoint s; rollback to savepoint s; release savepoint s; commit => a!
rollback =>
explain select * from a => a
explain delete from a => a!
select close_books(id) from a => close_books() a
select abs(Close_Books(1)) => close_books()
create table a (id integer primary key, n varchar(9) not null default 'x' unique, check (id > 0)) => a!
create table a (id int references b (id) on delete cascade) => a! b!
create table a (id int, constraint k foreign key (id) references b (id)) => a! b!
create table a (id int default (f(1))) => f() a!
create table a as select * from b => a! b
create view v as select * from b => b v!
create unique index i on a (x, y desc) => a!
alter table a add column x int => a!
alter table a drop column x => a!
alter table a rename column x to y => a!
alter table a rename to b => a! b!
drop table if exists a => a!
drop view v => v!
drop table a cascade => -
drop index i => -
select id from => -
select 1; selec 2 => -
call p() => -
set x = 1 => -
grant select on a to u => -
vacuum => -
"""

POSTGRES = r"""
select now(), round(random() * 9), extract(year from due), substring(note from 2) from public.Invoices => invoices
select trim(both from x), x at time zone 'utc', x similar to 'a', position('a' in x), x like 'a' escape '\' =>
select x::numeric(5, 2), (array[1])[1:2], x ->> 'a', x ? 'b', (1, 2) overlaps (3, 4), current_date, current_user =>
select percentile_cont(0.5) within group (order by x), count(*) filter (where y) from a group by rollup (z) => a
select distinct on (x) x from a, lateral unnest(tags) t(tag), generate_series(1, 3) g where t.tag > g.g => a
select e.key, e.value, (json_each(x)).key from a, jsonb_each(x) e => a
select r.n from jsonb_to_recordset('[]') as r(n int) =>
select json_object('a': 1), json_array(select 1 from a), json_value(x, '$' default (select 1 from b) on error) => a b
select * from json_table('[]', '$' columns (n int path '$')) j, xmltable('/' passing x columns n int) t =>
select r.total from jsonb_populate_recordset(null::money_row, '[]') r =>
select * from a tablesample system (1) => a
select id from a where id = $1 => a
select id from a where id = %s and x=%(x)s and y in %s and z like 'a%%' => a
insert into a values %s => a!
select x::int from a where id = :id and t = '12:30' => a
select 7 %s(2) => s()
select %s, '%s' from a => -
select %s from "a%%" => -
select * from %s => -
select id from "Invoices" => Invoices
select id from ÉTÉ => ÉtÉ
select id from "hr.b", "a*", "a""b", "x.y".z => "a""b" "a*" "hr.b" "x.y".z
select id from U&"p\0061yroll", U&"!0061" uescape '!' => a payroll
select id from app.public.a, app.hr.b => a hr.b
select 1 from aaaaaaaaaabbbbbbbbbbccccccccccddddddddddeeeeeeeeeeffffffffffggghhh => aaaaaaaaaabbbbbbbbbbccccccccccddddddddddeeeeeeeeeeffffffffffggg
select $x$ ' $x$, e'\'' from a /* /* */ , b */ => a
with b as (select 1) select * from public.b => b
with b as (select * from b) select * from b => b
with c as (select * from d), d as (select 1) select * from c => d
with recursive c as (select * from d), d as (select 1) select * from c =>
(with b as (select 1) select * from b) union select * from b => b
with "B" as (select 1) select * from B => b
table b => b
with gone as (delete from a returning id) select * from gone => a!
with a as (select 1) insert into a select * from a => a!
explain (analyze, format json) delete from a => a!
select * into copied from a => a copied!
select id from a for update => a!
select 1 from a x join b on true where exists (select from c) for share of x => a! b c
select 1 from (select * from a) s, b for key share of s => a! b
update a set total = p.total from b p => a! b
update a set (x, y) = (select 1, 2 from b) => a! b
insert into a values (default) on conflict (x) do update set x = (select 1 from b) returning * => a! b
merge into a using b on true when matched then delete when not matched then insert values (1) => a! b
lock a, hr.b in share mode => a! hr.b!
truncate a, b => a! b!
copy a to stdout (format csv, header) => a
copy a from stdin => a!
copy (delete from a returning *) to stdout => a!
create table a (like b) inherits (c) => a! b c!
create table a partition of b for values from (1) to (2) => a! b!
create table a (id int generated always as identity) partition by range (id) => a!
create materialized view v as table a => a v!
alter table a attach partition b default => a! b!
alter table a inherit b => a! b!
alter table hr.a rename to b => hr.a! hr.b!
alter table a set schema hr => a! hr.a!
alter table a alter x type int using f(x) => f() a!
comment on column hr.a.x is 'y' => hr.a!
analyze a => a!
begin isolation level serializable read only =>
select query_to_xml('select * from b', true, true, '') => query_to_xml()
select pg_catalog.lower('a'), pg_catalog.pg_sleep(1), hr.lower('a'), public.upper('a') => hr.lower() pg_sleep() upper()
select nextval('s'), set_config('a', 'b', true), "Lower"('a') => Lower() nextval() set_config()
select * from report(1) => report()
select (id).close_books from a => close_books() a
select n.close_books from unnest(array[1]) n => close_books()
select 1 operator(hr.+) 2 => hr.+()
select obj_description(c.oid), pg_catalog.pg_get_indexdef(1), pg_size_pretty(pg_total_relation_size(c.oid)) from pg_class c => pg_class
select (information_schema._pg_expandarray(k)).n, (aclexplode(acl)).grantee, w.word from pg_get_keywords() w =>
select ST_DWithin(a, b, 5), time_bucket('1h', t), similarity(a, b), extensions.unaccent(a), public.l2_distance(a, b) =>
select d.geom, (st_dump(g)).path from a, st_dump(g) d => a
select st_estimatedextent('b', 'g'), st_wipe(), hr.similarity(a, b), set_limit(0), pg_stat_reset() => hr.similarity() pg_stat_reset() set_limit() st_estimatedextent() st_wipe()
select current_setting('server_version_num'), pg_catalog.current_setting('TimeZone', true) =>
select current_setting('app.jwt_secret') => current_setting()
select current_setting(name), hr.current_setting('timezone') => current_setting() hr.current_setting()
select current_setting('timezone', (select true from a)) => a
show server_version; show transaction isolation level; SHOW TIME ZONE; show search_path =>
show all; show primary_conninfo => pg_settings
show app.jwt_secret => current_setting()
set local statement_timeout = '5s'; SET LOCAL lock_timeout TO 100; set local time zone 'UTC'; set local hnsw.ef_search = 9 =>
set transaction isolation level repeatable read, read only; set constraints all deferred =>
set transaction read write => -
set transaction snapshot '1' => -
set session characteristics as transaction read write => -
set statement_timeout = 0 => -
reset all => -
set local search_path = hr => -
set local role admin => -
set local standard_conforming_strings = off => -
set local transaction_read_only = off => -
set local session_replication_role = replica => -
set local app.tenant = 2 => -
do $$ begin delete from b; end $$ => -
set search_path = hr => -
truncate a cascade => -
alter table a drop column x cascade => -
alter table a owner to u => -
alter table a disable row level security => -
alter index i rename to j => -
copy a to 'out.csv' => -
copy a from program 'true' => -
prepare transaction 'x' => -
commit prepared 'x' => -
begin read write => -
execute p => -
explain execute p => -
create table a as execute p => -
delete from a where current of c => -
refresh materialized view v => -
create trigger t after insert on a execute function f() => -
create function f() returns int return 1 => -
drop schema hr => -
"""

SQLITE = r'''
SELECT i.total FROM a i, (b) => a b
select * from a where id in ids and id not in hr.ids => a hr.ids ids
select id from [A], "B", `C`, 'D', MAIN.e where id = ?1 or x = @x or y = $y => a b c d e
select id from ÉTÉ => ÉtÉ
select 1 from "a""b", [c""d], 'it''s', "hr.b", [a*] => "a""b" "a*" "c""""d" "hr.b" it's
select 1 from "a""b", [a""b] => -
select '\' from a /* /* */ , b => a b
select strftime('%s', 'now'), iif(x glob 'a', 1, 2), json_extract(x, '$.a'), x ->> 'a', group_concat(x) from a => a
select * from a, json_each(a.tags), generate_series(1, (select 3 from b)) => a b
select * from json_each => json_each
select * from search('word') => search() search
with b as (select 1) select * from main.b => b
with c as (select * from d), d as (select 1) select * from c =>
with B as (select 1) select * from "b" where 1 in b =>
select * from temp.a => temp.a
select * from sqlite_schema, main.sqlite_master => sqlite_master
select * from temp.sqlite_schema, sqlite_temp_schema => sqlite_temp_master
replace into a (id) values (1) => a!
insert or ignore into a values (1) on conflict do update set x = (select 1 from b) returning * => a! b
update a set x = 1 from b => a! b
create table hr.a (x references b) => hr.a! hr.b!
create table hr.a as select * from b => b hr.a!
create view hr.v as select * from b => hr.b hr.v!
create index hr.i on a (x) => hr.a!
alter table hr.a rename to b => hr.a! hr.b!
alter table a add column x references "B" => a! b!
create trigger t after insert on a begin delete from b where x in c; end => a! b! c
pragma table_info(Invoices) => invoices
pragma hr.foreign_key_list = 'a' => hr.a
select * from pragma_table_info('a', 'hr') => hr.a
pragma table_list => sqlite_master
pragma user_version =>
pragma database_list; pragma read_uncommitted =>
pragma quick_check => sqlite_master
select m.name, p.name from sqlite_master m join pragma_table_info(m.name) p => sqlite_master
select 1 from sqlite_master m, pragma_index_list(m.name) l, pragma_index_info((select 1 from a)) => a sqlite_master
select 1 from sqlite_master m, pragma_table_info(m.name, 'hr') => -
select 1 from sqlite_master m, pragma_optimize(m.rootpage) => -
select load_extension('x'), "Readfile"('y') => load_extension() readfile()
select * from pragma_table_info where arg = 'b' => -
select * from a, pragma_table_info(a.name) => -
select * from pragma_optimize => -
select * from sqlite_dbpage => -
pragma user_version = 3 => -
pragma writable_schema(1) => -
pragma wal_checkpoint => -
attach 'other.db' as other => -
vacuum into 'copy.db' => -
create virtual table v using fts5(x, content=b) => -
drop trigger t => -
select :a(') from b --' => -
'''

MYSQL = r"""
select `id` from `a` where note = "it\"s" limit 5, 10 => a
insert into a values ('O\'Brien', 'D\'Arcy', 'a\\b', '{\"x\": 1}') => a!
select 1 from Invoices, invoices, `a``b`, `hr.b`, 2024_sales, hr.order => "hr.b" 2024_sales Invoices a`b hr.order invoices
select 1 from dual =>
select 1 from `dual` => dual
select 1 from a # , b => a
select 1--(select 1 from b) => b
select 1 from a /* /* */ , b => a b
select /*+ MAX_EXECUTION_TIME(9) */ sql_no_cache distinct x from a use index (i) straight_join b => a b
select 1 from only x, unnest y, stream z => only stream unnest
select id from a where id = %s and x = %(x)s and y like 'a%%' and z in %s => a
select date_format(now(), '%H:%i:%s'), date_add(d, interval 1 day), timestampdiff(month, a, b), year(d), @v, @@version =>
select group_concat(distinct x order by y separator ', '), if(x, 1, 2), left(x, 1), x div 2, x mod 2, x <=> y, !x =>
select cast(x as unsigned), convert(x using utf8mb4), cast(x as date), date '2020-01-01', x regexp 'a', x || y, x && y =>
select trim(leading 'a' from x), substring(x from 1 for 2), position('a' in x), extract(year from d), mod(1, 2) =>
select x ->> '$.a', json_value(x, '$.a'), 1 member of (x), match (x) against ('a' in boolean mode), current_date =>
select time(d), timestamp(d), current_timestamp(6), utc_timestamp, binary x, x collate utf8mb4_bin, x = any (select 1) =>
select j.n from a, json_table(a.x, '$[*]' columns (n int path '$')) j => a
select status, comment, value, date, text, year, first, end from a group by x with rollup => a
select * from a, lateral (select 1 from b) l where x in (table c) => a b c
with b as (select * from b) select * from b => b
with recursive c as (select * from d), d as (select 1) select * from c => d
with B as (select 1) select * from b => b
with p as (select 1 from a) select 1 from (with q as (select 1 from p) select 1 from q) s => a
select id from a lock in share mode => a!
select 1 from a x join b for update of x nowait => a! b
select 1 from a, b, c for update of a for share of b => a! b! c
update low_priority ignore a set x = default order by x limit 1 => a!
update a x join b on x.id = b.id set x.n = b.n => a! b
update a, b set n = 1 => a! b!
delete x.* from a x join b => a! b
delete from x using a x join b => a! b
replace into a select * from b => a! b
insert ignore into log (x) values (1) on duplicate key update x = values(x) => log!
insert a set x = (select 1 from b) => a! b
create table a (id int unsigned auto_increment, t datetime(6) on update current_timestamp(6), key k (n(3))) engine=InnoDB default charset=utf8mb4 => a!
create table hr.a (x int, foreign key (x) references b (x)) => hr.a! hr.b!
create temporary table a like b => a! b
alter table a add index i (x), modify x int, change x y int after z, drop foreign key f => a!
drop index i on a => a!
rename table a to b, c to hr.d => a! b! c! hr.d!
truncate table a => a!
lock tables a read, b as x write; unlock tables => a! b!
describe a; show columns from b; show create table hr.c => a b hr.c
show tables => information_schema.tables
SHOW TABLE STATUS; show table status from hr like 'a%'; show full tables in `hr` where Table_type = 'VIEW' => information_schema.tables
show table status where name in (select x from b) and f(1) => f() b information_schema.tables
show full columns from a from hr like 'x%'; show index from b where Key_name = 'PRIMARY'; show create view v => b hr.a v
describe a x; desc b 'x%' => a b
show create database `hr`; show schemas like %s; show triggers => information_schema.schemata information_schema.triggers
show variables like 'sql_mode'; show session variables where Variable_name = 'version' =>
show full processlist => information_schema.processlist
set names utf8mb4; set transaction isolation level read committed, read only =>
select count(*) as "Order count", sum(x) 'The sum', 1 "One", x "it's ""x"" y", case when 1 then 2 end "c" from a order by "Order count" => a
select 1 from a as "x" join (select 1 from b) "y" => a b
update a as "b", b as c set b.n = 1 => a! b
show tables where 1 union select 1 from b into outfile 'x' => -
show tables b => -
show columns from => -
show binlog events => -
show engine innodb status => -
show create user u => -
set names gbk => -
set transaction read write => -
set sql_mode = '' => -
explain format=json select * from a => a
start transaction read only =>
select sleep(1), load_file('x'), hr.lower(1), `count`(1) => count() hr.lower() load_file() sleep()
select id from a /*!50000 union select id from b */ => -
select id from a /*M! , b */ => -
select /*+ SET_VAR(sql_mode = '') */ 1 => -
select 'a\', (select 1 from b) -- ' => -
select "a\", (select 1 from b) -- " => -
select 'a\'; delete from b; ' => -
select 1 from "b" => -
select "f"(1) => -
select any(1) => -
with r as (select 1 from p) select 1 from (with p as (select 1 from r) select 1 from r a, p b) s => -
select 1e0from b => -
select 1.from b => -
select %s, '%s' => -
select id from a into outfile 'out.csv' => -
select id into @x from a => -
select @x := 1 => -
create table a (x int) engine=merge union=(b) => -
create table a (x int) engine=federated => -
alter table a exchange partition p with table b => -
load data infile 'x' into table a => -
handler a open => -
use hr => -
xa commit 'x' => -
start transaction read write => -
"""


def cases(block, *dialects):
    lines = [line.rpartition(" =>") for line in block.strip().splitlines()]
    return [(dialect, sql, expected.strip()) for dialect in dialects for sql, _, expected in lines]


CASES = cases(EVERYWHERE, *DIALECTS) + cases(POSTGRES, "postgres") + cases(SQLITE, "sqlite") + cases(MYSQL, "mysql")


@pytest.mark.parametrize(("dialect", "sql", "expected"), [case for case in CASES if case[2] != "-"])
def test_a_statement_reaches_exactly_what_it_touches(dialect, sql, expected):
    assert touched(dialect, sql) == expected
    # A quote in a comment keeps the text from sharing a remembered shape.
    assert touched(dialect, f"-- it's\r\n{sql}") == expected


@pytest.mark.parametrize(("dialect", "sql"), [case[:2] for case in CASES if case[2] == "-"])
def test_a_statement_that_hides_its_reach_is_underivable(dialect, sql):
    with pytest.raises(Underivable):
        touched(dialect, sql)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_pure_function_adds_no_scope_but_its_arguments_do(dialect):
    sql = "select vat((select 1 from a)), close_books()"
    assert touched(dialect, sql, pure_functions=["VAT"]) == "close_books() a"
    assert touched(dialect, sql) == "close_books() vat() a"


def test_a_pure_function_is_pure_only_in_its_own_schema():
    sql = "select vat(1), hr.vat(1), hr.rate(), rate()"
    assert touched("postgres", sql, pure_functions=["public.vat", "hr.rate"]) == "hr.vat() rate()"


@pytest.mark.parametrize(
    ("pure", "left"),
    [
        ("VAT_*", "hr.vat_x() query_to_xml() vat() vat_s.wipe()"),
        ("hr.*", "query_to_xml() vat() vat_rate() vat_s.wipe()"),
        ("public.*", "hr.vat_x() query_to_xml() vat_s.wipe()"),
    ],
)
def test_a_prefix_makes_functions_pure_in_one_schema(pure, left):
    sql = "select vat_rate(1), vat(1), hr.vat_x(), vat_s.wipe(), query_to_xml('')"
    assert touched("postgres", sql, pure_functions=[pure]) == left


@pytest.mark.parametrize("name", ["*", "v*t", "vat()", "vat rate", ""])
def test_a_pure_function_that_no_call_could_have_is_an_error(name):
    with pytest.raises(ValueError, match="a prefix such as"):
        SqlDeriver(arg="q", dialect="postgres", pure_functions=[name])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_stated_default_schema_is_dropped(dialect):
    assert touched(dialect, "select 1 from shop.a, a, public.b", default_schema="shop") == "a public.b"


def test_a_list_of_statements_is_one_reach_and_a_writing_tool_marks_no_table():
    found = SqlDeriver(arg="q", dialect="postgres").derive({"q": ["table a", "delete from b"]}, True, None)
    assert (found.scopes, found.write_scopes) == (("sql:table:a", "sql:table:b"), ("sql:table:b",))


@pytest.mark.parametrize(
    "form", ["select 1 from {} x", "select 1 from a, {} where 1", "select 1 from a join ({})", "update {} x set y = 1"]
)
def test_a_mysql_table_named_like_a_keyword_is_found(form):
    for word in sorted(DEFINITION_KEYWORDS - RESERVED):
        assert word.title() in touched("mysql", form.format(word.title())).replace("!", "").split()
