"""CI systems hand out a secret as a variable's value, so it is apt to land where a file's name belongs."""

import json
import re
from base64 import b64encode

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from kernos import ConfigError
from kernos.cli import main
from kernos.config import load
from kernos.masking import file_name
from kernos.remit.keyring import Keyring
from kernos.remit.keys import encode
from tests.support.engines import signing_key

PEM = (
    signing_key("idp")
    .private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    .decode()
)
SEED = bytes(range(200, 232))
DOCUMENT = {"key_id": "issuer", "algorithm": "ed25519", "private_key": encode(SEED)}
KEYS = {
    "PEM": PEM,
    "PEM on one line": PEM.replace("\n", "\\n"),
    "PEM in base64": b64encode(PEM.encode()).decode(),
    "PEM without its frame": " ".join(PEM.splitlines()[1:-1]),
    "JSON": json.dumps(DOCUMENT, indent=2),
    "JSON on one line": json.dumps(DOCUMENT),
    "seed": encode(SEED),
    "seed in hex": SEED.hex(),
    "token": f"krt1.{encode(SEED)}.{encode(SEED * 2)}.issuer",
}
TLS = {"url": "https://127.0.0.1:9"}
SETTINGS = [
    {"signing_key": "${KEY}"},
    {"keys": ["${KEY}"]},
    {"bundle": {"name": "team", "file": "team.tar.gz", "keys": ["${KEY}"]}},
    *({"engine": {**TLS, "cert_file": "a.pem", name: "${KEY}"}} for name in ("ca_file", "cert_file", "key_file")),
    *({"service": {"tls": {"cert_file": "a", "key_file": "a", name: "${KEY}"}}} for name in ("cert_file", "key_file")),
    {"tools": {"http.get": {"run": "http.get", "ca_bundle": "${KEY}"}}},
]
COMMANDS = [
    "bundle build team.yaml --key",
    "bundle rollback team.tar.gz --key",
    "bundle rollback team.tar.gz --trust",
    "bundle verify team.tar.gz --key",
    "bundle opa-config http://127.0.0.1:9/team.tar.gz --key",
    "bundle opa-config http://127.0.0.1:9/team.tar.gz --token-env",
    "mcp --tls-cert",
    "mcp --tls-key",
    "events verify --checkpoint",
    "remit issue --file",
    "doctor --config",
]

each_key = pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)


def assert_unquoted(key, told):
    secret = [word for word in re.findall(r"[A-Za-z0-9]{12}", key) if word in told]
    assert not secret


@each_key
def test_no_setting_quotes_a_key(tmp_path, monkeypatch, key):
    monkeypatch.setenv("KEY", key)
    for settings in SETTINGS:
        (tmp_path / "kernos.yaml").write_text(json.dumps({"keys": ["issuer.pub"], **settings}))
        with pytest.raises(ConfigError, match="save it in a file") as caught:
            load(tmp_path / "kernos.yaml")
        assert_unquoted(key, str(caught.value))


@each_key
def test_no_option_or_variable_quotes_a_key(tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    told = [CliRunner().invoke(main, [*command.split(), key]) for command in COMMANDS]
    told.append(CliRunner().invoke(main, ["bundle", "build", "team.yaml"], env={"KERNOS_BUNDLE_KEY": key}))
    assert {done.exit_code for done in told} == {2}
    assert "save it in a file" in told[-1].output
    assert_unquoted(key, "".join(done.output for done in told))

    monkeypatch.setenv("REQUESTS_CA_BUNDLE", key)
    with pytest.raises(ConfigError, match="REQUESTS_CA_BUNDLE") as caught:
        Keyring([TLS["url"]])
    assert_unquoted(key, str(caught.value))


@pytest.mark.parametrize("name", ["PEM", "JSON", "token"])
def test_nor_does_the_complaint_about_a_word_that_has_no_place(name):
    key = KEYS[name]
    for words in (["decide", key], ["doctor", key], ["bundle", "build", "team.yaml", "--key", *key.split()]):
        done = CliRunner().invoke(main, words)
        assert done.exit_code == 2
        assert_unquoted(key, done.output)


@pytest.mark.parametrize(
    "name",
    [
        "issuer.key",
        "/run/secrets/KERNOS_SIGNING_KEY_for_Production_2",
        "secrets/production/eu-west-1/kernos_issuer_signing_key",
        "Library/Application Support/Kernos/Production Keys/issuer.key",
    ],
)
def test_a_file_that_is_missing_is_still_a_name(name):
    assert file_name(name) == name
