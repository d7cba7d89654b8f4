"""Seeing to it that a call which keeps losing the race for its tree's state, or for a history, is served in the end.

After one loss, the calls of a process take turns. After a few, a call writes its ticket into the store, and younger
calls that share any of it wait for it on every gateway. A ticket lapses soon, so nobody waits long for a gateway that
stalls.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from time import monotonic, sleep, time_ns

from kernos import deadline
from kernos.lanes import Lanes
from kernos.store.database import PATIENCE, Change, Database, StoreUnavailable

_LOSSES_BEFORE_A_TICKET, _LEASE = 3, 0.5
_one_at_a_time = Lanes(1)


class Turn:
    """One call's place in line. `in_line` gets all that must be let go of when the call is decided."""

    def __init__(self, database: Database, contested: Sequence[str], in_line: ExitStack) -> None:
        self._database, self._contested, self._in_line = database, contested, in_line
        self.ticket = time_ns() // 1000
        self._losses, self._last_loss = 0, 0.0

    def give_way(self, ahead: int) -> None:
        deadline.about_to_block()
        sleep(min(0.001 * ahead, 0.02))

    def lose(self) -> None:
        self._losses += 1
        if self._losses == 1:
            with suppress(TimeoutError):
                self._in_line.enter_context(_one_at_a_time.enter(self._contested[-1], deadline.ends(PATIENCE)))
        elif self._losses >= _LOSSES_BEFORE_A_TICKET:
            if self._losses == _LOSSES_BEFORE_A_TICKET:
                self._in_line.callback(self._leave)
            lease = _LEASE + 2 * (monotonic() - self._last_loss)
            change = Change(*self._contested, durable=False)
            renew = "ON CONFLICT (tree, ticket) DO UPDATE SET until = excluded.until"
            until = time_ns() // 1000 + int(lease * 1e6)
            for name in self._contested:
                change.write(f"INSERT INTO turns VALUES (?,?,?) {renew}", name, self.ticket, until)
            self._database.commit(change)
        self._last_loss = monotonic()

    def _leave(self) -> None:
        change, now = Change(*self._contested, durable=False), time_ns() // 1000
        for name in self._contested:
            change.write("DELETE FROM turns WHERE tree = ? AND (ticket = ? OR until < ?)", name, self.ticket, now)
        with suppress(StoreUnavailable):
            self._database.commit(change)
