"""What the dialects share: which CTEs are in scope, and how the names found become scopes.

Each dialect lists the kinds of node that it knows, and refuses any other. So a reach holds every table that the text
names, and every function that is not known to be harmless, or there is no reach. No refusal quotes the text's values.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kernos.api import Reach, SqlColumns, SqlStatement
from kernos.errors import Refused
from kernos.tools.deriver import Underivable
from kernos.tools.sql.classes import TABLE, shows_any_table
from kernos.tools.sql.columns import Columns

MAX_BYTES = 256 * 1024
MAX_TERMS = 64_000
"""For the parsers that take kilobytes for each name, value or operator."""

FORMAT_PLACEHOLDER = r"%(?:\(\w+\))?s"
"""`%s` and `%(name)s`, as Python's drivers write them."""

_FILLED_IN = re.compile(FORMAT_PLACEHOLDER)
_TERM = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|([\w$]+|'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?|\((?=\s*+\()|[^\s,.()])""", re.DOTALL
)
_NEEDS_QUOTES = re.compile(r'[."*]')
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Ctes(NamedTuple):
    """The CTEs in scope: the first `visible` of one WITH clause, and those around it."""

    positions: dict[str, int]
    visible: int
    outer: "Ctes | None"

    def hides(self, name: str) -> bool:
        level: Ctes | None = self
        while level is not None:
            if level.positions.get(name, level.visible) < level.visible:
                return True
            level = level.outer
        return False

    def within(self, names: Sequence[str]) -> "Ctes":
        """The scope of the statement that a WITH clause of these names belongs to."""
        return Ctes({name: position for position, name in enumerate(names)}, len(names), self)

    def first(self, count: int) -> "Ctes":
        return Ctes(self.positions, count, self.outer)


NO_CTES = Ctes({}, 0, None)


class Part:
    """A statement, or a write inside one, while it is walked."""

    def __init__(self) -> None:
        self.type, self.has_where = "", False
        self.tables: set[str] = set()
        self.written: set[str] = set()
        self.implied: list[tuple[str, bool]] = []
        """The `type` and `has_where` of what it also does to its target, as MERGE and upserts do."""

    def listed(self) -> Iterator[SqlStatement]:
        tables, written = tuple(sorted(self.tables)), tuple(sorted(self.written))
        for type, has_where in [(self.type, self.has_where), *dict.fromkeys(self.implied)]:
            yield SqlStatement(type, tables, written, has_where)


class Walk(ABC):
    """One pass over one text. Nodes wait in `pending`, so depth costs no recursion."""

    default_schema: str | None = None

    def __init__(self, text: str, schema: str | None = None) -> None:
        self.text, self.default_schema = text, schema or self.default_schema
        self.bare: set[str] = set()
        """The tables that are named without a schema."""
        self.pending: list[tuple[Any, Ctes]] = []
        self.nested: list[tuple[Any, Ctes]] = []
        """Writes inside the statement, which wait to be walked as statements of their own."""
        self.part, self.columns = Part(), Columns()
        self.listed: list[SqlStatement] = []
        self._tables: set[str] = set()
        self._written: set[str] = set()
        self._functions: set[tuple[str, str]] = set()
        self._terms = 0

    @abstractmethod
    def statements(self) -> Iterator[Any]:
        """Parse the text, and yield the tree of each statement."""

    @abstractmethod
    def visit(self, node: Any, ctes: Ctes) -> None:
        """Note what the node touches and add its children to `pending`, or refuse it."""

    def reach(self, pure_functions: Sequence[str]) -> Reach:
        pending, visit = self.pending, self.visit
        columns: dict[SqlColumns, None] = {}
        for statement in self.statements():
            self.nested.append((statement, NO_CTES))
            # The list grows as it is walked.
            for start in self.nested:
                visit(*start)
                while pending:
                    visit(*pending.pop())
                self.listed += self.part.listed()
                self.part = Part()
            columns |= dict.fromkeys(self.columns.found())
            self.nested, self.columns = [], Columns()
        if not self.listed:
            raise Underivable("the SQL holds no statement")
        pure = spellings(pure_functions, self.default_schema)
        functions = sorted(f"sql:function:{''.join(name)}" for name in self._functions if not _is_among(*name, pure))
        return Reach(
            (*functions, *[TABLE + name for name in sorted(self._tables)]),
            (*functions, *[TABLE + name for name in sorted(self._written)]),
            sql=tuple(self.listed),
            columns=tuple(columns),
        )

    def count_terms(self, text: str) -> None:
        """Call this with all that is about to be parsed."""
        if len(self.text) > MAX_TERMS:
            self._terms += sum(map(bool, _TERM.findall(text)))
            if self._terms > MAX_TERMS:
                raise Refused("request_too_large", f"the SQL has over {MAX_TERMS:,} names, values and operators")

    def table(
        self, schema: str | None, name: str, written: bool, alias: str | None = None, *, adds: bool = False
    ) -> str:
        """Note a table, and return its scope. A definition that only `adds` to it reaches the columns that it names."""
        spelling = self._qualifier(schema) + scope_name(name)
        self._tables.add(spelling)
        self.part.tables.add(spelling)
        self.columns.source(alias or name, scope := TABLE + spelling)
        if schema is None:
            self.bare.add(name)
        if written:
            self._written.add(spelling)
            self.part.written.add(spelling)
            # A new name, parent or definition can show any column under another name.
            if self.part.type in ("create", "alter", "drop") and not adds:
                self.columns.of(scope)
        return scope

    def function(self, schema: str | None, name: str) -> None:
        """Note a function that is not known to be harmless."""
        self._functions.add((self._qualifier(schema), scope_name(name)))

    def _qualifier(self, schema: str | None) -> str:
        return "" if schema is None or schema == self.default_schema else f"{scope_name(schema)}."


def spellings(names: Sequence[str], default_schema: str | None) -> set[str]:
    """What names in a configuration stand for in scopes."""
    return {each.removeprefix(f"{default_schema}.") for name in names for each in (name, name.lower())}


def _is_among(qualifier: str, name: str, pure: set[str]) -> bool:
    """A prefix holds within one schema, and never takes in a function that can show any table."""
    starts = [each[len(qualifier) : -1] for each in pure if each.endswith("*") and each.startswith(qualifier)]
    return qualifier + name in pure or (name.startswith(tuple(starts)) and not shows_any_table(f"sql:function:{name}"))


def checked(name: str | None) -> str:
    if not name or _CONTROL.search(name):
        raise Underivable("a name in the SQL is empty or holds a control character")
    return name


def scope_name(name: str) -> str:
    """In quotes, a dot cannot pass for a schema's and a star cannot end the scope as a pattern's does."""
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(checked(name)) else name


def check_not_filled_in(quoted: str) -> None:
    """Refuse a string, name or comment that a driver would change while it fills in the text's `%s` placeholders."""
    if "%" in quoted and (quoted[0] in '"`' or _FILLED_IN.search(quoted.replace("%%", ""))):
        raise Underivable("the SQL has %s placeholders, and a driver would also fill one in inside quotes or a comment")


def unsupported(what: str) -> Underivable:
    return Underivable(f"the SQL does not show all that {what} would touch")


def unparsable(engine: str, text: str, position: int | None) -> Underivable:
    """Parsers' own messages quote the text, which may hold a secret, so only the place is given."""
    if position is None or not 0 <= position < len(text.rstrip()):
        return Underivable(f"the SQL is incomplete or is not valid for {engine}")
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return Underivable(f"the SQL is not valid for {engine}: syntax error at line {line}, column {column}")


def in_words(kind: str) -> str:
    """`CreateRoleStmt` as `CREATE ROLE`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", kind.removesuffix("Stmt")).upper()


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
