import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from kernos.network import direct_session
from kernos.policy.program import find_opa
from tests.support.engines import free_port, http, running
from tests.support.needs import need
from tests.support.postgres import programs
from tests.support.service import descendants
from tests.support.site import KERNOS

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="module")
def cluster(request):
    need(shutil.which("curl"), "curl")
    ports = {usual: free_port() for usual in (8180, 8183, 8184, 8181, 8282)}
    issuer, first, second, opa, bundles = map(str, ports.values())
    environment = os.environ | {
        "PATH": os.pathsep.join([str(KERNOS.parent), str(find_opa().parent), str(programs()), os.environ["PATH"]]),
        # The script starts a PostgreSQL of its own, except for root, who cannot.
        "KERNOS_STORE": "" if os.geteuid() else request.getfixturevalue("postgres").new_database(),
        "ISSUER_PORT": issuer,
        "GATEWAY_PORTS": f"{first} {second}",
        "OPA_PORT": opa,
        "BUNDLE_PORT": bundles,
    }
    with subprocess.Popen([EXAMPLES / "cluster/run.sh"], env=environment, stdout=subprocess.PIPE, text=True) as script:
        try:
            token = script.stdout.readline().strip().removeprefix("export TOKEN=")
            assert token
            yield ports, token
        finally:
            children = descendants(script.pid)
            script.terminate()
    assert not any(map(running, children))


def test_the_cluster_does_what_its_readme_says(cluster):
    ports, token = cluster
    commands = re.search(r"```sh\n(.*?)```", (EXAMPLES / "cluster/README.md").read_text(), re.DOTALL)[1]
    commands = re.sub(r"(?<=:)818\d", lambda port: str(ports[int(port[0])]), commands) + 'echo; echo "$CALL"'
    environment = {"PATH": os.environ["PATH"], "TOKEN": token}
    printed = subprocess.run(["sh", "-ec", commands], env=environment, capture_output=True, text=True, timeout=120)
    held, call = map(json.loads, printed.stdout.splitlines())
    assert held["reason"] == "large_payment"

    def post(port, path, body):
        with direct_session() as session:
            session.headers["authorization"] = f"Bearer {token}"
            return session.post(f"http://127.0.0.1:{ports[port]}{path}", json=body, timeout=60).json()

    assert post(8184, f"/v1/approvals/{held['approval_id']}/approve", {"reason": "fine"})["state"] == "approved"
    assert [post(port, "/v1/decide", call)["reason"] for port in (8184, 8183)] == ["approved", "large_payment"]
    child = post(8183, "/v1/remits/derive", {"remit_token": call["remit_token"], "ttl": "5m"})["remit_token"]
    frozen = call | {"remit_token": child, "args": {"account": "acct-0417", "amount": 1}}
    assert post(8184, "/v1/decide", frozen)["reason"] == "frozen_account"


def test_the_alert_rules_name_only_series_that_the_service_has(cluster):
    metrics = http(cluster[0][8180], "GET", "/v1/metrics")[1].decode()
    (group,) = yaml.safe_load((EXAMPLES / "alerts.yaml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    reasons = "|".join(re.findall(r'reason=~?"(.*?)"', expressions)).split("|")
    assert set(re.findall(r"kernos_\w+", expressions)) <= set(re.findall(r"^kernos_\w+", metrics, re.MULTILINE))
    assert all(f'kernos_refusals_total{{reason="{reason}"}}' in metrics for reason in reasons)
