"""Who may call."""

import json
import re
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest

from kernos.config.service import ServiceSettings
from kernos.errors import Refused
from kernos.gateway.http.app import ENDPOINTS
from kernos.gateway.http.origins import Origins
from kernos.gateway.http.people import People
from kernos.store import ledger
from tests.support.service import READ, refusal

FOR_OPERATORS = [
    ("POST", "/v1/remits"),
    ("POST", "/v1/remits/revoke"),
    ("GET", "/v1/remits/{rid:path}/usage"),
    ("GET", "/v1/receipts/{decision_id}"),
    ("GET", "/v1/runs/{run:path}/events"),
]
FOR_PEOPLE = [(e.method, e.path) for e in ENDPOINTS if e.path.startswith("/v1/approvals")]


@pytest.mark.parametrize(("method", "path"), FOR_OPERATORS + FOR_PEOPLE)
def test_loopback_and_a_remit_are_no_credential(service, method, path):
    bare = service.request(method, path, json={})
    assert (*refusal(bare), bare.headers["www-authenticate"][:6]) == (401, "credential_missing", "Bearer")
    for token in (service.site.token(), "kusr1." + "A" * 43, "eyJhbGciOiJub25lIn0.e30."):
        response = service.request(method, path, token, json={})
        assert refusal(response) == (401, "credential_invalid")
        assert token not in response.text


@pytest.mark.parametrize(("method", "path"), FOR_OPERATORS)
def test_an_approver_is_no_operator(service, finance, method, path):
    assert refusal(service.request(method, path, finance, json={})) == (403, "operator_required")


def test_people_see_and_answer_only_what_rego_lets_them(service, operator):
    request, id = service.hold()
    outsider, requester = service.user(None, "intern"), service.user("u-ana", "finance_admin")
    for token in (outsider, requester):
        assert id not in service.get("/v1/approvals?state=all", token).text
        assert refusal(service.get(f"/v1/approvals/{id}", token)) == (403, "not_the_approver")
    assert service.get(f"/v1/approvals/{id}", operator).json()["may_answer"] is False
    for token in (outsider, requester, operator):
        assert refusal(service.post(f"/v1/approvals/{id}/approve", {"reason": "x"}, token)) == (403, "not_the_approver")
    posing = {"reason": "x", "actor": {"id": "u-fay", "role": "finance_admin"}}
    assert refusal(service.post(f"/v1/approvals/{id}/approve", posing, outsider)) == (400, "request_invalid")
    assert service.decide(**request)["verdict"] == "approval_required"


def test_a_token_is_shown_once_stored_hashed_and_ends_with_its_user(service):
    run = service.site.run
    token = run("users", "add", "u-zoë", "--role", "auditor", "--operator").stdout.strip()
    assert service.get("/v1/runs/kernos:system/events", token).status_code == 200
    with service.store() as database:
        kept = str([database.read(f"SELECT * FROM {table}") for table in ("users", "events")])
    listing = run("users", "list", "--json").stdout
    assert token[6:] not in kept + listing
    expected = {"id": "u-zoë", "roles": ["auditor"], "operator": True, "expires_at": None}
    assert expected in map(json.loads, listing.splitlines())
    assert "user_exists" in run("users", "add", "u-zoë").stderr

    assert run("users", "remove", "u-zoë").returncode == 0
    assert refusal(service.get("/v1/approvals", token)) == (401, "credential_invalid")
    assert run("users", "remove", "u-zoë").returncode == 1


def test_a_token_with_a_ttl_expires(service):
    added = json.loads(service.site.run("users", "add", "u-brief", "--ttl", "1h", "--json").stdout)
    assert service.get("/v1/approvals", added["token"]).status_code == 200
    with service.site.kernel(lambda: time.time() + 3601) as kernel, pytest.raises(Refused, match="credential_invalid"):
        People(kernel).identify(added["token"])


def test_strangers_write_only_to_the_capped_run(service):
    forged = service.site.token(run="victim").replace("krt1.e", "krt1.f")
    with service.store() as database:
        before = database.read("SELECT coalesce(max(id), 0) FROM events")[0][0]
        service.decide(forged, run_id="victim")
        service.get("/v1/approvals", "kusr1.wrong")
        service.post("/console/sign-in", data={"token": "kusr1.wrong"})
        service.post("/v1/capabilities/consume", {"capability": "kcap1.ev_1_000000000000.x", **READ})
        service.post("/v1/receipts", {"capability": "none"})
        service.post("/v1/remits/derive", {"remit_token": forged})
        service.post("/v1/usage", {"remit_token": forged, "tokens": 5})
        written = list(ledger.events(database, after=before))
    assert {event.run for event in written} == {ledger.UNVERIFIED_RUN}
    assert [event.kind for event in written].count("credential.refused") == 2
    assert "wrong" not in str(written) and forged not in str(written)


@pytest.mark.parametrize("path", ["/v1/decide", "/v1/remits/derive", "/console/sign-in"])
def test_other_sites_pages_cannot_reach_the_service(service, path):
    def refused(**headers):
        """The console gives its reason as a page's heading."""
        response = service.post(path, {}, headers=headers)
        heading = re.search("<h1>(.*)</h1>", response.text)
        return (response.status_code, heading[1].lower().replace(" ", "_")) if "console" in path else refusal(response)

    assert refused(host=f"rebound.example:{service.port}") == (421, "host_unknown")
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        assert refused(origin=origin) == (403, "cross_site")


@pytest.mark.parametrize(
    ("settings", "local", "host", "accepted"),
    [
        ({}, True, "LOCALHOST:8180", True),
        ({}, True, "[::1]:8180", True),
        ({}, True, "localhost.other.example", False),
        ({}, True, "127.0.0.1.other.example", False),
        ({"url": "https://Kernos.example:443/"}, True, "kernos.example", True),
        ({"url": "https://kernos.example"}, False, "kernos.default.svc", True),
        ({"hosts": ["kernos.example"]}, False, "kernos.example.:443", True),
        ({"hosts": ["kernos.example"]}, False, "other.example", False),
        ({}, False, "kernos.example/path", False),
    ],
)
def test_host_names_are_those_that_were_configured(settings, local, host, accepted):
    origins = Origins(ServiceSettings(**settings), local)
    assert (origins.refusal({"headers": [(b"host", host.encode())]}) is None) == accepted


def test_of_two_authorization_headers_neither_counts(service, operator):
    with closing(HTTPConnection("127.0.0.1", service.port, timeout=60)) as connection:
        connection.putrequest("GET", "/v1/approvals")
        for token in (operator, "another"):
            connection.putheader("Authorization", f"Bearer {token}")
        connection.endheaders()
        assert connection.getresponse().status == 401
