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


def test_no_escape_leads_round_a_data_class(new_site):
    tools = {"docs.read": {"writes": False, "scopes": [{"from": "uri", "template": "docs:resource:{uri}"}]}}
    hidden = ["memo://café/*", "memo://people/bob%40corp", "memo://hr/*", "memo://año/"]
    site = new_site(tools=tools, data_classes={"pii": [f"docs:resource:{each}" for each in hidden]})
    refused = ["memo://caf%C3%A9/a", "memo://café/a", "memo://people/bob@corp", "memo://hr%2Fpay", "memo://a%C3%B1o/"]
    with site.kernel() as kernel:

        def allowed(uris, *grants):
            token = site.token(tools=["docs.*"], scopes=["docs:*"], grants=grants)
            return [kernel.decide(token, "docs.read", {"uri": uri}).allowed for uri in uris]

        assert not any(allowed(refused))
        assert all(allowed(refused, "pii")) and all(allowed(["memo://caf%C3%A8/a", "memo://hr%20news"]))
