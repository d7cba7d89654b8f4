"""The reference servers, each scanned and then used through the gateway with the draft as it came."""

import os
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.support.mcp_client import through_proxy
from tests.support.mcp_servers import git_program, reference_server

pytestmark = pytest.mark.slow


@contextmanager
def scanned(site, server, scopes, *flags, env=None):
    done = site.run("mcp", "scan", *flags, "--", *server, env={**os.environ, **(env or {})})
    assert done.returncode == 0 and "REVIEW" not in done.stdout, done.stdout + done.stderr
    site.configure(**yaml.safe_load(done.stdout))
    tools = [id for id, spec in site.settings["tools"].items() if "serves" not in spec["mcp"]]
    with through_proxy(site, site.token(tools=tools, scopes=scopes), server, env=env) as client:
        assert len(client.tools()) == len(tools)
        yield client


@pytest.fixture(scope="module")
def files(new_site):
    """The server may reach all of `top`, the remit only `top/open`."""
    site = new_site()
    top = site.files
    for name in ("open/a.txt", "open/docs/b.txt", "open/app/.env", "closed/a.txt", "closed/deep/c.txt", "a.txt"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"in {name}")
    (top / "open/out").symlink_to(top / "closed/deep")
    (top / "open/cafe\u0301").symlink_to(top / "closed")
    (top / "closed/in").symlink_to(top / "open/docs")
    server = [*reference_server("filesystem"), top]
    with scanned(site, server, [f"fs:path:{top}/open/*", "fs:tool:*"], "--root", top / "open") as client:
        client.top = top
        yield client


def test_every_filesystem_tool_works_within_the_remit(files):
    for tool in ("read_file", "read_text_file"):
        assert files.ok(tool, path="docs/b.txt") == "in open/docs/b.txt"
    assert "in open/a.txt" in files.ok("read_multiple_files", paths=["a.txt", "docs/b.txt"])
    assert files.call("read_media_file", path="a.txt").content[0].type == "resource"
    assert "isFile: true" in files.ok("get_file_info", path="a.txt")
    for tool in ("list_directory", "list_directory_with_sizes", "directory_tree"):
        assert "b.txt" in files.ok(tool, path="docs")
    assert "b.txt" in files.ok("search_files", path="docs", pattern="*.txt")
    assert str(files.top) in files.ok("list_allowed_directories")
    files.ok("create_directory", path="new/er")
    files.ok("write_file", path="new/er/c.txt", content="one")
    files.ok("edit_file", path="new/er/c.txt", edits=[{"oldText": "one", "newText": "two"}])
    files.ok("move_file", source="new", destination="moved")
    assert (files.top / "open/moved/er/c.txt").read_text() == "two"


@pytest.mark.parametrize("path", ["a.txt", "../closed/in/../a.txt"])
def test_the_server_reads_the_file_that_was_decided(files, path):
    assert files.ok("read_text_file", path=path) == "in open/a.txt"


@pytest.mark.parametrize(
    ("tool", "args", "reason"),
    [
        ("read_text_file", {"path": "../closed/a.txt"}, "scope_not_granted"),
        ("read_text_file", {"path": "out/../a.txt"}, "scope_not_granted"),
        ("read_text_file", {"path": "caf\u00e9/a.txt"}, "Kernos refused"),
        ("read_text_file", {"path": "~/a.txt"}, "scope_underivable"),
        ("read_text_file", {"path": "app/.env"}, "protected_target"),
        ("read_multiple_files", {"paths": ["a.txt", "out/c.txt"]}, "scope_not_granted"),
        ("directory_tree", {"path": ".."}, "scope_not_granted"),
        ("search_files", {"path": "app", "pattern": "*"}, "protected_target"),
        ("move_file", {"source": "a.txt", "destination": "../closed/b.txt"}, "scope_not_granted"),
        ("move_file", {"source": "../closed/a.txt", "destination": "b.txt"}, "scope_not_granted"),
        ("move_file", {"source": "app", "destination": "app2"}, "protected_target"),
        ("move_file", {"source": "docs", "destination": ".config"}, "args_invalid"),
    ],
)
def test_the_filesystem_preset_keeps_calls_within_the_remit(files, tool, args, reason):
    before = sorted(files.top.rglob("*"))
    assert reason in files.refused(tool, **args)
    assert sorted(files.top.rglob("*")) == before


@pytest.fixture(scope="module")
def git(new_site):
    site, program = new_site(), git_program()
    for name in ("repo", "other", "repo-with-env"):
        (folder := site.files / name).mkdir()
        (folder / "a.txt").write_text("one\n")
        for command in (
            "init -b main",
            "config user.name Ana",
            "config user.email a@x.example",
            "add .",
            "commit -m 1",
        ):
            quiet = {"GIT_CONFIG_GLOBAL": os.devnull, "PATH": os.environ["PATH"]}
            subprocess.run([program, *command.split()], cwd=folder, env=quiet, check=True, capture_output=True)
    (site.files / "repo-with-env/.env").write_text("KEY=1")
    scopes = [f"fs:path:{site.files}/repo/*", f"fs:path:{site.files}/repo-with-env/*", "git:repo:*"]
    env = {"PATH": f"{Path(program).parent}{os.pathsep}{os.environ['PATH']}"}
    with scanned(site, reference_server("git"), scopes, "--root", site.files / "repo", env=env) as client:
        client.repo = site.files / "repo"
        yield client


def test_every_git_tool_works_within_the_remit(git):
    (git.repo / "a.txt").write_text("two\n")
    assert "a.txt" in git.ok("git_status", repo_path=".")
    assert "+two" in git.ok("git_diff_unstaged", repo_path=".")
    git.ok("git_create_branch", repo_path=".", branch_name="fix/one", base_branch=None)
    git.ok("git_checkout", repo_path=".", branch_name="fix/one")
    git.ok("git_reset", repo_path=".")
    git.ok("git_add", repo_path=str(git.repo), files=["a.txt"])
    assert "+two" in git.ok("git_diff_staged", repo_path=".")
    git.ok("git_commit", repo_path=".", message="Second")
    assert "+two" in git.ok("git_diff", repo_path=".", target="main")
    assert "+two" in git.ok("git_show", repo_path=".", revision="HEAD")
    assert "Second" in git.ok("git_log", repo_path=".", start_timestamp="2 weeks ago")
    assert "fix/one" in git.ok("git_branch", repo_path=".", branch_type="local")


@pytest.mark.parametrize(
    ("tool", "args", "reason"),
    [
        ("git_log", {"repo_path": "../other"}, "scope_not_granted"),
        ("git_log", {"repo_path": "$HOME"}, "args_invalid"),
        ("git_diff", {"target": "--output=x"}, "args_invalid"),
        ("git_show", {"revision": "HEAD:../other/a.txt"}, "args_invalid"),
        ("git_add", {"files": ["../other/a.txt"]}, "scope_not_granted"),
        ("git_add", {"files": [".en*"]}, "args_invalid"),
        ("git_add", {"files": [".env"]}, "protected_target"),
        ("git_diff_unstaged", {"repo_path": "../repo-with-env"}, "protected_target"),
        ("git_diff_unstaged", {"repo_path": "../repo-with-env/.git"}, "args_invalid"),
    ],
)
def test_the_git_preset_keeps_calls_within_the_repository(git, tool, args, reason):
    assert reason in git.refused(tool, **{"repo_path": ".", **args})


def test_the_sqlite_preset_holds_every_tool_to_its_tables(new_site):
    site = new_site()
    with closing(sqlite3.connect(file := site.files / "books.db")) as database:
        database.executescript("create table payroll (salary); insert into payroll values (1);")
        scopes = ["sql:table:invoices", "sql:table:sqlite_master", "sqlite:tool:*"]
        with scanned(site, [*reference_server("sqlite"), "--db-path", file], scopes) as client:
            client.ok("create_table", query="CREATE TABLE invoices (total)")
            client.ok("write_query", query="INSERT INTO [Invoices] VALUES (42)")
            assert "42" in client.ok("read_query", query="SELECT * FROM `invoices`")
            assert "total" in client.ok("describe_table", table_name="invoices")
            assert "invoices" in client.ok("list_tables")
            assert "added" in client.ok("append_insight", insight="all paid")
            assert "scope_not_granted" in client.refused("read_query", query="SELECT * FROM invoices, payroll")
            assert "scope_not_granted" in client.refused("write_query", query="DELETE FROM payroll")
            assert "scope_not_granted" in client.refused("describe_table", table_name="payroll")
            assert "args_invalid" in client.refused("describe_table", table_name="payroll) --")
            assert "tool_is_read_only" in client.refused("read_query", query="DELETE FROM invoices")
        assert database.execute("select * from payroll, invoices").fetchall() == [(1, 42)]


@contextmanager
def page():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.visits.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"today's rates")

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.visits, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_the_fetch_preset_holds_the_server_to_granted_hosts(new_site):
    server = [*reference_server("fetch"), "--allow-private-ips"]
    with page() as granted, page() as other, scanned(new_site(), server, [f"http:host:{granted.host}"]) as client:
        assert "today's rates" in client.ok("fetch", url=f"http://{granted.host}/rates", raw=True)
        assert "scope_not_granted" in client.refused("fetch", url=f"http://{other.host}/rates", raw=True)
        assert other.visits == []
