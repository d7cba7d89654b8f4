"""Ways in which plain OPA lets a call through by accident. Each ends in a deny, or in a refusal to load."""

import asyncio
import json
import subprocess

import pytest

from kernos import AsyncKernel, Kernel
from kernos.errors import ConfigError
from kernos.policy.bundle.archive import pack
from kernos.policy.loading import bundle_from_folders
from kernos.policy.program import find_opa
from kernos.remit.keys import PrivateKey
from tests.support.engines import http, stock_opa
from tests.support.site import KERNOS

TOOL = {
    "writes": False,
    "scopes": "none",
    "args": {
        "type": "object",
        "required": ["text", "anything"],
        "properties": {"text": {"type": "string"}, "anything": {}, "optional": {"type": "number"}},
    },
}
ARGS = {"text": "hunter2", "anything": "5"}


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("issuer")
    PrivateKey.generate().write(folder / "issuer")
    return {"keys": [str(folder / "issuer.pub")], "signing_key": str(folder / "issuer.key")}


@pytest.fixture
def configure(tmp_path, issuer):
    def configure(rules=None, package="kernos.policies.trap", **settings):
        if rules:
            (tmp_path / "trap.rego").write_text(f"package {package}\n\n{rules}\n")
            settings |= {"policies": ["trap.rego"], "always": ["trap"] if package.endswith("trap") else []}
        (tmp_path / "kernos.yaml").write_text(json.dumps({**issuer, "tools": {"a.read": TOOL}, **settings}))
        return tmp_path / "kernos.yaml"

    return configure


def remit(kernel):
    return kernel.issue(tools=["a.read"], scopes=["a:*"])


def denial(config, args=ARGS):
    """The reason, which is the same with and without asyncio."""

    async def decide_async():
        async with AsyncKernel.from_config(config) as kernel:
            return await kernel.decide(token, "a.read", args)

    with Kernel.from_config(config) as kernel:
        token = remit(kernel)
        decisions = [kernel.decide(token, "a.read", args), asyncio.run(decide_async())]
    assert [decision.verdict for decision in decisions] == ["deny", "deny"]
    assert "hunter2" not in decisions[0].detail
    (reason,) = {decision.reason for decision in decisions}
    return reason


def test_without_a_trap_the_call_is_allowed_and_names_the_deciding_revision(configure):
    with Kernel.from_config(configure()) as kernel:
        decision = kernel.decide(remit(kernel), "a.read", ARGS)
    assert (decision.verdict, decision.policy_revision) == ("allow", bundle_from_folders([]).revision)


@pytest.mark.parametrize(
    ("rules", "path", "reason"),
    [
        (None, "", "policy_unavailable"),
        ("decision := true if input.never", "", "policy_unavailable"),
        ("decision := true", "/wrong", "policy_unavailable"),
        ("decision := true", "", "policy_error"),
        ('decision := {"verdict": "allow"}', "", "policy_error"),
        ("decision := 1 if input.now\n\ndecision := 2 if input.now", "", "policy_error"),
    ],
    ids=["no bundle yet", "undefined", "wrong path", "merely true", "half an answer", "conflict"],
)
def test_an_opa_that_gives_no_whole_decision_is_a_deny(configure, tmp_path, rules, path, reason):
    (tmp_path / "own.tar.gz").write_bytes(pack({"own.rego": f"package kernos.call\n\n{rules}".encode()}))
    with stock_opa(tmp_path, *(["--bundle", "own.tar.gz"] if rules else [])) as port:
        assert denial(configure(engine=f"http://127.0.0.1:{port}{path}")) == reason


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ('deny contains {"reason": "big"} if to_number(input.call.args.text) > 3', "policy_error"),
        ('_n := 1 if input.now\n\n_n := 2 if input.now\n\ndeny contains {"reason": "big"} if _n > 5', "policy_error"),
        ('deny contains {"reason": "terse"}', "terse"),
        ('deny contains {"reason": "odd", "detail": input.call.args.anything}', "policy_error"),
    ],
    ids=["builtin error", "conflict", "result without detail", "malformed result"],
)
def test_a_rule_that_stumbles_still_denies(configure, rules, reason):
    assert denial(configure(rules), {**ARGS, "anything": 5}) == reason


def test_a_rule_that_never_ends_is_denied_at_the_deadline(configure):
    rules = 'deny contains {"reason": "x"} if {\nr := numbers.range(1, 9999)\nsome a in r\nsome b in r\na + b < 0\n}'
    assert denial(configure(rules, decision_deadline=0.2)) == "policy_unavailable"


@pytest.mark.parametrize(
    "condition",
    [
        "input.call.amuont > 1000",
        "input.call.args.optional > 1000",
        "not is_number(input.call.args.optional)",
        "input.call.args.anything > 1000",
        "input.call.args.text > 1000",
        'glob.match("/exports/*", [], input.call.args.text)',
        'opa.runtime().env.HOME == "/"',
        "time.now_ns() > 0",
        'rand.intn("a", 2) == 0',
    ],
)
def test_a_rule_that_could_be_skipped_or_is_impure_does_not_load(configure, condition):
    with pytest.raises(ConfigError, match=r"trap\.rego:3"):
        Kernel.from_config(configure(f'deny contains {{"reason": "caught"}} if {condition}'))


@pytest.mark.parametrize("package", ["kernos.call", "kernos.scope", "kernos.bundle", "system.authz"])
def test_users_rego_cannot_join_the_core(configure, package):
    with pytest.raises(ConfigError, match=r"trap\.rego"):
        Kernel.from_config(configure('clear_of["scope_not_granted"] := true', package))


def test_nan_and_repeated_keys_never_reach_opa(configure):
    config = configure()
    assert denial(config, {**ARGS, "anything": float("nan")}) == "request_invalid"
    with Kernel.from_config(config) as kernel:
        request = json.dumps({"remit_token": remit(kernel), "tool": "a.read", "args": ARGS})
    twice = request.replace('"text"', '"text": "first", "text"')
    done = subprocess.run([KERNOS, "decide", "--config", config, "--json"], input=twice.encode(), capture_output=True)
    assert json.loads(done.stdout)["reason"] == "request_invalid"


def test_writes_to_the_sidecar_flip_no_decision(configure):
    with Kernel.from_config(configure('deny contains {"reason": "closed"}')) as kernel:
        socket = kernel.policy.engine.process.socket
        assert http(socket, "PUT", "/v1/data/kernos/bundle/always", "[]")[0] == 400
        assert http(socket, "DELETE", "/v1/policies/bundle.tar.gz/policies/trap.rego")[0] == 400
        assert kernel.decide(remit(kernel), "a.read", ARGS).reason == "closed"


def test_a_damaged_cache_flips_no_decision(configure, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNOS_OPA", str(find_opa()))
    monkeypatch.setenv("KERNOS_CACHE", str(tmp_path / "cache"))
    config = configure('deny contains {"reason": "named"} if input.call.args.text == "hunter2"')
    assert denial(config) == "named"
    cached = [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    for file in cached:
        file.write_bytes(file.read_bytes().replace(b'"text"', b'"test"'))
    assert denial(config) == "named"
