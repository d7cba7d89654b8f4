"""A real PostgreSQL server of the tests' own, in a temporary folder and on a free loopback port."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from kernos.policy.program import conda_install

PATIENCE = 120


def programs():
    """The folder that holds `initdb` and `postgres`."""
    if initdb := shutil.which("initdb"):
        folder = Path(initdb).resolve().parent
        if (folder / "postgres").exists():
            return folder
    if shutil.which("pg_config"):
        answer = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True, check=False)
        folder = Path(answer.stdout.strip())
        if answer.returncode == 0 and (folder / "postgres").exists():
            return folder
    if os.geteuid() != 0:
        return conda_install("postgresql")
    # The server will run as another user, who cannot enter root's cache.
    public = Path("/var/cache/kernos-tests")
    public.mkdir(0o755, parents=True, exist_ok=True)
    return conda_install("postgresql", public)


def unprivileged():
    """Keywords for `Popen`, since PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until_it_answers(process, url, log):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url, connect_timeout=10):
            return
        time.sleep(0.05)
    raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()}")


class Postgres:
    """`with Postgres() as server:` gives a running server, and removes all of it afterwards.

    `Postgres(standby_of=server)` is a read-only copy that streams from that server until it is promoted.
    """

    def __init__(self, standby_of=None):
        self._process, self._primary, self._user = None, standby_of, unprivileged()
        self._numbers = standby_of._numbers if standby_of else itertools.count(1)

    def __enter__(self):
        self._programs = programs()
        # Root's own temporary folder may be closed to the server's user.
        self._folder = Path(tempfile.mkdtemp(prefix="kernos-postgres-", dir="/tmp" if self._user else None))
        try:
            self._create()
            self.port = free_port()
            self.url = self._url("postgres")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"create database {name}")
        return self._url(name)

    def start(self):
        """Start on the same port and data as before, unless running, and wait until it answers."""
        if self._process and self._process.poll() is None:
            return
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "max_connections=200"]
        log = self._folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", "-p", str(self.port), *(f"--{s}" for s in settings)],
                stdout=output,
                stderr=output,
                **self._launch(),
            )
        until_it_answers(self._process, self.url, log)

    def stop(self):
        """Shut down cleanly, ending open connections."""
        self._end(signal.SIGINT)

    def kill(self):
        """Crash: every server process exits at once with no checkpoint, so the next start recovers from the log."""
        # SIGKILL would reach only the postmaster, and its backends would go on answering.
        self._end(signal.SIGQUIT)

    @contextlib.contextmanager
    def frozen(self):
        """Every server process stands still. Connections stay open, and new ones are accepted but not answered."""
        stopped = [self._process.pid]
        try:
            # The postmaster comes first, so that it starts no child after they have been listed.
            os.kill(self._process.pid, signal.SIGSTOP)
            listing = subprocess.run(["ps", "-ax", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
            rows = (map(int, line.split()) for line in listing.stdout.splitlines())
            stopped += [pid for pid, parent in rows if parent == self._process.pid]
            _signal(stopped, signal.SIGSTOP)
            yield
        finally:
            _signal(reversed(stopped), signal.SIGCONT)

    def url_for(self, url):
        """On a standby: its copy of a database of the primary."""
        return url.replace(f":{self._primary.port}/", f":{self.port}/")

    def catch_up(self):
        """On a standby: wait until it has all that the primary has committed."""
        position = self._primary._value("select pg_current_wal_flush_lsn()::text")
        deadline = time.monotonic() + PATIENCE
        while not self._value("select pg_last_wal_replay_lsn() >= %s::pg_lsn", position):
            assert time.monotonic() < deadline, "the standby did not catch up"
            time.sleep(0.01)

    def promote(self):
        """On a standby: stop following, and take writes."""
        assert self._value("select pg_promote(true, %s)", PATIENCE)

    def _value(self, query, *parameters):
        with psycopg.connect(self.url, autocommit=True) as connection:
            return connection.execute(query, parameters).fetchone()[0]

    def _end(self, how):
        if self._process:
            self._process.send_signal(how)
            self._process.wait(PATIENCE)
            self._process = None

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _launch(self):
        return {"cwd": self._folder, "env": {"LC_ALL": "C", "PATH": os.defpath}, **self._user}

    def _create(self):
        if self._user:
            os.chown(self._folder, self._user["user"], self._user["group"])
            if not all(folder.stat().st_mode & 0o001 for folder in self._programs.resolve().parents):
                # An installation in root's cache is out of the user's reach. It finds its files by relative paths.
                copy = shutil.copytree(self._programs.parent, self._folder / "programs", symlinks=True)
                copy.chmod(0o755)
                self._programs = copy / "bin"
        program, options = "initdb", ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if self._primary:
            program, options = "pg_basebackup", ["-d", self._primary.url, "--write-recovery-conf", "--checkpoint=fast"]
        done = subprocess.run(
            [self._programs / program, "-D", "data", "--no-sync", *options],
            capture_output=True,
            text=True,
            check=False,
            **self._launch(),
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stderr}")


def _signal(pids, how):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, how)
