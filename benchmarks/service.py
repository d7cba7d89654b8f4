"""`/v1/decide` under wrk, against bare OPA answering the same bundle and input over TCP.

Each request names another URL, and each is allowed, charged and recorded. The sides take turns, so that a noisy
machine slows them alike.
"""

import json
import re
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from kernos.authoring.cases import Recorded
from kernos.decision.input import input_of
from kernos.documents import to_json
from tests.support.engines import http, stock_opa
from tests.support.service import Served
from tests.support.site import Site

ROUNDS, SECONDS, CONNECTIONS = 7, 1, 32
TARGETS = {"sidecar": 0.6, "wasm": 2.0}
OPA_PATH = "/v1/data/kernos/call/decision?strict-builtin-errors=true"

_SCRIPT = """
local before, after, count = [==[%s]==], [==[%s]==], os.time() %% 100000 * 1e7
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
function request()
  count = count + 1
  return wrk.format(nil, nil, nil, before .. count .. after)
end
"""


def _request(site: Site) -> dict[str, object]:
    token = site.token(policy_set=["finance-default"])
    return {"remit_token": token, "tool": "http.get", "args": {"url": "https://api.example/reports/NUMBER"}}


def _rate(url: str, body: str, folder: Path) -> float:
    before, _, after = body.partition("NUMBER")
    script = folder / "load.lua"
    script.write_text(_SCRIPT % (before, after))
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "--timeout", "30s", "-s", str(script), url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def _bare_opa(stack: ExitStack, folder: Path) -> tuple[str, str]:
    """OPA gets the input as Kernos sends it, already cut to what the rules read."""
    site = Site(folder / "bare")
    with site.kernel() as kernel:
        case = Recorded(kernel.database).named(kernel.decide_request(_request(site)).decision_id)
        whole = input_of(case.claims, case.call, case.situation, kernel.config)
        document = to_json(kernel.policy.evaluator.projection(whole).exact(whole)).decode()
        bundle = kernel.policy.bundle
    port = stack.enter_context(
        stock_opa(folder, "--log-level", "error", "--optimize-store-for-read-speed", bundle=bundle)
    )
    body = f'{{"input":{document},"request":"NUMBER"}}'
    assert json.loads(http(port, "POST", OPA_PATH, body)[1])["result"]["verdict"] == "allow"
    return f"http://127.0.0.1:{port}{OPA_PATH}", body


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder = Path(temporary)
        bare = _bare_opa(stack, folder)
        _rate(*bare, folder)
        print(f"/v1/decide under wrk ({CONNECTIONS} connections, one worker, SQLite) against bare OPA on every core")
        for engine, target in TARGETS.items():
            for reuse in (True, False):
                site = Site(folder / f"{engine}-{reuse}", engine=engine, reuse_answers=reuse)
                with Served(site) as service:
                    ours = f"{service.url}/v1/decide", json.dumps(_request(site))
                    _rate(*ours, folder)
                    rounds = [(_rate(*ours, folder), _rate(*bare, folder)) for _ in range(ROUNDS)]
                    assert 'kernos_decisions_total{verdict="deny"} 0.0' in service.get("/v1/metrics").text
                ratio = statistics.median(kernos / opa for kernos, opa in rounds)
                kernos, opa = (statistics.median(side) for side in zip(*rounds, strict=True))
                print(
                    f"  {engine:8} reuse_answers {'on ' if reuse else 'off'}  {ratio:5.2f}x  "
                    f"({kernos:,.0f} against {opa:,.0f} a second; target {target:g}x)"
                )
