"""What the declared facts mean for one call."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernos.config.facts import Fact
from kernos.decision.facts.series import Series
from kernos.store.history import Entry


class Plan(NamedTuple):
    facts: Mapping[str, Fact] = {}
    """Those to establish, in order."""
    windows: Mapping[str, tuple[Series, str | None]] = {}
    """For each of them that is a history, its series and this call's key."""
    entries: Sequence[Entry] = ()
    """The rows that an allow adds."""
    shared: Sequence[str] = ()
    """The keys that other calls may be racing for."""

    @property
    def is_live(self) -> bool:
        """Whether establishing the facts reaches outside Kernos."""
        return len(self.facts) > len(self.windows)


NO_FACTS = Plan()
