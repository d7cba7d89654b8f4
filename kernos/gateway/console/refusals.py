"""An operator's page of refusals: by reason, over time, and by run."""

from collections.abc import Sequence
from datetime import UTC, datetime

from markupsafe import Markup
from starlette.responses import Response

from kernos.gateway.console.visits import Visit
from kernos.operations import Period

WINDOWS = {"1h": (300, 12), "24h": (3600, 24), "7d": (86400, 7)}
"""The seconds of a bar, and how many bars."""
LENGTHS = (10, 100, 500)


def refusals(visit: Visit) -> Response:
    store, query = visit.store, visit.request.query_params
    window, reason = query["window"] if query.get("window") in WINDOWS else "24h", query.get("reason") or None
    is_current = store.catch_up()
    period = Period.until(visit.service.kernel.clock(), *WINDOWS[window])
    by_reason, by_slot = store.refusals(period, reason)
    slot = asked if (asked := visit.number("slot", 0)) in period.ends else None
    chosen = Period(period.span, [slot]) if slot else period
    if slot:
        by_reason, _ = store.refusals(chosen, reason)
    length = asked if (asked := visit.number("runs", 0)) in LENGTHS else LENGTHS[0]
    runs = store.most_refused(chosen, reason, length) if reason and reason in by_reason else {}
    starts = [datetime.fromtimestamp(end - period.span, UTC) for end in period.ends]
    labels = [f"{start:%d %b}" if window == "7d" else f"{start:%H:%M}" for start in starts]
    return visit.show(
        "refusals",
        is_current=is_current,
        windows=WINDOWS,
        window=window,
        reason=reason,
        slot=slot,
        by_reason=by_reason,
        labels=dict(zip(period.ends, labels, strict=True)),
        by_slot=dict(zip(period.ends, by_slot, strict=True)),
        runs=[(run, sum(counts), _outline(counts)) for run, counts in runs.items()],
        longer=next((more for more in LENGTHS if more > length), None),
    )


def _outline(counts: Sequence[int]) -> Markup:
    """An SVG path of bars, each 10 wide, of which the tallest is 20 high."""
    most = max(counts)
    return Markup("".join(f"M{10 * at} 20h8v-{max(2, 20 * n // most)}h-8z" for at, n in enumerate(counts) if n))
