import gzip
import json
import time
import tracemalloc
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernos.tools.http.addresses import is_public
from tests.support.effects import Network, WebServer, call, certificate

SECRET = "open/sesame+0123456789"
METHODS = ("get", "post", "put", "patch", "delete")


class Web:
    def __init__(self, site, kernel, plain, secure):
        self.site, self.kernel, self.plain, self.secure = site, kernel, plain, secure

    def call(self, tool, url, scopes=None, request=None, **args):
        token = self.site.token(scopes=scopes or [self.plain.scope, "http:host:*.test*"])
        url = self.plain.url + url if url.startswith("/") else url
        return call(self.kernel, token, f"http.{tool}", {"url": url, **args}, **request or {})


@pytest.fixture(scope="module")
def served(new_site):
    site = new_site()
    with WebServer() as plain, WebServer(certificate(site.files / "api.pem", "api.test")) as secure:
        hosts = (plain.host, f"api.test:{secure.port}", f"api.test:{plain.port}")
        settings = {
            "headers": {host: {"Authorization": f"Bearer {SECRET}"} for host in hosts},
            "allow_private": {"api.test": "127.0.0.1", "other.test": ["127.0.0.0/8"]},
            "ca_bundle": str(site.files / "api.pem"),
            "max_output": "10KB",
        }
        tools = {f"http.{name}": {"run": f"http.{name}", **settings} for name in METHODS}
        tools["http.paths"] = {"run": "http.get", "scopes": [{"from": "url", "arg": "url", "as": "path"}]}
        tools["http.cookie"] = {"run": "http.get", "headers": {plain.host: {"Cookie": f"session={SECRET}; a=b"}}}
        tools["http.hasty"] = {"run": "http.post", "timeout": 0.5}
        tools["http.untrusting"] = {"run": "http.get", "allow_private": settings["allow_private"]}
        site.configure(tools=tools)
        with site.kernel() as kernel:
            yield Web(site, kernel, plain, secure)


@pytest.fixture
def web(served, monkeypatch):
    served.network = Network(monkeypatch, served.plain.reset().port, served.secure.reset().port)
    served.network.names = {"api.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}
    return served


def test_the_decided_url_is_fetched_with_the_hosts_credentials(web, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{web.secure.host}")
    web.plain.routes["/b?q=%C3%A9"] = (404, {"Content-Type": "text/plain; charset=latin-1", "Set-Cookie": "s"}, b"\xe9")
    done = web.call("get", "/a/../b?q=é#part", headers={"X-Trace": "1", "authorization": "mine"})
    assert (done.result["status"], done.result["body"], done.receipt.status) == (404, "é", "succeeded")
    assert "set-cookie" not in done.result["headers"]
    (seen,) = web.plain.seen
    assert seen.headers.items() >= {"host": web.plain.host, "x-trace": "1", "authorization": f"Bearer {SECRET}"}.items()


JAPANESE = "日本語のページ ①"


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        ("text/html; charset=Shift_JIS", JAPANESE.encode("cp932"), JAPANESE),
        ('text/plain; charset="Windows-31J"', JAPANESE.encode("cp932"), JAPANESE),
        ("text/html", f"<meta charset=shift_jis>{JAPANESE}".encode("cp932"), f"<meta charset=shift_jis>{JAPANESE}"),
        (
            "application/rss+xml",
            b'<?xml version="1.0" encoding="latin1"?>\xe9',
            '<?xml version="1.0" encoding="latin1"?>é',
        ),
        ("text/html", "café".encode() + b"\xff", "café\ufffd"),
        ("application/problem+json", '"é'.encode() + b'\xff"', '"é\ufffd"'),
        ("application/json", '"<meta charset=latin1>é"'.encode(), '"<meta charset=latin1>é"'),
        ("text/csv", "é".encode("utf-16"), "é"),
        ("text/csv", "é".encode("utf-8-sig"), "é"),
        ("text/plain; charset=zlib", b"plain", "plain"),
        ("text/plain; charset=utf-7", b"+AGE-", "+AGE-"),
        ("application/octet-stream", "é\ufffd".encode(), "é\ufffd"),
        ("application/octet-stream", "日".encode() * 4000, "日" * 3333),
        ("application/pdf", b"%PDF-1.7 and much else that is plain \xe2\xe3", None),
        ("image/png; charset=utf-8", b"\x89PNG and much else that is plain", None),
        ("text/csv", JAPANESE.encode("cp932"), None),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_body_is_text_in_its_declared_charset_unless_that_would_spoil_it(web, content_type, body, text):
    web.plain.routes["/"] = (200, {"Content-Type": content_type}, body)
    result = web.call("get", "/").result
    assert (result["body"], result.get("encoding")) == ((text, None) if text else (b64encode(body).decode(), "base64"))


def test_a_post_sends_json_or_text(web):
    web.call("post", "/", json={"a": "é"})
    web.call("post", "/", body="a=1", headers={"content-type": "application/x-www-form-urlencoded"})
    assert [(seen.method, seen.headers["content-type"], seen.body) for seen in web.plain.seen] == [
        ("POST", "application/json", '{"a":"é"}'.encode()),
        ("POST", "application/x-www-form-urlencoded", b"a=1"),
    ]


@pytest.mark.parametrize("padding", [0, 9980])
def test_a_credential_that_is_echoed_is_masked(web, padding):
    web.plain.routes["/"] = (200, {"X-Echo": SECRET}, (" " * padding + json.dumps([SECRET] * 3)).encode())
    done = web.call("get", "/")
    assert "[masked]" in done.result["body"]
    assert SECRET[:6] not in f"{done.to_dict()} {list(web.kernel.events())} {web.kernel.tools['http.get'].spec}"


def test_a_cookie_that_is_echoed_without_its_name_is_masked(web):
    web.plain.routes["/"] = (200, {}, json.dumps({"session": SECRET}).encode())
    assert web.call("cookie", "/").result["body"] == '{"session": "[masked]"}'


@pytest.mark.parametrize("path", ["/a%2Fb?off=10%&q=a%20b", "//a/b", "/a|b?x[]={y}", "/%7e?"])
def test_the_server_is_asked_for_the_very_url_that_was_decided(web, path):
    assert web.call("get", path).result["url"] == web.plain.url + path
    assert [seen.path for seen in web.plain.seen] == [path]


def test_a_location_in_utf8_is_followed_as_a_browser_would(web):
    web.plain.routes["/"] = (302, {"Location": "/é b?q=%20".encode().decode("latin-1")}, b"")
    assert web.call("get", "/").result["url"] == f"{web.plain.url}/%C3%A9%20b?q=%20"


def test_headers_are_no_way_around_the_limit_on_output(web):
    web.plain.routes["/"] = (200, {f"X-{number}": "x" * 60_000 for number in range(3)}, b"")
    done = web.call("get", "/")
    assert (done.result, "headers are over" in done.error) == (None, True)


def test_tls_verifies_the_decided_name_at_the_pinned_address(web):
    assert web.call("get", f"https://api.test:{web.secure.port}/").result["body"] == "ok"
    assert "certificate" in web.call("get", f"https://other.test:{web.secure.port}/").error
    assert "certificate" in web.call("untrusting", f"https://api.test:{web.secure.port}/").error
    assert [seen.headers["authorization"] for seen in web.secure.seen] == [f"Bearer {SECRET}"]


def test_credentials_do_not_go_unencrypted_to_a_named_host(web):
    web.call("get", f"http://api.test:{web.plain.port}/")
    assert "authorization" not in web.plain.seen[0].headers


def test_the_next_address_is_tried_when_one_refuses(web):
    web.network.names["other.test"] = ["127.0.0.2 127.0.0.1"]
    assert web.call("get", f"http://other.test:{web.plain.port}/").succeeded


def test_each_redirect_has_its_own_decision_and_a_repeat_sends_nothing(web):
    web.plain.routes |= {"/a": (302, {"Location": "b"}, b""), "/b": (308, {"Location": "/c"}, b"")}
    token = web.site.token(scopes=[web.plain.scope])
    first, again = (
        call(web.kernel, token, "http.get", {"url": f"{web.plain.url}/a"}, idempotency_key="k") for _ in "12"
    )
    assert (first.result["url"], len(first.redirects)) == (f"{web.plain.url}/c", 2)
    assert again.to_dict() == first.to_dict()
    assert (len(web.plain.seen), web.kernel.usage(token).calls) == (3, 3)


def test_a_redirect_that_is_denied_is_the_answer(web):
    web.plain.routes["/"] = (302, {"Location": f"http://{web.secure.host}/"}, b"")
    done = web.call("get", "/")
    assert (done.decision.reason, done.result, done.redirects[0].status) == ("scope_not_granted", None, "succeeded")


def test_a_redirect_loop_ends_and_a_post_never_turns_into_a_get(web):
    web.plain.routes["/"] = (303, {"Location": "/"}, b"")
    assert web.call("get", "/").result["status"] == 303
    assert web.call("post", "/").result["status"] == 303
    assert [seen.method for seen in web.plain.seen] == ["GET"] * 6 + ["POST"]


def test_a_decompression_bomb_is_cut_without_being_held(web):
    web.plain.routes["/"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 50_000_000, 1))
    web.call("get", "/warm")
    tracemalloc.start()
    result = web.call("get", "/").result
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result["truncated"], result["body"]) == (True, "a" * 10_000)
    assert peak < 5_000_000


@pytest.mark.parametrize("opening", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_slow_drip_ends_at_the_timeout_and_the_receipt_admits_the_request_was_sent(web, opening):
    def drip(handler):
        with suppress(OSError):
            handler.wfile.write(opening)
            while True:
                handler.wfile.write(b"a")
                time.sleep(0.05)

    web.plain.routes["/"] = drip
    done = web.call("hasty", "/")
    assert (done.receipt.status, "timeout" in done.error) == ("partial", True)


def test_a_request_that_never_left_has_simply_failed(web):
    assert web.call("post", "http://api.test:9/").receipt.status == "failed"
    assert "resolved" in web.call("post", "http://nowhere.test/").error


@pytest.mark.parametrize(
    "address",
    "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.31.0.1 192.168.0.1 224.0.0.1 255.255.255.255 :: ::1"  # noqa: SIM905
    " ::ffff:10.0.0.1 ::ffff:8.8.8.8 64:ff9b::a00:1 2002:a00:1:: 2001::1 fc00::1 fe80::1 fec0::1 ff02::1".split(),
)
def test_addresses_that_are_not_public(address):
    assert not is_public(ip_address(address))


@given(st.ip_addresses())
def test_an_address_is_public_only_if_the_standard_library_agrees(address):
    assert address.is_global or not is_public(address)


def test_ordinary_addresses_are_public():
    assert all(is_public(ip_address(address)) for address in ("93.184.215.14", "172.32.0.1", "2606:2800::1"))


@pytest.mark.parametrize("method", ["put", "patch", "delete"])
def test_other_methods_write_and_follow_only_a_redirect_that_keeps_them(web, method):
    web.plain.routes |= {"/a": (307, {"Location": "/b"}, b""), "/b": (303, {"Location": "/c"}, b"")}
    assert web.call(method, "/a", json={"n": 1}).result["status"] == 303
    sent = [(seen.method, seen.path, seen.body) for seen in web.plain.seen]
    assert sent == [(method.upper(), path, b'{"n":1}') for path in ("/a", "/b")]
    token = web.site.token(scopes=[web.plain.scope], autonomy="observe")
    assert web.kernel.decide(token, f"http.{method}", {"url": web.plain.url}).reason == "autonomy_too_low"


def test_a_delete_has_no_body_unless_it_is_given_one(web):
    assert web.call("delete", "/a").succeeded
    assert not {"content-type", "content-length"} & web.plain.seen[0].headers.keys()


@pytest.mark.parametrize(
    ("kind", "args"),
    [
        ("application/json", {"json": {"_method": "DELETE"}}),
        ("application/json", {"body": '{"\\u005fmethod": "DELETE"}'}),
        ("application/x-www-form-urlencoded", {"body": "%5Fmethod=DELETE"}),
        ("multipart/form-data; boundary=b", {"body": '--b\r\nContent-Disposition: form-data; name="_method"\r\n'}),
    ],
)
def test_a_body_cannot_turn_a_post_into_a_delete(web, kind, args):
    assert web.call("post", "/a", headers={"Content-Type": kind}, **args).decision.reason == "args_invalid"


@pytest.mark.parametrize(
    ("location", "reason"),
    [
        ("../acme/b", "within_remit"),
        ("../other", "scope_not_granted"),
        ("/acme/%2e%2e/other", "scope_not_granted"),
        ("/acme\\..\\other", "scope_not_granted"),
        ("/acme/..%2Fother", "scope_underivable"),
        ("/acme/..;/other", "scope_underivable"),
    ],
)
def test_each_redirect_is_held_to_the_remits_paths(web, location, reason):
    web.plain.routes["/acme/a"] = (302, {"Location": location}, b"")
    done = web.call("paths", "/acme/a", [f"http:path:{web.plain.host}/acme/*"])
    assert done.decision.reason == reason
    assert [seen.path for seen in web.plain.seen] == ["/acme/a", *["/acme/b"] * done.succeeded]
