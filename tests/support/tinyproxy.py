"""A real HTTP proxy on loopback, which asks for a password and connects to loopback alone."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.needs import need
from tests.support.postgres import PATIENCE, free_port

PASSWORD = "open-sesame"


@contextmanager
def tinyproxy(folder):
    """Yields its `url` and `port`, and `asked()`, which gives the request lines since it was last called."""
    need(shutil.which("tinyproxy"), "tinyproxy")
    port, config, hosts, log = free_port(), folder / "tinyproxy.conf", folder / "hosts", folder / "log"
    hosts.write_text("^127\\.0\\.0\\.1$\n^localhost$\n")
    config.write_text(
        f'Listen 127.0.0.1\nPort {port}\nTimeout 60\nBasicAuth kernos {PASSWORD}\nLogLevel Connect\nLogFile "{log}"\n'
        f'Filter "{hosts}"\nFilterDefaultDeny Yes\n'
    )
    log.touch(0o600)
    with subprocess.Popen(["tinyproxy", "-d", "-c", config]) as process, log.open() as lines:
        try:
            ends = time.monotonic() + PATIENCE
            while not _listens(port):
                assert process.poll() is None and time.monotonic() < ends, lines.read()
                time.sleep(0.02)
            yield SimpleNamespace(
                url=f"http://kernos:{PASSWORD}@127.0.0.1:{port}",
                port=port,
                asked=lambda: re.findall(r"Request \(file descriptor \d+\): (\S+ \S+)", lines.read()),
            )
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
