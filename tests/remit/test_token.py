import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernos import Refused
from kernos.remit import token as krt1
from kernos.remit.drafting import draft_root
from kernos.remit.keys import PrivateKey, PublicKey, decode, encode
from kernos.remit.patterns import normalised

KEY = PrivateKey.generate()
TRUSTED = {KEY.key_id: KEY.public}.get
MINIMAL = {"rid": "r", "exp": 2000000000, "autonomy": "observe"}


def minted(payload):
    raw = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return f"krt1.{encode(raw)}.{encode(KEY.sign(raw))}.{KEY.key_id}"


def refusal(token):
    with pytest.raises(Refused) as caught:
        krt1.verify(token, TRUSTED)
    return caught.value


def test_an_issued_payload_is_compact_sorted_json_with_safe_defaults():
    token, _ = krt1.sign(draft_root({"tools": ["a.b"]}, KEY.key_id, 1000), KEY)
    payload = decode(token.split(".")[1])
    claims = json.loads(payload)
    assert payload == json.dumps(claims, sort_keys=True, separators=(",", ":")).encode()
    assert (claims["exp"], claims["autonomy"], claims["iss"]) == (4600, "observe", KEY.key_id)


def test_null_claims_count_as_absent():
    nulls = dict.fromkeys(["parent", "ancestors", "run", "iss", "nbf", "tools", "scopes", "spend", "requested_by"])
    claims = krt1.verify(minted(MINIMAL | nulls), TRUSTED)[-1].claims
    assert (claims.tools, claims.scopes, claims.run) == ([], [], None)


@pytest.mark.parametrize(
    "claims",
    [
        {"exp": "2000000000"},
        {"exp": True},
        {"rid": ""},
        {"rid": "a\n"},
        {"spend": {"usd": -1}},
        {"spend": {"euros": 1}},
        {"spend": {"calls": 1.5}},
        {"parent": "r"},
        {"parent": "a", "ancestors": [{"rid": "b"}]},
        {"ancestors": [{"rid": f"a{n}"} for n in range(65)]},
        {"requested_by": {"manager": 7}},
    ],
)
def test_claims_that_could_be_misread_are_malformed(claims):
    assert refusal(minted(MINIMAL | claims)).reason == "token_malformed"


@pytest.mark.parametrize("tail", [b'"spend": {"usd": NaN}', b'"spend": {"usd": 1, "usd": 9}', b'"nbf": 1e999'])
def test_json_with_two_readings_is_malformed(tail):
    assert refusal(minted(json.dumps(MINIMAL).encode()[:-1] + b"," + tail + b"}")).reason == "token_malformed"


@given(st.data())
def test_no_edit_of_a_token_verifies(data):
    token = minted(MINIMAL)
    position = data.draw(st.integers(0, len(token) - 1))
    edited = token[:position] + data.draw(st.text(max_size=2)) + token[position + 1 :]
    if edited != token:
        error = refusal(edited)
        assert error.reason in ("token_malformed", "signature_invalid")
        assert token.split(".")[2] not in str(error)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["rid", "usd", "id", "x"]), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(list(krt1.Claims.model_fields)), JSON, max_size=3))
def test_any_signed_payload_is_a_remit_or_a_refusal(claims):
    try:
        assert krt1.verify(minted(MINIMAL | claims), TRUSTED)[-1].rids[-1] == claims.get("rid", "r")
    except Refused as error:
        assert error.reason in ("token_malformed", "signature_invalid")


def test_a_signature_is_checked_once_and_trust_every_time(monkeypatch):
    trusted, checks, signed = {KEY.key_id: KEY.public}, [], PublicKey.signed
    monkeypatch.setattr(PublicKey, "signed", lambda *args: checks.append(1) or signed(*args))
    verifier, token = krt1.Verifier(trusted.get, pytest.fail), minted(MINIMAL)
    assert verifier.verify(token) is verifier.verify(token)
    assert len(checks) == 1
    trusted[KEY.key_id] = PrivateKey.generate(KEY.key_id).public
    with pytest.raises(Refused, match="signature_invalid"):
        verifier.verify(token)


def test_the_cache_forgets_the_oldest_tokens(monkeypatch):
    monkeypatch.setattr(krt1, "CACHE_BYTES", 2000)
    verifier, first = krt1.Verifier(TRUSTED, pytest.fail), minted(MINIMAL)
    remit = verifier.verify(first)
    for number in range(20):
        verifier.verify(minted(MINIMAL | {"rid": f"r{number}"}))
    assert verifier.verify(first) is not remit


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("API.Example.", "api.example"),
        ("*.Bücher.example", "*.xn--bcher-kva.example"),
        ("API.example:8443", "api.example:8443"),
        ("API.example*", "api.example*"),
        ("[2001:DB8:0::1]:80", "[2001:db8::1]:80"),
        ("good.example@evil.test", "good.example@evil.test"),
        ("*", "*"),
    ],
)
def test_hosts_in_patterns_are_spelt_as_in_urls(written, meant):
    assert normalised(f"http:host:{written}") == f"http:host:{meant}"
