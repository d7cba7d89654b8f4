import pytest

from kernos.errors import Refused
from kernos.tools.uri import UriDeriver


def scopes(uri):
    return UriDeriver(template="docs:resource:{uri}", resolve=False).derive({"uri": uri}, False, None).scopes


@pytest.mark.parametrize(
    ("uri", "scope"),
    [
        ("memo://plans/2027?a=b", "docs:resource:memo://plans/2027?a=b"),
        ("MEMO://%70lans/a%2Fb*", "docs:resource:memo://plans/a%2Fb%2A"),
        ("memo://caf%c3%a9/a%2fb%2a", "docs:resource:memo://caf%C3%A9/a%2Fb%2A"),
        ("memo://plans/{year}", "docs:resource:memo://plans/{year}"),
        ("file:///srv/my%20docs/a.txt", "fs:path:/srv/my docs"),
        ("FILE://localhost/srv/a.txt", "fs:path:/srv"),
    ],
)
def test_a_uri_has_one_scope_however_it_is_spelt(uri, scope):
    assert scopes(uri) == (scope,)


@pytest.mark.parametrize(
    "uri",
    [
        "m://a/../b",
        "m://a/%2e%2E/b",
        "m://a%2f..%2fb",
        "m://a/%252e%252e",
        r"m://a\..\b",
        "m://a/.\t./b",
        " m://a",
        "a",
        7,
        "file://host/a",
        "file:a",
        "file:///a?b",
    ],
)
def test_a_uri_that_servers_read_in_different_ways_is_refused(uri):
    with pytest.raises(Refused):
        scopes(uri)
