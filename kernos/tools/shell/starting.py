"""Asking for a warden. One small process, started with the first command, forks them all."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import kernos
from kernos.forks import watch_forks

_START = """import sys; sys.path.append(sys.argv[1])
from kernos.tools.shell.warden.starter import serve; serve(sys.argv[2])"""
_INHERITED = re.compile(rb"^(?:Umask|Uid|Gid|Groups|Seccomp_filters):.*", re.MULTILINE)


class _Starter:
    def __init__(self) -> None:
        self._requests: socket.socket | None = None
        self._inherited: list[bytes] = []
        self.after_fork()

    def after_fork(self) -> None:
        """A child gets a starter of its own, so that each ends with its process."""
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        if self._requests:
            self._requests.close()
        self._requests = None

    def start_warden(self, descriptors: list[int]) -> None:
        with self._lock:
            inherited = _inheritance()
            if self._requests and self._inherited == inherited:
                with suppress(ConnectionError):
                    socket.send_fds(self._requests, [b"1"], descriptors)
                    return
            self._forget()
            self._requests, self._inherited = _started(), inherited
            socket.send_fds(self._requests, [b"1"], descriptors)


def _inheritance() -> list[bytes]:
    """What a command would get from this process now. If that has changed, the starter still has the old."""
    files = (Path("/proc/self", name) for name in ("status", "limits", "cgroup"))
    status, *rest = (file.read_bytes() for file in files if file.exists())
    return [*_INHERITED.findall(status), *rest]


def _started() -> socket.socket:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    arguments = [str(Path(kernos.__file__).parents[1]), json.dumps(_system_calls())]
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START, *arguments],
            stdin=theirs.fileno(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            cwd="/", start_new_session=True,
        )  # fmt: skip
    threading.Thread(target=process.wait, name="kernos-starter", daemon=True).start()
    return ours


def _system_calls() -> dict[str, int]:
    import system_calls

    table, numbers = system_calls.syscalls(), {}
    for name in table.names():
        with suppress(system_calls.NotSupportedSystemCall):
            numbers[name] = table.get(name)
    return numbers


_starter = _Starter()
watch_forks(_starter)
start_warden = _starter.start_warden
