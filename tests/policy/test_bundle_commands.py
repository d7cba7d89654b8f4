import gzip
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernos.cli import main
from kernos.engine.remote import RemoteEngine
from kernos.errors import Refused
from kernos.policy.bundle.archive import pack, unpack
from kernos.policy.bundle.server import BundleServer
from kernos.policy.bundle.signing import generate_keys
from kernos.policy.bundle.stock_opa import FLAGS, api_rule
from kernos.policy.program import run_opa
from kernos.policy.settings import RemoteOpa
from tests.support.engines import eventually, free_port, http, serving, stock_opa
from tests.support.site import TOOLS

EXAMPLES = Path(__file__).parents[2] / "bundles"
ARCHIVE = Path("dist/bundles/finance.tar.gz")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("bundle", "other"):
        generate_keys(folder / f"{name}.key", folder / f"{name}.pub")
    return folder


@pytest.fixture(autouse=True)
def project(tmp_path, keys, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copytree(keys, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)


def bundle(*args, status=0):
    """The command's JSON, or its error message."""
    done = CliRunner().invoke(main, ["bundle", *map(str, args), "--json"], catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done.stderr if status else json.loads(done.stdout)


def test_the_same_policy_gives_the_same_bytes_anywhere_without_tests_or_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1800000000")
    shutil.copytree(EXAMPLES, "elsewhere")
    rule = Path("elsewhere/finance/payments/payments.rego")
    rule.write_bytes(b"\xef\xbb\xbf" + rule.read_bytes().replace(b"\n", b"\r\n"))
    built = bundle("build", "finance.yaml")
    bundle("build", tmp_path / "elsewhere/finance.yaml", "-o", "again.tar.gz")
    assert (built["tests"], built["expires_at"]) == (3, 1800000000 + 30 * 86400)
    assert Path("again.tar.gz").read_bytes() == ARCHIVE.read_bytes()
    assert not [name for name in unpack(ARCHIVE.read_bytes()) if "test" in name]
    assert tmp_path.name.encode() not in gzip.decompress(ARCHIVE.read_bytes())


def test_the_version_rises_with_each_change_and_never_falls():
    assert [bundle("build", "core.yaml")["version"] for _ in range(2)] == [1, 1]
    Path("core.yaml").write_text("name: core")
    assert "use 2 or more" in bundle("build", "core.yaml", "--version", "1", status=2)
    assert bundle("build", "core.yaml", "-o", "ci.tar.gz", "--after", "dist/bundles/core.tar.gz")["version"] == 2
    assert "not 'finance'" in bundle("build", "finance.yaml", "-o", "ci.tar.gz", status=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("input.call.amount <=", "input.call.amuont <=", "payments.rego:18"),
        ("in input.scopes", "in []", "payments_test.rego"),
    ],
    ids=["check", "test"],
)
def test_nothing_is_built_from_a_faulty_policy(old, new, message):
    rule = Path("finance/payments/payments.rego")
    rule.write_text(rule.read_text().replace(old, new))
    assert message in bundle("build", "finance.yaml", status=1)
    assert not ARCHIVE.exists()


def test_verify_fails_for_another_key_a_change_and_an_ended_lifetime(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000")
    bundle("build", "finance.yaml")
    assert "lifetime ended at 1970-01-31" in bundle("verify", ARCHIVE, status=1)
    assert "trusted key" in bundle("verify", ARCHIVE, "--key", "other.pub", status=1)
    ARCHIVE.write_bytes(pack({**unpack(ARCHIVE.read_bytes()), "more.rego": b"package more"}))
    assert "added after" in bundle("verify", ARCHIVE, status=1)


def test_rollback_signs_only_what_a_trusted_key_signed_before():
    published = "dist/bundles/core.tar.gz"
    bundle("build", "core.yaml", "--key", "other.key")
    assert "no earlier version" in bundle("rollback", published, status=2)
    Path("core.yaml").write_text("name: core")
    bundle("build", "core.yaml")
    assert "trusted key" in bundle("rollback", published, status=1)
    bundle("rollback", published, "--to", "1", "--trust", "other.pub")
    verified = bundle("verify", published)
    assert (verified["version"], verified["always"]) == (3, ["supervised-writes"])


def test_the_api_rule_is_strict_and_formatted_rego():
    Path("authz.rego").write_bytes(api_rule())
    assert run_opa("check", "--strict", "authz.rego").returncode == 0
    assert run_opa("fmt", "--fail", "authz.rego").returncode == 0


def test_a_definitions_config_brings_its_tools_into_the_checks(new_site):
    site = new_site(tools={"clock.now": {"writes": False, "scopes": "none"}})
    with Path("finance.yaml").open("a") as definition:
        definition.write(f"config: {site.config}\n")
    assert "payment.issue" in bundle("build", "finance.yaml", status=1)
    site.configure(tools=TOOLS)
    assert bundle("build", "finance.yaml")["version"] == 1


def test_a_stock_opa_is_shut_until_its_bundle_comes_and_can_keep_it(tmp_path):
    revision, port = bundle("build", "core.yaml")["revision"], free_port()
    config = bundle("opa-config", f"http://127.0.0.1:{port}/core.tar.gz", "--persist", "kept")
    Path("opa.json").write_text(json.dumps(config))

    def ask(opa):
        with closing(RemoteEngine(RemoteOpa(url=f"http://127.0.0.1:{opa}"), 30)) as engine:
            try:
                return engine.check()
            except Refused as refusal:
                return refusal.reason

    with stock_opa(tmp_path, *FLAGS, "--config-file=opa.json") as opa:
        assert ask(opa) == "policy_unavailable"
        assert http(opa, "PUT", "/v1/policies/early", "package kernos.call")[0] == 500
        with serving(BundleServer(ARCHIVE.parent, "127.0.0.1", port)):
            eventually(lambda: ask(opa) == revision and Path("kept/bundles/core/bundle.tar.gz").exists())
    with stock_opa(tmp_path, *FLAGS, "--config-file=opa.json") as opa:
        assert eventually(lambda: ask(opa) == revision)


def test_a_build_is_checked_against_the_same_tools_as_policy_check():
    Path("kernos.yaml").write_text(json.dumps({"keys": ["issuer.pub"], "tools": TOOLS}))
    rule = Path("finance/payments/payments.rego")
    rule.write_text(rule.read_text() + 'deny contains {"reason": "r"} if input.call.args.acount == "x"\n')
    assert "misspelt_field" in bundle("build", "finance.yaml", status=1)
    Path("kernos.yaml").rename("gateway.yaml")
    assert "misspelt_field" in bundle("build", "finance.yaml", "--config", "gateway.yaml", status=1)
    assert not ARCHIVE.exists()
