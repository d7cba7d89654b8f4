"""Finding events that were edited or removed. Each check reads a snapshot, so no writer or pruning can mislead it."""

from collections.abc import Iterator
from contextlib import suppress
from time import time

import msgspec

from kernos.documents import digest
from kernos.errors import KernosError
from kernos.remit.keys import PrivateKey
from kernos.remit.token import Trust
from kernos.store import ledger
from kernos.store.checkpoint import PRUNED, Checkpoint
from kernos.store.database import Database, Readable, link
from kernos.store.ledger import CAPPED_RUNS, SYSTEM_RUN

MAX_FAULTS = 100


class Report(msgspec.Struct):
    runs: int = 0
    events: int = 0
    faults: list[str] = []

    def add(self, fault: str) -> None:
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(fault)


def verify(database: Database, run: str | None = None) -> Report:
    """Check each chain. Whoever can write to the store can rewrite a whole chain; only a checkpoint shows that."""
    with database.snapshot() as store:
        return _verify(store, run)


def _verify(database: Readable, run: str | None) -> Report:
    report = Report()
    for name in [run] if run else ledger.runs(database):
        _verify_chain(database, name, report)
    for name in _edited_claims(database) if run is None else ():
        report.add(f"the claims of remit {name} were edited")
    return report


def _verify_chain(database: Readable, run: str, report: Report) -> None:
    seq, previous = 0, ""
    for event in ledger.events(database, run=run):
        report.events += 1
        if event.seq != seq + 1:
            last = ledger.head(database.read, run) if run in CAPPED_RUNS else None
            if not (last and event.seq <= last.seq - ledger.CAP + 1):
                report.add(f"run {run}: what stood between events {seq} and {event.seq} was removed")
        elif link(previous, *event[1:-1]) != event.hash:
            report.add(f"run {run}: event {event.seq} was edited")
        seq, previous = event.seq, event.hash
    report.runs += bool(seq)


def _edited_claims(database: Readable) -> Iterator[str]:
    last = ""
    while page := database.read(
        "SELECT digest, rid, claims FROM remits WHERE digest > ? ORDER BY 1 LIMIT 500", (last,)
    ):
        yield from (rid for stated, rid, claims in page if digest(claims.encode())[:32] != stated)
        last = page[-1][0]


def take_checkpoint(database: Database, key: PrivateKey, trusted: Trust | None = None) -> Checkpoint:
    """Of a ledger that verifies; a signature must not vouch for damage. A run that is being pruned is left out."""
    at = time()
    with database.snapshot() as store:
        if faults := _verify(store, None).faults:
            raise KernosError(f"the ledger does not verify, so it is not signed: {faults[0]}")
        found = (ledger.head(store.read, run) for run in ledger.runs(store) if run not in CAPPED_RUNS)
        heads = {head.run: head for head in found if head}
        for claim in _signed_prunings(store, trusted or {key.key_id: key.public}.get):
            for run, (seq, _) in claim.heads.items():
                if run in heads and heads[run].seq <= seq and heads[run].at <= claim.at * 1e6:
                    del heads[run]
    return Checkpoint("checkpoint", at, {run: (head.seq, head.hash) for run, head in heads.items()}).signed(key)


def verify_against(database: Database, checkpoint: Checkpoint, trusted: Trust, run: str | None = None) -> Report:
    if checkpoint.purpose != "checkpoint" or not checkpoint.is_genuine(trusted):
        raise KernosError("the checkpoint was not signed by a trusted key, or was changed since")
    with database.snapshot() as store:
        report, heads = _verify(store, run), dict(checkpoint.heads)
        for claim in _signed_prunings(store, trusted):
            for name, head in claim.heads.items():
                # An earlier claim may be about an earlier run of this name, unless it has this very head.
                if name in heads and (heads[name] == head or (claim.at >= checkpoint.at and heads[name][0] <= head[0])):
                    del heads[name]
        for name, (seq, hash) in heads.items():
            if run in (None, name):
                found = store.read("SELECT hash FROM events WHERE run = ? AND seq = ?", (name, seq))
                if not found:
                    report.add(f"run {name}: it had {seq} events at the checkpoint, and its tail has been cut")
                elif found[0][0] != hash:
                    report.add(f"run {name}: it was rewritten since the checkpoint")
    return report


def prunings(store: Readable) -> Iterator[Checkpoint]:
    for event in ledger.events(store, run=SYSTEM_RUN, kinds=[PRUNED]):
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(event.body, type=Checkpoint)


def _signed_prunings(store: Readable, trusted: Trust) -> Iterator[Checkpoint]:
    """Anybody who can remove a run can also claim to have pruned it, so only a signed claim counts."""
    return (claim for claim in prunings(store) if claim.purpose == "pruned" and claim.is_genuine(trusted))
