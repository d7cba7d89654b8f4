"""Finding events that were edited or removed."""

from collections.abc import Iterator
from contextlib import suppress
from time import time

import msgspec

from kernos.documents import digest
from kernos.errors import KernosError
from kernos.remit.keys import PrivateKey
from kernos.remit.token import Trust
from kernos.store import ledger
from kernos.store.checkpoint import Checkpoint
from kernos.store.database import Database, link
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
    report = Report()
    for name in [run] if run else ledger.runs(database):
        _verify_chain(database, name, report)
    for name in _edited_claims(database) if run is None else ():
        report.add(f"the claims of remit {name} were edited")
    return report


def _verify_chain(database: Database, run: str, report: Report) -> None:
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


def _edited_claims(database: Database) -> Iterator[str]:
    last = ""
    while page := database.read(
        "SELECT digest, rid, claims FROM remits WHERE digest > ? ORDER BY 1 LIMIT 500", (last,)
    ):
        yield from (rid for stated, rid, claims in page if digest(claims.encode())[:32] != stated)
        last = page[-1][0]


def take_checkpoint(database: Database, key: PrivateKey) -> Checkpoint:
    """Of a ledger that verifies; a signature must not vouch for damage."""
    at = time()
    heads = (ledger.head(database.read, run) for run in ledger.runs(database) if run not in CAPPED_RUNS)
    checkpoint = Checkpoint("checkpoint", at, {head.run: (head.seq, head.hash) for head in heads if head})
    if faults := verify(database).faults:
        raise KernosError(f"the ledger does not verify, so it is not signed: {faults[0]}")
    return checkpoint.signed(key)


def verify_against(database: Database, checkpoint: Checkpoint, trusted: Trust, run: str | None = None) -> Report:
    if checkpoint.purpose != "checkpoint" or not checkpoint.is_genuine(trusted):
        raise KernosError("the checkpoint was not signed by a trusted key, or was changed since")
    report, pruned = verify(database, run), _pruned_since(database, checkpoint.at, trusted)
    for name, (seq, hash) in checkpoint.heads.items():
        if run in (None, name) and pruned.get(name, 0) < seq:
            found = database.read("SELECT hash FROM events WHERE run = ? AND seq = ?", (name, seq))
            if not found:
                report.add(f"run {name}: it had {seq} events at the checkpoint, and its tail has been cut")
            elif found[0][0] != hash:
                report.add(f"run {name}: it was rewritten since the checkpoint")
    return report


def _pruned_since(database: Database, since: float, trusted: Trust) -> dict[str, int]:
    """Anybody who can remove a run can also claim to have pruned it, so only a signed claim counts."""
    pruned: dict[str, int] = {}
    for event in ledger.events(database, run=SYSTEM_RUN, kinds=["store.pruned"]):
        with suppress(msgspec.DecodeError):
            claim = msgspec.json.decode(event.body, type=Checkpoint)
            if claim.purpose == "pruned" and claim.at >= since and claim.is_genuine(trusted):
                pruned |= {run: max(seq, pruned.get(run, 0)) for run, (seq, _) in claim.heads.items()}
    return pruned
