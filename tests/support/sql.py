"""A short notation for what SQL reaches, and generated SQL over a few small tables."""

from hypothesis import strategies as st

from kernos.tools.sql.deriver import SqlDeriver

DIALECTS = ("postgres", "sqlite", "mysql")
TABLES = ("ta", "tb", "tc", "td")
SPELLINGS = {
    "postgres": ["{t}", "{t}", "{t}", "{T}", '"{t}"', 'U&"{t}"', "public.{t}", "/* /* , */ */ {t}"],
    "sqlite": ["{t}", "{t}", "{t}", "{T}", '"{T}"', "[{t}]", "`{t}`", "'{t}'", "main.{t}", "/* /* */ {t}"],
    "mysql": ["{t}", "{t}", "`{t}`", "/* /* */ {t}", "# '\n{t}"],
}


def reach(dialect, sql, **settings):
    return SqlDeriver(arg="query", dialect=dialect, **settings).reach(sql, writes=False)


def touched(dialect, sql, **settings):
    """`f() a b!`: the unknown function f, the table a, and the written table b."""
    found = reach(dialect, sql, **settings)
    assert set(found.write_scopes) <= set(found.scopes)
    notes = []
    for scope in found.scopes:
        _, kind, name = scope.split(":", 2)
        assert kind == "table" or scope in found.write_scopes
        notes.append(name + ("()" if kind == "function" else "!" if scope in found.write_scopes else ""))
    return " ".join(notes)


class Writer:
    """Writes statements in which every table and query has the one column `x`, and CTEs take the tables' names."""

    def __init__(self, dialect, random):
        self.dialect = dialect
        self.random = random
        self.aliases = 0

    def one(self, *forms, depth=0, **only):
        """One of the forms, with each `<part>` written out."""
        form = self.random.choice([*forms, *only.get(self.dialect, ())])
        first, *rest = form.split("<")
        for piece in rest:
            part, after = piece.split(">", 1)
            first += getattr(self, part)(depth - 1) + after
        return first

    def name(self, depth):
        return self.random.choice(TABLES)

    def table(self, depth):
        name = self.name(depth)
        return self.random.choice(SPELLINGS[self.dialect]).format(t=name, T=name.upper())

    def alias(self, depth):
        self.aliases += 1
        return f"a{self.aliases}"

    def value(self, depth):
        if depth <= 0:
            return self.one("1", "20", "length('from td; --')", "length('it''s')", "abs(-3)")
        return self.one(
            "7",
            "(select max(x) from <source> <alias>)",
            "coalesce(<value>, <value>)",
            "case when <condition> then <value> end",
            depth=depth,
        )

    def condition(self, depth):
        return self.one("<value> = <value>", "exists (<query>)", "2 in (<query>)", sqlite=["2 in <table>"], depth=depth)

    def source(self, depth):
        return self.one("<table>", "<table>", "(<query>)", depth=depth) if depth > 0 else self.table(depth)

    def select(self, depth):
        if depth <= 0:
            return self.one("select x from <table>", "select 1 as x")
        return self.one(
            "select x from <source> <alias> where <condition>",
            "select <value> as x from <source> <alias>, <source> <alias>",
            "select x from <source> <alias> left join <source> <alias> using (x)",
            "select 1 as x from (<source> <alias> join <source> <alias> on <condition>)",
            "select x from <source> <alias> group by x having <condition>",
            "select x from <source> <alias> union <select>",
            depth=depth,
        )

    def ctes(self, depth):
        names = self.random.sample(TABLES, self.random.randint(1, 2))
        clause = ", ".join(f"{name} as ({self.query(depth - 1)})" for name in names)
        return self.one("with ", "with ", "with recursive ") + clause

    def query(self, depth):
        return self.one("<select>", "<ctes> <select>", depth=depth + 1) if depth > 0 else self.select(depth)

    def change(self, depth):
        return self.one(
            "update <table> set x = <value> where <condition>",
            "delete from <table> where <condition>",
            postgres=[
                "insert into <table> values (<value>) returning <value>",
                "update <table> a set x = 1 from <source> <alias>",
                "delete from <table> a using <source> <alias>",
                "merge into <table> a using <source> <alias> on <condition> when matched then update set x = <value>",
            ],
            sqlite=[
                "replace into <table> values (<value>) returning <value>",
                "insert into <table> values (<value>), (<value>) on conflict do update set x = <value>",
                "update <table> as a set x = 1 from <source> <alias>",
            ],
            mysql=[
                "update <table> a join <source> <alias> set a.x = <value>",
                "delete a from <source> <alias>, <table> a",
            ],
            depth=depth + 1,
        )

    def statement(self):
        return self.one(
            "<query>",
            "<query>",
            "<change>",
            "<ctes> <change>",
            "insert into <table> <query>",
            "create table fresh as <query>",
            "create index fresh on <name> (x)",
            "alter table <table> add column y int",
            "alter table <table> rename to fresh",
            "drop table <table>",
            postgres=[
                "with <name> as (<change>) <select>",
                "select 1 from <source> a, <source> <alias> for update of a",
                "<ctes> select 1 from (select x from <source> <alias>) a for share",
                "create table fresh (y int references <table>, like <table>)",
                "create table fresh () inherits (<table>)",
                "select x into fresh from <source> <alias>",
                "truncate <table>, <table>",
                "lock <table>",
            ],
            depth=4,
        )


def statements(dialect):
    return st.randoms(use_true_random=True).map(lambda random: Writer(dialect, random).statement())
