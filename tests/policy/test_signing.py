import gzip
import io
import json
import tarfile
from dataclasses import replace

import jwt
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernos.errors import ConfigError
from kernos.policy.bundle.archive import LARGEST, MOST_FILES, BadBundle, pack, unpack
from kernos.policy.bundle.contents import DATA, MANIFEST, SIGNATURES
from kernos.policy.bundle.signing import generate_keys, read_private_key, read_public_keys, sign, verify
from kernos.policy.loading import bundle_from_folders
from kernos.policy.program import run_opa
from tests.support.engines import gate_bundle, public_key_file, signed, signing_key

RULE = "policies/gate.rego"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return gate_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return read_public_keys([public_key_file(folder, "retired"), public_key_file(folder)])


def test_what_was_signed_is_what_is_read(bundle, keys):
    read = verify(signed(bundle, 7), keys).bundle
    assert read.files() == bundle.versioned(7).files()
    assert read.reads == bundle.reads


def test_opa_itself_verifies_the_signature_whatever_the_data(tmp_path):
    awkward = {
        "é<&>\u2028": ["\b\f\x00\x7f😀\u2029/", 1e22, 1.0, -0.0, 10**30, None],
        "z": {"b": 1, "B": 2, 10: 3, 9: 4},
    }
    (tmp_path / "b.tar.gz").write_bytes(signed(bundle_from_folders([], data={"odd": awkward}), 1))
    for key, status in (("trusted", 0), ("stranger", 1)):
        flags = ["--verification-key", public_key_file(tmp_path, key)]
        done = run_opa("run", "--skip-version-check", "--bundle", "b.tar.gz", *flags, cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr


def resigned(files, algorithm, key):
    token = json.loads(files[SIGNATURES])["signatures"][0]
    claims = jwt.decode(token, options={"verify_signature": False})
    return {**files, SIGNATURES: json.dumps({"signatures": [jwt.encode(claims, key, algorithm)]}).encode()}


def without(files, name):
    return {path: content for path, content in files.items() if path != name}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda files: without(files, SIGNATURES), "not signed"),
        (lambda files: without(files, RULE), "removed after"),
        (lambda files: {**files, "more.rego": b"package more"}, "added after"),
        (lambda files: {**files, RULE: files[RULE] + b"\n"}, "changed after"),
        (lambda files: {**files, DATA: files[DATA].replace(b'"version":1', b'"version":9')}, "changed after"),
        (lambda files: {**files, MANIFEST: files[MANIFEST].replace(b'[""]', b'["x"]')}, "changed after"),
        (lambda files: {**files, f"/{RULE}": b"package other"}, "twice"),
        (lambda files: {**files, "../out.rego": b""}, "not a plain file"),
        (lambda files: {**files, SIGNATURES: b'{"signatures": []}'}, "exactly one"),
        (lambda files: resigned(files, "none", None), "exactly one"),
        (lambda files: resigned(files, "HS256", "s" * 32), "exactly one"),
        (lambda files: resigned(files, "RS256", signing_key("stranger")), "not signed by a trusted key"),
    ],
)
def test_a_changed_archive_is_refused_with_the_cause(bundle, keys, change, why):
    with pytest.raises(BadBundle, match=why):
        verify(pack(change(unpack(signed(bundle, 1)))), keys)


def test_no_damaged_byte_gives_another_bundle(bundle, keys):
    plain = gzip.decompress(signed(bundle, 1))
    expected = bundle.versioned(1).files()

    @settings(derandomize=True, max_examples=150, deadline=None)
    @given(st.integers(0, len(plain) - 1), st.integers(1, 255))
    def damage(at, bits):
        damaged = bytearray(plain)
        damaged[at] ^= bits
        try:
            read = verify(gzip.compress(damaged, 0), keys).bundle
        except BadBundle:
            return
        assert read.files() == expected

    damage()


def link():
    packed, member = io.BytesIO(), tarfile.TarInfo("a.rego")
    member.type, member.linkname = tarfile.SYMTYPE, "b.rego"
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: b"", "not a whole"),
        (lambda: b"<html>", "not a whole"),
        (lambda: pack({"a": bytes(9999)})[:-9], "not a whole"),
        (lambda: gzip.compress(bytes(2**20)) * (LARGEST >> 16), "larger than 64 MiB"),
        (lambda: pack(dict.fromkeys(map(str, range(MOST_FILES + 1)), b""), 0), "more than 10,000 files"),
        (link, "not a plain file"),
    ],
)
def test_what_is_no_archive_or_is_past_a_limit_is_refused(make, why):
    with pytest.raises(BadBundle, match=why):
        unpack(make())


def test_a_trusted_signature_does_not_excuse_the_content(bundle, keys):
    files = bundle.versioned(1).files()
    future = replace(bundle, label=msgspec.structs.replace(bundle.label, contract=99)).versioned(1)
    for content, why in [
        (future.files(), "bundle 'team' was built for input contract 99"),
        ({**files, MANIFEST: files[MANIFEST].replace(b'[""]', b'["kernos"]')}, "manifest"),
        ({**files, RULE: b"package kernos.policies.gate"}, "revision"),
        ({**files, "policy.wasm": b""}, "no Kernos bundle does"),
        ({**files, DATA: b"{}"}, "not a Kernos bundle"),
    ]:
        with pytest.raises(BadBundle, match=why):
            verify(sign(content, signing_key("trusted")), keys)


def test_keys_are_private_never_overwritten_and_never_confused(tmp_path):
    private, public = tmp_path / "b.key", tmp_path / "b.pub"
    key_id = generate_keys(private, public)
    assert private.stat().st_mode & 0o777 == 0o600
    public.write_bytes(b"\xef\xbb\xbf" + public.read_bytes().replace(b"\n", b"\r\n"))
    assert list(read_public_keys([public])) == [key_id]
    with pytest.raises(ConfigError, match="exists already"):
        generate_keys(private, public)
    with pytest.raises(ConfigError, match="not a public RSA key"):
        read_public_keys([private])
    with pytest.raises(ConfigError, match="not an unencrypted private RSA key"):
        read_private_key(public)
