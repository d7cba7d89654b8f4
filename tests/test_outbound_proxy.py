"""The `proxy` setting, against a real proxy. Every name leads to this machine's own test servers, or nowhere."""

import json
from base64 import b64encode
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from kernos.errors import Refused, describe
from kernos.gateway.http.people import People
from kernos.network import Proxy
from tests.support.effects import Network, WebServer, call, certificate
from tests.support.site import TOOLS
from tests.support.tinyproxy import PASSWORD, tinyproxy

LOCAL = {"allow_private": {"api.test": "127.0.0.1", "other.test": "127.0.0.1", "localhost": "127.0.0.1"}}


@pytest.fixture(scope="module")
def served(new_site):
    site = new_site()
    pem = site.files / "api.pem"
    with tinyproxy(site.files) as proxy, WebServer() as plain, WebServer(certificate(pem, "api.test")) as secure:
        tools = {f"http.{name}": {"run": f"http.{name}", "ca_bundle": str(pem), **LOCAL} for name in ("get", "post")}
        site.configure(tools=TOOLS | tools)
        with site.kernel() as kernel:
            yield SimpleNamespace(site=site, kernel=kernel, proxy=proxy, plain=plain, secure=secure)


@pytest.fixture
def web(served, monkeypatch):
    served.network = Network(monkeypatch, served.proxy.port, served.plain.reset().port, served.secure.reset().port)
    served.network.names = {name: ["127.0.0.1"] for name in ("api.test", "other.test", "inside.test", "localhost")}
    served.proxy.asked()

    def fetch(target, tool="get", **proxy):
        settings = Proxy.model_validate({"url": served.proxy.url, **proxy})
        monkeypatch.setattr(served.kernel, "config", served.kernel.config.model_copy(update={"proxy": settings}))
        token = served.site.token(scopes=["http:host:*.test*", "http:host:localhost*", served.plain.scope])
        return call(served.kernel, token, f"http.{tool}", {"url": target})

    served.fetch = fetch
    return served


def test_the_proxy_is_given_the_checked_address_and_tls_verifies_the_name(web):
    web.network.names["api.test"].append("127.0.0.2")
    assert web.fetch(f"https://api.test:{web.secure.port}/a").result["body"] == "ok"
    assert web.proxy.asked() == [f"CONNECT {web.secure.host}"]
    (seen,) = web.secure.seen
    assert (seen.headers["host"], "proxy-authorization" in seen.headers) == (f"api.test:{web.secure.port}", False)
    assert "certificate" in web.fetch(f"https://other.test:{web.secure.port}/").error


def test_plain_http_keeps_its_host_and_the_server_never_sees_the_proxys_password(web):
    urls = [f"http://api.test:{web.plain.port}/a", f"{web.plain.url}/b?c=%2F"]
    assert [web.fetch(url, "post").result["body"] for url in urls] == ["ok", "ok"]
    assert web.proxy.asked() == [f"CONNECT {web.plain.host}", f"POST {urls[1]}"]
    assert [f"http://{seen.headers['host']}{seen.path}" for seen in web.plain.seen] == urls
    assert not any("proxy-authorization" in seen.headers for seen in web.plain.seen)


@pytest.mark.parametrize("resolves", [False, True])
def test_a_private_address_is_refused_before_the_proxy_hears_of_it(web, resolves):
    done = web.fetch(f"http://inside.test:{web.plain.port}/", resolves=resolves)
    assert (done.to_dict()["refusal"]["reason"], web.proxy.asked(), web.plain.seen) == ("protected_target", [], [])


def test_only_a_proxy_that_resolves_is_given_a_name_that_kernos_cannot_look_up(web):
    url = f"http://localhost:{web.plain.port}/"
    del web.network.names["localhost"]
    assert "could not be resolved" in web.fetch(url).error
    assert web.fetch(url, resolves=True).result["body"] == "ok"
    assert web.proxy.asked() == [f"GET {url}"]


def test_a_direct_host_goes_around_it(web):
    assert web.fetch(f"https://api.test:{web.secure.port}/", direct=["*.TEST"]).succeeded
    assert web.proxy.asked() == []


def test_a_post_that_the_proxy_turns_down_has_simply_failed(web):
    wrong = web.proxy.url.replace(PASSWORD, "wrong-password")
    done = web.fetch(f"https://api.test:{web.secure.port}/", "post", url=wrong)
    assert (done.receipt.status, "the proxy answered 40" in done.error) == ("failed", True)
    assert not any(secret in str(done.to_dict()) for secret in ("wrong-password", b64encode(b"kernos:wrong").decode()))


def test_keys_the_key_set_and_the_webhook_go_through_it(web, new_site):
    site, url = new_site(), web.plain.url
    web.plain.routes["/v1/keys"] = (200, {}, json.dumps(site.key.public.document()).encode())
    web.plain.routes["/jwks"] = (200, {}, b'{"keys": []}')
    site.configure(
        proxy=web.proxy.url,
        keys=[f"{url}/v1/keys"],
        approvals={"webhook": {"url": f"{url}/hook", "secret": "a secret of some length"}},
        service={"jwt": {"jwks_url": f"{url}/jwks", "issuer": "a", "audience": "b"}},
    )
    with site.kernel() as kernel:
        token = site.token(policy_set=["finance-default"])
        assert kernel.decide(token, "payments.issue", {"account": "ops", "amount": 9000}).approval_id
        with pytest.raises(Refused, match="not signed by a key"):
            People(kernel).identify("eyJhbGciOiJSUzI1NiJ9.e30.AAAA")
        assert PASSWORD not in repr(kernel.config)
    assert sorted(web.proxy.asked()) == [f"GET {url}/jwks", f"GET {url}/v1/keys", f"POST {url}/hook"]


def test_a_proxy_on_another_machine_is_not_asked_for_this_one():
    proxy = Proxy.model_validate({"url": "http://proxy.test:3128", "direct": [".corp.test", "[fd00::1]"]})
    hosts = ["localhost", "127.0.0.1", "::1", "corp.test", "a.corp.test.", "fd00::1", "notcorp.test"]
    assert list(filter(proxy.serves, hosts)) == ["notcorp.test"]


@pytest.mark.parametrize(
    "url", ["proxy.test:3128", "socks5://proxy.test", "http://a:hunter2/x@proxy.test", "http://a:hunter2"]
)
def test_a_url_that_names_no_http_proxy_is_refused_unquoted(url):
    with pytest.raises(ValidationError, match="expected http://host:port") as caught:
        Proxy.model_validate(url)
    assert "hunter2" not in describe(caught.value)
