"""The whole ledger, for a program that follows it."""

from itertools import islice, starmap
from time import monotonic, sleep
from typing import Annotated, Any

import msgspec

from kernos.gateway.http.endpoint import Endpoints, Incoming, Strict
from kernos.operations import POLL

endpoints = Endpoints()


class ExportFilter(Strict):
    after: str | None = None
    run: str | None = None
    kind: str | None = None
    reason: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=500)] = 100
    wait: Annotated[float, msgspec.Meta(ge=0, le=20)] = 0
    """Less than `drain`, so that a follower does not keep a worker from ending in good order."""


class Exported(msgspec.Struct):
    events: list[dict[str, Any]]
    next: str


@endpoints.add("GET", "/v1/events", "operator", threads=32)
def export(call: Incoming, query: ExportFilter) -> Exported:
    """Every event once. Pass `next` as `after`. If there is none yet, the answer waits up to `wait` seconds for one."""
    store = call.service.kernel.operations
    found = store.export(query.after, run=query.run, reason=query.reason, kinds=[query.kind] if query.kind else [])
    while True:
        page = list(starmap(store.history().exported, islice(found.take(), query.limit)))
        if page or (left := call.arrived + query.wait - monotonic()) <= 0:
            return Exported(page, page[-1]["cursor"] if page else str(found.cursor))
        sleep(min(POLL, left))
