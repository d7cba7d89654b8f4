"""One run of a private OPA: its folder, its socket, and the watchdog that ends it when its parent ends."""

import atexit
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from time import monotonic, sleep
from weakref import WeakSet

from kernos.errors import ConfigError
from kernos.folders import private_folder
from kernos.forks import no_fork, watch_forks
from kernos.policy.program import cache_folder

# Only the parent holds the other end of stdin, so `read` returns however the parent ends. OPA joins the watchdog's
# process group, which `kill 0` ends. Linux's PDEATHSIG would fire when the starting *thread* ends, and macOS has none.
_WATCHDOG = "trap '' HUP INT TERM; read -r _; command -p rm -rf -- \"$1\"; kill -s KILL 0"

# OPA's heap is so small that at Go's default it collects every few dozen decisions.
_ENVIRONMENT = {"GOGC": "200"}

_running: "WeakSet[OpaProcess]" = WeakSet()


def socket_home() -> Path:
    """This user's folder of sidecar folders. It stays the same across restarts and swaps, so it can be protected."""
    name = f"kernos-{os.geteuid()}"
    problem = "its path is too long"
    for home in (Path(tempfile.gettempdir(), name), Path("/tmp", name), cache_folder() / "run"):
        # A socket's path has about 100 bytes, and OPA reads it as a URL in a list.
        if re.fullmatch(r"[A-Za-z0-9_./+-]{1,80}", str(home)):
            try:
                return private_folder(home)
            except ConfigError as error:
                problem = str(error)
    raise ConfigError(f"there is no private folder for OPA's socket ({problem}); set TMPDIR to a short path")


class OpaProcess:
    """Starts at once, and is ready a little later."""

    def __init__(self, program: Path, home: Path, archive: bytes) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=private_folder(home)))
        self.socket = self.folder / "opa.sock"
        self.was_ready = False
        self.started = monotonic()
        self._children: list[subprocess.Popen[bytes]] = []
        self._ended = False
        try:
            self._start(program, archive)
        except BaseException:
            self.stop()
            raise

    def _start(self, program: Path, archive: bytes) -> None:
        with no_fork:
            watch_forks(self)
            _running.add(self)
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "kernos-watchdog", self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env={},
                process_group=0,
            )
            self._children.append(watchdog)
        # Written from memory for every start, so no file that outlasts a start has a say in a decision.
        (self.folder / "bundle.tar.gz").write_bytes(archive)
        command = [str(program), "run", "--server", "--addr", f"unix://{self.socket}", "--unix-socket-perm", "600"]
        command += ["--skip-version-check", "--log-level", "error", "--log-format", "text"]
        command += ["--optimize-store-for-read-speed", "--bundle", "bundle.tar.gz"]
        # A fork in the midst of Popen would keep its error pipe open, and Popen waiting.
        with (self.folder / "opa.log").open("wb") as log, no_fork:
            opa = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=_ENVIRONMENT,
                process_group=watchdog.pid,
            )
            self._children.append(opa)
        self.pid = opa.pid

    def alive(self) -> bool:
        return not self._ended and all(child.poll() is None for child in self._children)

    def connect(self, ends: float) -> socket.socket:
        """Wait for a starting OPA until `ends`. Any error but `TimeoutError` means that this one is of no more use."""
        while self.alive():
            # A cleaner of old temporary files may have freed the name for another user to take.
            if self.folder.lstat().st_uid != os.geteuid():
                break
            connection = socket.socket(socket.AF_UNIX)
            try:
                connection.settimeout(max(ends - monotonic(), 0.001))
                connection.connect(str(self.socket))
            except OSError as error:
                connection.close()
                if self.was_ready and isinstance(error, FileNotFoundError | ConnectionRefusedError):
                    raise
                if monotonic() >= ends:
                    raise TimeoutError from None
                sleep(0.001)
            else:
                self.was_ready = True
                return connection
        raise ConnectionRefusedError("it has stopped")

    def last_words(self) -> str:
        """Why OPA did not start. It has seen no request by then, so this holds no argument."""
        try:
            lines = (self.folder / "opa.log").read_text(errors="replace").splitlines()
        except OSError:
            lines = []
        return " ".join(line.strip() for line in lines if "uid or gid 0" not in line)[:1000] or "it gave no reason"

    def stop(self) -> None:
        if self._ended:
            return
        self._ended = True
        for child in reversed(self._children):
            child.kill()
            child.wait()
        self._close_pipe()
        shutil.rmtree(self.folder, ignore_errors=True)

    def after_fork(self) -> None:
        """The processes are the parent's. A child that kept the pipe would keep them alive."""
        self._ended = True
        self._close_pipe()
        for child in self._children:
            child.returncode = 0

    def _close_pipe(self) -> None:
        for child in self._children:
            if child.stdin:
                child.stdin.close()


@atexit.register
def _stop_all() -> None:
    # The watchdogs would do this a moment later, but whoever waited for this process should find nothing left.
    for process in list(_running):
        process.stop()
