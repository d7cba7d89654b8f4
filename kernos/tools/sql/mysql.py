"""MySQL and MariaDB, read by sqlglot once `mysql_text` has left it nothing to guess."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile
from typing import Any

from sqlglot import exp
from sqlglot.dialects.mysql import MySQL

from kernos.api import SqlStatement
from kernos.tools.deriver import Underivable
from kernos.tools.sql import mysql_text
from kernos.tools.sql.columns import EVERY
from kernos.tools.sql.harmless import MYSQL
from kernos.tools.sql.mysql_text import DEFINITION_KEYWORDS, KEYWORDS, PREFIX, RESERVED, Name
from kernos.tools.sql.walk import NO_CTES, Ctes, Walk, in_words, unparsable, unsupported, words

Node = Any

# These kinds touch nothing beyond what their children do.
_PLAIN = words("""
    Union Except Intersect From Join Where Group Having Order Ordered Limit Offset Distinct Rollup
    Window WindowSpec Values Tuple Alias TableAlias CTE IndexTableHint Partition OnConflict Schema Lock
    Identifier Var Literal Null Boolean Placeholder Paren Interval DataType DataTypeParam CharacterSet
    Add Sub Mul Div IntDiv Mod Neg Not And Or Xor EQ NEQ GT GTE LT LTE NullSafeEQ Is In Between Like Escape RegexpLike
    BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitwiseLeftShift BitwiseRightShift Exists All Case If Collate
    Cast Chr Concat Extract GroupConcat MatchAgainst Soundex StrPosition Substring Trim Time Timestamp Year
    TsOrDsToDate CurrentDate CurrentTime CurrentTimestamp CurrentUser Localtime Localtimestamp UtcDate UtcTime
    UtcTimestamp JSONArrayContains JSONColumnDef JSONExtract JSONExtractScalar JSONPath JSONPathRoot JSONSchema
    JSONTable JSONValue OnCondition

    AddConstraint AlterColumn AlterRename AutoIncrementColumnConstraint AutoIncrementProperty CharacterSetProperty
    CharacterSetColumnConstraint CheckColumnConstraint CollateColumnConstraint CollateProperty ColumnConstraint
    ColumnDef ColumnPosition ColumnPrefix CommentColumnConstraint ComputedColumnConstraint Constraint
    DefaultColumnConstraint DropPrimaryKey ForeignKey GeneratedAsIdentityColumnConstraint IndexColumnConstraint
    IndexConstraintOption IndexParameters LikeProperty ModifyColumn NotNullColumnConstraint OnProperty
    OnUpdateColumnConstraint PrimaryKey PrimaryKeyColumnConstraint Properties RenameColumn RenameIndex
    RowFormatProperty SchemaCommentProperty TemporaryProperty UniqueColumnConstraint ZeroFillColumnConstraint
""")
_STATEMENTS = (exp.Query, exp.Values, exp.Insert, exp.Update, exp.Delete, exp.Create, exp.Alter, exp.Drop)
_VERBS = words("( select with table values insert replace update delete create alter drop")
# Any other statement's type is its first word.
_TYPES = {"desc": "show", "describe": "show", "explain": "show", "rename": "alter", "start": "begin"}
# An identifier anywhere else may be a column's name.
_NAMING = (exp.Table, exp.TableAlias, exp.Column, exp.Schema, exp.Anonymous, exp.Dot)
# DISTINCT reads a query's results, and so can a position in GROUP BY or ORDER BY.
_READS_NO_RESULT = words("expressions from_ joins where limit")
# Other engines, such as MERGE and FEDERATED, make a table that stands for others.
_ENGINES = words("aria archive csv innodb memory myisam")
_RESERVED_VALUES = words("binary default dual utc_date utc_time utc_timestamp")

_NAME = rf"`{PREFIX}\d+`"
_TABLE = rf"{_NAME}(?: \. {_NAME})?"
_TRANSACTION = re.compile(
    r"begin( work)?|start transaction( (read only|with consistent snapshot)( ,)?)*|unlock tables?"
    r"|(commit|rollback)( work)?( and( no)? chain)?|(rollback( work)? to( savepoint)?|(release )?savepoint) \S+"
    r"|set transaction( (read only|isolation level (read (un)?committed|repeatable read|serializable))( ,)?)+"
    r"|set names (utf8|utf8mb4)( collate \w+)?"
)
_EXPLAIN = re.compile(
    r"(?:explain|describe|desc) (?:analyze |extended )?(?:format = \w+ )?"
    r"(?=\(|(?:select|with|table|insert|replace|update|delete) )"
)
# What each SHOW reads, if it is not the one table that it names.
_LISTINGS = {
    "tables|table status": "information_schema.tables",
    r"databases|schemas|create (?:database|schema) \S+": "information_schema.schemata",
    "triggers": "information_schema.triggers",
    "events": "information_schema.events",
    "(?:function|procedure) status": "information_schema.routines",
    "engines": "information_schema.engines",
    "collation": "information_schema.collations",
    "character set|charset": "information_schema.character_sets",
    "grants(?: for current_user)?": "information_schema.user_privileges",
    "processlist": "information_schema.processlist",
    "status": "performance_schema.session_status",
    # As `@@name` does.
    "variables": None,
}
_SHOW = "show (?:extended )?(?:full |global |session |storage )?"
_OF_A_TABLE = re.compile(rf"{_SHOW}(?:(?:columns|fields|index|indexes|keys) (?:from|in)|create (?:table|view)) ")
_SHOWN = re.compile(
    rf"(?P<table>{_TABLE})? ?(?:(?:from|in) (?P<schema>{_NAME}))? ?(?:like (?:''|\?)|(?P<where>where .*))?"
)

# Statements about whole tables that sqlglot does not parse: how they begin, what each item is, and whether they write.
_TABLE_STATEMENTS = [
    (re.compile(opening), re.compile(item), written)
    for opening, item, written in [
        (r"(?:explain|describe|desc) ", rf"({_TABLE})(?: {_NAME}| '')?", False),
        (r"rename tables? ", rf"({_TABLE}) to ({_TABLE})", True),
        (r"lock tables? ", rf"({_TABLE})(?: (?:as )?{_NAME})? (?:read|write)", True),
        (r"(?:analyze table|optimize table|truncate(?: table)?) ", rf"({_TABLE})", True),
    ]
]
_LITERAL = r"(?:(?:- )?1|''|\?|null|true|false)"
_LITERALS = re.compile(rf"\( {_LITERAL}(?: , {_LITERAL})++ \)")
_ROWS = re.compile(rf"(\( {_LITERAL}(?: , 1)? \))(?: , \( {_LITERAL}(?: , 1)? \))++")

_DIALECT = MySQL()
# sqlglot warns of each statement it cannot parse. Here that is a refusal, so ours quote nothing and are dropped.
logging.getLogger("sqlglot").addFilter(lambda record: not record.getMessage().startswith("'' contains unsupported"))


class MysqlWalk(Walk):
    def statements(self) -> Iterator[Node]:
        seen: dict[tuple[object, ...], list[SqlStatement]] = {}
        for statement in mysql_text.statements(self.text):
            written = statement.words()
            first = written.partition(" ")[0]
            self.part.type = _TYPES.get(first, first)
            if explain := _EXPLAIN.match(written):
                statement = statement.after(explain[0])
            elif written.startswith("show "):
                statement = self._show(statement, written)
            elif self._without_parser(statement, written):
                yield exp.Null()
                continue
            verb = statement.tokens[0][0].lower()
            spelling, self._names = statement.respelt(DEFINITION_KEYWORDS if verb in ("create", "alter") else KEYWORDS)
            # Under ANSI_QUOTES these strings are names.
            quoted = [token[0][1:-1].replace('""', '"') for token in statement.tokens if token[0].startswith('"')]
            # A dump repeats one statement with other values.
            if (outline := (first, spelling, *self._names, *quoted)) in seen:
                self.listed += seen[outline]
                continue
            self._unseen = set(range(len(self._names)))
            self._home: str | None = None
            self._meanings: Counter[str] = Counter()
            self._unqualified: set[str] = set()
            self._nested_with = False
            tree, before = self._parse(spelling, verb), len(self.listed)
            for name in quoted:
                self._note(None, name)
            if first != "show":
                self._begin(tree, verb)
            yield tree
            seen[outline] = self.listed[before:]
            self._check_nested_ctes()
            if self._unseen:
                raise unparsable("MySQL", self.text, None)

    def _begin(self, tree: Node, verb: str) -> None:
        self.part.type = "select" if isinstance(tree, exp.Query | exp.Values) else tree.key
        self.part.has_where = bool(tree.unnest().args.get("where"))
        self.part.implied += [("update", True)] * bool(tree.args.get("conflict"))
        self.part.implied += [("delete", True)] * (verb == "replace")
        replaces = isinstance(tree, exp.Create) and tree.args.get("replace") and tree.args.get("kind") == "TABLE"
        self.part.implied += [("drop", False)] * bool(replaces)

    def _show(self, statement: mysql_text.Statement, written: str) -> mysql_text.Statement:
        """Note what it shows. What is left to walk is a query with its WHERE clause."""
        listings = ((re.match(f"{_SHOW}(?:{kind}) ", f"{written} "), table) for kind, table in _LISTINGS.items())
        opening, listed = next((each for each in listings if each[0]), (_OF_A_TABLE.match(written), None))
        if not opening:
            raise unsupported("this SHOW statement")
        rest = statement.after(opening[0])
        spelling, names = rest.respelt(RESERVED)
        shown = _SHOWN.fullmatch(spelling)
        if not shown or bool(shown["table"]) != (opening.re is _OF_A_TABLE):
            raise unparsable("MySQL", self.text, None)
        if listed:
            self.table(*listed.partition(".")[::2], written=False)
        elif shown["table"]:
            self._named(f"{shown['schema']} {shown['table']}", names, written=False)
        (query,) = mysql_text.statements("select 1")
        return mysql_text.Statement([*query.tokens, *dropwhile(lambda token: token[0].lower() != "where", rest.tokens)])

    def _named(self, spelling: str, names: list[Name], written: bool) -> None:
        *schema, name = [names[int(number)].text for number in re.findall(r"\d+", spelling)]
        self.table(schema[0] if schema else None, name, written)

    def _without_parser(self, statement: mysql_text.Statement, written: str) -> bool:
        for opening, item, writes in _TABLE_STATEMENTS:
            if found := opening.match(written):
                spelling, names = statement.after(found[0]).respelt(RESERVED)
                for part in spelling.split(" , "):
                    tables = item.fullmatch(part)
                    if not tables:
                        raise unparsable("MySQL", self.text, None)
                    for table in tables.groups():
                        self._named(table, names, writes)
                return True
        return bool(_TRANSACTION.fullmatch(written))

    def _parse(self, spelling: str, verb: str) -> Node:
        if verb not in _VERBS:
            known = verb in RESERVED or verb in ("do", "execute", "handler", "prepare", "start", "xa")
            raise unsupported(f"this {verb.upper()} statement" if known else "a statement of this kind")
        if verb not in ("insert", "replace") and " into " in spelling:
            raise unsupported("INTO a file or variable")
        if verb == "replace":
            spelling = "insert" + spelling.removeprefix("replace")
        elif verb == "delete":
            spelling = spelling.replace(" . *", "")
        spelling = _ROWS.sub(r"\1", _LITERALS.sub("( 1 , 1 )", spelling))
        self.count_terms(spelling)
        try:
            tokens = _DIALECT.tokenize(spelling)
            # The parser backtracks. A budget of nodes keeps its time linear.
            (tree,) = _DIALECT.parser(max_nodes=200 + 8 * len(tokens), error_message_context=0).parse(tokens, spelling)
        except RecursionError:
            raise
        except Exception:  # noqa: BLE001 (on bad input sqlglot raises more than its own errors)
            raise unparsable("MySQL", self.text, None) from None
        if not isinstance(tree, _STATEMENTS):
            raise unsupported(f"this {verb.upper()} statement")
        return tree

    def visit(self, node: Node, ctes: Ctes) -> None:
        kind, parts = type(node).__name__, node.args
        if parts.get("with_"):
            ctes = self._with(parts.pop("with_"), ctes)
        if parts.get("locks"):
            named = [name for lock in parts["locks"] for name in lock.args.pop("expressions", None) or [None]]
            self._mark(_sources(node, through_queries=True), named)
        if any(join.method for join in parts.get("joins") or ()):
            _mark_whole(node)
        if kind in _HANDLERS:
            _HANDLERS[kind](self, node, ctes)
        elif kind not in _PLAIN:
            raise unsupported(in_words(kind))
        for part in parts.values():
            for child in part if type(part) is list else (part,):
                if isinstance(child, exp.Expr):
                    self.pending.append((child, ctes))
                elif type(child) is str and (kind == "Identifier" or PREFIX in child):
                    name = self._name(child).text
                    if (
                        not isinstance(node.parent if kind == "Identifier" else node, _NAMING)
                        and node.arg_key != "alias"
                    ):
                        self._note(None, name)

    def _note(self, label: str | None, name: str) -> None:
        # This is another name for an integer primary key, which may be any column.
        self.columns.name(label, EVERY if name.lower() == "_rowid" else name)

    def _alias(self, node: Node) -> str | None:
        alias = node.args.get("alias")
        return self._name(alias.this).text if alias and alias.this else None

    def _column(self, node: Node, ctes: Ctes) -> None:
        label = self._name(node.args["table"]).text if node.args.get("table") else None
        self._note(label, self._name(node.this).text if isinstance(node.this, exp.Identifier) else EVERY)

    def _select(self, node: Node, ctes: Ctes) -> None:
        is_unread = isinstance(node.parent, exp.Exists) and _parts_of(node) <= _READS_NO_RESULT
        if any(isinstance(each, exp.Star) for each in node.expressions) and not is_unread:
            _mark_whole(node)

    def _star(self, node: Node, ctes: Ctes) -> None:
        if not isinstance(node.parent, exp.Select | exp.Column | exp.Anonymous):
            self._note(None, EVERY)

    def _subquery(self, node: Node, ctes: Ctes) -> None:
        if alias := self._alias(node):
            (self.columns.source if isinstance(node.unnest(), exp.UNWRAPPED_QUERIES) else self.columns.join)(alias)

    def _name(self, node: Node) -> Name:
        """The name as the text has it. A reserved word here means that sqlglot took a keyword for a name."""
        text = node if type(node) is str else node.name if isinstance(node, exp.Identifier) else ""
        if number := re.search(rf"{PREFIX}(\d+)", text):
            self._unseen.discard(int(number[1]))
            return self._names[int(number[1])]
        if not text or (text.lower() in RESERVED and text.lower() not in _RESERVED_VALUES):
            raise unparsable("MySQL", self.text, None)
        return Name(text, bare=True)

    def _with(self, clause: Node, outer: Ctes) -> Ctes:
        """A CTE sees those before it and, under RECURSIVE, itself. A later one's name is a table's."""
        names = [self._name(cte.args["alias"].this).text for cte in clause.expressions]
        self._meanings.update(name.lower() for name in names)
        self._nested_with |= outer is not NO_CTES
        ctes = outer.within(names)
        for position, cte in enumerate(clause.expressions):
            self.pending.append((cte, ctes.first(position + bool(clause.args.get("recursive")))))
        return ctes

    def _check_nested_ctes(self) -> None:
        """MySQL reads a CTE afresh where it is used. An inner WITH can then capture its names and bare a table."""
        if self._nested_with and any(uses > 1 or name in self._unqualified for name, uses in self._meanings.items()):
            raise Underivable("the SQL nests WITH clauses and gives one name two meanings; rename the CTE")

    def _source(self, node: Node, ctes: Ctes) -> None:
        if isinstance(node.this, exp.JSONTable):
            return
        if node.args.get("catalog"):
            raise unparsable("MySQL", self.text, None)
        name = self._name(node.this)
        schema = self._name(node.args["db"]).text if node.args.get("db") else node.meta.get("home")
        hidden = schema is None and (ctes.hides(name.text) or (name.bare and name.text.lower() == "dual"))
        if schema is None and not hidden:
            self._unqualified.add(name.text.lower())
        if node.meta.get("target") or not hidden:
            written = bool(node.meta.get("target") or node.meta.get("written"))
            table = self.table(schema, name.text, written, self._alias(node), adds=bool(node.meta.get("adds")))
            for column in node.meta.get("columns", ()):
                self.columns.of(table, column)
            if node.args.get("alias") and node.args["alias"].columns:
                self.columns.of(table)
        else:
            self.columns.source(self._alias(node) or name.text)

    def _mark(self, tables: Iterable[Node], names: Iterable[Node]) -> None:
        """Mark as written the tables that these names or aliases stand for, or all of them if that is not certain."""
        by_name: dict[str, list[Node]] = {}
        for table in tables:
            label = table.args["alias"].this if table.args.get("alias") else table.this
            by_name.setdefault(self._name(label).text.lower(), []).append(table)
        wanted = set()
        for name in names:
            if isinstance(name, exp.Table):
                self._name(name.args.get("db") or name.this)
                name = name.this
            wanted.add(self._name(name).text.lower() if name else "")
        for label in wanted if wanted and wanted <= by_name.keys() else by_name:
            for table in by_name[label]:
                table.meta["written"] = True

    def _update(self, node: Node, ctes: Ctes) -> None:
        columns = [item.this if isinstance(item, exp.EQ) else None for item in node.expressions]
        self._change(node.this, [item.args.get("table") if isinstance(item, exp.Column) else None for item in columns])

    def _delete(self, node: Node, ctes: Ctes) -> None:
        if node.args.get("using"):
            targets = list(_sources(node.args.pop("this")))
            self._mark([table for item in node.args["using"] for table in _sources(item)], targets)
        else:
            self._change(node.this, node.args.pop("tables", None) or [])

    def _change(self, source: Node, names: list[Node]) -> None:
        tables = list(_sources(source))
        self._mark(tables, names)
        if len(tables) == 1:
            _target(tables[0])
        elif not tables:
            raise unparsable("MySQL", self.text, None)

    def _insert(self, node: Node, ctes: Ctes) -> None:
        listed = node.this.expressions if isinstance(node.this, exp.Schema) else ()
        names = [self._name(each).text if isinstance(each, exp.Identifier) else EVERY for each in listed]
        _target(node.this).meta["columns"] = names or [EVERY]
        if node.args.get("source"):
            _mark_whole(node.args["source"])

    def _define(self, node: Node, ctes: Ctes) -> None:
        kind = node.args.get("kind")
        if kind == "INDEX" and isinstance(node.this, exp.Index):
            return
        if kind not in ("TABLE", "VIEW"):
            raise unsupported(f"{type(node).__name__.upper()} {kind}")
        schema = _target(node.this).args.get("db")
        self._home = self._name(schema).text if schema else None
        actions = node.args.get("actions") or ()
        if actions and all(isinstance(action, exp.ColumnDef) for action in actions) and not node.args.get("options"):
            _target(node.this).meta["adds"] = True
        for action in actions:
            if isinstance(action, exp.AlterRename):
                _target(action.this)

    def _index(self, node: Node, ctes: Ctes) -> None:
        _target(node.args.get("table")).meta["adds"] = True
        for column in node.args["params"].args.get("columns") or ():
            # `name(10)` is the start of a column. An expression would be in parentheses of its own.
            if isinstance(column.this, exp.Anonymous):
                column.this.meta["named"] = True
                self._note(None, self._name(column.this.this).text)
            elif not isinstance(column.this, exp.Column | exp.Paren):
                # sqlglot took the name for a function or a value.
                self._note(None, EVERY)

    def _reference(self, node: Node, ctes: Ctes) -> None:
        _target(node.this).meta["home"] = self._home

    def _drop(self, node: Node, ctes: Ctes) -> None:
        kind = node.args.get("kind")
        if node.args.get("cascade"):
            raise unsupported("CASCADE")
        if kind in ("TABLE", "VIEW"):
            for table in node.args["tables"]:
                _target(table)
            return
        if kind == "INDEX" and node.args.get("cluster"):
            _target(node.args["cluster"].this)
        elif not isinstance(node.parent, exp.Alter):
            raise unsupported(f"DROP {kind}")
        for part in node.args.pop("tables"):
            self._name(part.this)

    def _engine(self, node: Node, ctes: Ctes) -> None:
        if self._name(node.name).text.lower() not in _ENGINES:
            raise unsupported("a table of this storage engine")

    def _function(self, node: Node, ctes: Ctes) -> None:
        if node.meta.get("named") or node.name.lower() in ("values", "row", "default"):
            return
        name = self._name(node.this)
        if not (name.bare and name.text.isascii() and name.text.lower() in MYSQL):
            self.function(None, name.text.lower())

    def _stored_function(self, node: Node, ctes: Ctes) -> None:
        if not isinstance(node.expression, exp.Anonymous):
            raise unparsable("MySQL", self.text, None)
        node.expression.meta["named"] = True
        self.function(self._name(node.this).text, self._name(node.expression.this).text.lower())

    def _before_subquery(self, node: Node, ctes: Ctes) -> None:
        """With anything else after it, the server may take the keyword for a name."""
        if not isinstance(node.this, exp.Query):
            raise Underivable(f"{node.key.upper()} in the SQL is not followed by a subquery")


_HANDLERS: dict[str, Callable[[MysqlWalk, Node, Ctes], None]] = {
    "Alter": MysqlWalk._define,
    "Anonymous": MysqlWalk._function,
    "Any": MysqlWalk._before_subquery,
    "Column": MysqlWalk._column,
    "Create": MysqlWalk._define,
    "Delete": MysqlWalk._delete,
    "Dot": MysqlWalk._stored_function,
    "Drop": MysqlWalk._drop,
    "EngineProperty": MysqlWalk._engine,
    "Index": MysqlWalk._index,
    "Insert": MysqlWalk._insert,
    "Lateral": MysqlWalk._before_subquery,
    "Reference": MysqlWalk._reference,
    "Select": MysqlWalk._select,
    "Star": MysqlWalk._star,
    "Subquery": MysqlWalk._subquery,
    "Table": MysqlWalk._source,
    "Update": MysqlWalk._update,
}


def _target(node: Node) -> Node:
    """Mark a table as written, whatever CTE has its name."""
    table = node.this if isinstance(node, exp.Schema) else node
    if not isinstance(table, exp.Table):
        raise Underivable("the SQL does not name the table that it changes")
    table.meta["target"] = True
    return table


def _parts_of(node: Node) -> set[str]:
    return {name for name, part in node.args.items() if part}


def _mark_whole(node: Node) -> None:
    """All columns of the tables that are joined here are reached. A subquery shows only what it names itself."""
    starts = [node.args.get("from_"), *(node.args.get("joins") or ())] if isinstance(node, exp.Select) else [node]
    for table in (table for start in starts for table in _sources(start)):
        table.meta["columns"] = [EVERY]


def _sources(start: Node, through_queries: bool = False) -> Iterator[Node]:
    """The tables joined in a FROM clause."""
    pending = [start]
    while pending:
        node = pending.pop()
        if not isinstance(node, exp.Expr) or (isinstance(node, exp.UNWRAPPED_QUERIES) and not through_queries):
            continue
        if isinstance(node, exp.Table) and not isinstance(node.this, exp.JSONTable):
            yield node
        pending += [node.args.get("this"), node.args.get("from_"), node.args.get("expression")]
        pending += node.args.get("joins") or ()
