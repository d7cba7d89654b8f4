"""PostgreSQL, read by its own grammar. The parser has already folded, unescaped and truncated the names."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pgparse

from kernos.tools.deriver import Underivable
from kernos.tools.sql.columns import EVERY
from kernos.tools.sql.harmless import INFORMATION_SCHEMA, POSTGRES, POSTGRES_EXTENSIONS, SHOWABLE, TUNABLE
from kernos.tools.sql.postgres_text import check_growth, readings
from kernos.tools.sql.stack import with_room
from kernos.tools.sql.walk import Ctes, Walk, checked, in_words, unparsable, unsupported, words

Node = dict[str, Any]

# A node is `{"Kind": {fields}}`, or the bare fields where the grammar allows only one kind. These kinds touch nothing
# beyond what their children do. A bare table among their fields is the statement's target, so it is written.
_PLAIN = words("""
    ExplainStmt CreateTableAsStmt ViewStmt
    A_ArrayExpr A_Indices BoolExpr BooleanTest CaseExpr CaseWhen CoalesceExpr CollateClause ColumnDef Constraint
    GroupingFunc GroupingSet List MergeSupportFunc MergeWhenClause MinMaxExpr MultiAssignRef
    NamedArgExpr NullTest PartitionCmd PartitionElem RangeTableFunc RangeTableFuncCol ResTarget RowExpr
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
_CHANGES = words("InsertStmt UpdateStmt DeleteStmt MergeStmt")
# DISTINCT reads a query's results, and so can a position in GROUP BY or ORDER BY.
_READS_NO_RESULT = words("targetList fromClause whereClause limitCount limitOption op")
# Any other statement's type is the first word of its kind.
_TYPES = {
    "ConstraintsSetStmt": "set",
    "IndexStmt": "create",
    "RenameStmt": "alter",
    "VariableSetStmt": "set",
    "VariableShowStmt": "show",
    "ViewStmt": "create",
    "TRANS_STMT_START": "begin",
}
OF_A_ROW = words("""
    any_out any_value anycompatible_out anycompatiblenonarray_out anyelement_out anynonarray_out array_agg concat
    hash_record hstore json_agg json_agg_strict json_build_array json_build_object jsonb_agg jsonb_agg_strict
    jsonb_build_array jsonb_build_object max min pg_column_compression pg_column_size pg_column_toast_chunk_id
    quote_literal quote_nullable record_out record_send row_to_json st_asflatgeobuf st_asgeobuf st_asgeojson st_asmvt
    to_json to_jsonb
""")
"""Functions that show a whole row when they are written as its column, as in `customers.to_json`."""


class PostgresWalk(Walk):
    default_schema = "public"

    def __init__(self, text: str, schema: str | None = None) -> None:
        super().__init__(text, schema)
        self.callable: set[str] = set()
        """Every name that the server might take for a function's."""
        self.fields: set[str] = set()
        """Those of them that are written as a row's column."""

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
        if not self.part.type:
            self._begin(node, ctes)
            return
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

    def _begin(self, statement: Node, ctes: Ctes) -> None:
        ((kind, node),) = statement.items()
        if kind == "ExplainStmt":
            self._begin(node.pop("query"), ctes)
            self.pending.append((node, ctes))
            return
        name = node["kind"] if kind == "TransactionStmt" else kind
        verb = name.split("_")[2] if kind == "TransactionStmt" else in_words(kind).split()[0]
        self.part.type = _TYPES.get(name, verb.lower())
        if kind == "VacuumStmt" and not node.get("is_vacuumcmd"):
            self.part.type = "analyze"
        self.part.has_where = "whereClause" in node
        if kind in _CHANGES:
            self._change(node, ctes)
        else:
            self.visit(statement, ctes)

    def _nest(self, node: Node, ctes: Ctes, kind: str) -> None:
        self.nested.append(({kind: node}, ctes))

    def _select(self, node: Node, ctes: Ctes) -> None:
        if "intoClause" in node:
            self.part.type = "create"
        if _has_star(node.get("targetList", [])) and "unread" not in node:
            _mark_whole(node.get("fromClause", []))
        for side in ("larg", "rarg"):
            if side in node:
                node[side] = {"SelectStmt": node[side]}
        self.pending.append((node, ctes))

    def _sublink(self, node: Node, ctes: Ctes) -> None:
        query = node["subselect"].get("SelectStmt", {})
        if node["subLinkType"] == "EXISTS_SUBLINK" and query.keys() <= _READS_NO_RESULT:
            query["unread"] = True
        self._operator(node, ctes)

    def _index(self, node: Node, ctes: Ctes) -> None:
        self._relation(node.pop("relation"), written=True, adds=True)
        self.pending.append((node, ctes))

    def _change(self, node: Node, ctes: Ctes) -> None:
        target, conflict = self._relation(node.pop("relation"), written=True), node.get("onConflictClause", {})
        assigned = [*node.get("cols", ()), *node.get("targetList", ()), *conflict.get("targetList", ())]
        whole = self.part.type == "insert" and "selectStmt" in node and "cols" not in node
        if conflict.get("action") == "ONCONFLICT_UPDATE":
            self.part.implied.append(("update", True))
        for clause in (item["MergeWhenClause"] for item in node.get("mergeWhenClauses", ())):
            assigned += clause.get("targetList", ())
            whole |= "values" in clause and "targetList" not in clause
            # ON picks the matched rows as a WHERE would. The others are all that the source happens to lack.
            joined = clause["matchKind"] == "MERGE_WHEN_MATCHED" and "A_Const" not in node["joinCondition"]
            if (verb := clause["commandType"].removeprefix("CMD_").lower()) != "nothing":
                self.part.implied.append((verb, joined or "condition" in clause))
        if self.part.type == "merge":
            self.part.has_where = all(limited for verb, limited in self.part.implied if verb != "insert")
        for item in assigned:
            self.columns.of(target, item["ResTarget"]["name"])
        if _has_star(node.get("returningList", [])):
            whole = True
            _mark_whole([*node.get("fromClause", ()), *node.get("usingClause", ()), node.get("sourceRelation", {})])
        if whole or "conname" in conflict.get("infer", ()):
            self.columns.of(target)
        self.pending.append((node, ctes))

    def _join(self, node: Node, ctes: Ctes) -> None:
        if alias := node.get("alias", {}):
            self.columns.join(alias["aliasname"])
        if node.get("isNatural") or "colnames" in alias:
            _mark_whole([{"JoinExpr": node}])
        for item in node.get("usingClause", ()):
            self.columns.name(None, item["String"]["sval"])
        self.pending.append((node, ctes))

    def _subquery(self, node: Node, ctes: Ctes) -> None:
        self.columns.source(node.get("alias", {}).get("aliasname", ""))
        self.pending.append((node, ctes))

    def _key(self, node: Node, ctes: Ctes) -> None:
        if "name" in node:
            self.columns.name(None, node["name"])
        self.pending.append((node, ctes))

    def _with(self, clause: Node, outer: Ctes) -> Ctes:
        definitions = [item["CommonTableExpr"] for item in clause["ctes"]]
        ctes = outer.within([definition["ctename"] for definition in definitions])
        for position, definition in enumerate(definitions):
            self.pending.append((definition, ctes if clause.get("recursive") else ctes.first(position)))
        return ctes

    def _relation(self, node: Node, written: bool, adds: bool = False) -> str:
        alias = node.get("alias", {})
        # A database name before the schema is dropped: the server takes none but its own.
        table = self.table(node.get("schemaname"), node["relname"], written, alias.get("aliasname"), adds=adds)
        if "whole" in node or "colnames" in alias:
            self.columns.of(table)
        return table

    def _source(self, node: Node, ctes: Ctes) -> None:
        if "schemaname" in node or not ctes.hides(node["relname"]):
            self._relation(node, "locked" in node)
        else:
            self.columns.source(node.get("alias", {}).get("aliasname", node["relname"]))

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
        *labels, name = [field["String"]["sval"] if "String" in field else None for field in node["fields"]]
        if labels:
            self._qualified.append(node)
            self.callable.add(name or "")
            self.fields.add(name or "")
            self.columns.name(labels[-1], EVERY if name is None or name in OF_A_ROW else name)
        elif name:
            self.columns.name(None, name)
            self.columns.row(name)
        elif "listed" not in node:
            self.columns.name(None, EVERY)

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
        self.columns.source(row)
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
            table = self._relation(node.pop("relation"), written=bool(node.get("is_from")))
            for name in [item["String"]["sval"] for item in node.get("attlist", ())] or [EVERY]:
                self.columns.of(table, name)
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
        changes = [item["AlterTableCmd"] for item in node["cmds"]]
        added = [each["def"]["ColumnDef"]["colname"] for each in changes if each["subtype"] == "AT_AddColumn"]
        table = self._relation(node["relation"], written=True, adds=len(added) == len(changes))
        for name in added:
            self.columns.of(table, name)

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
    **{kind: partial(PostgresWalk._nest, kind=kind) for kind in _CHANGES},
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
    "IndexElem": PostgresWalk._key,
    "IndexStmt": PostgresWalk._index,
    "JoinExpr": PostgresWalk._join,
    "LockStmt": PostgresWalk._targets,
    "RangeFunction": PostgresWalk._function_source,
    "RangeSubselect": PostgresWalk._subquery,
    "RangeTableSample": PostgresWalk._sample,
    "RangeVar": PostgresWalk._source,
    "RenameStmt": PostgresWalk._rename,
    "SelectStmt": PostgresWalk._select,
    "SortBy": PostgresWalk._operator,
    "SubLink": PostgresWalk._sublink,
    "TableLikeClause": PostgresWalk._like,
    "TransactionStmt": PostgresWalk._transaction,
    "TruncateStmt": PostgresWalk._targets,
    "VacuumStmt": PostgresWalk._vacuum,
    "VariableSetStmt": PostgresWalk._set,
    "VariableShowStmt": PostgresWalk._show,
}


def walked(text: str) -> PostgresWalk:
    walk = PostgresWalk(text)
    with_room(len(text), lambda: walk.reach(()))
    return walk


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


def _has_star(targets: list[Node]) -> bool:
    """Whether one is a bare `*`, which the caller then answers for."""
    columns = (item["ResTarget"].get("val", {}).get("ColumnRef") for item in targets)
    stars = [column for column in columns if column and "A_Star" in column["fields"][0]]
    for star in stars:
        star["listed"] = True
    return bool(stars)


def _mark_whole(items: list[Node]) -> None:
    """All columns of the tables that are joined here are reached. A subquery shows only what it names itself."""
    sources = list(items)
    while sources:
        for kind, source in sources.pop().items():
            if kind == "JoinExpr" and "whole" not in source:
                sources += [source["larg"], source["rarg"]]
            elif kind == "RangeTableSample":
                sources.append(source["relation"])
            source["whole"] = True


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
