"""What shadow mode has recorded."""

from typing import NamedTuple

import msgspec

from kernos.authoring.flips import Differences, Flip, Gap
from kernos.decision.shadow import COUNTED, DIFFERED, FAILED, Difference
from kernos.store import ledger
from kernos.store.database import Database


class Candidate(NamedTuple):
    revision: str | None
    fault: str | None
    """Why it did not load, if that is the last that was heard of it."""


def latest_candidate(database: Database) -> Candidate:
    fault = None
    for event in ledger.events(database, kinds=(COUNTED, DIFFERED, FAILED), newest_first=True):
        body = event.details()
        if event.kind == FAILED:
            fault = fault or body["detail"]
        elif body["policy_revision"]:
            return Candidate(body["policy_revision"], fault)
    return Candidate(None, fault)


def gather(database: Database, differences: Differences, revision: str | None, since: float | None) -> None:
    """Add what was recorded of one candidate, or of all."""
    counted_differences = skipped = 0
    for event in ledger.events(database, kinds=(COUNTED, DIFFERED), since=since):
        body = event.details()
        if revision not in (None, body["policy_revision"]):
            continue
        if event.kind == COUNTED:
            differences.compared += body["compared"]
            counted_differences += body["differed"]
            skipped += body["skipped"]
        else:
            seen = msgspec.convert(body, Difference)
            differences.add(
                Flip(seen.decision_id, seen.direction, seen.tool, seen.enforced, seen.candidate, seen.detail)
            )
    # A difference is recorded at once, and counts a little later.
    differences.compared += max(0, sum(differences.totals.values()) - counted_differences)
    if skipped:
        differences.skipped["shadow"] = Gap("the candidate was down or behind, or the arguments too large", skipped)
