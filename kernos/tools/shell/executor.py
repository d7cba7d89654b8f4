"""Running a command under a warden, answering the warden's questions, and hearing what it blocked."""

import json
import os
import selectors
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from time import monotonic
from typing import Any

from kernos.api import Done, EffectFailed, Intent, Place
from kernos.errors import Refused
from kernos.tools.runner import Runner
from kernos.tools.shell.blocked import Blocks
from kernos.tools.shell.confinement import plan_for
from kernos.tools.shell.git_config import checked_change
from kernos.tools.shell.settings import ShellRun
from kernos.tools.shell.starting import start_warden

_LOOK_AGAIN = 1.0


def run_command(kernel: Runner, intent: Intent, run: ShellRun) -> Done:
    with TemporaryFile() as stdin:
        stdin.write(intent.args.get("stdin", "").encode())
        stdin.seek(0)
        with confined(kernel, intent, run, {}, stdin.fileno()) as command:
            exit_code = command.wait(run.timeout)
    stdout, stderr = (bytes(text[: run.max_output]).decode(errors="replace") for text in command.output.values())
    truncated = any(len(text) > run.max_output for text in command.output.values())
    return command.done(exit_code, stdout=stdout, stderr=stderr, truncated=truncated)


@contextmanager
def confined(
    kernel: Runner, intent: Intent, run: ShellRun, env: dict[str, str], stdin: int | None
) -> Iterator["Running"]:
    """However the block is left, the command and all that it started have ended.

    With `stdin`, its output is collected. Without, it has the streams of this process.
    """
    with ExitStack() as stack:
        begun, scratch = monotonic(), os.path.realpath(mkdtemp(prefix="kernos-scratch-"))
        stack.callback(_remove, scratch)
        plan = plan_for(kernel, intent, run, scratch, env)
        if not Path(plan["cwd"]).is_dir():
            raise EffectFailed(f"{plan['cwd']}: the command's `cwd` is not a folder")
        with ExitStack() as theirs:
            nothing = os.open(os.devnull, os.O_RDWR)
            theirs.callback(os.close, nothing)

            def pipe(ours: int) -> tuple[int, int]:
                """Our end and the warden's. `ours` is 0 to read and 1 to write."""
                ends = os.pipe()
                stack.callback(os.close, ends[ours])
                theirs.callback(os.close, ends[1 - ours])
                return ends[ours], ends[1 - ours]

            output = [] if stdin is None else [pipe(0), pipe(0)]
            line = [pipe(0), pipe(1), pipe(1)]
            own = (stream if _is_inherited(stream) else nothing for stream in range(3))
            streams = own if stdin is None else [stdin, *(end for _, end in output)]
            start_warden([*streams, *(end for _, end in line)])
        command = Running(kernel, intent, run, begun, [end for end, _ in line], [end for end, _ in output])
        stack.callback(command.end)
        command.tell(plan)
        yield command


def _is_inherited(stream: int) -> bool:
    """If Kernos was started with a stream closed, that number is now one of its own files or sockets."""
    with suppress(OSError):
        return os.get_inheritable(stream)
    return False


def _remove(scratch: str) -> None:
    """What is in it is the command's choice. Python's own removal fails on a deep tree, and has followed symlinks."""
    try:
        Path(scratch).rmdir()
    except OSError:
        with suppress(OSError):
            subprocess.run(["/bin/rm", "-rf", "--", scratch], env={}, stderr=subprocess.DEVNULL, check=False)


class Running:
    """Kernos's end of the pipes to one command and its warden."""

    def __init__(
        self, kernel: Runner, intent: Intent, run: ShellRun, begun: float, line: list[int], output: list[int]
    ) -> None:
        self._kernel, self._intent, self._room, self._begun = kernel, intent, run.max_output + 1, begun
        self._heard, self._told, self._lifeline = line
        self._unread, self._blocks, self._ended = b"", Blocks(), False
        self._report: dict[str, Any] = {}
        self.output = {descriptor: bytearray() for descriptor in output}

    def tell(self, message: object) -> None:
        line = memoryview(json.dumps(message).encode() + b"\n")
        # A warden that has gone is noticed when its questions end.
        with suppress(BrokenPipeError):
            while line:
                line = line[os.write(self._told, line) :]

    def signal(self, number: int) -> None:
        if not self._ended:
            with suppress(OSError):
                os.write(self._lifeline, bytes([number]))

    def end(self) -> None:
        """Closing the lifeline is not enough, since a fork of this process may hold it too."""
        self.signal(0)
        self._ended = True
        while not self._report and os.read(self._heard, 65536):
            pass

    def done(self, exit_code: int, **rest: object) -> Done:
        blocked = self._blocks.told(failed=exit_code != 0)
        return Done({"exit_code": exit_code, **rest, **({"blocked": blocked} if blocked else {})}, blocked=blocked)

    def wait(self, timeout: float | None) -> int:
        """The exit code, once the command has ended and its output is read."""
        looked = monotonic()
        with selectors.DefaultSelector() as streams:
            for descriptor in (self._heard, *self.output):
                streams.register(descriptor, selectors.EVENT_READ)
            while streams.get_map():
                left = _LOOK_AGAIN if timeout is None else self._begun + timeout - monotonic()
                if left <= 0:
                    raise self._stopped(f"it ran past the tool's timeout of {timeout:g}s")
                if monotonic() - looked >= _LOOK_AGAIN:
                    looked = monotonic()
                    self._check_remit()
                for key, _ in streams.select(min(left, _LOOK_AGAIN)):
                    if not (self._collect(key.fd) if key.fd in self.output else self._converse()):
                        streams.unregister(key.fd)
        if "exit_code" in self._report:
            return int(self._report["exit_code"])
        if not self._report["started"]:
            raise EffectFailed(f"the command was not run: {self._report['fault']}")
        raise self._stopped(self._report["fault"])

    def _collect(self, descriptor: int) -> bool:
        chunk, kept = os.read(descriptor, 65536), self.output[descriptor]
        kept += chunk[: self._room - len(kept)]
        return bool(chunk)

    def _converse(self) -> bool:
        """Take in what the warden has said. False after its last word."""
        chunk = os.read(self._heard, 65536)
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for message in map(json.loads, lines):
            if "blocked" in message:
                self._blocks.add(message["blocked"], message["routine"])
            elif "git_config" in message:
                self.tell(checked_change(*message["git_config"]))
            elif "place" in message:
                try:
                    self.tell(self._kernel.floor().protects(Place(*message["place"])))
                except Refused as refusal:
                    raise self._stopped(str(refusal)) from None
            else:
                self._report = self._report or message
        if not chunk:
            raise self._stopped("its warden ended early")
        return not self._report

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
        blocked = self._blocks.told(failed=True)
        hint = f". The sandbox had blocked: {'; '.join(blocked[:3])}" if blocked else ""
        failure = EffectFailed(
            f"the command was stopped: {cause}{hint}", "partial" if self._intent.writes else "failed"
        )
        failure.blocked = blocked
        return failure
