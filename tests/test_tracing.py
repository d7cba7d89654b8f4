"""Where events come from, and decisions as spans."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import kernos
from kernos import tracing
from tests.support.mcp_client import through_proxy
from tests.support.service import READ, Served

TRACE, SPAN = "0123456789abcdef" * 2, "fedcba9876543210"
PARENT = f"00-{TRACE}-{SPAN}-01"
NOW = ("clock.now", {})


@pytest.mark.parametrize(
    ("stated", "read"),
    [
        (f" {PARENT}\t", PARENT),
        (f"01{PARENT[2:]}-more", PARENT),
        *((faulty, "") for faulty in (f"{PARENT}-more", f"ff{PARENT[2:]}", PARENT.upper(), f'{PARENT}","x":"', 5)),
        *((PARENT.replace(id, "0" * len(id)), "") for id in (TRACE, SPAN)),
        (PARENT + "\n", ""),
    ],
)
def test_a_traceparent_is_read_as_the_standard_says(stated, read):
    assert tracing.readable(stated) == read


def test_events_name_their_gateway_and_carry_the_traceparent_of_a_block_or_a_request(new_site):
    site = new_site()
    with site.kernel() as kernel:
        with kernos.traced(PARENT):
            kernel.carry_out(kernel.decide(site.token(), *NOW).capability, *NOW, lambda _: 1)
        for token, parent in ((site.token(), PARENT), ("junk", PARENT), (site.token(), "junk"), (site.token(), None)):
            kernel.decide_request({"remit_token": token, **READ, "traceparent": parent})
        events = [event.document() for event in kernel.events() if event.run != "kernos:system"]
    assert [event["traceparent"] for event in events] == [PARENT] * 5 + [None] * 2
    assert {event["gateway"] for event in events} == {f"{socket.gethostname()}:{os.getpid()}"}


def test_an_mcp_call_carries_the_traceparent_of_its_meta(new_site):
    site = new_site(tools={"web.get": {"run": "http.get"}})
    with through_proxy(site, site.token(tools=["web.*"], scopes=[]), []) as client:
        client.start("web_get", {"url": "http://127.0.0.1:9/"}, meta={"traceparent": PARENT}).result()
    assert json.loads(site.run("events", "--json", "--last", "1").stdout)["traceparent"] == PARENT


@pytest.fixture
def collector():
    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.received += sent.resource_spans
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_a_service_sends_each_decision_as_one_span_below_its_callers(new_site, collector, monkeypatch):
    monkeypatch.setenv("KERNOS_GATEWAY", 'eu "1"')
    site, headers = new_site(traces=f"http://127.0.0.1:{collector.server_port}/v1/traces"), {"traceparent": PARENT}
    with Served(site) as service:
        decision = service.post("/v1/decide", {"remit_token": site.token(), **READ}, headers=headers).json()
        with kernos.connect(service.url) as remote, kernos.traced(PARENT):
            remote.consume(decision["capability"], **READ)
        events = service.get("/v1/events", service.user(operator=True)).json()["events"]
    origins = [(event["gateway"], event["traceparent"]) for event in events if event["tree"]]
    assert origins == [('eu "1"', PARENT)] * 2

    (sent,) = collector.received
    (span,) = sent.scope_spans[0].spans
    attributes = {each.key: each.value.string_value for each in (*sent.resource.attributes, *span.attributes)}
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("kernos.decide", TRACE, SPAN)
    expected = {"service.name": "kernos", "kernos.verdict": "allow", "kernos.decision_id": decision["decision_id"]}
    assert expected.items() <= attributes.items() and span.start_time_unix_nano < span.end_time_unix_nano
    assert not any(secret in str(sent) for secret in ("krt1.", "kcap1.", READ["args"]["url"]))


PROGRAM = """
import sys, kernos
with kernos.Kernel.from_config() as kernel:
    kernel.decide("junk", "clock.now", {})
    assert not any(name.startswith("opentelemetry") for name in sys.modules)

    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    with trace.get_tracer("agent").start_as_current_span("step"):
        kernel.decide("junk", "clock.now", {})
    decision, step = exporter.get_finished_spans()
    assert (decision.parent.span_id, decision.attributes["kernos.reason"]) == (step.context.span_id, "token_malformed")
    assert f"{step.context.span_id:016x}" in list(kernel.events())[-1].document()["traceparent"]
"""


def test_a_program_with_its_own_provider_gets_the_spans_and_no_other_loads_opentelemetry(new_site):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=new_site().folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_traces_without_the_extra_says_how_to_get_it(new_site, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    with pytest.raises(kernos.ConfigError, match='extra "otel"'):
        new_site(traces="http://127.0.0.1:9/v1/traces").kernel()
