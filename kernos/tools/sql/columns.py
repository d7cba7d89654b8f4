"""The columns that one statement could reach. With no catalog, a name may be that of any table that it could mean."""

from collections import defaultdict
from collections.abc import Iterator
from unicodedata import combining, normalize

from kernos.api import SqlColumns

EVERY = "*"


def folded(name: str) -> str:
    """One spelling for all that some engine takes for the same name."""
    if name.isascii():
        return name.lower()
    return "".join(each for each in normalize("NFKD", name.casefold()) if not combining(each))


class Columns:
    """A label is what a column can be qualified with: a source's alias, or else its name."""

    def __init__(self) -> None:
        self._tables: defaultdict[str, set[str]] = defaultdict(set)
        self._names: defaultdict[str | None, set[str]] = defaultdict(set)
        self._own: defaultdict[str, set[str]] = defaultdict(set)
        self._joins = {"excluded", "new", "old"}
        self._rows: set[str] = set()

    def source(self, label: str, table: str | None = None) -> None:
        """Without a table it is a subquery or the like, which shows only what it has named itself."""
        self._tables[folded(label)].update([table] if table else ())

    def join(self, label: str) -> None:
        """A label that may stand for any of the tables."""
        self._joins.add(folded(label))

    def name(self, label: str | None, name: str) -> None:
        self._names[folded(label) if label else None].add(folded(name))

    def row(self, name: str) -> None:
        """A bare name that is a whole row if it is a label."""
        self._rows.add(folded(name))

    def of(self, table: str, name: str = EVERY) -> None:
        self._own[table].add(folded(name))

    def found(self) -> Iterator[SqlColumns]:
        """Every table is in at least one entry."""
        for label in self._rows & (self._tables.keys() | self._joins):
            self._names[label].add(EVERY)
        anywhere: set[str] = set()
        for qualifier, names in sorted(self._names.items(), key=lambda item: item[0] or ""):
            if qualifier is None or qualifier in self._joins or qualifier not in self._tables:
                anywhere |= names
            elif self._tables[qualifier]:
                yield _entry(self._tables[qualifier], names)
        for table, names in sorted(self._own.items()):
            yield _entry({table}, names)
        if tables := set[str]().union(*self._tables.values()):
            yield _entry(tables, anywhere)


def _entry(tables: set[str], names: set[str]) -> SqlColumns:
    return SqlColumns(tuple(sorted(tables)), (EVERY,) if EVERY in names else tuple(sorted(names)))
