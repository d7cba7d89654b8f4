import json

import pytest

from tests.support.authoring import PAYMENTS, pay
from tests.support.site import CLAIMS

REQUEST = json.dumps({"remit": CLAIMS, "tool": "payments.issue", "args": pay(1, "frozen")[1]})
FIRED = "policy payments: always on; frozen_account: this account is frozen"


@pytest.fixture
def gateway(new_site, kernos, monkeypatch):
    """Decides by a signed bundle, which was built long enough ago for its lifetime to be over."""
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000")
    site = new_site({"p.rego": PAYMENTS}, policies=None)
    (site.folder / "team.yaml").write_text("name: team\npolicies: [policies]\nalways: [payments]\nlifetime: 1d\n")
    assert kernos(site, "bundle", "keygen").exit_code == 0
    assert kernos(site, "bundle", "build", "team.yaml", "-o", "team.tar.gz").exit_code == 0
    site.configure(bundle={"name": "team", "file": "team.tar.gz", "keys": ["bundle.pub"]})
    return site


def test_a_signed_bundle_is_explained_and_the_last_good_one_stands_in_for_a_bad_one(gateway, kernos):
    shown = kernos(gateway, "explain", REQUEST).stdout
    assert FIRED in shown
    assert "past its lifetime" in shown
    assert not (gateway.folder / ".kernos/team.tar.gz").exists()
    gateway.kernel().close()
    (gateway.folder / "team.tar.gz").write_bytes(b"damaged")
    assert FIRED in kernos(gateway, "explain", REQUEST).stdout


def test_with_a_teams_own_opa_the_policy_has_to_be_named(new_site, kernos):
    site = new_site({"p.rego": PAYMENTS}, policies=None, engine="https://opa.example", always=["payments"])
    done = kernos(site, "explain", REQUEST)
    assert done.exit_code == 2
    assert "name its folder" in done.stderr
    assert FIRED in kernos(site, "explain", REQUEST, "--policy", "policies").stdout


def test_the_wasm_engine_explains_alike(new_site, kernos):
    site = new_site({"p.rego": PAYMENTS}, engine="wasm", always=["payments"])
    assert FIRED in kernos(site, "explain", REQUEST).stdout
