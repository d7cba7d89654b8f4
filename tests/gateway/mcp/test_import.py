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
    ],
)
def test_no_secret_is_copied(tmp_path, server):
    (tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"a": server}}))
    draft = imported(tmp_path / "c.json")
    assert "hunter2" not in draft.text() and draft.servers and draft.variables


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
