"""The warden's life: read the plan, give up privileges, run the command, end all that it started, report."""

import ctypes
import errno
import json
import os
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from kernos.tools.shell.warden import barred, landlock, network
from kernos.tools.shell.warden.access import Access
from kernos.tools.shell.warden.caller import Call, Caller, Opened, descriptor_of
from kernos.tools.shell.warden.files import Files
from kernos.tools.shell.warden.linux import Blocked, checked, failure, libc
from kernos.tools.shell.warden.processes import ANY_KIND, Processes, adopt_orphans, end_descendants
from kernos.tools.shell.warden.reading import PlainReads
from kernos.tools.shell.warden.repositories import Repositories
from kernos.tools.shell.warden.seccomp import Filter, Listener
from kernos.tools.shell.warden.tracked import Tracked

# The shell finds the program, and says so in the usual way if it cannot.
_STARTER = ["/bin/sh", "-c", 'exec "$@"', "kernos"]
_ON_PARENTS_END, _NO_NEW_PRIVILEGES, _CAPABILITIES_V3 = 1, 38, 0x20080522


class Warden:
    """Two pipes lead to Kernos. On the third, `lifeline`, a byte is a signal to pass on; zero or EOF ends it all."""

    def __init__(self, calls: Filter, questions: int, answers: int, lifeline: int) -> None:
        self._filter, self._lifeline = calls, lifeline
        self._questions, self._answers = os.fdopen(questions, "wb"), os.fdopen(answers, "rb")
        self._started = self._ending = False
        self._tracked = Tracked()

    def serve(self) -> None:
        try:
            report = {"exit_code": self._run(json.loads(self._answers.readline()))}
        except Exception as error:  # noqa: BLE001 - Kernos is told that the command did not run
            self._fail(error)
        self._end(report)

    def _fail(self, error: Exception) -> NoReturn:
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        self._end({"fault": f"the sandbox failed: {cause}", "started": self._started})

    def _end(self, report: dict[str, Any]) -> NoReturn:
        self._ending = True
        end_descendants()
        with suppress(OSError):
            for path in self._tracked.left_as_they_were():
                self._note(Blocked(f"replace or remove {path}", "it is protected, and git has left it as it was"))
            self._tell(report)
        # Kernos waits for these to close, and need not wait for the memory to be freed.
        os.closerange(0, max(3, self._questions.fileno() + 1))
        os._exit(0)

    def _run(self, plan: dict[str, Any]) -> int:
        os.setsid()
        adopt_orphans()
        _give_up_privileges()
        command, listener = self._start(plan)
        # The command has its own by now, and the warden applies that one.
        os.umask(0)
        threading.Thread(target=self._obey, args=[command], daemon=True).start()
        threading.Thread(target=self._attend, args=[plan, listener], daemon=True).start()
        while (ended := os.waitpid(-1, ANY_KIND))[0] != command:
            pass
        code = os.waitstatus_to_exitcode(ended[1])
        return code if code >= 0 else 128 - code

    def _start(self, plan: dict[str, Any]) -> tuple[int, Listener]:
        (heard, tell), (wait, release) = os.pipe(), os.pipe()
        if not (command := os.fork()):
            try:
                os.close(release)
                os.setpgid(0, 0)
                checked(libc.prctl(_ON_PARENTS_END, signal.SIGKILL))
                os.chdir(plan["cwd"])
                for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(ignored, signal.SIG_DFL)
                landlock.confine_command(_programs(plan), plan["scratch"])
                os.write(tell, b"%d" % self._filter.install())
                if os.read(wait, 1):
                    os.closerange(3, 2**31 - 1)
                    os.execve(_STARTER[0], [*_STARTER, *plan["argv"]], plan["env"])
            except OSError as error:
                os.write(tell, b"-%d" % (error.errno or errno.EPERM))
            finally:
                os._exit(126)
        os.close(tell)
        if (number := int(os.read(heard, 16))) < 0:
            raise failure(-number)
        listener = Listener(descriptor_of(command, number))
        self._started = True
        os.write(release, b"1")
        return command, listener

    def _attend(self, plan: dict[str, Any], listener: Listener) -> None:
        """Answer the command's stopped calls, one at a time."""
        try:
            access = Access(plan, lambda *place: self._ask({"place": place}) is not False)
            repositories = Repositories(access, lambda *change: self._ask({"git_config": change}))
            own_files = network.own_files(plan["hosts"])
            calls = {
                **Files(access, repositories, self._tracked, own_files).calls(),
                **network.Network(plan["hosts"], access, self._note).calls(),
                **Processes(plan["max_processes"]).calls(),
                **barred.calls(),
            }
            plain, openat = PlainReads(access, own_files).open, self._filter.numbers["openat"]
            for call, thread, number, *registers in listener:
                if number == openat and (opened := plain(thread, registers)) is not None:
                    listener.hand_over(call, opened, registers[2])
                    continue
                # What could still fork could outrun its end.
                if self._ending:
                    continue
                name = self._filter.names.get(number)
                task = (listener, call, thread, name, calls.get(name or ""), registers)
                if name in network.WAITING:
                    threading.Thread(target=self._answer, args=task, daemon=True).start()
                else:
                    self._answer(*task)
        except Exception as error:  # noqa: BLE001 - the command would wait for ever
            self._fail(error)

    def _answer(
        self, listener: Listener, call: int, thread: int, name: str | None, make: Call | None, registers: Sequence[int]
    ) -> None:
        try:
            if make is None:
                raise barred.refusal(name)
            with Caller(listener, call, thread) as caller:
                answer = make(caller, registers)
        except OSError as error:
            if isinstance(error, Blocked):
                self._note(error)
            listener.reply(call, error.errno or errno.EPERM)
        except (ValueError, OverflowError):
            listener.reply(call, errno.EINVAL)
        else:
            if isinstance(answer, Opened):
                listener.hand_over(call, *answer)
            else:
                listener.reply(call, proceed=answer is not None)

    def _note(self, blocked: Blocked) -> None:
        self._tell({"blocked": blocked.strerror, "routine": blocked.routine})

    def _ask(self, question: dict[str, Any]) -> Any:
        self._tell(question)
        return json.loads(self._answers.readline())

    def _tell(self, message: dict[str, Any]) -> None:
        self._questions.write(json.dumps(message).encode() + b"\n")
        self._questions.flush()

    def _obey(self, command: int) -> None:
        while (number := os.read(self._lifeline, 1)) not in (b"", b"\0"):
            with suppress(OSError):
                os.killpg(command, number[0])
        self._end({"fault": "Kernos ended it", "started": True})


def _give_up_privileges() -> None:
    """Root stays the owner of its files, and loses every power beyond that."""
    checked(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    checked(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()))
    landlock.confine_warden()


def _programs(plan: dict[str, Any]) -> list[str]:
    """Where Landlock lets programs be run from. A rule on a folder would take in all that lies below it."""
    single = [file for folder in plan["folders"] if os.access(folder, os.R_OK) for file in Path(folder).glob("*")]
    return [*plan["system"], *plan["trees"], *(str(f) for f in single if f.is_file() and os.access(f, os.X_OK))]
