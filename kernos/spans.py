"""Decisions as OpenTelemetry spans. Nothing of OpenTelemetry is loaded unless `traces` is set, or the program has."""

import sys
from contextlib import suppress
from time import monotonic, time_ns
from typing import TYPE_CHECKING

from kernos import tracing
from kernos.api import Decision, Request
from kernos.deadline import in_thread
from kernos.errors import missing_extra
from kernos.masking import mask_text
from kernos.network import Proxy, session_to

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Tracer

_FAULTS = ("policy_unavailable", "policy_error", "policy_stale", "store_unavailable", "deadline_exceeded")
_LOOK = 0.01
"""Seconds between looks for the program's provider, since each reads the environment."""


class Spans:
    """They go to the collector at `url`, or else to the program's own tracer provider, once it has one."""

    def __init__(self, url: str | None, proxy: Proxy | None) -> None:
        self._provider = _sending_to(url, proxy) if url else None
        self._tracer: Tracer | None = self._provider.get_tracer("kernos") if self._provider else None
        self._next_look = 0.0

    def ended(self, decision: Decision, request: Request | None, began: float) -> Decision:
        """A span is made afterwards, since a decision that starts on an event loop may start again in a thread."""
        if tracer := self._tracer or (began > self._next_look and self._programs_tracer(began)):
            _record(tracer, decision, request, time_ns() - int((monotonic() - began) * 1e9))
        return decision

    def _programs_tracer(self, now: float) -> "Tracer | None":
        # Some SDKs for agents load OpenTelemetry and never set a provider.
        if "opentelemetry.sdk.trace" in sys.modules:
            trace = sys.modules["opentelemetry.trace"]
            if not isinstance(provider := trace.get_tracer_provider(), trace.ProxyTracerProvider):
                self._tracer = provider.get_tracer("kernos")
            self._next_look = now + _LOOK
        return self._tracer

    def close(self) -> None:
        """The last spans get a second, since a short-lived command must not wait for a collector that is down."""
        if self._provider:
            with suppress(TimeoutError):
                in_thread("kernos-spans", self._provider.shutdown).result(1)


def _record(tracer: "Tracer", decision: Decision, request: Request | None, start: int) -> None:
    """No argument and no detail is among the attributes, since a collector has more readers than the ledger."""
    from opentelemetry.trace import StatusCode
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    stated = tracing.readable(request and request.traceparent) or tracing.traceparent()
    attributes = {
        "kernos.verdict": decision.verdict,
        "kernos.reason": decision.reason,
        "kernos.decision_id": decision.decision_id,
        "kernos.approval_id": decision.approval_id,
        "kernos.policy_revision": decision.policy_revision,
        "kernos.gateway": tracing.gateway(),
        "kernos.tool": request and mask_text(request.tool),
        "kernos.run_id": request and request.run_id and mask_text(request.run_id),
    }
    span = tracer.start_span(
        "kernos.decide",
        TraceContextTextMapPropagator().extract({"traceparent": stated}),
        attributes={name: value for name, value in attributes.items() if value},
        start_time=start,
    )
    if decision.reason in _FAULTS:
        span.set_status(StatusCode.ERROR, decision.reason)
    span.end()


def _sending_to(url: str, proxy: Proxy | None) -> "TracerProvider":
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise missing_extra("traces", "otel") from None
    resource = Resource.create({"service.name": "kernos"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, session=session_to(url, proxy))))
    return provider
