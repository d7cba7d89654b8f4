"""Endpoints for load balancers and monitoring."""

import msgspec
from anyio import to_thread
from starlette.responses import Response

from kernos.gateway.http.endpoint import Endpoints, Incoming
from kernos.gateway.http.wire import PRIVATE, json_response

endpoints = Endpoints()


class Readiness(msgspec.Struct):
    """Each check is `ok` or a reason."""

    ready: bool
    checks: dict[str, str]
    policy_revision: str | None


@endpoints.add("GET", "/v1/health", replies={200: Readiness, 503: Readiness})
async def health(call: Incoming) -> Response:
    """Whether the engine, bundle, store and keys are ready."""
    found = await call.service.health.findings()
    return json_response(
        Readiness(found.ready, found.checks, found.policy.get("revision")), 200 if found.ready else 503
    )


@endpoints.add("GET", "/v1/metrics", replies={200: bytes})
async def metrics(call: Incoming) -> Response:
    """Prometheus metrics, summed over the workers."""
    text = await to_thread.run_sync(call.service.metrics.exposition, await call.service.health.findings())
    return Response(text, headers=PRIVATE, media_type="text/plain; version=0.0.4")
