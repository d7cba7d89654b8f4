"""The processes: starting, stopping, workers, TLS and replicas."""

import datetime
import ipaddress
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPSConnection

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from kernos.config import load
from kernos.remit.keys import PrivateKey
from tests.support.engines import (
    eventually,
    free_port,
    gate_bundle,
    running,
    signing_key,
    stock_opa,
)
from tests.support.postgres import Postgres
from tests.support.service import GATED, READ, Served, descendants, refusal

pytestmark = pytest.mark.slow


def workers(service):
    return [pid for pid, args in descendants(service.process.pid).items() if "spawn_main" in args]


def sidecars(service):
    return [pid for pid, args in descendants(service.process.pid).items() if "run --server" in args]


def allows_counted(service):
    return float(re.search(r'kernos_decisions_total\{verdict="allow"\} (\S+)', service.get("/v1/metrics").text)[1])


@contextmanager
def load_on(service):
    """Four callers who never pause. Gives the list that their decisions are added to."""
    decisions, done, token = [], threading.Event(), service.site.token()

    def call():
        while not done.is_set():
            decisions.append(service.decide(token))

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call) for _ in range(4)]
        try:
            yield decisions
        finally:
            done.set()
        for caller in callers:
            caller.result()


def next_reasons(decisions):
    """Of twenty calls that were all made after now."""
    first = len(decisions) + 8
    eventually(lambda: len(decisions) >= first + 20)
    return {(decision["verdict"], decision["reason"]) for decision in decisions[first : first + 20]}


ALLOWED = {("allow", "within_remit")}


def test_sigterm_lets_a_request_finish_and_leaves_no_process(new_site):
    with Served(new_site()) as service, socket.create_connection(("127.0.0.1", service.port), timeout=60) as caller:
        body, children = json.dumps({"remit_token": service.site.token(), **READ}), descendants(service.process.pid)
        caller.sendall(
            f"POST /v1/decide HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        )
        assert b"100 Continue" in caller.recv(100)
        service.process.terminate()

        def closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", service.port)) != 0

        eventually(closed)
        caller.sendall(body.encode())
        assert b'"verdict":"allow"' in caller.makefile("rb").read()
        assert (service.process.wait(60), service.log) == (0, "")
        assert children and not any(map(running, children))


def test_a_decision_for_an_audit_only_caller_is_counted(new_site):
    with Served(new_site(service={"audit_only": True})) as service:
        assert service.post("/v1/decide/audit", {"remit_token": service.site.token(), **READ}).ok
        assert allows_counted(service) == 1


def test_workers_share_counts_are_replaced_and_die_with_the_main_process(new_site):
    with Served(new_site(), "--workers", "2") as service:
        eventually(lambda: len(sidecars(service)) == 2)
        token, (first, second) = service.site.token(), workers(service)
        for paused in (first, second):
            os.kill(paused, signal.SIGSTOP)
            try:
                assert [service.decide(token)["verdict"] for _ in range(3)] == ["allow"] * 3
            finally:
                os.kill(paused, signal.SIGCONT)
        assert {allows_counted(service) for _ in range(5)} == {6}

        os.kill(first, signal.SIGKILL)
        eventually(lambda: len(set(workers(service)) - {first}) == 2 and len(sidecars(service)) == 2)
        assert allows_counted(service) == 6

        children = descendants(service.process.pid)
        service.process.kill()
        eventually(lambda: not any(map(running, children)))


def test_tls_is_served_with_a_secure_cookie_and_an_idle_client_does_not_hold_up_the_end(new_site):
    site, key = new_site(service={"tls": {"cert_file": "tls.crt", "key_file": "tls.key"}}), signing_key("tls")
    name, today = x509.Name.from_rfc4514_string("CN=kernos"), datetime.datetime.now(datetime.UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, today, today + datetime.timedelta(1))
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    (site.folder / "tls.crt").write_bytes(
        draft.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    missing = site.run("serve", "--listen", "0")
    assert missing.returncode == 2 and "service.tls" in missing.stderr
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (site.folder / "tls.key").write_bytes(private)

    with Served(site, verify=str(site.folder / "tls.crt")) as service:
        assert service.url.startswith("https://")
        reading = {"tool": "fs.read", "args": {"path": str(site.folder / "tls.key")}}
        assert service.decide(site.token(scopes=["fs:*"]), **reading)["reason"] == "protected_target"
        assert "Secure" in service.post("/console/sign-in", data={"token": service.user()}).headers["set-cookie"]

        context = ssl.create_default_context(cafile=site.folder / "tls.crt")
        with closing(HTTPSConnection("127.0.0.1", service.port, context=context)) as idle:
            idle.request("GET", "/v1/keys")
            idle.getresponse().read()
            service.process.terminate()
            # To run out of `drain` is logged as an error.
            assert (service.process.wait(60), service.log) == (0, "")


def test_a_wrong_start_exits_2_and_names_the_fix(new_site):
    site = new_site()
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        busy = f"127.0.0.1:{taken.getsockname()[1]}"
        for listen, fix in ((busy, "--listen"), ("0.0.0.0:0", "service.tls"), ("nonsense", "HOST:PORT")):
            done = site.run("serve", "--listen", listen)
            assert done.returncode == 2 and fix in done.stderr
    without_extra = "import sys; sys.modules['uvicorn'] = None; from kernos.cli import main; main(['serve'])"
    done = subprocess.run([sys.executable, "-c", without_extra], capture_output=True, text=True)
    assert done.returncode == 2 and ".[serve]" in done.stderr
    assert load(site.config).service.listen.host == "127.0.0.1"


@pytest.fixture(scope="module")
def pair(new_site, postgres):
    """An issuer, and a gateway that holds public keys only, on one PostgreSQL."""
    store = postgres.new_database()
    site = new_site({"gated.rego": GATED}, store=store, keys=["old.pub", "issuer.pub"])
    PrivateKey.generate("old").write(site.folder / "old")
    with Served(site) as issuer:
        settings = {"keys": [f"{issuer.url}/v1/keys"], "signing_key": None, "service": {"issuer": issuer.url}}
        with Served(new_site({"gated.rego": GATED}, store=store, **settings)) as gateway:
            yield issuer, gateway


def test_two_services_use_an_approval_exactly_once(pair):
    issuer, gateway = pair
    approver = issuer.user(None, "finance_admin")
    for _ in range(3):
        request, id = issuer.hold()
        assert gateway.post(f"/v1/approvals/{id}/approve", {"reason": "fine"}, approver).status_code == 200
        with ThreadPoolExecutor(12) as pool:
            decisions = list(pool.map(lambda service, request=request: service.decide(**request), pair * 6))
            (allow,) = [decision for decision in decisions if decision["verdict"] == "allow"]
            use = {"capability": allow["capability"], "tool": request["tool"], "args": request["args"]}
            uses = pool.map(lambda service, use=use: service.post("/v1/capabilities/consume", use), pair * 6)
            assert sorted(response.status_code for response in uses) == [200] + [403] * 11


def test_a_gateway_forwards_derive_and_cannot_issue(pair):
    issuer, gateway = pair
    keys, parent = issuer.get("/v1/keys").json(), issuer.site.token()
    assert (keys["key_id"], [key["key_id"] for key in keys["keys"]]) == (issuer.site.key.key_id, ["old"])
    child = gateway.post("/v1/remits/derive", {"remit_token": parent, "tools": ["http.get"]}).json()["remit_token"]
    assert gateway.decide(child)["verdict"] == "allow"
    wider = gateway.post("/v1/remits/derive", {"remit_token": child, "grants": ["pii"]})
    assert (*refusal(wider), wider.json()["field"]) == (403, "remit_widens", "grants")
    assert refusal(gateway.post("/v1/remits", {}, issuer.user(operator=True))) == (403, "not_an_issuer")
    looped = gateway.post("/v1/remits/derive", {"remit_token": parent}, headers={"kernos-forwarded": "1"})
    assert refusal(looped) == (403, "not_an_issuer")


def test_a_gateway_forwards_an_operators_renewal(pair):
    issuer, gateway = pair
    asked = {"remit_token": issuer.site.token()}
    renewed = gateway.post("/v1/remits/reissue", asked, issuer.user(operator=True))
    assert gateway.decide(renewed.json()["remit_token"])["verdict"] == "allow"
    assert refusal(gateway.post("/v1/remits/reissue", asked, issuer.user())) == (403, "operator_required")


def test_a_console_session_works_on_every_replica(pair):
    issuer, gateway = pair
    signed_in = issuer.post("/console/sign-in", data={"token": issuer.user("u-roamer")})
    assert "u-roamer" in gateway.get(signed_in.headers["location"], cookies=signed_in.cookies).text


def test_an_issuer_that_is_down_is_a_503(new_site):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        site = new_site(signing_key=None, service={"issuer": f"http://127.0.0.1:{unheard.getsockname()[1]}"})
        with Served(site) as gateway:
            response = gateway.post("/v1/remits/derive", {"remit_token": site.token()})
    assert refusal(response) == (503, "issuer_unavailable")


def test_killing_postgres_under_load_gives_only_denies_and_then_recovery(new_site):
    with Postgres() as server, Served(new_site(store=server.new_database())) as service:
        approver = service.user()
        with load_on(service) as decisions:
            assert next_reasons(decisions) == ALLOWED
            server.kill()
            assert next_reasons(decisions) == {("deny", "store_unavailable")}
            eventually(lambda: service.get("/v1/health").json()["checks"]["store"] == "store_unavailable")
            assert service.get("/v1/health").status_code == 503
            assert 'kernos_ready{part="store"} 0' in service.get("/v1/metrics").text
            assert refusal(service.get("/v1/approvals", approver)) == (503, "store_unavailable")
            server.start()
            assert next_reasons(decisions) == ALLOWED
        service.until_ready()
        with service.site.kernel() as kernel:
            recorded = {event.name for event in kernel.events(kinds=["tool.allowed"])}
    assert {decision["decision_id"] for decision in decisions if decision["verdict"] == "allow"} <= recorded


def test_killing_your_own_opa_under_load_gives_only_denies_and_then_recovery(new_site, tmp_path):
    port, bundle = free_port(), gate_bundle(tmp_path)
    with Served(new_site(policies=None, engine=f"http://127.0.0.1:{port}")) as service, load_on(service) as decisions:
        for _ in range(2):
            assert next_reasons(decisions) == {("deny", "policy_unavailable")}
            eventually(lambda: service.get("/v1/health").json()["checks"]["engine"] == "policy_unavailable")
            with stock_opa(tmp_path, bundle=bundle, port=port):
                service.until_ready()
                assert next_reasons(decisions) == ALLOWED


def test_a_sidecar_killed_under_load_is_replaced(new_site):
    with Served(new_site(reuse_answers=False)) as service, load_on(service) as decisions:
        assert next_reasons(decisions) == ALLOWED
        (opa,) = sidecars(service)
        os.kill(opa, signal.SIGKILL)
        eventually(lambda: next_reasons(decisions) == ALLOWED)
        assert sidecars(service) not in ([], [opa])
    assert {decision["reason"] for decision in decisions} <= {"within_remit", "policy_unavailable"}


def test_a_bundle_past_its_lifetime_is_not_ready(new_site, tmp_path):
    stale = gate_bundle(tmp_path).versioned(1, None, 1000)
    port = free_port()
    site = new_site(policies=None, engine=f"http://127.0.0.1:{port}")
    with stock_opa(tmp_path, bundle=stale, port=port), Served(site) as service:
        eventually(lambda: service.get("/v1/health").json()["checks"]["bundle"] == "policy_stale")
        assert service.get("/v1/health").status_code == 503
