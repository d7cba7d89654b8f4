import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

from kernos.config.service import IdentityProvider
from kernos.errors import Refused
from kernos.gateway.http import provider
from kernos.gateway.http.provider import Provider
from kernos.remit.keys import encode
from tests.support.engines import serving, signing_key
from tests.support.service import GATED, Served, refusal

ISSUER, SHARED = "https://login.example", b"s" * 32
CURVE = ec.generate_private_key(ec.SECP256R1())


def rsa_jwk(name):
    return RSAAlgorithm.to_jwk(signing_key(name).public_key(), as_dict=True) | {"kid": name}


class KeySet(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.send_response(200 if self.server.keys else 503)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": self.server.keys}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def idp():
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), KeySet)) as server:
        curve = ECAlgorithm.to_jwk(CURVE.public_key(), as_dict=True) | {"kid": "curve", "alg": "ES256"}
        server.keys, server.fetches = [rsa_jwk("idp"), curve, {"kty": "oct", "kid": "shared", "k": encode(SHARED)}], 0
        server.settings = {"jwks_url": f"http://127.0.0.1:{server.server_port}", "issuer": ISSUER, "audience": "kernos"}
        yield server


def token(key=None, algorithm="RS256", kid="idp", **changes):
    claims = {"iss": ISSUER, "aud": "kernos", "sub": "u-fay", "exp": time.time() + 600} | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, signing_key("idp") if key is None else key or None, algorithm, {"kid": kid})


def test_a_jwt_gives_its_holder_an_id_and_roles(idp, new_site):
    settings = idp.settings | {"roles_claim": "realm.roles", "operator_role": "platform"}
    with Served(new_site({"gated.rego": GATED}, service={"jwt": settings})) as service:
        approver, (_, id) = token(realm={"roles": ["finance_admin"]}), service.hold()
        reply = service.post(f"/v1/approvals/{id}/approve", {"reason": "fine"}, approver).json()["replies"][0]
        assert (reply["actor"], reply["via"]) == ("u-fay", f"jwt:{ISSUER}")
        assert refusal(service.post("/v1/remits", {}, approver)) == (403, "operator_required")
        assert service.post("/v1/remits", {}, token(realm={"roles": "platform"})).status_code == 201

        ends = time.time() + 60
        assert service.post("/console/sign-in", data={"token": token(exp=ends)}).status_code == 303
        with service.store() as database:
            assert database.read("SELECT expires_at FROM sessions") == [(ends + provider.CLOCK_SKEW,)]


def test_a_removed_person_stays_out_with_any_jwt_until_they_are_readmitted(idp, new_site, new_store):
    with Served(site := new_site(service={"jwt": idp.settings}, store=new_store())) as service:

        def ways_in(id):
            signed_in = service.post("/console/sign-in", data={"token": token(sub=id)})
            return service.get("/v1/approvals", token(sub=id)).status_code, signed_in.status_code

        assert ways_in("Fay@corp.example") == (200, 303)
        for id in ("fay@corp.example", "never-seen"):
            assert site.run("users", "remove", id).returncode == 0
        with service.store() as database:
            assert database.read("SELECT * FROM sessions") == []
        assert [ways_in(id) for id in ("Fay@corp.example", "never-seen", "u-tom")] == [(401, 401)] * 2 + [(200, 303)]
        assert "never-seen" in site.run("users", "list", "--removed").stdout
        assert [site.run("users", "readmit", "FAY@corp.example").returncode for _ in range(2)] == [0, 1]
        service.user("never-seen")
        assert [ways_in(id) for id in ("Fay@corp.example", "never-seen")] == [(200, 303)] * 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"exp": 1000}, "expired"),
        ({"exp": None}, "lacks exp"),
        ({"exp": float("inf")}, "cannot be read"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"aud": "other"}, "another audience"),
        ({"aud": None}, "lacks"),
        ({"iss": "https://login.exam"}, "another issuer"),
        ({"sub": None}, "names nobody"),
        ({"key": signing_key("stranger")}, "not signed by a key"),
        ({"key": CURVE, "algorithm": "ES256"}, "not signed by a key"),
        ({"kid": "shared"}, "not signed by a key"),
        ({"key": SHARED, "algorithm": "HS256", "kid": "shared"}, "asymmetric"),
        ({"key": "", "algorithm": "none"}, "asymmetric"),
    ],
)
def test_a_jwt_that_does_not_hold_is_refused_with_the_cause(idp, changes, cause):
    with pytest.raises(Refused, match=f"credential_invalid.*{cause}"):
        Provider(IdentityProvider(**idp.settings)).identify(token(**changes))


def test_a_jwt_with_a_critical_extension_is_refused(idp):
    claims = jwt.decode(token(), options={"verify_signature": False})
    header = encode(json.dumps({"alg": "RS256", "kid": "idp", "crit": ["mfa"], "mfa": True}).encode())
    signed = f"{header}.{encode(json.dumps(claims).encode())}"
    signature = RSAAlgorithm(RSAAlgorithm.SHA256).sign(signed.encode(), signing_key("idp"))
    with pytest.raises(Refused, match="credential_invalid"):
        Provider(IdentityProvider(**idp.settings)).identify(f"{signed}.{encode(signature)}")


def test_each_kind_of_key_and_a_claim_named_by_url_work(idp):
    people = Provider(IdentityProvider(**idp.settings, roles_claim="https://a.example/roles"))
    for signed in ({"algorithm": "PS256"}, {"key": CURVE, "algorithm": "ES256", "kid": "curve"}):
        person = people.identify(token(**signed, **{"https://a.example/roles": ["a", 5]}))
        assert (person.roles, person.operator) == (["a"], False)


@pytest.mark.parametrize(
    ("claim", "claims", "roles"),
    [
        ("roles", {"roles": {"a": {"1": "org"}, "b": True, "c": {}, "d": False, "e": None}}, ["a", "b", "c"]),
        ("scope", {"scope": "a  b"}, ["a", "b", "a  b"]),
        ("roles", {"roles": "a"}, ["a"]),
        ("roles", {"roles": ["not platform"]}, ["not platform"]),
        ("access.my.app.roles", {"access": {"my": {"x": 1}, "my.app": {"roles": ["a"]}}}, ["a"]),
        ("https://a.example/claims.roles", {"https://a.example/claims": {"roles": ["a"]}}, ["a"]),
        ("a.b.c", {"a.b": {}, "a": {"b.c": ["a"]}}, ["a"]),
        ("realm.roles", {"realm": "roles"}, []),
    ],
)
def test_roles_come_in_the_shapes_that_providers_give_them(idp, claim, claims, roles):
    assert Provider(IdentityProvider(**idp.settings, roles_claim=claim)).identify(token(**claims)).roles == roles


def test_odd_headers_are_refusals_and_cause_no_further_fetch(idp, monkeypatch):
    monkeypatch.setattr(provider, "monotonic", lambda: 0.0)
    people = Provider(IdentityProvider(**idp.settings))
    people.identify(token())
    values = st.sampled_from(["RS256", "EdDSA", "idp", "curve", None, 5, [], {}]) | st.text(max_size=5)

    @given(st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64", "jku"]), values))
    def refused(header):
        with pytest.raises(Refused, match="credential_invalid"):
            people.identify(f"{encode(json.dumps({'alg': 'RS256'} | header).encode())}.e30.AAAA")

    refused()
    assert idp.fetches == 1


def test_keys_rotate_outlast_an_outage_and_then_lapse(idp, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(provider, "monotonic", lambda: now[0])
    people, newer = Provider(IdentityProvider(**idp.settings)), token(signing_key("stranger"), kid="stranger")
    people.identify(token())
    idp.keys, now[0] = [rsa_jwk("stranger")], provider.REFETCH_SOONEST + 1
    assert people.identify(newer).id == "u-fay"
    with pytest.raises(Refused, match="credential_invalid"):
        people.identify(token())
    idp.keys, now[0] = [], provider.LAPSE
    assert people.identify(newer).id == "u-fay"
    now[0] = 2 * provider.LAPSE
    with pytest.raises(Refused, match="identity_unavailable"):
        people.identify(newer)
