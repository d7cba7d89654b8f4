import re
from posixpath import normpath
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from kernos import Underivable
from kernos.tools.http.deriver import UrlDeriver

DERIVER = UrlDeriver(arg="url")


def test_the_target_has_one_spelling_and_no_credentials():
    reach = DERIVER.reach("HTTPS://ana:pw@API.example.:443/a/../admin?q=1#top", False)
    assert (reach.scopes, reach.targets) == (("http:host:api.example",), ("https://api.example/admin?q=1",))


@pytest.mark.parametrize(
    "url",
    [
        "https:api.example",
        "https:///api.example",
        "http://0177.0.0.1/",
        "http://2130706433/",
        "http://%61pi.example/",
        "https://faß.example/",
        "https://*.example/",
        "http://./",
        "ws://api.example/",
        "https://api.example:99999/",
    ],
)
def test_a_url_that_clients_read_differently_is_underivable(url):
    with pytest.raises(Underivable):
        DERIVER.reach(url, False)


PIECES = ["a.example", "B.test", "@", ":", "80", "/", "\\", "?", "#", ".", "%40", " ", "\t", "[", "]", "::1", "1", ";"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=7))
def test_other_clients_go_to_the_derived_host_or_nowhere(pieces):
    url = "http://" + "".join(pieces)
    try:
        host = urlsplit(DERIVER.reach(url, False).targets[0]).hostname
    except Underivable:
        return
    for read in (lambda: urlsplit(url.strip()).hostname, lambda: parse_url(url.strip()).host):
        try:
            assert read().strip("[]").removesuffix(".") == host
        except (ValueError, LocationParseError):
            continue


BY_PATH = UrlDeriver.model_validate({"arg": "url", "as": "path"})


@pytest.mark.parametrize(
    ("rest", "key"),
    [
        ("", "/"),
        (":8443/a/b/?c=../d#e", ":8443/a/b"),
        ("/%61/é b/%c3%a9", "/a/%C3%A9%20b/%C3%A9"),
        ("/a%2fb;v=1/.well-known/main...dev/100%25/*", "/a%2Fb;v=1/.well-known/main...dev/100%25/%2A"),
    ],
)
def test_a_path_has_one_spelling(rest, key):
    assert BY_PATH.reach(f"https://API.example{rest}", False).scopes == (f"http:path:api.example{key}",)


@pytest.mark.parametrize(
    "name",
    [
        *("..", ".", "%2e%2E", ".%2e", "%252e%252e", "..;", "..;a=b", "..%3B", "..%20", "...", "..%3F", "\uff0e\uff0e"),
        *("..%2Fb", "b%2F..%2F..", "b%252f..", "..%5Cb", "b\\c", "b\uff0f..", "%c0%ae%c0%ae", "%u002e", "%25u002e"),
        *("b%00", "b%0d%0a", "%", "%25252525252e", "b" * 4096),
    ],
)
def test_a_path_that_a_server_could_take_upwards_is_underivable(name):
    for url in (f"https://api.example/a/{name}/c", f"https://api.example/a/{name}"):
        with pytest.raises(Underivable):
            BY_PATH.reach(url, False)


@given(st.lists(st.sampled_from(["/", ".", "..", "%2e", "%2F", "%5c", "%25", "2e", ";", "b", "\\", " "]), max_size=8))
def test_no_server_reads_a_path_as_outside_the_start_of_its_scope(pieces):
    path = "/a/" + "".join(pieces)
    try:
        (scope,) = BY_PATH.reach(f"https://api.example{path}", False).scopes
    except Underivable:
        return
    assert f"{scope}/".startswith("http:path:api.example/a/")
    for _ in range(3):
        assert f"{normpath(re.sub(';[^/]*', '', path.replace(chr(92), '/')))}/".startswith("/a/")
        path = unquote(path)
