"""How much a delegation tree may store besides its allowed calls, so that no one tree can fill the disk.

Past its quota a tree's events go, as digests, to a run that keeps only its newest. The tree's own run gets a count.
"""

from typing import Any

from kernos.documents import digest, to_json
from kernos.errors import Refused
from kernos.store import counters, ledger
from kernos.store.counters import Counters
from kernos.store.database import Change

DIGESTED = "digested"
REFUSALS, DRY_RUNS, REQUESTS = "stored:refusals", "stored:dry_runs", "stored:requests"
REPORTS, REMITS, RENEWALS = "stored:reports", "stored:remits", "stored:renewals"
"""Counters of a tree's root. Each has a quota of its own, so that refusals cannot use up the room for approvals."""
_MEBIBYTES = {REFUSALS: 16, DRY_RUNS: 16, REQUESTS: 32, REPORTS: 64, REMITS: 256, RENEWALS: 16}
BYTES = {account: size * 2**20 for account, size in _MEBIBYTES.items()}
OVERHEAD = 512
"""About what the rest of an event's row, its indexes and its idempotency key take."""


def append(
    change: Change, seen: Counters, run: str, kind: str, body: Any, reason: str, tree: str, account: str = REFUSALS
) -> bool:
    """`Change.append`, on the tree's account. Returns whether the event is kept whole."""
    encoded = to_json(body)
    size = len(encoded) + OVERHEAD
    change.locks.append(tree)
    if counters.value(seen, tree, account) + size <= BYTES[account]:
        change.append(run, kind, body, reason, tree)
        counters.add(change, [tree], {account: size})
        return True
    count = counters.value(seen, tree, DIGESTED) + 1
    if str(count).rstrip("0") == "1":
        change.append(run, "quota.exceeded", {"rid": tree, "digested": count}, reason, tree)
    detail = "its delegation tree is past its quota, so only a digest is kept"
    ledger.append_capped(
        change,
        ledger.OVERFLOW_RUN,
        kind,
        {"detail": detail, "claimed_run": run, "digest": digest(encoded)},
        reason,
        tree,
    )
    counters.add(change, [tree], {DIGESTED: 1})
    return False


def take(change: Change, seen: Counters, tree: str, account: str, size: int) -> None:
    """For what cannot be kept as a digest, and so is refused past the quota."""
    if counters.value(seen, tree, account) + size > BYTES[account]:
        what = account.removeprefix("stored:")
        raise Refused("request_too_large", f"the delegation tree has used up its quota of stored {what}")
    change.locks.append(tree)
    counters.add(change, [tree], {account: size})
