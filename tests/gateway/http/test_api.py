import json
import socket
import uuid
from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kernos.remit.keys import public_keys
from kernos.request import MAX_REQUEST
from tests.support.service import READ, refusal

BOOKS = {"tool": "ledger.books", "args": {"query": "select total from invoices"}}


def test_every_verdict_is_a_200(service):
    token = service.site.token(policy_set=["gated"])
    assert service.decide(token)["capability"].startswith("kcap1.")
    assert service.decide(token, args={"url": "https://other.example/"})["reason"] == "scope_not_granted"
    assert service.decide(**service.hold(token)[0])["verdict"] == "approval_required"
    assert service.decide(token[:-30] + token[-29:])["verdict"] == "deny"


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b"\xff", b'{"tool": "a", "tool": "b"}', b'{"remit_token": NaN}'])
def test_an_unreadable_request_is_a_recorded_deny(service, body):
    response = service.post("/v1/decide", data=body)
    assert refusal(response) == (200, "request_invalid")
    assert response.json()["decision_id"].startswith("ev_")


def test_a_body_past_the_limit_is_refused_before_it_has_all_arrived(service):
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        connection.sendall(b"POST /v1/decide HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n")
        connection.sendall(b" " * (MAX_REQUEST + 1))
        reply = b""
        while not reply.endswith(b"}"):
            reply += connection.recv(4096) or pytest.fail("the connection closed")
    assert reply.startswith(b"HTTP/1.1 200") and b"request_too_large" in reply


def test_the_limit_holds_for_chunked_bodies_and_for_other_endpoints(service):
    assert refusal(service.post("/v1/decide", data=iter([b" " * 2**20] * 12))) == (200, "request_too_large")
    assert refusal(service.post("/v1/usage", data=b" " * (MAX_REQUEST + 1))) == (413, "request_too_large")
    assert service.decide(service.site.token(), args={**READ["args"], "note": "x " * 4_000_000})["verdict"] == "allow"


def test_endless_headers_end_the_connection(service):
    with (
        socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(b"GET /v1/keys HTTP/1.1\r\nHost: localhost\r\nX-Long: ")
        for _ in range(1000):
            connection.sendall(b"a" * 65536)


def test_a_capability_is_consumed_once_and_leaves_a_receipt(service, operator):
    decision = service.decide(service.site.token())
    use = {"capability": decision["capability"], **READ}
    changed = use | {"args": {"url": "https://api.example/other"}}
    assert refusal(service.post("/v1/capabilities/consume", changed)) == (403, "capability_mismatch")
    assert service.post("/v1/capabilities/consume", use).json()["targets"] == [READ["args"]["url"]]
    assert refusal(service.post("/v1/capabilities/consume", use)) == (403, "capability_used")

    written = service.post("/v1/receipts", {"capability": decision["capability"], "error": "it timed out"})
    assert (written.status_code, written.json()["status"]) == (201, "failed")
    assert service.get(f"/v1/receipts/{decision['decision_id']}", operator).json() == written.json()
    assert refusal(service.get("/v1/receipts/ev_1_000000000000", operator)) == (404, "not_found")


def test_a_tool_is_carried_out_only_when_allowed(service):
    token = service.site.token()
    done = service.post("/v1/tools/call", {"remit_token": token, **BOOKS})
    assert (done.status_code, done.json()["receipt"]["status"]) == (200, "succeeded")
    assert "42" in json.dumps(done.json()["result"]) and "kcap1" not in done.text

    refused = service.post("/v1/tools/call", {"remit_token": service.site.token(scopes=[]), **BOOKS})
    assert (*refusal(refused), refused.json()["result"]) == (403, "scope_not_granted", None)
    assert refusal(service.post("/v1/tools/call", {"remit_token": "x", **BOOKS})) == (403, "token_malformed")

    broken = {"remit_token": token, **BOOKS, "args": {"query": "select absent from invoices"}}
    failed = service.post("/v1/tools/call", broken)
    assert failed.status_code == 422 and "absent" in failed.json()["error"]


def test_a_remit_is_issued_narrowed_charged_and_revoked(service, operator):
    run = f"jobs/{uuid.uuid4()}"
    claims = {"tools": ["http.*"], "scopes": ["http:host:api.example"], "run": run, "ttl": "5m", "spend": {"usd": 2}}
    root = service.post("/v1/remits", claims, operator).json()
    derived = service.post("/v1/remits/derive", {"remit_token": root["remit_token"], "tools": ["http.get"]})
    child = derived.json()["remit_token"]
    assert (derived.status_code, derived.json()["claims"]["parent"]) == (201, root["rid"])
    wider = service.post("/v1/remits/derive", {"remit_token": child, "tools": ["fs.read"]})
    assert (*refusal(wider), wider.json()["field"]) == (403, "remit_widens", "tools")

    assert service.decide(child, run_id=run)["verdict"] == "allow"
    assert service.post("/v1/usage", {"remit_token": child, "usd": 0.1, "tokens": 7}).json()["usd"] == 0.1
    assert service.get("/v1/usage", child).json()["tokens"] == 7
    assert service.get(f"/v1/remits/{root['rid']}/usage", operator).json()["calls"] == 1
    assert refusal(service.get("/v1/usage", root["rid"])) == (403, "token_malformed")

    assert service.post("/v1/remits/revoke", {"rid": root["rid"]}, operator).json()["known"] is True
    assert service.decide(child, run_id=run)["reason"] == "remit_revoked"

    first = service.get(f"/v1/runs/{run}/events?limit=4", operator).json()
    rest = service.get(f"/v1/runs/{run}/events?after={first['next']}", operator).json()
    assert [event["seq"] for event in first["events"] + rest["events"]] == [1, 2, 3, 4, 5, 6, 7]
    assert rest["next"] is None
    assert first["events"][0]["body"]["via"] == "u-olga by token"


@pytest.mark.parametrize("claims", [{"via": "me"}, {"self": 1}, {"ancestors": []}, {"tools": "all"}, {"ttl": "soon"}])
def test_claims_that_cannot_be_set_are_named(service, operator, claims):
    response = service.post("/v1/remits", claims, operator)
    assert refusal(response) == (400, "request_invalid")
    assert next(iter(claims)) in response.text or "duration" in response.text


def test_the_keys_document_is_a_public_key_file(service):
    assert public_keys(service.get("/v1/keys").json(), "") == [service.site.key.public]


def test_an_approval_goes_from_held_to_used(service, finance):
    request, id = service.hold(memo="rent")
    listed = service.get("/v1/approvals", finance).json()["approvals"]
    assert [(a["args"], a["may_answer"]) for a in listed if a["id"] == id] == [(request["args"], True)]
    reply = service.post(f"/v1/approvals/{id}/approve", {"reason": "checked"}, finance).json()["replies"][0]
    assert (reply["actor"], reply["roles"], reply["via"]) == ("u-fay", ["finance_admin"], "token")
    assert refusal(service.post(f"/v1/approvals/{id}/reject", {"reason": "no"}, finance)) == (409, "already_decided")
    assert service.decide(**request)["reason"] == "approved"
    assert service.get(f"/v1/approvals/{id}", finance).json()["state"] == "used"


def test_a_rejection_denies_the_call(service, finance):
    request, id = service.hold()
    assert service.post(f"/v1/approvals/{id}/reject", {"reason": "no"}, finance).json()["state"] == "rejected"
    assert service.decide(**request)["reason"] == "approval_rejected"


def test_approvals_are_listed_in_pages_without_long_arguments(service, finance):
    rid = f"rem_{uuid.uuid4().hex}"
    token = service.site.token(rid=rid, policy_set=["gated"])
    ids = [service.hold(token, memo=memo)[1] for memo in ("a", "b", "c " * 10_000)]
    first = service.get(f"/v1/approvals?run={rid}&limit=2", finance).json()
    rest = service.get(f"/v1/approvals?run={rid}&after={first['next']}", finance).json()
    assert [approval["id"] for approval in first["approvals"] + rest["approvals"]] == ids
    assert (rest["approvals"][0]["args"], rest["next"]) == (None, None)
    assert service.get(f"/v1/approvals/{ids[2]}", finance).json()["args"]["memo"] == "c " * 10_000


def test_health_and_metrics_say_nothing_of_requests(service):
    service.hold(memo="private-memo")
    service.decide(service.site.token(), tool="private.tool")
    health, metrics = service.get("/v1/health"), service.get("/v1/metrics").text
    assert (health.status_code, health.json()["checks"]["store"]) == (200, "ok")
    assert "private" not in health.text + metrics
    names = {family.name for family in text_string_to_metric_families(metrics)}
    assert names >= {
        f"kernos_{n}" for n in ("decisions", "decision_seconds", "approvals_pending", "bundle_age_seconds")
    }
    assert 'kernos_refusals_total{reason="tool_not_in_remit"}' in metrics


def test_unknown_paths_and_methods_are_refused_in_json(service):
    assert refusal(service.get("/v1/nothing")) == (404, "not_found")
    wrong = service.get("/v1/decide")
    assert (*refusal(wrong), wrong.headers["allow"]) == (405, "method_not_allowed", "POST")


@pytest.mark.parametrize("length", [0, 1_000_000])
def test_an_offer_of_http2_is_declined_and_the_body_still_read(service, length):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}
    body = json.dumps({"remit_token": service.site.token(), **READ}) + " " * length
    with closing(HTTPConnection("127.0.0.1", service.port, timeout=60)) as connection:
        for _ in range(2):
            connection.request("POST", "/v1/decide", body, offer)
            assert json.load(connection.getresponse())["verdict"] == "allow"
