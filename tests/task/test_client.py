"""What only a client has: credentials, TLS, lost answers, and a light import."""

import asyncio
import json
import os
import re
import socket
import socketserver
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

import kernos
from kernos import ConfigError, NotAllowed
from kernos.api import Request
from kernos.documents import to_json
from kernos.executors import invoke, invoke_async
from kernos.remit.keyring import Keyring
from kernos.store import users
from tests.support.effects import WebServer, certificate
from tests.support.engines import eventually
from tests.support.service import GATED, serving
from tests.support.site import TOOLS
from tests.support.task import GET, LARGE, ORDERS, refund, refused
from tests.task.conftest import TEMPLATES
from tests.test_manual import ENVIRONMENT, ROOT, blocks, run

BOOKS = ("ledger.books", {"query": "select total from invoices"})


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site({"gated.rego": GATED}, remits=TEMPLATES)
    with closing(sqlite3.connect(books := site.files / "books.db")) as database:
        database.executescript("create table invoices (total); insert into invoices values (42)")
    carried_out = {
        "ledger.books": {"writes": False, "run": "sql", "database": str(books)},
        "http.fetch": {"writes": False, "run": "http.get"},
    }
    site.configure(tools=TOOLS | ORDERS | carried_out)
    return site


@pytest.fixture(scope="module")
def people(kernel):
    roles = {"u-eva": ["ap_clerk"], "u-fay": ["finance_admin"], "u-olga": []}
    return {
        id: users.add(kernel.database, users.Person(id, its, not its, None), 0, "test") for id, its in roles.items()
    }


@pytest.fixture
def token(issue, holder):
    token = issue(holder=holder.public_key, policy_set=["gated"])
    with kernos.acting(token, holder=holder):
        yield token


def test_a_person_obtains_a_remit_bound_to_the_clients_key_and_another_approves(url, people, holder):
    with kernos.connect(url, holder=holder, credential=people["u-eva"]) as eva:
        claims = eva.verify(token := eva.obtain("clerk")).claims
        assert (claims.requested_by.id, claims.holder) == ("u-eva", holder.public_key)
        held = eva.decide(token := eva.renew(token), *LARGE).approval_id
        with refused("operator_required"):
            eva.issue(tools=["*"])
        with kernos.connect(url, credential=people["u-fay"]) as fay:
            with refused("template_not_granted"):
                fay.obtain("clerk")
            with refused("credential_invalid"):
                fay.approve(held, actor={"id": "u-tom"}, reason="as somebody else")
            assert held in [request.id for request in fay.approvals()]
            assert fay.approve(held, reason="fine").state == "approved"
        assert eva.decide(token, *LARGE).reason == "approved"


def test_a_person_renews_only_what_they_could_obtain_and_for_no_longer(kernel, url, people, holder):
    with (
        kernos.connect(url, holder=holder, credential=people["u-eva"]) as eva,
        kernos.connect(url, credential=people["u-fay"]) as fay,
    ):
        first = eva.verify(token := eva.obtain("desk", run="r-desk")).claims
        later = eva.verify(eva.renew(token, ttl="30d")).claims
        assert later.rid == first.rid and later.exp <= kernel.clock() + 600
        wider = kernel.issue(tools=["*"], scopes=["clock:*"], requested_by={"id": "u-eva", "role": "ap_clerk"})
        for other in (fay.obtain("desk"), wider, eva.derive(token, ttl="1m"), kernel.obtain("brief")):
            with refused("operator_required"):
                eva.renew(other)
        kernel.revoke(token)
        with refused("remit_revoked"):
            eva.renew(token)


def test_an_operator_issues_renews_reads_and_revokes_without_the_holders_key(url, people, holder):
    with kernos.connect(url, credential=people["u-olga"]) as olga:
        token = olga.renew(olga.issue(tools=["orders.*"], scopes=["orders:*"], holder=holder.public_key), ttl="2h")
        allow = olga.decide(token, *GET, proof=holder.prove(token, *GET))
        assert (olga.receipt(allow.decision_id).status, olga.receipt("ev_0_0")) == ("unused", None)
        assert olga.revoke(token)
        assert olga.usage(olga.verify(token).rids[0]).revoked


def test_a_holder_renews_and_revokes_after_the_sign_in_that_obtained_its_remit_has_ended(kernel, url, holder, clock):
    credential = users.add(kernel.database, users.Person("u-brief", ["ap_clerk"], False, clock() + 20), 0, "test")
    with kernos.connect(url, holder=holder, credential=credential) as remote:
        token = remote.obtain("clerk")
        clock.skip(21)
        assert remote.revoke(remote.renew(token))
    with kernos.connect(url, credential=credential) as keyless, refused("credential_invalid"):
        keyless.renew(token)


def test_a_request_leaves_out_the_fields_it_does_not_use_which_an_older_service_would_refuse():
    assert json.loads(to_json(Request("token", *GET))).keys() == {"remit_token", "tool", "args"}


def test_an_agent_can_neither_approve_nor_describe_a_tool(url, token):
    with kernos.connect(url) as remote:
        with refused("credential_missing"):
            remote.approve(remote.decide(token, *LARGE).approval_id, reason="myself")
        with pytest.raises(ConfigError, match="cannot describe"):
            remote.tool("orders.refund", writes=False)
        assert (
            remote.decide_request({"remit_token": token, "tool": "a.b", "args": {}}, audit_only=True).reason
            == "request_invalid"
        )


def test_the_service_carries_out_an_invoked_call_and_its_redirects_on_one_proof(url, issue, holder):
    async def awaited():
        async with kernos.connect(url, holder=holder) as remote:
            return await invoke_async(remote, {"remit_token": token, "tool": BOOKS[0], "args": BOOKS[1]})

    token = issue(holder=holder.public_key, scopes=["sql:table:invoices"])
    assert "42" in json.dumps(asyncio.run(awaited()).result)
    with WebServer() as web, kernos.connect(url, holder=holder) as remote:
        web.routes |= {"/a": (302, {"location": "/b"}, b""), "/b": (200, {}, b"there")}
        token = issue(holder=holder.public_key, scopes=[web.scope])
        fetched = invoke(remote, {"remit_token": token, "tool": "http.fetch", "args": {"url": f"{web.url}/a"}})
        assert (fetched.succeeded, len(fetched.redirects)) == (True, 1)
        assert invoke(remote, {"remit_token": token, "tool": GET[0], "args": GET[1]}).decision.reason == "tool_unknown"


def test_a_service_out_of_reach_is_a_deny(token):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with kernos.connect(f"http://127.0.0.1:{unused.getsockname()[1]}") as remote:
            with pytest.raises(NotAllowed, match="service_unavailable"):
                remote.tool("orders.get")(lambda order_id: pytest.fail("it ran"))("123")
            with refused("service_unavailable"):
                remote.usage(token)


@pytest.mark.parametrize(
    "answer", [(200, {}, b"{}"), (200, {}, b"<html>"), (307, {"location": "/x"}, b""), (502, {}, b"")]
)
def test_an_answer_that_is_not_kernoss_is_a_deny(token, answer):
    with WebServer() as web, kernos.connect(web.url) as remote:
        web.routes["/v1/decide"] = answer
        assert (remote.decide(token, *GET).reason, len(web.seen)) == ("service_unavailable", 1)


@pytest.mark.parametrize(
    "url_", ["http://kernos.example", "kernos.example", "https://a:b@kernos.example", "https://k.example/?a"]
)
def test_a_url_that_would_expose_tokens_is_refused(url_):
    with pytest.raises(ConfigError, match="URL"):
        kernos.connect(url_)


@pytest.mark.parametrize("odd", [None, b"krt1.a", 5, "krt1.\udcff"])
def test_an_unset_or_garbled_token_or_id_is_refused_as_by_a_kernel(url, people, holder, odd):
    with kernos.connect(url, credential=people["u-olga"]) as remote:
        assert not remote.decide(odd, *GET).allowed
        assert remote.receipt(odd) is None
        for ask in (remote.usage, remote.revoke, remote.renew, remote.offer, remote.approval, holder.delegate):
            with pytest.raises(kernos.Refused, match=r"request_invalid|token_malformed|not_found"):
                ask(odd)


def test_a_mistake_in_connecting_shows_at_once(url, holder):
    with pytest.raises(ConfigError, match="URL"):
        kernos.connect(None)
    with pytest.raises(ConfigError, match="timeout"):
        kernos.connect(url, timeout=None)
    with pytest.raises(TypeError, match="not its public key"):
        kernos.connect(url, holder=holder.public_key)


def test_tls_is_verified_and_one_connection_serves_many_calls(kernel, token, tmp_path):
    def noting(app):
        async def noted(scope, receive, send):
            ports.add(scope["client"][1])
            await app(scope, receive, send)

        return noted

    ports = set()
    certificate(pem := tmp_path / "localhost.pem", "localhost")
    with serving(kernel, noting, ssl_certfile=pem) as url:
        with kernos.connect(url) as remote:
            assert "TLS failed" in remote.decide(token, *GET).detail
        with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
            Keyring([f"{url}/v1/keys"])
        with kernos.connect(url, ca_file=pem) as remote:
            assert [remote.tool("orders.get")(lambda order_id: 1)("123") for _ in range(5)] == [1] * 5
    assert len(ports) == 1


def test_a_handshake_that_is_cut_off_is_tried_again_since_nothing_was_sent(token):
    class Cutting(socketserver.BaseRequestHandler):
        def handle(self):
            heard.append(self.request.recv(65536))

    heard = []
    with socketserver.TCPServer(("127.0.0.1", 0), Cutting) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with kernos.connect(f"https://127.0.0.1:{server.server_address[1]}") as remote:
            decision = remote.decide(token, *GET)
        server.shutdown()
    assert (decision.reason, len(heard)) == ("service_unavailable", 3)


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("lost", ["/v1/decide", "/v1/capabilities/begin", "/v1/receipts"])
def test_a_lost_answer_never_doubles_an_effect(kernel, token, lost, key):
    def losing(app):
        async def once(scope, receive, send):
            if scope["path"] != lost or struck:
                return await app(scope, receive, send)
            struck.append(True)
            await app(scope, receive, lambda _: asyncio.sleep(0))
            await send({"type": "http.response.start", "status": 502})
            return await send({"type": "http.response.body"})

        return once

    struck, made = [], []
    with serving(kernel, losing) as url, kernos.connect(url) as remote, kernos.acting(token, idempotency_key=key):
        try:
            outcome = remote.tool("orders.refund")(lambda order_id, amount: made.append(amount) or "done")(
                **refund(5)[1]
            )
        except kernos.Refused as refusal:
            outcome = refusal.reason
    goes_ahead = lost == "/v1/receipts" or (lost == "/v1/decide" and key)
    assert (outcome, made) == (("done", [5]) if goes_ahead else ("service_unavailable", []))
    assert kernel.usage(token).calls == 1


def test_a_receipt_waits_for_the_service_to_come_back(kernel, token):
    def failing(app):
        async def down(scope, receive, send):
            if not outage:
                return await app(scope, receive, send)
            await send({"type": "http.response.start", "status": 503})
            return await send({"type": "http.response.body"})

        return down

    outage = []
    with serving(kernel, failing) as url, kernos.connect(url) as remote:
        allow = remote.decide(token, *GET)
        assert remote.carry_out(allow.capability, *GET, lambda _: outage.append(True)).receipt is None
        outage.clear()
        eventually(lambda: kernel.receipt(allow.decision_id).status == "succeeded")


def test_a_forked_child_has_its_own_connections(url, token):
    with kernos.connect(url) as remote:
        assert remote.decide(token, *GET).allowed
        if (child := os.fork()) == 0:
            os._exit(not all(remote.decide(token, *GET).allowed for _ in range(20)))
        assert all(remote.decide(token, *LARGE).verdict == "approval_required" for _ in range(20))
        assert os.waitpid(child, 0)[1] == 0


def test_a_client_loads_no_engine_store_or_parser(url, issue):
    code = f"""import kernos, sys
from kernos.executors import invoke
with kernos.connect({url!r}) as remote, kernos.acting(token := input()):
    assert remote.tool("orders.get")(lambda order_id: 1)("123") == 1
    assert invoke(remote, {{"remit_token": token, "tool": {BOOKS[0]!r}, "args": {BOOKS[1]!r}}}).succeeded
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", code], input=issue(), capture_output=True, text=True, check=True)
    heavy = r"kernos\.(kernel|store|engine|policy|tools|config)|sqlite3|psycopg|opa_|wasm|sqlglot|pgparse|ada_|tree_"
    assert [name for name in loaded.stdout.split() if re.match(heavy, name)] == []


def test_the_command_line_works_through_a_service(site, url, people, tmp_path):
    def kernos_(*args, input="", code=0, **variables):
        variables = {"KERNOS_URL": url, "KERNOS_KEY": "agent.key", "KERNOS_REMIT": token} | variables
        done = subprocess.run(
            ["kernos", *args], input=input, cwd=tmp_path, env=ENVIRONMENT | variables, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        return done.stdout.strip()

    token = ""
    kernos_("keys", "generate", "agent")
    token = kernos_("remit", "obtain", "clerk", KERNOS_CREDENTIAL=people["u-eva"])
    token = kernos_("remit", "delegate", "--limit", "{tools: [payments.issue], calls: 1}")
    request = json.dumps({"remit_token": token, "tool": LARGE[0], "args": LARGE[1]})
    held = json.loads(kernos_("decide", "--json", input=request, code=1))["approval_id"]
    kernos_("approvals", "reject", held, "--reason", "not today", KERNOS_CREDENTIAL=people["u-fay"])
    assert "not today" in kernos_("approvals", "wait", held, code=1)
    assert "calls of payments.issue: 0 of 1" in kernos_("remit", "usage")
    kernos_("keys", "generate", "helper")
    child = kernos_("remit", "delegate", "--holder", "helper.pub")
    kernos_("remit", "revoke", child, KERNOS_CREDENTIAL=people["u-eva"])
    kernos_("remit", "revoke")
    assert "remit_revoked" in kernos_("remit", "show", code=1)


@pytest.mark.slow
def test_the_orchestrator_example_prints_what_its_page_shows(tmp_path):
    assert [run([ROOT / "examples/orchestrator/run.sh"], tmp_path)] == blocks("examples/orchestrator/README.md", "text")


def test_the_manuals_agent_waits_and_then_pays(site, kernel, url, issue, tmp_path):
    run(["kernos", "keys", "generate", "agent"], tmp_path)
    token = issue(holder=kernos.Holder.read(tmp_path / "agent.key").public_key, policy_set=["gated"])
    variables = ENVIRONMENT | {"KERNOS_URL": url, "KERNOS_REMIT": token}
    command, tree = [sys.executable, "-c", *blocks("docs/client.md", "python")], kernel.verify(token).rids[0]
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True) as agent:
        eventually(lambda: list(kernel.approvals(run=tree)))
        kernel.approve(next(kernel.approvals(run=tree)).id, actor={"id": "u-fay", "role": "finance_admin"}, reason="ok")
        assert agent.communicate(timeout=60)[0] == "paid\n"


def test_a_connection_that_the_service_has_closed_is_not_used(kernel, token):
    with serving(kernel, timeout_keep_alive=0.05) as url, kernos.connect(url) as remote:
        assert remote.decide(token, *GET).allowed
        time.sleep(0.3)
        assert remote.decide(token, *GET).allowed
