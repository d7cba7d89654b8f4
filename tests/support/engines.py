"""Inputs, bundles and servers for the tests of engines and bundles."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key

from kernos.policy.bundle.archive import pack
from kernos.policy.bundle.contents import API_RULE
from kernos.policy.bundle.signing import public_pem, sign
from kernos.policy.bundle.stock_opa import api_rule
from kernos.policy.input import CONTRACT
from kernos.policy.loading import bundle_from_folders
from kernos.policy.program import find_opa

GATE = """package kernos.policies.gate

deny contains {"reason": "gate_closed", "detail": data.gate.sign} if data.gate.closed == true
"""


def call(tool="http.get", args=None, policy_set=()):
    """The input of a call that the core rules allow."""
    now = int(time.time())
    remit = {"rid": "r", "exp": now + 600, "autonomy": "autonomous", "ancestors": [], "grants": []}
    remit |= {"tools": ["http.*"], "scopes": ["http:*"], "policy_set": list(policy_set)}
    facts = {"run_id": None, "kind": None, "amount": None, "writes": False, "system_of_record": False}
    core = {"contract": CONTRACT, "revoked": False, "problem": None, "read_only": False, "unattended": False}
    core |= {"places": [], "own_files": [], "data_classes": {}, "always": [], "budgets": [], "unavailable": None}
    core["approval"] = {"given": [], "rejected": False, "queue_full": False}
    document = {"now": now, "remit": remit, "call": {"tool": tool, "args": args or {}, **facts}, "core": core}
    document |= {"scopes": ["http:host:a.example"], "write_scopes": [], "targets": []}
    document["usage"] = {"calls": 0, "tokens": 0, "usd": 0, "amounts": {}, "running_total": 0}
    return json.dumps(document).encode()


def eventually(condition, seconds=60):
    ends = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < ends, "the condition never held"
        time.sleep(0.01)
    return result


def running(pid):
    """A zombie has ended; a container may have no init to reap it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def http(address, method, path, body=None, headers=None):
    """The status and body from a port on this machine, or from a unix socket."""
    connection = HTTPConnection("127.0.0.1", address if isinstance(address, int) else 0, timeout=30)
    try:
        if isinstance(address, Path):
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(address))
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@cache
def signing_key(name):
    return generate_private_key(65537, 2048)


def public_key_file(folder, name="trusted"):
    file = folder / f"{name}.pub"
    file.write_text(public_pem(signing_key(name).public_key()))
    return file


def gate_bundle(folder, *, closed=False, name="team", rego=GATE):
    """A bundle whose one policy lets all through, or nothing."""
    policies = folder / "gate"
    policies.mkdir(exist_ok=True)
    (policies / "gate.rego").write_text(rego)
    data = {"gate": {"closed": closed, "sign": "closed"}}
    return bundle_from_folders([policies], data=data, always=["gate"], name=name)


def signed(bundle, version, key="trusted", expires_at=None):
    files = bundle.versioned(version, None, expires_at).files()
    return sign({**files, API_RULE: api_rule()}, signing_key(key))


def put(file, content):
    draft = file.with_name(".draft")
    draft.write_bytes(content)
    os.replace(draft, file)  # noqa: PTH105


@contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def stock_opa(folder, *flags, bundle=None, port=None):
    """`opa run` on a port of this machine, which is given once it listens."""
    port = port or free_port()
    if bundle:
        (folder / "loaded.tar.gz").write_bytes(pack(bundle.files()))
        flags += ("--bundle", "loaded.tar.gz")
    command = [find_opa(), "run", "--server", "--skip-version-check", "--addr", f"127.0.0.1:{port}", *flags]
    with (folder / "opa.log").open("wb") as log, subprocess.Popen(command, cwd=folder, stderr=log, env={}) as opa:

        def listens():
            assert opa.poll() is None, (folder / "opa.log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(listens)
            yield port
        finally:
            opa.kill()
