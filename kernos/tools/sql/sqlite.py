"""SQLite, read by its own grammar."""

import re
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from syntaqlite import Syntaqlite, SyntaqliteError

from kernos.tools.deriver import Underivable
from kernos.tools.sql.columns import EVERY
from kernos.tools.sql.harmless import SCHEMA_PRAGMAS, SQLITE, SQLITE_TABLE_FUNCTIONS, STATUS_PRAGMAS, TABLE_PRAGMAS
from kernos.tools.sql.shape import BLANK
from kernos.tools.sql.sqlite_text import LOWER, QUOTED, unquoted, without_values
from kernos.tools.sql.walk import Ctes, Walk, checked, in_words, unparsable, unsupported, words

Node = dict[str, Any]

# These kinds, and lists, touch nothing beyond what their children do.
_PLAIN = words("""
    CompoundSelect ValuesClause ExplainStmt TransactionStmt SavepointStmt BetweenExpr BinaryExpr CaseExpr
    CaseWhen CastExpr CollateExpr ColumnConstraint ColumnDef ConstraintNameDeclaration CteDefinition
    FilterOver ForeignKeyOption FrameBound FrameSpec IsExpr JoinModifier JoinPrefix LikeExpr
    LimitClause NamedWindowDef OrderingTerm ParenExpr RaiseExpr ResultColumn RowValue SetClause
    SubqueryExpr TableConstraint TriggerEvent UnaryExpr UpsertClause WindowDef
""")
_LEAVES = words("IdentName Literal")
_CHANGES = words("InsertStmt UpdateStmt DeleteStmt")
_QUERIES = words("CompoundSelect ValuesClause")
# Each is another name for an INTEGER PRIMARY KEY, which may be any column.
_ROW_IDS = words("rowid oid _rowid_")
_CATALOGS = {"sqlite_schema": "sqlite_master", "sqlite_temp_schema": "sqlite_temp_master"}
# These show or change the pages, and so the rows, of every table.
_RAW_STORAGE = words("sqlite_dbpage sqlite_dbdata sqlite_dbptr")
_DOUBLED = re.compile("\"\"|''|``")

_local = threading.local()


class SqliteWalk(Walk):
    default_schema = "main"

    def statements(self) -> Iterator[Node]:
        if not hasattr(_local, "parser"):
            _local.parser = Syntaqlite()
        text = without_values(self.text)
        self.count_terms(text)
        try:
            # The public parse methods drop a statement that has an error without saying so.
            answer = _local.parser._call("parse", sql=text)
        except SyntaqliteError:
            raise unparsable("SQLite", self.text, None) from None
        if errors := answer["errors"]:
            position = len(text.encode()[: errors[0]["start_offset"]].decode(errors="ignore"))
            # An error of no width is one that the parser could not place.
            raise unparsable(
                "SQLite", self.text, position if errors[0]["end_offset"] > errors[0]["start_offset"] else None
            )
        for statement in filter(None, answer["statements"]):
            # The schema that a definition's unqualified names belong to.
            self._home: str | None = None
            self._computed_name = False
            yield statement
            if self._computed_name and "sqlite_master" not in self._tables:
                raise unsupported("a pragma function with a computed argument")

    def visit(self, node: Node, ctes: Ctes) -> None:
        kind = node["type"]
        if not self.part.type:
            self._begin(node)
        elif kind in _CHANGES:
            self.nested.append((node, ctes))
            return
        if kind in _HANDLERS:
            ctes = _HANDLERS[kind](self, node, ctes) or ctes
        elif "children" in node:
            children = reversed(node["children"]) if kind == "TriggerCmdList" else node["children"]
            self.pending += [(child, ctes) for child in children if child]
            return
        elif kind not in _PLAIN:
            if kind in _LEAVES:
                return
            raise unsupported(in_words(kind))
        for child in node.values():
            if type(child) is dict and child["type"] not in _LEAVES:
                self.pending.append((child, ctes))

    def _begin(self, node: Node) -> None:
        """The node after EXPLAIN is the statement."""
        while node["type"] == "WithClause":
            node = node["select"]
        kind = node["type"]
        if kind in ("TransactionStmt", "SavepointStmt"):
            self.part.type = node["op"].partition("_")[0].lower()
        elif kind != "ExplainStmt":
            self.part.type = "select" if kind in _QUERIES else in_words(kind).split()[0].lower()
            self.part.has_where = bool(node.get("where_clause"))

    def _label(self, inner: str) -> str:
        """The name of a column or alias, which unlike a table's may be empty or be a string in double quotes."""
        return self._name(inner) if BLANK in inner or (_DOUBLED.search(inner) and inner.isprintable()) else inner

    def _alias(self, node: Node) -> str | None:
        return self._label(node["alias"]["source"] or "") if node.get("alias") else None

    def _column_name(self, inner: str | None) -> str:
        name = self._label(inner or "")
        return EVERY if name.lower() in _ROW_IDS else name

    def _column(self, node: Node, ctes: Ctes) -> None:
        name = self._column_name(node["column"])
        self.columns.name(node["table"] and self._label(node["table"]), name)
        # A full-text table has a column of its own name, which searches and shows all others.
        self.columns.row(name)

    def _select(self, node: Node, ctes: Ctes) -> None:
        if self._has_star(node["columns"]) and "unread" not in node:
            _mark_whole(node["from_clause"])

    def _exists(self, node: Node, ctes: Ctes) -> None:
        """It reads no result, unless DISTINCT or a position in GROUP BY or ORDER BY does."""
        query = node["select"]
        if query["type"] == "SelectStmt" and not any(query[part] for part in ("flags", "groupby", "having", "orderby")):
            query["unread"] = True

    def _has_star(self, results: Node | None) -> bool:
        """Whether one is a bare `*`. Those with a label are noted."""
        stars = [each["expr"] for each in _items(results) if "STAR" in each["flags"]]
        for label in filter(None, stars):
            self.columns.name(self._label(label["source"] or ""), EVERY)
        return not all(stars)

    def _join(self, node: Node, ctes: Ctes) -> None:
        if "NATURAL" in node["join_type"] or any(each["kind"] == "NATURAL" for each in _items(node["modifiers"])):
            _mark_whole(node)

    def _parentheses(self, node: Node, ctes: Ctes) -> None:
        if alias := self._alias(node):
            self.columns.join(alias)

    def _subquery(self, node: Node, ctes: Ctes) -> None:
        self.columns.source(self._alias(node) or "")

    def _in(self, node: Node, ctes: Ctes) -> None:
        _mark_whole(node["source"])

    def _name(self, inner: str | None) -> str:
        """Fold a name that the parser took out of its quotes, leaving doubled ones doubled."""
        if inner and _DOUBLED.search(inner):
            meanings = self._meanings.get(inner, ())
            if len(meanings) != 1:
                raise Underivable("a name in the SQL is quoted in two ways that mean different names")
            (inner,) = meanings
        return checked(inner).translate(LOWER)

    @cached_property
    def _meanings(self) -> dict[str, set[str]]:
        meanings: dict[str, set[str]] = {}
        for token in filter(None, QUOTED.findall(self.text)):
            meanings.setdefault(token[1:-1], set()).add(unquoted(token))
        return meanings

    def _schema(self, node: Node) -> str | None:
        schema = node["schema"]
        if schema is None:
            return self._home
        return self._name(schema if isinstance(schema, str) else schema["source"])

    def table(
        self, schema: str | None, name: str, written: bool, alias: str | None = None, *, adds: bool = False
    ) -> str:
        if name in _RAW_STORAGE:
            raise unsupported(name)
        name = _CATALOGS.get(name, name)
        if schema == "temp" and name in ("sqlite_master", "sqlite_temp_master"):
            schema, name = None, "sqlite_temp_master"
        return super().table(schema, name, written, alias, adds=adds)

    def _with(self, node: Node, ctes: Ctes) -> Ctes:
        """Every CTE of a clause sees all the others and itself, with or without RECURSIVE."""
        clause = node.get("ctes") or node.get("with_ctes")
        return ctes.within([self._name(item["cte_name"]) for item in clause["children"]]) if clause else ctes

    def _change(self, node: Node, ctes: Ctes) -> Ctes:
        target = node.pop("table")
        table = self.table(self._schema(target), name := self._name(target["table_name"]), True, self._alias(target))
        # RETURNING knows the table by its name, whatever its alias.
        self.columns.source(name, table)
        updates = [each for each in _items(node.get("upsert")) if each["action"] == "UPDATE"]
        self.part.implied += [("update", True)] * bool(updates)
        self.part.implied += [("delete", True)] * (node.get("conflict_action") == "REPLACE")
        assigned = _items(node.pop("columns", None))
        if self._has_star(node.get("returning")) or (node.get("source") and not assigned):
            self.columns.of(table)
        for clause in (clause for each in (node, *updates) for clause in _items(each.get("setlist"))):
            # The parser leaves a single name in its quotes.
            assigned += _items(clause.pop("columns")) or [{"column": _token_name(clause["column"])}]
        for each in assigned:
            self.columns.of(table, self._column_name(each["column"]))
        return self._with(node, ctes)

    def _source(self, node: Node, ctes: Ctes) -> None:
        schema, name = self._schema(node), self._name(node["table_name"])
        if node["schema"] is None and ctes.hides(name):
            self.columns.source(self._alias(node) or name)
            return
        arguments = node["args"]["children"] if node["args"] else []
        if name.startswith("pragma_"):
            self._pragma_table(schema, name, arguments)
        elif not (arguments and name in SQLITE_TABLE_FUNCTIONS):
            # With arguments this is a virtual table, such as a full-text index, or an extension's function.
            table = self.table(schema, name, False, self._alias(node))
            if arguments or "whole" in node:
                self.columns.of(table)
            if arguments:
                self.function(None, name)
        else:
            self.columns.source(self._alias(node) or name)

    def _pragma_table(self, schema: str | None, name: str, arguments: list[Node]) -> None:
        pragma = name.removeprefix("pragma_")
        if any(argument.get("literal_type") != "STRING" for argument in arguments):
            if len(arguments) > 1 or schema not in (None, "main") or pragma not in TABLE_PRAGMAS | SCHEMA_PRAGMAS:
                raise unsupported("a pragma function with a computed argument")
            # Beside sqlite_master, which holds every definition, it shows nothing more.
            self._computed_name = True
            return
        values = [_token_name(argument["source"]) for argument in arguments]
        if not values:
            # An ordinary table may have this name too, and WHERE can pass the argument unseen.
            self.table(schema, name, written=False)
        if len(values) > 1:
            schema = values[1]
        elif schema not in (None, "main"):
            raise unsupported("a pragma function in another schema")
        self._read_pragma(schema, pragma, values[0] if values else None)

    def _pragma(self, node: Node, ctes: Ctes) -> None:
        schema = None if node["schema"] is None else _token_name(node["schema"])
        value = None if node["value"] is None else _token_name(node["value"])
        self._read_pragma(schema, _token_name(node["pragma_name"]), value)

    def _read_pragma(self, schema: str | None, pragma: str, value: str | None) -> None:
        if pragma in TABLE_PRAGMAS and value and value[0] not in "+-.0123456789":
            self.table(schema, value, written=False)
        elif pragma in SCHEMA_PRAGMAS:
            self.table(schema, "sqlite_master", written=False)
        elif pragma not in STATUS_PRAGMAS or value is not None:
            raise unsupported("a PRAGMA that changes a setting or does not name its table")

    def _function(self, node: Node, ctes: Ctes) -> None:
        name = _token_name(node["func_name"])
        if name not in SQLITE:
            self.function(None, name)

    def _variable(self, node: Node, ctes: Ctes) -> None:
        if "(" in node["source"]:
            raise Underivable("the SQL has a Tcl-style variable, which builds of SQLite read differently")

    def _create_table(self, node: Node, ctes: Ctes) -> None:
        schema = self._schema(node)
        self.table(schema, self._name(node["table_name"]), written=True)
        if not node["as_select"]:
            self._home = schema

    def _create_view(self, node: Node, ctes: Ctes) -> None:
        schema = self._schema(node)
        self.table(schema, self._name(node["view_name"]), written=True)
        self._home = None if schema == "temp" else schema

    def _create_trigger(self, node: Node, ctes: Ctes) -> None:
        target = node.pop("table")
        schema = self._schema(target) or self._schema(node)
        if schema not in (None, "main"):
            raise unsupported("a trigger outside the main schema")
        self.table(schema, self._name(target["object_name"]["source"]), written=True, adds=True)

    def _reference(self, node: Node, ctes: Ctes) -> None:
        self.table(self._home, _token_name(node["ref_table"]), written=True)

    def _create_index(self, node: Node, ctes: Ctes) -> None:
        # Here SQLite takes a string for a column's name, also in parentheses or before COLLATE.
        keys = [each["expr"] for each in _items(node["columns"])]
        while wrapped := [key for key in keys if key["type"] in ("CollateExpr", "ParenExpr")]:
            keys = [key for key in keys if key["type"] == "Literal"] + [key["expr"] for key in wrapped]
        is_plain = all(key["type"] != "Literal" for key in keys)
        self.table(self._schema(node), self._name(node["table_name"]), written=True, adds=is_plain)

    def _alter_or_drop(self, node: Node, ctes: Ctes) -> None:
        if node.get("object_type", "TABLE") not in ("TABLE", "VIEW"):
            raise unsupported(f"DROP {node['object_type']}")
        target = node.pop("target")
        self._home = self._schema(target)
        adds = node.get("op") == "ADD_COLUMN"
        table = self.table(self._home, self._name(target["object_name"]["source"]), written=True, adds=adds)
        if adds:
            self.columns.of(table, self._column_name(node["column"]["column_name"]["source"]))
        if node.get("op") == "RENAME_TABLE":
            self.table(self._home, self._name(node["new_name"]["source"]), written=True)


_HANDLERS: dict[str, Callable[[SqliteWalk, Node, Ctes], Ctes | None]] = {
    "AggregateFunctionCall": SqliteWalk._function,
    "AlterTableStmt": SqliteWalk._alter_or_drop,
    "ColumnRef": SqliteWalk._column,
    "CreateIndexStmt": SqliteWalk._create_index,
    "CreateTableStmt": SqliteWalk._create_table,
    "CreateTriggerStmt": SqliteWalk._create_trigger,
    "CreateViewStmt": SqliteWalk._create_view,
    "DeleteStmt": SqliteWalk._change,
    "DropStmt": SqliteWalk._alter_or_drop,
    "ExistsExpr": SqliteWalk._exists,
    "ForeignKeyClause": SqliteWalk._reference,
    "FunctionCall": SqliteWalk._function,
    "InExpr": SqliteWalk._in,
    "InsertStmt": SqliteWalk._change,
    "JoinClause": SqliteWalk._join,
    "OrderedSetFunctionCall": SqliteWalk._function,
    "ParenTableSource": SqliteWalk._parentheses,
    "PragmaStmt": SqliteWalk._pragma,
    "SelectStmt": SqliteWalk._select,
    "SubqueryTableSource": SqliteWalk._subquery,
    "TableRef": SqliteWalk._source,
    "UpdateStmt": SqliteWalk._change,
    "Variable": SqliteWalk._variable,
    "WithClause": SqliteWalk._with,
}


def _items(node: Node | None) -> list[Node]:
    return list(node["children"]) if node else []


def _mark_whole(start: Node | None) -> None:
    """All columns of the tables that are joined here are reached. A subquery shows only what it names itself."""
    sources = [start]
    while sources:
        source = sources.pop()
        if source and "whole" not in source:
            source["whole"] = True
            if source["type"] in ("JoinClause", "JoinPrefix", "ParenTableSource"):
                sources += [source.get(part) for part in ("left", "right", "source")]


def _token_name(token: str) -> str:
    """Fold a name that the parser left as it was written."""
    return checked(unquoted(token)).translate(LOWER)
