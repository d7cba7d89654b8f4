"""Endpoints for load balancers and monitoring."""

import msgspec
from anyio import to_thread
from starlette.responses import Response

from kernos.gateway.http.endpoint import Endpoints, Incoming
from kernos.gateway.http.wire import PRIVATE, json_response
from kernos.reloading import State

endpoints = Endpoints()


class Readiness(msgspec.Struct):
    """Each check is `ok` or a reason."""

    ready: bool
    checks: dict[str, str]
    policy_revision: str | None
    config: State
    """Whether the files are in force as they are. The last good configuration serves either way."""


@endpoints.add("GET", "/v1/health", replies={200: Readiness, 503: Readiness})
async def health(call: Incoming) -> Response:
    """Whether the engine, bundle, store and keys are ready."""
    found = await call.service.health.findings()
    readiness = Readiness(found.ready, found.checks, found.policy.get("revision"), call.service.kernel.reloader.state)
    return json_response(readiness, 200 if found.ready else 503)


@endpoints.add("GET", "/v1/metrics", replies={200: bytes})
async def metrics(call: Incoming) -> Response:
    """Prometheus metrics, summed over the workers."""
    service = call.service
    text = await to_thread.run_sync(
        service.metrics.exposition, await service.health.findings(), service.kernel.reloader
    )
    return Response(text, headers=PRIVATE, media_type="text/plain; version=0.0.4")
