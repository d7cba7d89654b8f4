"""The warden's life: read the plan, give up privileges, run the command, end all that it started, report."""

import ctypes
import json
import os
import platform
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import sandlock
from sandlock.handler import ExceptionPolicy, Handler, NotifAction

from kernos.tools.shell.warden import barred
from kernos.tools.shell.warden.access import DEVICES, Access
from kernos.tools.shell.warden.caller import Caller, checked, libc
from kernos.tools.shell.warden.files import STDIO, Answer, Files, Opened

# sandlock would collect the output in memory. This hands the command the warden's own streams instead.
_STARTER = ["/bin/sh", "-c", f'exec <{STDIO}0 >{STDIO}1 2>{STDIO}2; exec "$@"', "kernos"]
_ONLY_ON_X86 = "open creat mkdir unlink rmdir rename symlink link mknod chmod chown lchown utime utimes futimesat"
_SET_SUBREAPER, _NO_NEW_PRIVILEGES, _CAPABILITIES_V3 = 36, 38, 0x20080522


class Warden:
    """Two pipes lead to Kernos. On the third, `lifeline`, a byte is a signal to pass on; zero or EOF ends it all."""

    def __init__(self, questions: int, answers: int, lifeline: int) -> None:
        self._questions, self._answers = os.fdopen(questions, "w"), os.fdopen(answers, "rb")
        self._lifeline, self._command = lifeline, 0
        self._started, self._one_at_a_time = threading.Event(), threading.Lock()

    def serve(self) -> None:
        try:
            report = self._run(json.loads(self._answers.readline()))
        except Exception as error:  # noqa: BLE001 - Kernos is told that the command did not run
            report = {"fault": type(error).__name__, "started": self._started.is_set()}
        _end_descendants()
        with suppress(OSError):
            self._tell(report)
        os._exit(0)

    def _run(self, plan: dict[str, Any]) -> dict[str, Any]:
        _give_up_privileges()
        sandbox = sandlock.Sandbox(
            fs_readable=[*_programs(plan), *DEVICES],
            fs_writable=[plan["scratch"]],
            net_allow=plan["hosts"],
            net_deny=plan["barred_networks"],
            max_processes=plan["max_processes"],
            cwd=plan["cwd"],
            clean_env=True,
            env=plan["env"],
        )
        calls = Files(Access(plan, self._protected)).calls() | barred.calls(bool(plan["hosts"]))
        absent = () if platform.machine() == "x86_64" else _ONLY_ON_X86.split()
        handlers = [(name, _Stop(self, call)) for name, call in calls.items() if name not in absent]
        threading.Thread(target=self._obey, daemon=True).start()
        result = sandbox.run_with_handlers([*_STARTER, *plan["argv"]], handlers)
        if result.error or not self._started.is_set():
            return {"fault": "the sandbox could not be set up", "started": self._started.is_set()}
        ended_by = result.signal if result.signal > 0 else signal.SIGKILL
        return {"exit_code": result.exit_code if result.exit_code >= 0 else 128 + ended_by}

    def answer(self, context: Any, call: Callable[..., Answer]) -> Any:
        with self._one_at_a_time:
            if not self._started.is_set():
                self._command = context.pid
                # The command has its own by now, and the warden applies that one.
                os.umask(0)
                self._started.set()
            try:
                with Caller(context) as caller:
                    answer = call(caller, context.args)
            except OSError as error:
                return NotifAction.errno(error.errno or 1)
        if isinstance(answer, Opened):
            return NotifAction.inject_fd_send(answer.descriptor, os.O_CLOEXEC if answer.close_on_exec else 0)
        return NotifAction.returns(0) if answer is None else NotifAction.continue_()

    def _protected(self, path: str, tree: bool, writes: bool) -> bool:
        self._tell({"place": [path, tree, writes]})
        return self._answers.readline() != b"false\n"

    def _tell(self, message: dict[str, Any]) -> None:
        print(json.dumps(message), file=self._questions, flush=True)

    def _obey(self) -> None:
        while (number := os.read(self._lifeline, 1)) not in (b"", b"\0"):
            self._started.wait()
            with suppress(OSError):
                os.killpg(self._command, number[0])
        _end_descendants()
        os._exit(0)


class _Stop(Handler):  # type: ignore[misc]
    on_exception = ExceptionPolicy.DENY_EPERM

    def __init__(self, warden: Warden, call: Callable[..., Answer]) -> None:
        self._warden, self._call = warden, call

    def handle(self, ctx: Any) -> Any:
        return self._warden.answer(ctx, self._call)


def _give_up_privileges() -> None:
    """Root stays the owner of its files, and loses every power beyond that. Orphans come to the warden."""
    for option in (_SET_SUBREAPER, _NO_NEW_PRIVILEGES):
        checked(libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    checked(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()))


def _programs(plan: dict[str, Any]) -> list[str]:
    """Where Landlock lets programs be run from. A rule on a folder would take in all that lies below it."""
    single = [file for folder in plan["folders"] if os.access(folder, os.R_OK) for file in Path(folder).glob("*")]
    paths = [*plan["system"], *plan["trees"], *(str(f) for f in single if f.is_file() and os.access(f, os.X_OK))]
    return [path for path in paths if Path(path).exists() and os.path.realpath(path) == path]


def _end_descendants() -> None:
    """Each child that ends leaves its own children to the warden, until there are none."""
    while True:
        try:
            while os.waitpid(-1, os.WNOHANG | 0x40000000)[0]:  # __WALL
                pass
        except ChildProcessError:
            return
        for child in _children():
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        time.sleep(0.002)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, (entry.name for entry in Path("/proc").iterdir())):
        with suppress(OSError, IndexError), Path(f"/proc/{name}/stat").open("rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found
