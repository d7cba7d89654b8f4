"""Running a command under a warden, and answering the warden's questions about the floor."""

import json
import os
import selectors
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from time import monotonic
from typing import IO, Any

from kernos.api import EffectFailed, Intent, Place
from kernos.errors import Refused
from kernos.tools.runner import Runner
from kernos.tools.shell.confinement import plan_for
from kernos.tools.shell.settings import ShellRun

# sandlock imports these two for features that the warden does not use, and they are a third of its start-up time.
_START = """import gc, sys; gc.disable(); sys.path += sys.argv[4:]
sys.modules.update({name: type(sys)(name) for name in ("asyncio", "ctypes.util")})
from kernos.tools.shell.warden.main import Warden; gc.freeze(); gc.enable(); Warden(*map(int, sys.argv[1:4])).serve()"""
_LOOK_AGAIN = 1.0


def run_command(kernel: Runner, intent: Intent, run: ShellRun) -> dict[str, Any]:
    with TemporaryFile() as stdin:
        stdin.write(intent.args.get("stdin", "").encode())
        stdin.seek(0)
        with confined(kernel, intent, run, {}, stdin, subprocess.PIPE) as command:
            exit_code = command.wait(run.timeout)
    stdout, stderr = (bytes(text[: run.max_output]).decode(errors="replace") for text in command.output.values())
    truncated = any(len(text) > run.max_output for text in command.output.values())
    return {"exit_code": exit_code, "stdout": stdout, "stderr": stderr, "truncated": truncated}


@contextmanager
def confined(
    kernel: Runner, intent: Intent, run: ShellRun, env: dict[str, str], stdin: IO[bytes] | None, output: int | None
) -> Iterator["Command"]:
    """However the block is left, the command and all that it started have ended."""
    with ExitStack() as stack:
        begun, scratch = monotonic(), os.path.realpath(mkdtemp(prefix="kernos-scratch-"))
        stack.callback(_remove, scratch)
        plan = plan_for(kernel, intent, run, scratch, env)
        if not Path(plan["cwd"]).is_dir():
            raise EffectFailed(f"{plan['cwd']}: the command's `cwd` is not a folder")
        questions, answers, lifeline = os.pipe(), os.pipe(), os.pipe()
        # sandlock looks for a home as it loads, and a container's user may have no entry in /etc/passwd.
        needed = {"HOME": "/"} | {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        theirs = (questions[1], answers[0], lifeline[0])
        try:
            heard = stack.enter_context(os.fdopen(questions[0], "rb"))
            told = stack.enter_context(os.fdopen(answers[1], "wb", buffering=0))
            held = stack.enter_context(os.fdopen(lifeline[1], "wb", buffering=0))
            warden = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START, *map(str, theirs), *_packages()],
                stdin=stdin, stdout=output, stderr=output, pass_fds=theirs, env=needed, cwd="/",
                start_new_session=True,
            )  # fmt: skip
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        with warden, told, held:
            command = Command(kernel, intent, run, begun, warden, heard, told, held)
            try:
                command.tell(plan)
                yield command
            finally:
                # Closing the lifeline is not enough, since a fork of this process may hold it too.
                command.signal(0)


def _remove(scratch: str) -> None:
    """What is in it is the command's choice. Python's own removal fails on a deep tree, and has followed symlinks."""
    try:
        Path(scratch).rmdir()
    except OSError:
        with suppress(OSError):
            subprocess.run(["/bin/rm", "-rf", "--", scratch], env={}, stderr=subprocess.DEVNULL, check=False)


def _packages() -> list[str]:
    specs = [find_spec(name) for name in ("kernos", "sandlock")]
    return [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]


class Command:
    def __init__(
        self,
        kernel: Runner,
        intent: Intent,
        run: ShellRun,
        begun: float,
        warden: "subprocess.Popen[bytes]",
        heard: IO[bytes],
        told: IO[bytes],
        lifeline: IO[bytes],
    ) -> None:
        self._kernel, self._intent, self._room = kernel, intent, run.max_output + 1
        self._begun, self._heard, self._told, self._lifeline = begun, heard, told, lifeline
        self.output = {stream.fileno(): bytearray() for stream in (warden.stdout, warden.stderr) if stream}

    def tell(self, message: object) -> None:
        line = memoryview(json.dumps(message).encode() + b"\n")
        # A warden that has gone is noticed when its questions end.
        with suppress(BrokenPipeError):
            while line:
                line = line[self._told.write(line) :]

    def signal(self, number: int) -> None:
        with suppress(OSError, ValueError):
            self._lifeline.write(bytes([number]))

    def wait(self, timeout: float | None) -> int:
        """The exit code, once the command has ended and its output is read."""
        looked = monotonic()
        report: dict[str, Any] | None = None
        with selectors.DefaultSelector() as streams:
            for descriptor in (self._heard.fileno(), *self.output):
                streams.register(descriptor, selectors.EVENT_READ)
            while streams.get_map():
                left = _LOOK_AGAIN if timeout is None else self._begun + timeout - monotonic()
                if left <= 0:
                    raise self._stopped(f"it ran past the tool's timeout of {timeout:g}s")
                if monotonic() - looked >= _LOOK_AGAIN:
                    looked = monotonic()
                    self._check_remit()
                for key, _ in streams.select(min(left, _LOOK_AGAIN)):
                    if not (self._collect(key.fd) if key.fd in self.output else (report := self._converse()) is None):
                        streams.unregister(key.fd)
        if report and "exit_code" in report:
            return int(report["exit_code"])
        if report and not report["started"]:
            raise EffectFailed(f"the command was not run: {report['fault']}")
        raise self._stopped("its warden ended early")

    def _collect(self, descriptor: int) -> bool:
        chunk, kept = os.read(descriptor, 65536), self.output[descriptor]
        kept += chunk[: self._room - len(kept)]
        return bool(chunk)

    def _converse(self) -> dict[str, Any] | None:
        """Answer one question, or return the warden's last word."""
        line = self._heard.readline()
        message: dict[str, Any] = json.loads(line) if line.endswith(b"\n") else {}
        if "place" not in message:
            return message
        try:
            self.tell(self._kernel.floor().protects(Place(*message["place"])))
        except Refused as refusal:
            raise self._stopped(str(refusal)) from None
        return None

    def _check_remit(self) -> None:
        """A command may run for hours, and its capability's own conditions hold for all that time."""
        kernel, remit = self._kernel, self._intent.remit
        if kernel.clock() >= remit.exp:
            raise self._stopped("its remit has expired")
        try:
            if kernel.usage(remit.rid).revoked:
                raise self._stopped("its remit has been revoked")
        except Refused as refusal:
            raise self._stopped(str(refusal)) from None

    def _stopped(self, cause: str) -> EffectFailed:
        return EffectFailed(f"the command was stopped: {cause}", "partial" if self._intent.writes else "failed")
