import pytest

from kernos import ConfigError, Refused
from kernos.config import load
from kernos.executors import execute
from kernos.tools.files import executor as files
from tests.support.effects import call

PATH, URL = {"from": "path", "arg": "path"}, {"from": "url", "arg": "url"}
SQL = {"run": "sql", "writes": False, "database": "ledger.db"}


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ({"run": "ftp"}, "expected one of sql"),
        ({"run": "fs.read", "scopes": "none"}, "needs `scopes"),
        ({"run": "fs.read", "scopes": [URL]}, "needs `scopes"),
        ({"run": "fs.read", "scopes": [{**PATH, "arg": "file"}]}, "needs `scopes"),
        ({"run": "fs.read", "scopes": [{**PATH, "resolve": False}]}, "needs `scopes"),
        ({"run": "fs.read", "scopes": [{**PATH, "as": "directory"}]}, "needs `scopes"),
        ({"run": "fs.read", "root": "/a", "scopes": [{**PATH, "root": "/b"}]}, "needs `scopes"),
        ({"run": "fs.list", "scopes": [PATH]}, "needs `scopes"),
        ({"run": "shell", "writes": False, "scopes": [PATH]}, "needs `scopes"),
        ({**SQL, "scopes": [{"from": "sql", "arg": "query", "dialect": "postgres"}]}, "dialect: sqlite"),
        ({"run": "fs.write", "writes": False}, "set `writes: true`"),
        ({"run": "http.post", "writes": False}, "set `writes: true`"),
        ({"run": "http.post", "amount": "amount"}, "no argument 'amount'"),
        ({"run": "http.get", "scopes": [URL, PATH]}, "no argument 'path'"),
        ({"run": "http.get", "database": "a.db"}, "database: unknown key"),
        ({"run": "http.get", "headers": {"Authorization": "hunter2"}}, "headers"),
        ({"run": "http.get", "headers": {"a.test": {"Host": "hunter2"}}}, "cannot be set"),
        ({"run": "http.get", "headers": {"a.test": {"X-Key": "hunter2\n"}}}, "does not allow"),
        ({"run": "http.get", "allow_private": True}, "hosts with their addresses"),
        ({"run": "sql", "writes": False}, "database: required"),
        ({**SQL, "database": "mysql://u:hunter2@db/x"}, "postgresql://"),
        ({**SQL, "database": "state.db"}, "own store"),
    ],
)
def test_a_tool_that_could_act_on_other_than_what_is_decided_is_a_configuration_error(new_site, tool, cause):
    with pytest.raises(ConfigError, match=r"a\.tool") as raised:
        new_site(tools={"a.tool": tool}).kernel()
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("tool", [{"run": "shell"}, {"run": "sql", "database": "ledger.db"}, {"run": "http.get"}])
def test_an_executor_is_read_only_unless_its_tool_says_otherwise(new_site, tool):
    assert load(new_site(tools={"a.tool": tool}).config).tools["a.tool"].writes is False


def test_the_store_is_recognised_under_another_spelling_of_its_url(new_site, postgres):
    store = postgres.new_database()
    tool = {**SQL, "database": store.replace("postgres@127.0.0.1", "reader:x@localhost") + "?sslmode=disable"}
    with pytest.raises(ConfigError, match="own store"):
        new_site(store=store, tools={"a.tool": tool}).kernel()


def test_any_database_that_holds_a_store_is_refused_when_it_is_reached(new_site, postgres):
    store = postgres.new_database()
    new_site(store=store).kernel().close()
    site = new_site(tools={"ledger.query": {**SQL, "database": store}})
    with site.kernel() as kernel:
        done = call(kernel, site.token(scopes=["sql:*"]), "ledger.query", {"query": "select * from events"})
    assert (done.refusal.reason, done.result) == ("protected_target", None)


@pytest.fixture(scope="module")
def place(new_site):
    site = new_site()
    stated = {
        "run": "fs.write",
        "writes": True,
        "scopes": [{"from": "template", "template": "notes:book:main"}, {**PATH, "root": str(site.files)}],
        "args": {"properties": {"content": {"maxLength": 3}}},
    }
    site.configure(tools={"fs.note": stated, "clock.now": {"writes": False, "scopes": "none"}})
    with site.kernel() as kernel:
        yield site, kernel


def test_stated_scopes_and_schemas_add_to_the_executors_own(place):
    site, kernel = place
    token = site.token(scopes=["notes:*", f"fs:path:{site.files}"])
    assert call(kernel, token, "fs.note", {"path": "n", "content": "long"}).decision.reason == "args_invalid"
    assert call(kernel, token, "fs.note", {"path": "n", "content": "ok"}).succeeded
    assert (site.files / "n").read_text() == "ok"
    schema = kernel.tools["fs.note"].certain_schema()
    assert (schema["required"], schema["additionalProperties"]) == (["content", "path"], False)
    assert schema["properties"]["content"] == {"type": "string", "maxLength": 3}


def test_a_write_that_fails_in_an_unforeseen_way_is_not_said_to_have_changed_nothing(place, monkeypatch):
    site, kernel = place
    monkeypatch.setattr(files, "_sync", lambda _: {}["hunter2"])
    token = site.token(scopes=["notes:*", f"fs:path:{site.files}"])
    done = call(kernel, token, "fs.note", {"path": "late", "content": "ok"})
    assert (done.receipt.status, (site.files / "late").read_text()) == ("partial", "ok")
    assert "hunter2" not in str(done.to_dict())


def test_a_tool_without_run_is_refused_and_nothing_is_charged_or_used(place):
    site, kernel = place
    token = site.token()
    capability = kernel.decide(token, "clock.now", {}, idempotency_key="k").capability
    assert call(kernel, token, "clock.now", {}, idempotency_key="k").decision.reason == "tool_unknown"
    assert call(kernel, site.token(tools=[]), "clock.now", {}).decision.reason == "tool_not_in_remit"
    with pytest.raises(Refused, match="tool_unknown"):
        execute(kernel, capability, "clock.now", {})
    assert kernel.usage(token).calls == 1
    assert kernel.consume(capability, "clock.now", {}).tool == "clock.now"
