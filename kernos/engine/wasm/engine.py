"""The in-process engine. Each answer and each error is the one that the sidecar would give, or does give."""

from contextlib import suppress
from time import monotonic, time

import msgspec
import wasmtime

from kernos.deadline import Deadline, ends, on_loop
from kernos.engine.interface import Answer, Engine
from kernos.engine.sidecar import StandbySidecar
from kernos.engine.wasm.compiled import Compiled, Program, load
from kernos.engine.wasm.doubt import Doubt, check_numbers, checked_data
from kernos.engine.wasm.machine import SETTING_UP_SECONDS, Machine
from kernos.errors import Refused
from kernos.forks import watch_forks
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import canonical
from kernos.policy.input import Entry
from kernos.policy.program import cache_folder

_MOST_IDLE = 8
_SECONDS_ON_A_LOOP = 0.002
_SHARE_OF_TIME = 0.25
"""The interpreter skips work that Wasm does, so a call that Wasm cannot finish must leave it time."""
_FAILURES = (Doubt, wasmtime.Trap, wasmtime.WasmtimeError, msgspec.DecodeError, UnicodeError, RecursionError)


class _Result(msgspec.Struct):
    result: Answer


_decode = msgspec.json.Decoder(tuple[_Result]).decode


class WasmEngine(Engine):
    """It needs no lock: a machine is either in the idle list or with one thread."""

    def __init__(self, bundle: Bundle, deadline: float) -> None:
        self.sidecar = StandbySidecar(bundle, deadline)
        self.reads = bundle.reads
        self.own_files = (str(cache_folder()), *self.sidecar.own_files)
        self._deadline = deadline
        self._inherited: list[object] = []
        self._idle: list[Machine] = []
        self._program: Program | None = None
        self._compiled: Compiled | None = None
        """Without it the sidecar has every call."""
        with suppress(*_FAILURES):
            self._load(bundle)
        watch_forks(self)

    def _load(self, bundle: Bundle) -> None:
        program, data = load(bundle), bundle.data
        # Spelling the floor is most of the work in a call on a file. A malformed floor has no result.
        speller = Machine(program, canonical({"kernos": data["kernos"]}))
        for found in msgspec.json.decode(speller.evaluate("protection", b"{}", SETTING_UP_SECONDS)):
            data["kernos"]["spelt"] = found["result"]
        self._data = checked_data(data)
        self._idle = [Machine(program, self._data)]
        self._program, self._compiled = program, program.compiled

    def after_fork(self) -> None:
        """A thread of the parent's may have held one of wasmtime's locks, so the child neither uses nor frees them."""
        self._inherited.append((self._program, self._idle))
        self._program, self._idle = None, []

    def ask(self, entry: Entry, document: bytes) -> Answer:
        # Nearly every evaluation is shorter than a hop to a thread. One that is not starts again there.
        if on_loop() and self._idle and (answer := self.ask_wasm(entry, document, _SECONDS_ON_A_LOOP)):
            return answer
        at = ends(self._deadline)
        if answer := self.ask_wasm(entry, document, max(0.0, at - monotonic()) * _SHARE_OF_TIME):
            return answer
        with Deadline(at):
            return self.sidecar.ask(entry, document)

    def ask_wasm(self, entry: Entry, document: bytes, seconds: float) -> Answer | None:
        """The answer, if Wasm is sure of it."""
        if not (compiled := self._compiled):
            return None
        try:
            check_numbers(document)
            machine = self._take(compiled)
            try:
                answer = _decode(machine.evaluate(entry, document, seconds))[0].result
            finally:
                if machine.reusable and len(self._idle) < _MOST_IDLE:
                    self._idle.append(machine)
                else:
                    machine.close()
        except _FAILURES as failure:
            # A trap and its frames form a cycle, which would keep a dropped engine's sidecar running.
            failure.__traceback__ = None
            return None
        # The core has no guards. Where one of its builtins fails, it ends in this, and the interpreter names the cause.
        return None if answer.reason == "policy_error" else answer

    def _take(self, compiled: Compiled) -> Machine:
        try:
            return self._idle.pop()
        except IndexError:
            self._program = self._program or Program(compiled)
            return Machine(self._program, self._data)

    def check(self) -> str:
        answer = self.ask("floor_check", b'{"now":%d,"places":[]}' % time())
        if answer.verdict != "allow":
            raise Refused(answer.reason, answer.detail)
        return answer.revision

    def close(self) -> None:
        self._compiled, self._idle = None, []
        self.sidecar.close()
