"""Whatever is sent gets a decision. `make fuzz` runs these for minutes, unseeded."""

import json
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernos import Holder, Refused, acting
from kernos.remit.claims import Claims
from kernos.remit.keys import PrivateKey, encode
from kernos.remit.limits import Bounds
from kernos.tools.files.deriver import PathDeriver
from kernos.tools.http.deriver import UrlDeriver
from kernos.tools.sql.deriver import SqlDeriver
from kernos.tools.template import TemplateDeriver
from tests.support.site import CLAIMS, TOOLS

SQL = """select from where with recursive as in join on union insert into values update set delete create drop alter
table index view explain pragma copy lock for t u main public 1 f( U& E'
( ) , ; . * " ` [ ] ' \\ -- /* */ /*! # $1 $$ ? %s :x = || ::"""
URL = "http:// https:// a.example : @ / \\ ? # . % %2e [ ] ::1 0x7f 1 80 xn-- ß 。 \u200d * é"
PATH = "/ .. . ~ * // tmp proc self dev fd etc \\ é"


def texts(words, joint=""):
    pieces = st.sampled_from(words.split()) | st.text(max_size=2)
    return st.lists(pieces, max_size=14).map(joint.join)


STARTS = st.sampled_from(["", "select ", "select * from ", "with t as (", "insert into ", "update ", "create table "])
STATEMENTS = st.builds(str.__add__, STARTS, texts(SQL, " "))
DERIVERS = {
    **{dialect: (SqlDeriver(arg="x", dialect=dialect), STATEMENTS) for dialect in ("postgres", "sqlite", "mysql")},
    "url": (UrlDeriver(arg="x"), texts(URL).map("http://".__add__)),
    "path": (PathDeriver(arg="x", root="/"), texts(PATH)),
    "template": (TemplateDeriver(template="http:host:{x}.example"), texts(URL)),
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | STATEMENTS | texts(PATH),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["rid", "usd", "id", "calls"]), inner),
    max_leaves=5,
)


@pytest.mark.parametrize("name", DERIVERS)
@given(data=st.data())
def test_a_deriver_gives_scopes_that_are_no_patterns_or_refuses(name, data):
    deriver, values = DERIVERS[name]
    try:
        reach = deriver.derive({"x": data.draw(values)}, False, None)
    except Refused as refusal:
        assert refusal.reason in ("scope_underivable", "args_invalid")
    else:
        assert set(reach.write_scopes) <= set(reach.scopes)
        assert not any(scope.endswith("*") for scope in reach.scopes)


@pytest.fixture(scope="module")
def deciding(new_site):
    site = new_site(always=["finance-default"])
    with site.kernel() as kernel:
        yield site, kernel


def assert_decided(decision):
    assert decision.reason not in ("policy_error", "policy_unavailable", "store_unavailable"), decision
    assert json.dumps(decision.to_dict())


@given(st.dictionaries(st.sampled_from(list(Claims.model_fields)), JSON, max_size=2), st.data())
def test_any_signed_payload_gets_a_decision(deciding, claims, data):
    site, kernel = deciding
    payload = json.dumps({"rid": "r", "exp": 4e9, **CLAIMS, **claims}).encode()
    cut = data.draw(st.integers(0, 3 * len(payload)))
    payload = payload[:cut] + data.draw(st.binary(max_size=2)) + payload[cut + 1 :] if cut < len(payload) else payload
    token = f"krt1.{encode(payload)}.{encode(site.key.sign(payload))}.{site.key.key_id}"
    assert_decided(kernel.decide(token, "clock.now", {}))


@given(
    st.sampled_from(list(TOOLS)),
    st.dictionaries(st.sampled_from(["query", "url", "path", "account", "amount"]) | st.text(max_size=3), JSON),
    st.dictionaries(st.sampled_from(["remit_token", "tool", "run_id", "idempotency_key", "dry_run"]), JSON, max_size=1),
)
def test_any_request_gets_a_decision(deciding, tool, args, more):
    site, kernel = deciding
    request = {"remit_token": site.token(), "tool": tool, "args": args, **more}
    assert_decided(kernel.decide_request(request))
    assert_decided(kernel.decide_request(json.dumps(request).encode()))


def damaged(data, text):
    at = data.draw(st.integers(0, len(text)))
    return text[:at] + data.draw(st.text(max_size=2) | st.just(".")) + text[at + data.draw(st.integers(0, 2)) :]


LINK_CLAIMS = st.dictionaries(st.sampled_from([*Claims.model_fields, "ttl"]), JSON, max_size=2)
BOUNDS = st.dictionaries(st.sampled_from(list(Bounds.model_fields)), JSON, max_size=2)


@given(LINK_CLAIMS | BOUNDS.map(lambda bounds: {"limits": [{"tools": ["*"], "args": {"x": bounds}}]}), JSON, st.data())
def test_any_link_that_a_holder_signs_gets_a_decision(deciding, claims, value, data):
    (site, kernel), key = deciding, PrivateKey.generate()
    root = site.token(holder=encode(key.public.raw))
    link = json.dumps({"parent": sha256(root.encode()).hexdigest(), "at": 1, "nonce": "n", "claims": claims})
    link = (damaged(data, link) if data.draw(st.booleans()) else link).encode(errors="surrogatepass")
    token = f"{root}.{encode(link)}.{encode(key.sign(b'kernos-link-1' + bytes([10]) + link))}"
    with acting(token, holder=Holder(key)):
        assert_decided(kernel.decide(token, "clock.now", {"x": value}))


@given(st.booleans(), st.data())
def test_no_other_spelling_of_a_chain_or_a_proof_is_accepted(deciding, of_the_token, data):
    (site, kernel), holder = deciding, Holder.generate()
    token = holder.delegate(site.token(holder=holder.public_key), ttl="1h")
    genuine = (token, holder.prove(token, "clock.now", {}))
    sent = (damaged(data, token), genuine[1]) if of_the_token else (token, damaged(data, genuine[1]))
    decision = kernel.decide(sent[0], "clock.now", {}, proof=sent[1])
    assert_decided(decision)
    assert decision.allowed is (sent == genuine)
