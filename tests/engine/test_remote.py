import datetime
import socket
import socketserver
import time
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from kernos.engine.active import ActivePolicy
from kernos.engine.remote import RemoteEngine
from kernos.errors import ConfigError, Refused
from kernos.policy.loading import bundle_from_folders
from kernos.policy.program import conda_install
from kernos.policy.settings import PolicySettings, RemoteOpa
from tests.support import engines
from tests.support.engines import call, free_port, gate_bundle, serving, signing_key, stock_opa


def remote(url, deadline=30, **access):
    return closing(RemoteEngine(RemoteOpa(url=url, **access), deadline))


def outcome(engine):
    """The verdict, or the refusal's text."""
    try:
        return engine.ask("call", call()).verdict
    except Refused as refusal:
        return str(refusal)


@pytest.fixture(scope="module")
def bundle():
    return bundle_from_folders([])


@pytest.fixture(scope="module")
def tls(tmp_path_factory, bundle):
    """An OPA for `localhost` that wants a client certificate. One self-signed certificate plays every part."""
    folder, key = tmp_path_factory.mktemp("tls"), signing_key("tls")
    name, now = x509.Name.from_rfc4514_string("CN=localhost"), datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "c.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "k.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    flags = ["--tls-cert-file=c.pem", "--tls-private-key-file=k.pem", "--tls-ca-cert-file=c.pem"]
    with stock_opa(folder, *flags, "--authentication=tls", bundle=bundle) as port:
        yield port, {"ca_file": folder / "c.pem", "cert_file": folder / "c.pem", "key_file": folder / "k.pem"}


def test_mutual_tls_serves_decisions_and_health(tls, bundle):
    port, files = tls
    with remote(f"https://localhost:{port}/", **files) as engine:
        assert outcome(engine) == "allow"
        assert engine.check() == bundle.revision
        assert engine.healthy()


@pytest.mark.parametrize(
    ("host", "given"),
    [
        ("localhost", ["cert_file", "key_file"]),
        ("127.0.0.1", ["ca_file", "cert_file", "key_file"]),
        ("localhost", ["ca_file"]),
    ],
    ids=["unknown authority", "other name", "no client certificate"],
)
def test_a_failed_handshake_is_a_refusal(tls, host, given):
    port, files = tls
    with remote(f"https://{host}:{port}", **{name: files[name] for name in given}) as engine:
        assert outcome(engine).startswith("policy_unavailable")


def test_a_missing_ca_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"ca\.pem"):
        remote("https://localhost", ca_file=tmp_path / "ca.pem")


def test_kernos_starts_while_opa_is_down_and_rides_out_its_restart(tmp_path, bundle):
    port = free_port()
    with closing(ActivePolicy(PolicySettings(engine=f"http://127.0.0.1:{port}"), {}, tmp_path, print)) as active:
        assert "cannot be reached" in outcome(active.engine)
        assert "cannot be reached" in active.status()["unreachable"]["why"]
        for _ in range(2):
            with stock_opa(tmp_path, bundle=bundle, port=port):
                assert outcome(active.engine) == "allow"
                assert active.status()["revision"] == bundle.revision


def test_a_version_that_is_known_to_be_bad_decides_nothing(tmp_path, bundle, monkeypatch):
    old = conda_install("opa==0.70.0") / "opa"
    monkeypatch.setattr(engines, "find_opa", lambda: old)
    with stock_opa(tmp_path, bundle=bundle) as port, remote(f"http://127.0.0.1:{port}") as engine:
        assert outcome(engine).startswith("policy_unavailable: the engine is opa 0.70.0, which is too old")
        assert "use opa 1.4.0 or later" in engine.status()["unreachable"]["why"]


def test_a_bundle_carries_what_a_stock_opa_needs_to_compare_numbers(tmp_path):
    rego = 'package kernos.policies.gate\n\ndeny contains {"reason": "many"} if json.unmarshal("100.0") > 1\n'
    with (
        stock_opa(tmp_path, bundle=gate_bundle(tmp_path, rego=rego)) as port,
        remote(f"http://127.0.0.1:{port}") as engine,
    ):
        assert engine.ask("call", call()).reason == "many"


def test_nothing_goes_through_an_environment_proxy(tmp_path, bundle, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy, stock_opa(tmp_path, bundle=bundle) as port:
        for name in ("http_proxy", "all_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with remote(f"http://127.0.0.1:{port}") as engine:
            assert outcome(engine) == "allow"
            assert engine.healthy()
            assert engine.failed_update() is None
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


class Drip(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")
        with closing(self.request), pytest.raises(ConnectionError):
            while True:
                self.request.sendall(b" ")
                time.sleep(0.02)


def test_the_deadline_covers_the_whole_reply():
    with (
        serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Drip)) as server,
        remote(f"http://127.0.0.1:{server.server_address[1]}", deadline=0.2) as engine,
    ):
        assert outcome(engine) == "policy_unavailable: OPA did not answer in time"
