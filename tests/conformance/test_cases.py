"""The cases in cases/, on each engine, with tokens minted apart from Kernos.

A case is a call (`tool`), a statement (`sql`), a URL (`url`) or a delegation (`derive`). `remit` overrides CLAIMS,
where "absent" removes a claim. Times are seconds from now, and `{F}` is a scratch folder.
"""

import json
import shutil
import time
import uuid
from pathlib import Path

import pytest
import yaml

from kernos import Kernel, Refused
from kernos.remit.keys import PrivateKey, decode, encode

HERE = Path(__file__).parent
CASES = [case for path in sorted(HERE.glob("cases/*.yaml")) for case in yaml.safe_load(path.read_text())]
KEY, NOW = PrivateKey.generate("key_cases"), int(time.time())
CLAIMS = {
    "run": "run_1",
    "iss": KEY.key_id,
    "iat": -60,
    "nbf": -60,
    "exp": 3600,
    "autonomy": "supervised",
    "tools": ["ledger.*", "http.get", "fs.*", "share.read", "payments.issue", "clock.now"],
    "scopes": ["sql:table:invoices", "http:host:api.example", "fs:path:{F}/exports/*", "payments:account:*"],
    "spend": {"tokens": 200000, "usd": 2.0},
    "requested_by": {"id": "u-ana", "role": "ap_clerk", "manager": "u-tom"},
}
LINKS = {"exports/out": "hr", "exports/pay.csv": "hr/pay.csv", "exports/current": "exports/q1", "share": "volume"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    files = tmp_path_factory.mktemp("files").resolve()
    for folder in ("exports/q1", "exports-old", "hr", "volume/q1"):
        (files / folder).mkdir(parents=True)
    for link, target in LINKS.items():
        (files / link).symlink_to(files / target)
    return files


@pytest.fixture(scope="module", params=["sidecar", "wasm"])
def kernel(request, files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    shutil.copytree(HERE / "policies", folder / "policies")
    KEY.write(folder / "issuer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASE_ENGINE", request.param)
        patch.setenv("CASE_FILES", str(files))
        with Kernel.from_config(shutil.copy(HERE / "kernos.yaml", folder)) as kernel:
            yield kernel


def timed(claims):
    return {k: NOW + v if k in ("iat", "nbf", "exp") and type(v) is int else v for k, v in claims.items()}


def token_for(case):
    claims = timed({k: v for k, v in {"rid": uuid.uuid4().hex, **case["remit"]}.items() if v != "absent"})
    plain = json.dumps(claims).encode()
    bodies = {
        "edited": json.dumps({**claims, "autonomy": "autonomous"}).encode(),
        "indented": json.dumps(claims, indent=2).encode(),
        "repeated-claim": plain[:-1] + b', "autonomy": "autonomous"}',
        "array": b"[1]",
        "unsigned-junk": b"not json",
        "huge": json.dumps({**claims, "grants": ["g" * 70000]}).encode(),
    }
    form = case.get("token")
    body, key = bodies.get(form, plain), PrivateKey.generate() if form == "other-key" else KEY
    signature = key.sign(plain if form in ("edited", "unsigned-junk") else body)
    return case.get(
        "raw_token", f"{'krt2' if form == 'krt2' else 'krt1'}.{encode(body)}.{encode(signature)}.{KEY.key_id}"
    )


def as_call(case):
    if "sql" in case:
        call, writes = {"tool": f"{case['dialect']}.query", "args": {"query": case["sql"]}}, case.get("writes", False)
        scopes = [f"sql:{kind}:{name}" for kind in ("table", "function") for name in case.get(f"{kind}s") or []]
        expect = {"reason": "tool_is_read_only" if writes else "within_remit", "scopes": scopes, "writes": writes}
    elif "url" in case:
        call = {"tool": "http.get", "args": {"url": case["url"]}}
        expect = {"reason": "within_remit", "scopes": [f"http:host:{case['host']}"]}
    else:
        return case
    if case.get("tables", case.get("host")) is None or case.get("may_refuse"):
        expect = {"reason": "scope_underivable"}
    remit = {"tools": [call["tool"]], "scopes": ["sql:*", "http:*"], "grants": ["pii"], "autonomy": "autonomous"}
    return {**call, "remit": remit, "expect": expect}


def outcome(kernel, case):
    if "derive" not in case:
        request = {"remit_token": token_for(case), "run_id": "run_1", "tool": case["tool"], "args": case["args"]}
        decision = kernel.decide_request(request | case.get("request", {}))
        return decision.to_dict() | {"approvers": [need.approver for need in decision.approvals]}
    try:
        return json.loads(decode(kernel.derive(token_for(case), **timed(case["derive"])).split(".")[1]))
    except Refused as refusal:
        return {"reason": refusal.reason, "field": refusal.field}


def unordered(value):
    return sorted(map(json.dumps, value)) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.get("name") or case.get("sql") or case["url"])
def test_each_case_gets_its_answer(kernel, files, case):
    case = as_call(case)
    case = json.loads(json.dumps({**case, "remit": CLAIMS | case.get("remit", {})}).replace("{F}", str(files)))
    got, expected = outcome(kernel, case), timed(case["expect"])
    assert {name: unordered(got.get(name)) for name in expected} == {k: unordered(v) for k, v in expected.items()}
