"""PostgreSQL, read by its own grammar. The parser has already folded, unescaped and truncated the names."""

from collections.abc import Callable, Iterator
from typing import Any

import pgparse

from kernos.tools.deriver import Underivable
from kernos.tools.sql.harmless import INFORMATION_SCHEMA, POSTGRES, POSTGRES_EXTENSIONS, SHOWABLE, TUNABLE
from kernos.tools.sql.postgres_text import check_growth, readings
from kernos.tools.sql.walk import Ctes, Walk, checked, in_words, unparsable, unsupported, words

Node = dict[str, Any]

# A node is `{"Kind": {fields}}`, or the bare fields where the grammar allows only one kind. These kinds touch nothing
# beyond what their children do. A bare table among their fields is the statement's target, so it is written.
_PLAIN = words("""
    SelectStmt InsertStmt UpdateStmt DeleteStmt MergeStmt ExplainStmt CreateTableAsStmt ViewStmt IndexStmt
    A_ArrayExpr A_Indices BoolExpr BooleanTest CaseExpr CaseWhen CoalesceExpr CollateClause ColumnDef Constraint
    GroupingFunc GroupingSet IndexElem JoinExpr List MergeSupportFunc MergeWhenClause MinMaxExpr MultiAssignRef
    NamedArgExpr NullTest PartitionCmd PartitionElem RangeSubselect RangeTableFunc RangeTableFuncCol ResTarget RowExpr
    TypeCast TypeName VacuumRelation WindowDef XmlExpr XmlSerialize JsonAggConstructor JsonArgument JsonArrayAgg
    JsonArrayConstructor JsonArrayQueryConstructor JsonFuncExpr JsonIsPredicate JsonKeyValue JsonObjectAgg
    JsonObjectConstructor JsonParseExpr JsonScalarExpr JsonSerializeExpr JsonTable JsonTableColumn JsonValueExpr
""")
_LEAVES = words("""
    A_Const A_Star Boolean ConstraintsSetStmt Float Integer LockingClause ParamRef SQLValueFunction SetToDefault String
""")
_TABLE_KINDS = words("OBJECT_TABLE OBJECT_VIEW OBJECT_MATVIEW")
_TABLE_PARTS = words("OBJECT_COLUMN OBJECT_TABCONSTRAINT")
_ALTERATIONS = words("""
    AddColumn ColumnDefault DropNotNull SetNotNull SetExpression DropExpression SetStatistics SetOptions ResetOptions
    SetStorage SetCompression DropColumn AddConstraint AlterConstraint ValidateConstraint DropConstraint
    AlterColumnType ClusterOn DropCluster SetLogged SetUnLogged SetRelOptions ResetRelOptions AddInherit DropInherit
    ReplicaIdentity AttachPartition DetachPartition DetachPartitionFinalize AddIdentity SetIdentity DropIdentity
""")
# Of the harmless functions that return rows.
_RESULT_COLUMNS = words("""
    key value ordinality lexeme positions weights x n geom i j word catcode grantor grantee privilege_type is_grantable
    option_name option_value relid parentrelid isleaf level
""")
_HARMLESS_IN = {
    None: POSTGRES | POSTGRES_EXTENSIONS,
    "pg_catalog": POSTGRES,
    "information_schema": INFORMATION_SCHEMA,
    "public": POSTGRES_EXTENSIONS,
    "extensions": POSTGRES_EXTENSIONS,
}
_READS_A_SETTING = ((None, "current_setting"), ("pg_catalog", "current_setting"))
_SERVER_FUNCTIONS = ("pg_", "lo_", "dblink", "ts_stat", "nextval", "current_setting")


class PostgresWalk(Walk):
    default_schema = "public"

    def __init__(self, text: str, schema: str | None = None) -> None:
        super().__init__(text, schema)
        self.callable: set[str] = set()
        """Every name that the server might take for a function's."""

    def statements(self) -> Iterator[Node]:
        for statement in self._parse():
            self._qualified: list[Node] = []
            self._function_rows: dict[str, frozenset[str] | None] = {}
            yield statement["stmt"]
            if self._function_rows:
                self._calls_written_as_columns()

    def _parse(self) -> list[Node]:
        position = None
        for reading in readings(self.text):
            check_growth(reading)
            try:
                return list(pgparse.parse(reading))
            except pgparse.PGQueryError as error:
                if reading is self.text:
                    position = error.position - 1
            except UnicodeError:
                break
        raise unparsable("PostgreSQL", self.text, position)

    def visit(self, node: Node, ctes: Ctes) -> None:
        if "relname" in node:
            self._relation(node, written=True)
            return
        if "withClause" in node:
            ctes = self._with(node.pop("withClause"), ctes)
        if "lockingClause" in node:
            _mark_locked(node)
        if node.get("behavior") == "DROP_CASCADE":
            raise unsupported("CASCADE")
        for key, child in node.items():
            if type(child) is dict:
                if key in _HANDLERS:
                    _HANDLERS[key](self, child, ctes)
                elif key in _PLAIN or key[0].islower():
                    self.pending.append((child, ctes))
                elif key not in _LEAVES:
                    raise unsupported(in_words(key))
            elif type(child) is list:
                self.pending += [(item, ctes) for item in child]

    def _with(self, clause: Node, outer: Ctes) -> Ctes:
        definitions = [item["CommonTableExpr"] for item in clause["ctes"]]
        ctes = outer.within([definition["ctename"] for definition in definitions])
        for position, definition in enumerate(definitions):
            self.pending.append((definition, ctes if clause.get("recursive") else ctes.first(position)))
        return ctes

    def _relation(self, node: Node, written: bool) -> None:
        # A database name before the schema is dropped: the server takes none but its own.
        self.table(node.get("schemaname"), node["relname"], written)

    def _source(self, node: Node, ctes: Ctes) -> None:
        if "schemaname" in node or not ctes.hides(node["relname"]):
            self._relation(node, "locked" in node)

    def _call(self, name: list[Node]) -> None:
        schema, function = _schema_and_name(name)
        self.callable.add(function)
        if function not in _HARMLESS_IN.get(schema, ()):
            self.function(None if schema == "pg_catalog" else schema, function)

    def _function(self, node: Node, ctes: Ctes) -> None:
        name = node.pop("funcname")
        if _schema_and_name(name) not in _READS_A_SETTING or _first_text(node).lower() not in SHOWABLE:
            self._call(name)
        self.pending.append((node, ctes))

    def _sample(self, node: Node, ctes: Ctes) -> None:
        self._call(node.pop("method"))
        self.pending.append((node, ctes))

    def _operator(self, node: Node, ctes: Ctes) -> None:
        name = node.pop("name", None) or node.pop("operName", None) or node.pop("useOp", ())
        if len(name) > 1 and _schema_and_name(name)[0] != "pg_catalog":
            self.function(*_schema_and_name(name))
        self.pending.append((node, ctes))

    def _column(self, node: Node, ctes: Ctes) -> None:
        if len(node["fields"]) > 1:
            self._qualified.append(node)
            self.callable.add(node["fields"][-1].get("String", {}).get("sval", ""))

    def _fields(self, node: Node, ctes: Ctes) -> None:
        """`(x).f` calls `f(x)` unless `x` has such a field, which only the server knows."""
        for step in node["indirection"]:
            if "String" in step and step["String"]["sval"] not in _RESULT_COLUMNS:
                self._call([step])
        self.pending.append((node, ctes))

    def _function_source(self, node: Node, ctes: Ctes) -> None:
        call = node["functions"][0]["List"]["items"][0].get("FuncCall")
        name = _schema_and_name(call["funcname"])[1] if call else ""
        alias = node.get("alias", {})
        row = alias.get("aliasname", name)
        if not row:
            raise unsupported("an expression in FROM without an alias")
        single = len(node["functions"]) == 1 and not (node.get("ordinality") or node.get("coldeflist"))
        if single and (not call or (name in _HARMLESS_IN[None] and "populate_record" not in name)):
            columns = frozenset([column["String"]["sval"] for column in alias.get("colnames", ())] or [row])
            known = self._function_rows.get(row)
            self._function_rows[row] = columns if known is None else columns & known
        elif single:
            self._function_rows.setdefault(row, None)
        self.pending.append((node, ctes))

    def _calls_written_as_columns(self) -> None:
        """With `FROM unnest(...) AS x`, `x.f` calls `f` on each value unless it names a column."""
        for node in self._qualified:
            row, field = node["fields"][-2:]
            if "String" in field and row["String"]["sval"] in self._function_rows:
                name, columns = field["String"]["sval"], self._function_rows[row["String"]["sval"]]
                own = columns is None or name in columns or name in _RESULT_COLUMNS
                if not own or name.startswith(_SERVER_FUNCTIONS):
                    self._call([field])

    def _targets(self, node: Node, ctes: Ctes) -> None:
        """TRUNCATE and LOCK write the tables they list, and a new table becomes part of its parents."""
        for item in node.pop("relations", None) or node.pop("inhRelations", ()):
            self._relation(item["RangeVar"], written=True)
        self.pending.append((node, ctes))

    def _like(self, node: Node, ctes: Ctes) -> None:
        self._relation(node["relation"], written=False)

    def _copy(self, node: Node, ctes: Ctes) -> None:
        if "filename" in node or node.get("is_program"):
            raise unsupported("COPY with a file or program")
        if "relation" in node:
            self._relation(node.pop("relation"), written=bool(node.get("is_from")))
        self.pending.append((node, ctes))

    def _alter(self, node: Node, ctes: Ctes) -> None:
        _require_table(node["objtype"], "ALTER")
        for item in node["cmds"]:
            change = item["AlterTableCmd"]
            if (kind := change["subtype"].removeprefix("AT_")) not in _ALTERATIONS:
                raise unsupported(f"ALTER TABLE ... {in_words(kind)}")
            if kind in ("AddInherit", "DropInherit"):
                change["def"] = change["def"]["RangeVar"]
            if kind != "ReplicaIdentity":
                self.pending.append((change, ctes))
        self._relation(node["relation"], written=True)

    def _rename(self, node: Node, ctes: Ctes) -> None:
        if node["renameType"] not in _TABLE_PARTS:
            _require_table(node["renameType"], "RENAME")
            self.table(node["relation"].get("schemaname"), node["newname"], written=True)
        self.pending.append((node, ctes))

    def _move(self, node: Node, ctes: Ctes) -> None:
        _require_table(node["objectType"], "SET SCHEMA")
        self.table(node["newschema"], node["relation"]["relname"], written=True)
        self.pending.append((node, ctes))

    def _drop(self, node: Node, ctes: Ctes) -> None:
        _require_table(node["removeType"], "DROP")
        for item in node.pop("objects"):
            self.table(*_schema_and_name(item["List"]["items"]), written=True)
        self.pending.append((node, ctes))

    def _comment(self, node: Node, ctes: Ctes) -> None:
        part = node["objtype"] in _TABLE_PARTS
        if not part:
            _require_table(node["objtype"], "COMMENT")
        name = node["object"]["List"]["items"][: -1 if part else None]
        if not name:
            raise unsupported("COMMENT without a table")
        self.table(*_schema_and_name(name), written=True)

    def _vacuum(self, node: Node, ctes: Ctes) -> None:
        if "rels" not in node:
            raise unsupported("VACUUM or ANALYZE without a table")
        self.pending.append((node, ctes))

    def _transaction(self, node: Node, ctes: Ctes) -> None:
        if "PREPARE" in node["kind"]:
            raise unsupported("a prepared transaction")
        _check_modes(node.get("options", []))

    def _set(self, node: Node, ctes: Ctes) -> None:
        name = node.get("name", "")
        if node["kind"] == "VAR_SET_MULTI" and name == "TRANSACTION":
            _check_modes(node["args"])
        elif name.lower() not in TUNABLE:
            raise unsupported("SET of this setting")
        elif not node.get("is_local"):
            raise Underivable(f"setting {name.lower()} would outlast the call; write SET LOCAL")

    def _show(self, node: Node, ctes: Ctes) -> None:
        if "." in (name := node["name"].lower()) and name not in SHOWABLE:
            # An application's own settings are not in pg_settings.
            self.function(None, "current_setting")
        elif name not in SHOWABLE:
            self.table(None, "pg_settings", written=False)

    def _option(self, node: Node, ctes: Ctes) -> None:
        if node["defname"] in ("sequence_name", "owned_by"):
            raise unsupported("a named sequence")
        self.pending.append((node, ctes))


_HANDLERS: dict[str, Callable[[PostgresWalk, Node, Ctes], None]] = {
    "A_Expr": PostgresWalk._operator,
    "A_Indirection": PostgresWalk._fields,
    "AlterObjectSchemaStmt": PostgresWalk._move,
    "AlterTableStmt": PostgresWalk._alter,
    "ColumnRef": PostgresWalk._column,
    "CommentStmt": PostgresWalk._comment,
    "CopyStmt": PostgresWalk._copy,
    "CreateStmt": PostgresWalk._targets,
    "DefElem": PostgresWalk._option,
    "DropStmt": PostgresWalk._drop,
    "FuncCall": PostgresWalk._function,
    "LockStmt": PostgresWalk._targets,
    "RangeFunction": PostgresWalk._function_source,
    "RangeTableSample": PostgresWalk._sample,
    "RangeVar": PostgresWalk._source,
    "RenameStmt": PostgresWalk._rename,
    "SortBy": PostgresWalk._operator,
    "SubLink": PostgresWalk._operator,
    "TableLikeClause": PostgresWalk._like,
    "TransactionStmt": PostgresWalk._transaction,
    "TruncateStmt": PostgresWalk._targets,
    "VacuumStmt": PostgresWalk._vacuum,
    "VariableSetStmt": PostgresWalk._set,
    "VariableShowStmt": PostgresWalk._show,
}


def _schema_and_name(parts: list[Node]) -> tuple[str | None, str]:
    return parts[-2]["String"]["sval"] if len(parts) > 1 else None, parts[-1]["String"]["sval"]


def _first_text(call: Node) -> str:
    """Its first argument, if that is a string."""
    text = call.get("args", [{}])[0].get("A_Const", {}).get("sval", {}).get("sval")
    return checked(text) if text else ""


def _check_modes(modes: list[Node]) -> None:
    for mode in (item["DefElem"] for item in modes):
        if mode["defname"] == "transaction_read_only" and not mode["arg"]["A_Const"]["ival"]:
            raise unsupported("READ WRITE, which lifts a read-only setting,")


def _require_table(kind: str, verb: str) -> None:
    if kind not in _TABLE_KINDS:
        raise unsupported(f"{verb} of this {kind.removeprefix('OBJECT_').replace('_', ' ').lower()}")


def _mark_locked(select: Node) -> None:
    """A row lock falls on the tables in FROM, or those that OF names, and passes into subqueries there."""
    lists = [clause["LockingClause"].get("lockedRels") for clause in select["lockingClause"]]
    named = {item["RangeVar"]["relname"] for items in lists for item in items} if all(lists) else None
    sources = list(select.get("fromClause", ()))
    while sources:
        ((kind, source),) = sources.pop().items()
        if kind == "JoinExpr":
            sources += [source["larg"], source["rarg"]]
        elif kind == "RangeTableSample":
            sources.append(source["relation"])
        elif named is None or source.get("alias", {}).get("aliasname", source.get("relname")) in named:
            source["locked"] = True
            if kind == "RangeSubselect":
                source["subquery"]["SelectStmt"]["lockingClause"] = [{"LockingClause": {}}]
