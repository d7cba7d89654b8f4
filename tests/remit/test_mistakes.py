"""What is surely a mistake in a remit or a data class is an error, and ordinary work is not."""

import pytest
from click.testing import CliRunner

from kernos import ArgumentDeriver, ConfigError, Reach, Refused, register_deriver
from kernos.cli import main
from kernos.config import load
from kernos.tools.registry import configured_tools
from tests.support.authoring import PAYMENTS
from tests.support.site import TOOLS

NO_SCOPES = [
    ("sql:table:customers sql:table:payroll", "several patterns"),
    ("fs:path:/a,fs:path:/b", "several patterns"),
    ("clock:* sql:*", "several patterns"),
    *(
        (text, "stray space")
        for text in ("sql:table: a", "sql :table:a", " a:b:c", "a:b:c\xa0", "\ufeffa:b:c", "a:b:c\n")
    ),
    *((text, "system:kind:key") for text in ("", "a", "sql:a", "sql:table:", "sql:table:*.a", "mail:to:*@a.example")),
    *((f"{text}:a", "did you mean `sql:table`") for text in ("sql:tables", "sql:tabel", "SQL:table", "sql:Table")),
    ("https:host:a.example", "did you mean `http:host`"),
    ("payments:acount:a", "did you mean `payments:account`"),
    ("payment:*", "did you mean `payments`"),
    ("clock:tool:nwo", "did you mean `clock:tool:now`"),
    ("ledger:tool:query", "scopes: none"),
    *((text, "no tool derives") for text in ("sql:view:a", "fs:file:/a", "http:url:a.example")),
    *((f"sql:table:{name}", "one name") for name in ("a,b", "a;", "hr. a", "hr.", "a *", "`a`")),
    *((f"fs:path:{path}", "absolute path") for path in ("a", "~/a", "/a/../b", "/a//b", "/a/./*")),
    *(
        (f"http:host:{host}", "a host")
        for host in ("https://a.example", "a.example/v1", "10.0.*", "a.example,b.example")
    ),
]
SCOPES = [
    *("*", "sql:*", "sql:table:*", "sql:table:hr.*", "sql:table:invoice*", "sql:table:order details", "sql:function:f"),
    *('sql:table:"a,b"', "fs:path:/", "fs:path:/*", "fs:path:*", "fs:path:/My Files, 10:30:00/*", "fs:path:/a/.git*"),
    *(
        "fs:path:/資料\u3000一",
        "http:host:*",
        "http:host:*.Example.com*",
        "http:host:[::1]:80",
        "http:host:bücher.example",
    ),
    *("clock:tool:now", "clock:tool:later", "fs:tool:free", "shell:command:ls", "crm:contact:a:b", "payments:refund:*"),
]


@pytest.fixture(scope="module")
def site(new_site):
    tools = TOOLS | {name: {"writes": False, "scopes": "none"} for name in ("kv.get", "db1.query", "mail.send")}
    return new_site({"p.rego": PAYMENTS}, tools=tools, data_classes={"pii": ["crm:*"]})


@pytest.fixture(scope="module")
def kernel(site):
    with site.kernel() as kernel:
        yield kernel


@pytest.fixture(scope="module")
def classify(new_site):
    site = new_site()

    def classify(patterns, **settings):
        site.configure(**{"tools": TOOLS, "data_classes": {"pii": patterns}, **settings})
        configured_tools(load(site.config))

    return classify


@pytest.mark.parametrize(("pattern", "cause"), NO_SCOPES)
def test_a_scope_that_no_tool_could_derive_is_an_error(kernel, classify, pattern, cause):
    with pytest.raises(Refused, match=f"request_invalid: scopes: .*{cause}"):
        kernel.issue(scopes=[pattern])
    with pytest.raises(ConfigError, match=rf"data_classes\.pii.*{cause}"):
        classify([pattern])


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        *(
            ({"tools": [tool]}, "`ledger.query`")
            for tool in ("ledger.qeury", "Ledger.Query", "ledgr.query", "ledger.uqery")
        ),
        ({"tools": ["ledgers.*"]}, r"`ledger\.\*`"),
        *(({"tools": [tool]}, "connector.name") for tool in ("ledger", "ledger*", "ledger.q*", "a.b,c.d", "a.b ", "")),
        ({"scopes": ["sql:table:public.invoices"]}, "write sql:table:invoices"),
        ({"policy_set": ["payment"]}, "no policy has this name; did you mean `payments`"),
        ({"policy_set": ["other"]}, "no policy has this name"),
    ],
)
def test_a_slip_is_refused_when_issuing_and_when_deriving(site, kernel, claims, cause):
    with pytest.raises(Refused, match=f"request_invalid.*{cause}"):
        kernel.issue(**claims)
    with pytest.raises(Refused, match=f"request_invalid.*{cause}"):
        kernel.derive(site.token(tools=["*"], scopes=["*"]), **claims)
    # What another issuer signed still holds, and can be passed on.
    assert kernel.derive(site.token(**claims), ttl="1m")


@pytest.mark.parametrize("person", [{"id": ""}, {"id": " ", "manager": "b"}, {"id": None}, {"id": "a", "manger": "b"}])
def test_so_is_a_requester_whom_nothing_would_recognise(site, kernel, person):
    with pytest.raises(Refused, match=r"requested_by\.(id: it is empty|manger: did you mean `manager`)"):
        kernel.issue(requested_by=person)
    assert kernel.derive(site.token(requested_by=person))
    assert kernel.issue(requested_by={"id": "a", "manager": None, "tenant": "t", "name": "A", "roles": ["r"], "uid": 1})


def test_so_is_a_slip_in_a_grant(kernel):
    with pytest.raises(Refused, match="grants: 'PII': did you mean `pii`"):
        kernel.issue(grants=["PII"])


def test_ordinary_patterns_and_names_that_are_merely_unknown_pass(kernel, classify):
    classify(SCOPES)
    later = ["*", "ledger.*", "crm.find", "crm.*", "kv.set", "db2.query", "gmail.send", "fs.head", "a.b.*"]
    scopes = [*SCOPES, "fs:path:/exports/", "sql:table:Invoices", "sql:tab*", "pay*"]
    assert kernel.issue(
        tools=later, scopes=scopes, grants=["hr"], policy_set=["payments", "finance-default"], spend=None
    )


def test_an_issuer_that_lists_no_tools_or_policies_refuses_only_what_is_wrong_everywhere(new_site):
    with new_site(tools=None, policies=None).kernel() as kernel:
        assert kernel.issue(tools=["ledger.qeury"], scopes=["sql:table:public.a"], policy_set=["payments"])
        for claims in ({"scopes": ["sql:tables:a"]}, {"policy_set": ["finance_default"]}):
            with pytest.raises(Refused, match="did you mean"):
                kernel.issue(**claims)


def test_a_template_or_a_deriver_of_ones_own_makes_a_scope_derivable(classify):
    class Anything(ArgumentDeriver):
        def reach(self, value, writes):
            return Reach((value,))

    register_deriver("anything", Anything)
    for entry in ({"from": "anything", "arg": "a"}, {"from": "template", "template": "sql:{kind}:{name}"}):
        classify(["sql:view:a"], tools={"a.b": {"writes": False, "scopes": [entry]}})


def test_a_coding_agents_tool_does_not_turn_the_checks_off(classify):
    tools = {"shell.run": {"writes": True, "scopes": [{"from": "workspace", "arg": "command", "root": "."}]}}
    with pytest.raises(ConfigError, match="would protect nothing: no tool derives fs:file"):
        classify(["fs:file:/secrets/*"], tools=tools)


def test_a_class_spells_a_uri_as_its_scope_does(classify):
    tools = {"docs.read": {"writes": False, "scopes": [{"from": "uri", "template": "docs:resource:{uri}"}]}}
    classify(["docs:resource:memo://a%2Fb/*", "crm:contact:a%2fb"], tools=tools)
    with pytest.raises(ConfigError, match=r"as docs:resource:memo://a%2Fb/\*; list that"):
        classify(["docs:resource:memo://%61%2fb/*"], tools=tools)


def test_a_tool_from_python_shows_up_a_slip_in_a_class(new_site):
    with new_site(data_classes={"pii": ["crm:contacts:*"]}).kernel() as kernel:
        with pytest.raises(ConfigError, match="did you mean `crm:contact`"):
            kernel.register("crm.get", writes=False, scopes=[{"from": "template", "template": "crm:contact:{id}"}])
        assert "crm.get" not in kernel.tools


@pytest.mark.parametrize(
    "text", ["spend:\n  usd:\n", "spend: {calls: 1, tokens: null}", "spend:\n", "ttl:\n", "run: ~"]
)
def test_an_empty_limit_is_an_error_when_issuing_and_inherits_when_deriving(site, kernel, tmp_path, text):
    (tmp_path / "claims.yaml").write_text(text)
    options = ["--file", str(tmp_path / "claims.yaml"), "--config", str(site.config)]
    issued = CliRunner().invoke(main, ["remit", "issue", *options])
    assert (issued.exit_code, "is empty" in issued.stderr) == (2, True)
    derived = CliRunner().invoke(main, ["remit", "derive", site.token(spend={"usd": 2}), *options])
    assert kernel.verify(derived.stdout.strip()).claims.spend.usd == 2
