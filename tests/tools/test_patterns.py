"""Domains of mail, paths of URLs and optional arguments, from the remit's pattern to the decision."""

import shutil
from pathlib import Path

import pytest

from kernos import ConfigError, Refused
from tests.support.site import Site

RELEASED = Path(__file__).parents[1] / "released/v1/site"
TOOLS = {
    "mail.send": {"writes": False, "scopes": [{"from": "email", "arg": ["to", "cc"]}]},
    "mail.raw": {"writes": False, "scopes": [{"from": "template", "template": "mail:address:{to}"}]},
    "web.path": {"writes": False, "scopes": [{"from": "url", "arg": "url", "as": "path"}]},
    "web.host": {"writes": False, "scopes": [{"from": "url", "arg": "url"}]},
    "any.thing": {
        "writes": False,
        "scopes": [
            {"from": "template", "template": "crm:{kind}:{id}", "optional": True},
            {"from": "sql", "arg": "query", "dialect": "sqlite", "optional": True},
            {"from": "shell", "arg": "script", "optional": True},
            *({"from": kind, "arg": kind, "optional": True} for kind in ("email", "url", "path")),
        ],
    },
}
CLASSES = {
    "press": ["mail:address:*@News.example", "mail:address:CEO@corp.example"],
    "admin": ["http:path:api.example/admin*", "http:path:api.example/keys"],
    "inside": ["http:host:*.inside.example*", "http:host:vault.example"],
}
ACME, CORP = "http:path:API.example/repos/acme*", "mail:address:*@Corp.example"
FILLER = [f"other:thing:{number}" for number in range(20)]


def decide(kernel, scopes, target, tool=None, **claims):
    is_url = target.startswith("http")
    token = kernel.site.token(tools=["*"], scopes=scopes, **claims)
    return kernel.decide(token, tool or ("web.path" if is_url else "mail.send"), {"url" if is_url else "to": target})


@pytest.fixture(scope="module")
def kernels(new_site):
    """By the core that decides: today's, and that of the first release's bundle."""
    now, released = new_site(tools=TOOLS, data_classes=CLASSES), new_site(tools=TOOLS, data_classes=CLASSES)
    for name in ("team-2.tar.gz", "bundle.pub"):
        shutil.copy(RELEASED / name, released.folder)
    released.configure(policies=None, bundle={"file": "team-2.tar.gz", "keys": ["bundle.pub"], "name": "team"})
    with now.kernel() as first, released.kernel() as second:
        first.site, second.site = now, released
        yield {"now": first, "released": second}


@pytest.fixture(params=["now", "released"])
def any_core(kernels, request):
    return kernels[request.param]


@pytest.fixture
def kernel(kernels):
    return kernels["now"]


@pytest.mark.parametrize("more", [[], FILLER])
@pytest.mark.parametrize(
    ("pattern", "target"),
    [
        (CORP, "Bob <BOB@corp.example>, ana@corp.example"),
        ("mail:address:*@bücher.example", "bob@xn--bcher-kva.example"),
        ("mail:address:Bob@corp.example", "bob@corp.example"),
        *((ACME, f"https://api.example/repos/acme{rest}") for rest in ("", "/", "/web?a=/../b", "/a%2Fb;v=1", "/*")),
        ("http:path:api.example/café/", "https://api.example:443/c%61f%c3%a9"),
        ("http:host:*.example.com", "https://api.example.com/anything"),
    ],
)
def test_a_pattern_covers(kernel, pattern, target, more):
    assert decide(kernel, [pattern, *more], target).reason == "within_remit"


@pytest.mark.parametrize(
    ("pattern", "target"),
    [
        *((CORP, f"x@{domain}") for domain in ("corp.example.evil", "eu.corp.example", "notcorp.example")),
        (CORP, "bob@corp.example, eve@x.example"),
        *((ACME, f"https://api.example/repos/{rest}") for rest in ("", "acme-old", "acme%2Fa", "acme;/a", "ACME/a")),
        (ACME, "https://api.example:8443/repos/acme/a"),
        ("http:path:api.example*", "https://api.example.evil/a"),
        ("http:path:api.example/a/b", "https://api.example/a/b/c"),
        ("http:path:api.example/a/%2A", "https://api.example/a/b"),
    ],
)
def test_no_core_lets_a_pattern_cover_more(any_core, pattern, target):
    assert decide(any_core, [pattern], target).reason == "scope_not_granted"


def test_a_domain_covers_only_one_plain_address_from_a_template(kernel):
    assert decide(kernel, [CORP], "Bob@corp.example", "mail.raw").allowed
    assert not decide(kernel, [CORP], "eve@x.example, bob@corp.example", "mail.raw").allowed


@pytest.mark.parametrize(
    ("target", "needs"),
    [
        ("tips@news.example", "press"),
        ("ceo+urgent@corp.example", "press"),
        ("ceos@corp.example", None),
        *(
            (f"https://api.example/{path}", "admin")
            for path in ("admin", "admin/a", "ADMIN/a", "/admin", "admin%2Fa", "admin;a%2Fb/c", "%2561dmin", "keys.")
        ),
        *((f"https://api.example/{path}", None) for path in ("", "administer", "keys/a", "a/admin")),
        *((f"https://{host}/a", "inside") for host in ("a.b.inside.example", "a.inside.example:81", "vault.example")),
        *((f"https://{host}/a", None) for host in ("inside.example", "a.inside.example.org", "vault.example:81")),
    ],
)
def test_a_data_class_holds_under_any_core(any_core, target, needs):
    assert decide(any_core, ["*"], target).reason == ("grant_missing" if needs else "within_remit")
    assert decide(any_core, ["*"], target, grants=[needs or "none"]).allowed


def test_a_tool_that_shows_only_its_host_touches_every_path(any_core):
    assert decide(any_core, ["*"], "https://api.example/a", "web.host").reason == "grant_missing"
    assert decide(any_core, [ACME], "https://api.example/repos/acme/a", "web.host").reason == "scope_not_granted"


def test_a_child_may_narrow_a_host_to_a_path_and_a_domain_to_an_address(kernel):
    parent = kernel.issue(tools=["*"], scopes=["http:host:api.example", CORP])
    child = kernel.derive(parent, scopes=[ACME, "mail:address:bob@corp.example"])
    kernel.derive(child, scopes=["http:path:api.example/repos/acme/web/*"])
    for wider in (CORP, "http:host:api.example", "http:path:api.example/repos/*", f"{ACME[:-1]}-old/*"):
        with pytest.raises(Refused, match="scopes"):
            kernel.derive(child, scopes=[wider])


@pytest.mark.parametrize(
    "pattern",
    [
        *(f"mail:address:{key}" for key in ("@corp.example", "corp.example", "bob*", "bob@corp.example*", "*@corp.*")),
        *(f"mail:address:{key}" for key in ("*@*.corp.example", "b*@corp.example", "a@b.example,c@d.example")),
        "mail:adress:bob@corp.example",
        *(f"http:path:{key}" for key in ("/repos/*", "api.example", "https://api.example/a", "*.example.com/a")),
        *(f"http:path:api.example/{path}" for path in ("a/../b", "a?b=1", "a/*/b", "a\\b")),
    ],
)
def test_a_pattern_that_cannot_mean_what_it_seems_to_is_not_issued(kernel, pattern):
    with pytest.raises(Refused, match=r"expected|did you mean|the path has"):
        kernel.issue(tools=["*"], scopes=[pattern])


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ({}, "within_remit"),
        ({"url": None, "path": [], "email": "", "query": None}, "within_remit"),
        ({"kind": "lead", "id": 1}, "scope_not_granted"),
        ({"query": "select * from a"}, "scope_not_granted"),
        ({"script": "ls"}, "scope_not_granted"),
        ({"email": "eve@x.example"}, "scope_not_granted"),
        ({"url": "https://x.example"}, "scope_not_granted"),
        ({"path": "/a/b"}, "scope_not_granted"),
        ({"path": ""}, "scope_underivable"),
        ({"id": 0}, "args_invalid"),
        ({"url": False}, "args_invalid"),
        ({"URL": "https://x.example"}, "args_invalid"),
    ],
)
def test_an_optional_entry_applies_when_its_argument_is_given(kernel, args, reason):
    assert kernel.decide(kernel.site.token(tools=["*"], scopes=[]), "any.thing", args).reason == reason


def test_a_recipient_under_a_name_in_another_letter_case_is_refused(kernel):
    token, mail = kernel.site.token(tools=["*"], scopes=["*"]), {"to": "bob@corp.example", "CC": "eve@x.example"}
    assert kernel.decide(token, "mail.send", mail).detail == "the argument 'CC' must be spelt 'cc'"


def test_an_argument_that_may_be_left_out_is_not_asked_of_the_model(kernel):
    assert [kernel.tools[tool].certain_schema()["required"] for tool in ("any.thing", "mail.send")] == [[], []]


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ({"scopes": [{"from": "url", "arg": "url", "optional": True, "default": "https://a.example"}]}, "`default`"),
        ({"scopes": [{"from": "url", "arg": "url", "optional": True}], "run": "http.get"}, "needs `scopes"),
        ({"scopes": [{"from": "email", "arg": ["to", "ccs"]}], "args": {"properties": {"to": {}, "cc": {}}}}, "'ccs'"),
    ],
)
def test_an_entry_that_would_be_skipped_by_mistake_is_an_error(tmp_path, tool, message):
    with pytest.raises(ConfigError, match=message):
        Site(tmp_path, tools={"a.b": {"writes": False, **tool}}).kernel()


def test_a_function_must_have_the_arguments_that_may_be_left_out(kernel):
    kernel.tool("mail.send")(lambda to, cc=None: None)
    with pytest.raises(ConfigError, match="'cc' is none of its arguments: to, copy"):
        kernel.tool("mail.send")(lambda to, copy=None: None)


def test_a_limit_takes_the_same_patterns(kernel):
    token = kernel.issue(tools=["*"], scopes=["*"], limits=[{"tools": ["*"], "scopes": [CORP, ACME]}])
    for to, path, reason in (("corp", "acme", "within_remit"), ("x", "acme-old", "scope_not_granted")):
        assert kernel.decide(token, "mail.send", {"to": f"bob@{to}.example"}).reason == reason
        assert kernel.decide(token, "web.path", {"url": f"https://api.example/repos/{path}"}).reason == reason
