"""Each executor, with its decision, intent and receipt, beside the bare operation."""

import os
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg

from benchmarks.timing import race, report, within
from kernos.network import direct_session
from kernos.tools.shell.settings import cannot_confine
from tests.support.effects import LEDGER, WebServer, call, sqlite_run
from tests.support.postgres import Postgres
from tests.support.site import Site

TEXT = "x" * 4096
FILES = 1000


def query(number):
    return f"select id, amount from invoices where id < {number + 3}"


def fetch(method, url):
    with direct_session() as session:
        return session.request(method, url).ok


def select(connection, number):
    with closing(connection):
        return connection.execute(query(number)).fetchall()


def replace(file):
    """As durable as the executor's write."""
    draft = file.with_suffix(".draft")
    with draft.open("w") as stream:
        stream.write(TEXT)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
    folder = os.open(file.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
    return True


def operations(work, ledger, database, url):
    """A title, the tool, its arguments and the bare operation. Every side connects anew, as the executors do."""
    file, many = work / "file", work / "many"
    many.mkdir()
    for path in (file, *(many / str(number) for number in range(FILES))):
        path.write_text(TEXT)
    yield "read 4 kB", "fs.read", lambda _: {"path": str(file)}, lambda _: file.read_text()
    yield "write 4 kB", "fs.write", lambda _: {"path": str(file), "content": TEXT}, lambda _: replace(file)
    yield f"list {FILES} files", "fs.list", lambda _: {"path": str(many)}, lambda _: [f.stat() for f in many.iterdir()]
    yield "SQLite", "sql.sqlite", lambda n: {"query": query(n)}, lambda n: select(sqlite3.connect(ledger), n)
    yield "PostgreSQL", "sql.postgres", lambda n: {"query": query(n)}, lambda n: select(psycopg.connect(database), n)
    yield "GET", "http.get", lambda n: {"url": f"{url}/{n}"}, lambda n: fetch("GET", f"{url}/{n}")
    yield "POST", "http.post", lambda n: {"url": f"{url}/{n}"}, lambda n: fetch("POST", f"{url}/{n}")
    if lack := cannot_confine():
        print(f"shell: left out, since {lack}")
        return
    for title, argv in (("start a program", ["true"]), (f"grep {FILES} files", ["grep", "-rc", "x", str(many)])):
        bare = lambda _, argv=argv: subprocess.run(argv, capture_output=True, check=True)  # noqa: E731
        yield title, "shell.run", lambda _, argv=argv: {"argv": argv}, bare


def main() -> None:
    with tempfile.TemporaryDirectory() as top, Postgres() as postgres, WebServer() as server:
        site, database = Site(Path(top)), postgres.new_database()
        ledger = site.files / "ledger.db"
        sqlite_run(ledger, LEDGER)
        with psycopg.connect(database) as connection:
            connection.execute(LEDGER)
        tools = {name: {"run": name} for name in ("fs.read", "fs.list", "fs.write", "http.get", "http.post")}
        tools["sql.sqlite"] = {"run": "sql", "writes": False, "database": str(ledger)}
        tools["sql.postgres"] = {"run": "sql", "writes": False, "database": database}
        site.configure(tools=tools | {"shell.run": {"run": "shell", "writes": False}})
        scopes = ["sql:table:invoices", "shell:*", server.scope, f"fs:path:{site.files}/*"]
        token = site.token(tools=["fs.*", "http.*", "sql.*", "shell.*"], scopes=scopes)

        with site.kernel() as kernel:
            for title, tool, args, bare in operations(site.files, ledger, database, server.url):
                sides = {
                    "bare": lambda n, bare=bare: lambda: bare(n),
                    "kernos": lambda n, tool=tool, args=args: lambda: call(kernel, token, tool, args(n)).succeeded,
                }
                took = race(sides, rounds=5, calls=6 if tool == "shell.run" else 20)
                report(f"{title} ({tool})", took)
                if title.startswith("grep"):
                    within("a confined grep", took["kernos"], took["bare"], 10)
                ours, theirs = took["kernos"].median, took["bare"].median
                print(f"  => {ours / theirs:.1f}x the time, {(ours - theirs) / 1000:.2f} ms more", flush=True)
