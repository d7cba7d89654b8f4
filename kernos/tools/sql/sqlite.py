"""SQLite, read by its own grammar."""

import re
import string
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from syntaqlite import Syntaqlite, SyntaqliteError

from kernos.tools.deriver import Underivable
from kernos.tools.sql.harmless import SQLITE, SQLITE_TABLE_FUNCTIONS
from kernos.tools.sql.walk import Ctes, Walk, checked, in_words, unparsable, unsupported, words

Node = dict[str, Any]

# These kinds, and lists, touch nothing beyond what their children do.
_PLAIN = words("""
    SelectStmt CompoundSelect ValuesClause ExplainStmt TransactionStmt SavepointStmt BetweenExpr BinaryExpr CaseExpr
    CaseWhen CastExpr CollateExpr ColumnConstraint ColumnDef ConstraintNameDeclaration CteDefinition ExistsExpr
    FilterOver ForeignKeyOption FrameBound FrameSpec InExpr IsExpr JoinClause JoinModifier JoinPrefix LikeExpr
    LimitClause NamedWindowDef OrderingTerm ParenExpr ParenTableSource RaiseExpr ResultColumn RowValue SetClause
    SubqueryExpr SubqueryTableSource TableConstraint TriggerEvent UnaryExpr UpsertClause WindowDef
""")
_LEAVES = words("ColumnRef IdentName Literal")
TABLE_PRAGMAS = words("table_info table_xinfo index_list foreign_key_list")
SCHEMA_PRAGMAS = words("table_list index_info index_xinfo integrity_check quick_check")
STATUS_PRAGMAS = words("""
    application_id auto_vacuum automatic_index busy_timeout cache_size cache_spill collation_list compile_options
    data_version database_list defer_foreign_keys encoding foreign_keys freelist_count function_list
    ignore_check_constraints journal_mode journal_size_limit locking_mode max_page_count mmap_size module_list
    page_count page_size pragma_list query_only read_uncommitted recursive_triggers schema_version secure_delete
    synchronous temp_store trusted_schema user_version wal_autocheckpoint
""")
_CATALOGS = {"sqlite_schema": "sqlite_master", "sqlite_temp_schema": "sqlite_temp_master"}
# These show or change the pages, and so the rows, of every table.
_RAW_STORAGE = words("sqlite_dbpage sqlite_dbdata sqlite_dbptr")
LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_QUOTED = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|((?:'[^']*')++|(?:"[^"]*")++|(?:`[^`]*`)++|\[[^\]]*\])""", re.DOTALL)
_LITERAL = r"[ \t\r\n]*+(?:-?[0-9]++(?:\.[0-9]++)?|x'(?:[0-9a-f]{2})*+'|(?:'[^']*+')++|\?|null|true|false)[ \t\r\n]*+"
_ROW = rf"[ \t\r\n]*+\({_LITERAL}(?:,{_LITERAL})*+\)"
# Only after these two reserved words is a string in parentheses surely a value, and not the name of a table.
_LISTS = re.compile(
    rf"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?
      | (values){_ROW}(?:[ \t\r\n]*+,{_ROW})*+ | (in){_ROW}
      | [\w$@:\#\x80-\U0010ffff]+""",
    re.ASCII | re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_DOUBLED = re.compile("\"\"|''|``")

_local = threading.local()


class SqliteWalk(Walk):
    default_schema = "main"

    def statements(self) -> Iterator[Node]:
        if not hasattr(_local, "parser"):
            _local.parser = Syntaqlite()
        text = _LISTS.sub(_without_values, self.text)
        self.count_terms(text)
        try:
            # The public parse methods drop a statement that has an error without saying so.
            answer = _local.parser._call("parse", sql=text)
        except SyntaqliteError:
            raise unparsable("SQLite", self.text, None) from None
        if errors := answer["errors"]:
            position = len(text.encode()[: errors[0]["start_offset"]].decode(errors="ignore"))
            raise unparsable("SQLite", self.text, position)
        for statement in filter(None, answer["statements"]):
            # The schema that a definition's unqualified names belong to.
            self._home: str | None = None
            self._computed_name = False
            yield statement
            if self._computed_name and "sqlite_master" not in self._tables:
                raise unsupported("a pragma function with a computed argument")

    def visit(self, node: Node, ctes: Ctes) -> None:
        kind = node["type"]
        if kind in _HANDLERS:
            ctes = _HANDLERS[kind](self, node, ctes) or ctes
        elif "children" in node:
            self.pending += [(child, ctes) for child in node["children"] if child]
            return
        elif kind not in _PLAIN:
            if kind in _LEAVES:
                return
            raise unsupported(in_words(kind))
        for child in node.values():
            if type(child) is dict and child["type"] not in _LEAVES:
                self.pending.append((child, ctes))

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
        for token in filter(None, _QUOTED.findall(self.text)):
            meanings.setdefault(token[1:-1], set()).add(_unquoted(token))
        return meanings

    def _schema(self, node: Node) -> str | None:
        schema = node["schema"]
        if schema is None:
            return self._home
        return self._name(schema if isinstance(schema, str) else schema["source"])

    def table(self, schema: str | None, name: str, written: bool) -> None:
        if name in _RAW_STORAGE:
            raise unsupported(name)
        name = _CATALOGS.get(name, name)
        if schema == "temp" and name in ("sqlite_master", "sqlite_temp_master"):
            schema, name = None, "sqlite_temp_master"
        super().table(schema, name, written)

    def _with(self, node: Node, ctes: Ctes) -> Ctes:
        """Every CTE of a clause sees all the others and itself, with or without RECURSIVE."""
        clause = node.get("ctes") or node.get("with_ctes")
        return ctes.within([self._name(item["cte_name"]) for item in clause["children"]]) if clause else ctes

    def _change(self, node: Node, ctes: Ctes) -> Ctes:
        target = node.pop("table")
        self.table(self._schema(target), self._name(target["table_name"]), written=True)
        return self._with(node, ctes)

    def _source(self, node: Node, ctes: Ctes) -> None:
        schema, name = self._schema(node), self._name(node["table_name"])
        if node["schema"] is None and ctes.hides(name):
            return
        arguments = node["args"]["children"] if node["args"] else []
        if name.startswith("pragma_"):
            self._pragma_table(schema, name, arguments)
        elif not (arguments and name in SQLITE_TABLE_FUNCTIONS):
            # With arguments this is a virtual table, such as a full-text index, or an extension's function.
            self.table(schema, name, written=False)
            if arguments:
                self.function(None, name)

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
        self.table(schema, self._name(target["object_name"]["source"]), written=True)

    def _reference(self, node: Node, ctes: Ctes) -> None:
        self.table(self._home, _token_name(node["ref_table"]), written=True)

    def _create_index(self, node: Node, ctes: Ctes) -> None:
        self.table(self._schema(node), self._name(node["table_name"]), written=True)

    def _alter_or_drop(self, node: Node, ctes: Ctes) -> None:
        if node.get("object_type", "TABLE") not in ("TABLE", "VIEW"):
            raise unsupported(f"DROP {node['object_type']}")
        target = node.pop("target")
        self._home = self._schema(target)
        self.table(self._home, self._name(target["object_name"]["source"]), written=True)
        if node.get("op") == "RENAME_TABLE":
            self.table(self._home, self._name(node["new_name"]["source"]), written=True)


_HANDLERS: dict[str, Callable[[SqliteWalk, Node, Ctes], Ctes | None]] = {
    "AggregateFunctionCall": SqliteWalk._function,
    "AlterTableStmt": SqliteWalk._alter_or_drop,
    "CreateIndexStmt": SqliteWalk._create_index,
    "CreateTableStmt": SqliteWalk._create_table,
    "CreateTriggerStmt": SqliteWalk._create_trigger,
    "CreateViewStmt": SqliteWalk._create_view,
    "DeleteStmt": SqliteWalk._change,
    "DropStmt": SqliteWalk._alter_or_drop,
    "ForeignKeyClause": SqliteWalk._reference,
    "FunctionCall": SqliteWalk._function,
    "InsertStmt": SqliteWalk._change,
    "OrderedSetFunctionCall": SqliteWalk._function,
    "PragmaStmt": SqliteWalk._pragma,
    "TableRef": SqliteWalk._source,
    "UpdateStmt": SqliteWalk._change,
    "Variable": SqliteWalk._variable,
    "WithClause": SqliteWalk._with,
}


def _without_values(token: re.Match[str]) -> str:
    """A list of plain values as one value, padded so that an error after it keeps its place."""
    word = token[1] or token[2]
    return f"{word}(1)".ljust(len(token[0])) if word else token[0]


def _unquoted(token: str) -> str:
    quote = token[:1]
    if quote == "[":
        return token[1:-1]
    return token[1:-1].replace(quote * 2, quote) if quote in ("'", '"', "`") else token


def _token_name(token: str) -> str:
    """Fold a name that the parser left as it was written."""
    return checked(_unquoted(token)).translate(LOWER)
