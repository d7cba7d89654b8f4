"""Counters. Pruning and quotas drop events and keep what they counted, so one may be above its events, never below."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial

import msgspec

from kernos.decision.call import marks_of
from kernos.decision.records import Allow
from kernos.reconcile.damage import DAMAGE
from kernos.store import remits
from kernos.store.counters import REVOKED, Charge, exact
from kernos.store.database import Readable


class _Report(msgspec.Struct):
    """The body of `usage.charged`. A float would round its figures."""

    rid: str
    tokens: Decimal
    usd: Decimal


class Usage:
    def __init__(self, store: Readable) -> None:
        self._store, self._claims = store, lru_cache(256)(partial(remits.by_rid, store.read))
        self._least: dict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))

    def revoked(self, rid: str) -> None:
        self._least[rid][REVOKED] = Decimal(1)

    def allowed(self, allow: Allow) -> None:
        self._charge(allow, 1)

    def voided(self, allow: Allow) -> None:
        self._charge(allow, -1)

    def _charge(self, allow: Allow, sign: int) -> None:
        self._add(allow.rids, allow.charge, sign)
        for rid, name, cost in allow.terms.tallied:
            self._add([rid], {name: cost}, sign)
        # Store format 1 counted neither tools nor labels, but voiding one of its allows takes them off.
        if allow.terms.cost is not None or sign < 0:
            self._add(allow.rids[:1], marks_of(allow.record.call), sign)

    def reported(self, body: str) -> None:
        """A ceiling may have kept part of a report from the ancestors above it."""
        report = msgspec.json.decode(body, type=_Report)
        claims = self._claims(report.rid)
        for name, spent in (("tokens", report.tokens), ("usd", report.usd)):
            for link in reversed(claims.lineage() if claims else []):
                self._add([link.rid], {name: spent})
                if getattr(link.spend, name, None) is not None:
                    break

    def _add(self, rids: Sequence[str], charge: Charge, sign: int = 1) -> None:
        for rid in rids:
            for name, cost in charge.items():
                self._least[rid][name] = exact.fma(sign, cost, self._least[rid][name])

    def faults(self) -> Iterator[str]:
        for rid, least in self._least.items():
            stored = dict(self._store.read("SELECT name, value FROM counters WHERE rid = ?", (rid,)))
            for name, expected in least.items():
                with suppress(*DAMAGE):
                    if Decimal(stored.get(name, 0)) >= expected:
                        continue
                if name == REVOKED:
                    yield f"remit {rid}: its revocation was undone"
                else:
                    yield f"remit {rid}: its usage of {name} is {stored.get(name, 0)}, and its events say {expected}"
