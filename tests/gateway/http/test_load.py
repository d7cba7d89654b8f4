"""Callers who send too much, report too much, or leave."""

import json
import socket
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest

from kernos.gateway.http.wire import MAX_HELD
from kernos.request import MAX_REQUEST
from tests.support.engines import eventually
from tests.support.service import READ, Served, refusal
from tests.support.site import CLAIMS


@pytest.fixture(scope="module")
def service(new_site):
    with Served(new_site()) as service:
        yield service


def sending(service, body, length, path=b"/v1/decide"):
    connection = socket.create_connection(("127.0.0.1", service.port))
    connection.sendall(b"POST %b HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%b" % (path, length, body))
    return connection


def test_large_bodies_are_turned_away_while_too_many_are_held_and_small_ones_are_not(service):
    large = {"remit_token": service.site.token(), **READ, "args": {**READ["args"], "text": "x" * 2**20}}
    with ExitStack() as uploads:
        for _ in range(MAX_HELD // MAX_REQUEST):
            uploads.enter_context(sending(service, b" " * (MAX_REQUEST - 1), MAX_REQUEST))
        time.sleep(1)  # A request that overtook the uploads' last bytes would get one of them turned away.
        assert refusal(service.post("/v1/decide", large)) == (503, "gateway_busy")
        assert service.decide(service.site.token())["verdict"] == "allow"
    eventually(lambda: service.post("/v1/decide", large).json().get("verdict") == "allow")


def evaluation(token, args, **context):
    resource = {"type": "tool", "id": READ["tool"], "properties": args}
    return {
        "subject": {"type": "agent", "id": token},
        "action": {"name": "call"},
        "resource": resource,
        "context": context,
    }


def test_a_large_body_needs_a_genuine_credential_on_every_route(service):
    args = {**READ["args"], "text": "x" * 100_000}
    for path, body, reason in [
        ("/v1/capabilities/consume", {"capability": "kcap1.x.y", "tool": "a.b", "args": args}, "capability_invalid"),
        ("/v1/receipts", {"capability": "", "result": args}, "capability_invalid"),
        ("/v1/remits/derive", {"remit_token": "junk", "requested_by": args}, "token_malformed"),
        ("/access/v1/evaluations", {"evaluations": [evaluation("junk", args)]}, "token_malformed"),
    ]:
        assert reason in (response := service.post(path, body)).text
        assert response.status_code == 403
    batch = {"evaluations": [evaluation(token, args) for token in ("junk", service.site.token())]}
    assert [each["decision"] for each in service.post("/access/v1/evaluations", batch).json()["evaluations"]] == [
        False,
        True,
    ]


@pytest.mark.parametrize("path", ["/v1/decide", "/access/v1/evaluation"])
def test_a_caller_who_has_left_is_not_charged(service, path):
    token = service.site.token()
    request = {"remit_token": token, **READ, "run_id": path}
    body = json.dumps(request if path == "/v1/decide" else evaluation(token, READ["args"], run_id=path)).encode()
    with service.site.kernel() as kernel, closing(sqlite3.connect(service.site.folder / "state.db")) as lock:
        lock.execute("BEGIN IMMEDIATE")
        with sending(service, body, len(body), path.encode()):
            time.sleep(0.3)
        time.sleep(0.1)
        lock.rollback()
        eventually(lambda: list(kernel.events(run=path, kinds=["capability.voided"])))
        assert kernel.usage(token).calls == 0


def test_a_childs_report_cannot_stop_its_tree(service):
    with service.site.kernel() as kernel:
        root = kernel.issue(**CLAIMS, spend={"usd": 5})
        report = {"remit_token": (child := kernel.derive(root, spend={"usd": 0.01})), "usd": 1000}
        assert service.post("/v1/usage", report).json()["usd"] == 1000
        kernel.revoke(child)
        assert refusal(service.post("/v1/usage", report)) == (403, "remit_revoked")
        assert (float(kernel.usage(root).usd), service.decide(root)["verdict"]) == (0.01, "allow")
