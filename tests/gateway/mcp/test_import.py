import json

import pytest
import yaml

from kernos import ConfigError
from kernos.config.mcp import ServerSettings
from kernos.gateway.mcp.importing import imported

LOCAL = {"command": "npx", "args": ["-y", "notes-server"], "env": {"NOTES_TOKEN": "hunter2", "PORT": 80}}
WANTED = {"command": ["npx", "-y", "notes-server"], "env": {"NOTES_TOKEN": "${NOTES_NOTES_TOKEN}", "PORT": "80"}}
TOML = (
    '[mcp_servers.notes]\ncommand = "npx"\nargs = ["-y", "notes-server"]\nenv = {NOTES_TOKEN = "hunter2", PORT = 80}\n'
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("desktop.json", json.dumps({"mcpServers": {"notes": LOCAL}})),
        ("mcp.json", f'// mine\r\n{{"servers": {{"notes": {json.dumps(LOCAL)}, /* more */ }},\r\n}}'),
        ("settings.json", json.dumps({"mcp": {"servers": {"notes": LOCAL}}})),
        ("zed.json", json.dumps({"context_servers": {"notes": {"command": {**LOCAL, "path": "npx"}}}})),
        ("config.TOML", TOML),
    ],
)
def test_each_clients_file_gives_the_same_draft(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding=encoding)
    printed = imported(tmp_path / name).text()
    assert yaml.safe_load(printed) == {"servers": {"notes": WANTED}}
    assert "Set NOTES_NOTES_TOKEN" in printed and ServerSettings.model_validate(WANTED)


@pytest.mark.parametrize(
    "server",
    [
        {"url": "https://crm.example/mcp", "headers": {"Authorization": "Bearer hunter2"}},
        {"serverUrl": "https://crm.example/mcp?api_key=hunter2"},
        {"command": "db", "args": ["postgresql://me:hunter2@db.example/shop"]},
        {"command": "db", "args": ["--api-key", "hunter2"]},
        {"command": "remote", "args": ["--header", "Authorization: Bearer hunter2"]},
        {"command": "db", "env": {"STRIPE_KEY": "hunter2", "DB_PASSWORD": "${PW:-hunter2}"}},
        *({"command": "db", "env": {name: "hunter2"}} for name in ("PW", "KEY", "appKey", "TOKEN_PROD", "SENTRY_DSN")),
        {"command": "db", "env": {"LICENCE": "hunter2abcdef0123456789"}},
        {"command": "db", "args": ["--key", "hunter2", "--pat=hunter2", "-e", "X_KEY=hunter2", "-u", "me:hunter2"]},
        {"command": "db", "args": ["postgresql://me:hunter2@${HOST}/shop"]},
        {"command": "db --token hunter2"},
        {"url": "https://${HOST}/mcp?token=hunter2"},
        {"url": "https://crm.example/mcp?app_key=hunter2"},
        {"url": "https://crm.example/s/hunter2abcdef0123456789/mcp"},
    ],
)
def test_no_secret_is_copied(tmp_path, server):
    (tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"a": server}}))
    draft = imported(tmp_path / "c.json")
    assert "hunter2" not in draft.text() and draft.servers and draft.variables


def drafted(folder, **servers):
    (folder / "c.json").write_text(json.dumps({"mcpServers": servers}))
    return imported(folder / "c.json")


def test_what_is_no_secret_stays_as_it_is(tmp_path):
    args = ["--token", "${T}", "--key=${T}", "--header", "Authorization: Bearer ${T}", "postgresql://me:${T}@db/shop"]
    args += ["--no-auth", "--port", "80", "/srv/0123456789abcdef", "@modelcontextprotocol/server-filesystem@2026.8.31"]
    args += ["notes@sha256:0123456789abcdef"]
    env = {"TOKEN_FILE": "token.txt", "MAX_TOKENS": "9", "PAGE_ID": "0123456789abcdef", "API_KEY": "${T}"}
    web = {"url": "https://crm.example/mcp?token=${T}&v=2", "headers": {"Authorization": "Bearer ${T}"}}
    draft = drafted(tmp_path, a={"command": "db", "args": args, "env": env | {"UNSET": None}}, b=web)
    assert draft.servers == {"a": {"command": ["db", *args], "env": env}, "b": web}


def test_two_secrets_never_share_a_variable(tmp_path):
    assert len(drafted(tmp_path, **{"a-b": LOCAL, "a_b": LOCAL, "A_B": LOCAL}).variables) == 3


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"command": "npx -y 'a b'", "args": [True]}, ["npx", "-y", "a b", "true"]),
        ({"command": "/opt/My Tools/db", "args": ["a"]}, ["/opt/My Tools/db", "a"]),
        ({"command": ["npx", "a"]}, ["npx", "a"]),
    ],
)
def test_a_command_is_read_as_its_client_reads_it(tmp_path, server, words):
    assert drafted(tmp_path, a=server).servers == {"a": {"command": words}}


@pytest.mark.parametrize(
    ("server", "note"),
    [
        ({"command": "db", "args": "--read-only"}, "`args` as a list"),
        ({"command": "db", "disabledTools": ["drop"]}, "tools switched off"),
        ({"url": "https://old.example/sse"}, "retired SSE"),
    ],
)
def test_nothing_is_dropped_in_silence(tmp_path, server, note):
    assert note in drafted(tmp_path, a=server).notes[0]


def test_a_clients_variables_are_respelt_and_what_cannot_be_served_is_named(tmp_path):
    servers = {
        "my files": {
            "command": "fs",
            "args": ["${workspaceFolder}/a//b"],
            "env": {"A": "${env:A}", "B": "${input:b-key}"},
        },
        "off": {"command": "x", "disabled": True},
        "old": {"type": "sse", "url": "https://old.example/sse"},
        "plain\ntools: {}": {"url": "http://far.example/mcp"},
    }
    (tmp_path / "c.json").write_text(json.dumps({"servers": servers}))
    draft = imported(tmp_path / "c.json")
    files = {"command": ["fs", f"{tmp_path}/a//b"], "env": {"A": "${A}", "B": "${B_KEY}"}}
    assert yaml.safe_load(draft.text()) == {"servers": {"my_files": files}} and len(draft.notes) == 3


@pytest.mark.parametrize(("text", "message"), [("{", "not valid JSON"), ("[]", "names no server")])
def test_another_kind_of_file_is_named_as_such(tmp_path, text, message):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(ConfigError, match=message):
        imported(tmp_path / "c.json")
