"""A real PgBouncer in transaction mode, in front of the tests' PostgreSQL."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import need
from tests.support.postgres import PATIENCE, free_port, unprivileged, until_it_answers

SETTINGS = {
    "listen_addr": "127.0.0.1",
    "unix_socket_dir": "",
    "auth_type": "any",
    "pool_mode": "transaction",
    "max_client_conn": 200,
    # Otherwise a lone client always gets the same session back, and code that relies on one would pass.
    "server_round_robin": 1,
}


class PgBouncer:
    """`with PgBouncer(server) as pooler:`. Further keywords are settings of pgbouncer.ini."""

    def __init__(self, server, role="postgres", **settings):
        self._server, self._role, self._settings = server, role, SETTINGS | settings

    def __enter__(self):
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        need(program, "PgBouncer")
        self.port, user = free_port(), unprivileged()
        self._folder = Path(tempfile.mkdtemp(prefix="kernos-pgbouncer-", dir="/tmp" if user else None))
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._server.port} user={self._role}", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in {**self._settings, "listen_port": self.port}.items()]
        config, log = self._folder / "pgbouncer.ini", self._folder / "log"
        config.write_text("\n".join(lines) + "\n")
        if user:
            for path in (self._folder, config):
                os.chown(path, user["user"], user["group"])
        with log.open("wb") as output:
            self._process = subprocess.Popen([program, config], stdout=output, stderr=output, env={}, **user)
        try:
            until_it_answers(self._process, self.url_for(self._server.url), log)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait(PATIENCE)
        shutil.rmtree(self._folder, ignore_errors=True)

    def url_for(self, url):
        return url.replace(f":{self._server.port}/", f":{self.port}/")
