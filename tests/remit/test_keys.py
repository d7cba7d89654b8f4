import json
import os
from contextlib import nullcontext

import pytest

from kernos import ConfigError
from kernos.remit import keyring
from kernos.remit.keyring import Keyring
from kernos.remit.keys import PrivateKey, read_public_keys
from tests.support.web import answering


@pytest.fixture
def key(tmp_path):
    key = PrivateKey.generate()
    key.write(tmp_path / "issuer")
    return key


def test_a_private_key_is_for_its_owner_alone_and_never_overwritten(tmp_path, key):
    private = tmp_path / "issuer.key"
    assert private.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ConfigError, match="never overwritten"):
        PrivateKey.generate().write(tmp_path / "issuer")
    assert PrivateKey.read(private).public == key.public
    private.chmod(0o644)
    with pytest.raises(ConfigError, match="chmod 600"):
        PrivateKey.read(private)


@pytest.mark.parametrize(
    ("mode", "ours", "accepted"),
    [(0o440, True, True), (0o640, True, True), (0o440, False, False), (0o660, True, False), (0o444, True, False)],
)
def test_our_own_group_may_read_a_private_key(tmp_path, key, monkeypatch, mode, ours, accepted):
    private = tmp_path / "issuer.key"
    private.chmod(mode)
    group = private.stat().st_gid
    monkeypatch.setattr(os, "getegid", lambda: group + 1)
    monkeypatch.setattr(os, "getgroups", lambda: [group] if ours else [])
    with nullcontext() if accepted else pytest.raises(ConfigError, match="chmod 600"):
        assert PrivateKey.read(private).public == key.public


def test_mixing_up_the_two_files_is_named_without_showing_the_key(tmp_path, key):
    with pytest.raises(ConfigError, match=r"name the \.(pub|key) file") as caught:
        read_public_keys(tmp_path / "issuer.key")
    seed = json.loads((tmp_path / "issuer.key").read_text())["private_key"]
    assert seed not in f"{caught.value} {key!r}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_file_saved_on_windows_is_the_same_key(tmp_path, key, encoding):
    path = tmp_path / "issuer.pub"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_public_keys(path) == [key.public]


def test_removing_a_key_file_withdraws_that_key_alone(tmp_path, key, monkeypatch):
    monkeypatch.setattr(keyring, "REREAD", 0)
    other = PrivateKey.generate()
    ring = Keyring([tmp_path / "issuer.pub", other.write(tmp_path / "next")[1]])
    assert ring.get(key.key_id) == key.public
    (tmp_path / "issuer.pub").unlink()
    assert (ring.get(key.key_id), ring.get(other.key_id)) == (None, other.public)


def test_two_keys_cannot_share_an_id(tmp_path, key):
    with pytest.raises(ConfigError, match="two different keys"):
        Keyring([tmp_path / "issuer.pub", PrivateKey.generate(key.key_id).write(tmp_path / "rival")[1]])


def test_keys_from_an_issuer_follow_rotation_bypass_proxies_and_lapse(key, monkeypatch):
    document, status, new = key.public.document(), [200], PrivateKey.generate()
    monkeypatch.setattr(keyring, "REFETCH_UNKNOWN", 0)
    with (
        answering(lambda *_: (502, b"")) as proxy,
        answering(lambda *_: (status[0], json.dumps(document).encode())) as issuer,
    ):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        ring = Keyring([f"{issuer}/v1/keys"])
        document["keys"] = [new.public.document()]
        assert ring.get(new.key_id) == new.public
        status[0] = 500
        assert (ring.get("key_unknown"), ring.get(key.key_id)) == (None, key.public)
        monkeypatch.setattr(keyring, "LAPSE", 0)
        assert ring.keys() == []
