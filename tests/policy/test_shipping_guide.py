"""The guide's examples, run in order against a real bundle server and a stock OPA."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernos import Kernel
from kernos.policy.bundle.archive import pack, unpack
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.signing import read_private_key, sign
from kernos.policy.program import find_opa
from kernos.remit.keys import PrivateKey
from tests.support.engines import call, eventually, free_port, http, put

ROOT = Path(__file__).parents[2]
TOKEN = "a-long-random-secret"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
TOOLS = """
signing_key: issuer.key
tools:
  payments.issue:
    writes: true
    kind: payment.issue
    amount: amount
    scopes: [{from: template, template: "payments:account:{account}"}]
"""


def answers(port, path):
    with suppress(OSError):
        return http(port, "GET", path)[0] == 200


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    folder, server, opa = tmp_path_factory.mktemp("guide"), free_port(), free_port()
    shutil.copytree(ROOT / "bundles", folder / "bundles")
    text = (ROOT / "docs/shipping.md").read_text().replace("8282", str(server)).replace("8181", str(opa))
    script = []
    PrivateKey.generate().write(folder / "issuer")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "sh":
            script.append(block)
        else:
            (folder / block.split()[1]).write_text(block + (TOOLS if "issuer.pub" in block else ""))
    path = os.pathsep.join([str(Path(sys.executable).parent), str(find_opa().parent), os.environ["PATH"]])
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        shell = subprocess.Popen(
            ["sh", "-ec", "\n".join(script)],
            cwd=folder,
            env={**os.environ, "PATH": path},
            stdout=log,
            stderr=log,
            process_group=0,
        )

        @stack.callback
        def end_the_servers():
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

        assert shell.wait() == 0, (folder / "log").read_text()
        eventually(lambda: answers(opa, "/health?bundles"))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("OPA_TOKEN", TOKEN)
        yield SimpleNamespace(folder=folder, opa=opa, archive=folder / "dist/bundles/team.tar.gz")


def pay(kernel, account, amount):
    token = kernel.issue(tools=["payments.*"], scopes=["payments:*"], autonomy="autonomous")
    return kernel.decide(token, "payments.issue", {"account": account, "amount": amount})


@pytest.mark.parametrize("config", ["kernos.yaml", "remote.yaml"])
def test_the_rolled_back_bundle_decides(guide, config):
    assert "a test caught that" in (guide.folder / "log").read_text()
    with Kernel.from_config(guide.folder / config) as kernel:
        allowed = pay(kernel, "acct-0001", 2000)
        assert (allowed.reason, allowed.policy_revision[:7]) == ("within_remit", "team-3-")
        assert pay(kernel, "acct-0417", 10).reason == "frozen_account"


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("PUT", "/v1/policies/new", BEARER),
        ("PUT", "/v1/data/frozen_accounts", BEARER),
        ("PATCH", "/v1/data", BEARER),
        ("DELETE", "/v1/data/frozen_accounts", BEARER),
        ("GET", "/v1/policies", BEARER),
        ("GET", "/v1/data", BEARER),
        ("GET", "/v1/config", BEARER),
        ("POST", "/v1/query", BEARER),
        ("POST", "/v1/data/frozen_accounts", BEARER),
        ("POST", "/v1/data/kernos/call/decision?explain=full", BEARER),
        ("POST", "/v1/data/kernos/call/decision", {}),
        ("POST", "/v1/data/kernos/call/decision", {"Authorization": "Bearer wrong"}),
        ("GET", "/v1/status", {}),
    ],
)
def test_the_stock_opa_is_closed_but_for_decisions_health_and_status(guide, method, path, headers):
    assert http(guide.opa, method, path, b'{"input":%b}' % call(), headers)[0] == 401


def test_the_stock_opa_refuses_bad_updates_visibly_and_goes_stale(guide):
    good = guide.archive.read_bytes()
    files, key = unpack(good), read_private_key(guide.folder / "bundle.key")
    bundle = Bundle.from_files(files)
    files.pop(".signatures.json")
    thawed = files["data.json"].replace(b"acct-0417", b"acct-9999")
    with Kernel.from_config(guide.folder / "remote.yaml") as kernel:
        for archive, why in [
            (pack({**unpack(good), "data.json": thawed}), "digest mismatch"),
            (pack({**files, "data.json": thawed}), "missing .signatures.json"),
        ]:
            put(guide.archive, archive)
            eventually(lambda why=why: why in (kernel.policy.status()["refused"] or {}).get("why", ""))
            assert pay(kernel, "acct-0417", 10).reason == "frozen_account"

        put(guide.archive, sign({**files, **bundle.versioned(4, 1, 2).files()}, key))
        eventually(lambda: pay(kernel, "acct-0001", 10).reason == "policy_stale")
        put(guide.archive, sign({**files, "data.json": thawed.replace(b'"name":"team"', b'"name":"other"')}, key))
        eventually(lambda: pay(kernel, "acct-0417", 10).reason == "policy_unavailable")
        put(guide.archive, good)
        eventually(lambda: pay(kernel, "acct-0001", 10).allowed)
