"""Giving a reader every event once, though ids commit out of order, events are pruned, and stores are restored."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

from kernos.errors import Refused
from kernos.store import ledger
from kernos.store.database import Database, StoreUnavailable
from kernos.store.ledger import Event

POLL = 0.2
"""Seconds between a follower's looks at the store."""
_RESUME = "SELECT id FROM events WHERE id <= ? AND at <= ? ORDER BY id DESC LIMIT 1"


class Cursor(NamedTuple):
    id: int = 0
    """All events up to this one have been read."""
    at: int = 0
    """None of them was later than this. A restored store gives their ids out again, to events that are."""

    @classmethod
    def read(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        if match := re.fullmatch(r"cur_([0-9]{1,18})_([0-9]{1,18})", text.strip().lstrip("\ufeff")):
            return cls(int(match[1]), int(match[2]))
        raise Refused("request_invalid", "after: this is not a cursor; give the `cursor` of the last event you have")

    def past(self, id: int, at: int) -> "Cursor":
        # In SQLite an edit may have left any type.
        return Cursor(id, max(self.at, at) if type(at) is int else self.at)

    def __str__(self) -> str:
        return f"cur_{self.id}_{self.at}"


class Export:
    """The matching events after `cursor`, which moves on as they are taken."""

    def __init__(
        self,
        database: Database,
        after: str | None = None,
        *,
        run: str | None = None,
        reason: str | None = None,
        kinds: Sequence[str] = (),
        since: float | None = None,
    ) -> None:
        self.cursor, self._database = Cursor.read(after), database
        self._matching = partial(ledger.events, database, run=run, reason=reason, kinds=kinds, since=since)

    def take(self, last: int | None = None, *, once: bool = False) -> Iterator[tuple[Event, Cursor | None]]:
        """All that was committed before this call and is not taken yet, or only the `last` so many of that.

        An event counts as taken when the next is asked for. A standby can be read only `once`, and gives no cursors.
        """
        start = next((id for (id,) in self._database.read(_RESUME, self.cursor)), 0)
        end = self._database.settled()
        if end is None and not once:
            raise StoreUnavailable(
                "PostgreSQL is a standby, which cannot tell what is being committed; use the primary"
            )
        if end and end[0] <= start:
            return
        events = self._matching(ids=(start, end[0]) if end else None, newest_first=bool(last))
        for event in reversed([*islice(events, last)]) if last else events:
            cursor = self.cursor.past(event.id, event.at)
            yield event, cursor if end else None
            self.cursor = cursor
        if end:
            self.cursor = self.cursor.past(*end)
