"""The in-process engine."""

import re
from time import monotonic, time
from typing import Any

import msgspec
import wasmtime

from kernos.deadline import ends
from kernos.engine.interface import Answer, Engine
from kernos.engine.wasm.compiled import Program, load
from kernos.engine.wasm.guards import NEW_LETTERS
from kernos.engine.wasm.machine import Machine, failure
from kernos.engine.wasm.spelling import respelt
from kernos.errors import ConfigError, Refused
from kernos.forks import watch_forks
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import canonical
from kernos.policy.input import Entry
from kernos.policy.program import cache_folder

_SETTING_UP_SECONDS = 60
_MOST_IDLE = 8
_MOST_ANSWERS, _LONGEST_ANSWER = 256, 1024
_ODD_NUMBER = "a number that only `engine: sidecar` can judge"


class _Result(msgspec.Struct):
    result: Answer


_decode = msgspec.json.Decoder(tuple[_Result]).decode


class WasmEngine(Engine):
    """It needs no lock: a machine is either in the idle list or with one thread."""

    def __init__(self, bundle: Bundle, deadline: float) -> None:
        if letter := re.search(NEW_LETTERS, canonical(bundle.documents["kernos"]).decode()):
            raise ConfigError(f"data.kernos.floor holds {letter[0]!r}, whose case only `engine: sidecar` knows")
        self.reads = bundle.reads
        self.own_files = (str(cache_folder()),)
        self._deadline = deadline
        self._closed = False
        self._answers: dict[bytes, Answer] = {}
        self._inherited: list[object] = []
        self._program: Program | None = load(bundle)
        self._compiled = self._program.compiled
        try:
            self._data = canonical({"kernos": bundle.documents["kernos"]})
            self._data = self._with_spelt_floor(bundle.data)
            self._idle = [self._another()]
        except ValueError:
            raise ConfigError(f"the bundle's data holds {_ODD_NUMBER}") from None
        except Refused as refusal:
            raise ConfigError(f"{refusal.detail}; use `engine: sidecar`") from None
        watch_forks(self)

    def _with_spelt_floor(self, data: dict[str, Any]) -> bytes:
        """It is most of the work in a call on a file, and the same each time. A malformed floor has no result."""
        for found in msgspec.json.decode(self._another().evaluate("protection", b"{}", _SETTING_UP_SECONDS)):
            data["kernos"]["spelt"] = found["result"]
        return respelt(canonical(data))

    def after_fork(self) -> None:
        """A thread of the parent's may have held one of wasmtime's locks, so the child neither uses nor frees them."""
        self._inherited.append((self._program, self._idle))
        self._program, self._idle = None, []

    def ask(self, entry: Entry, document: bytes) -> Answer:
        try:
            return self._evaluate(entry, document, max(0.0, ends(self._deadline) - monotonic()))
        except TimeoutError:
            raise Refused("policy_unavailable", f"the policy did not answer within {self._deadline:g} s") from None

    def _evaluate(self, entry: Entry, document: bytes, seconds: float) -> Answer:
        if self._closed:
            raise Refused("policy_unavailable", "the engine is closed")
        try:
            document = respelt(document)
        except ValueError:
            raise failure(f"the input holds {_ODD_NUMBER}") from None
        idle = self._idle
        try:
            machine = idle.pop()
        except IndexError:
            machine = self._another()
        try:
            result = machine.evaluate(entry, document, seconds)
        finally:
            if machine.reusable and len(idle) < _MOST_IDLE:
                idle.append(machine)
            else:
                machine.close()
        return self._answers.get(result) or self._read(result)

    def _another(self) -> Machine:
        try:
            self._program = self._program or Program(self._compiled)
            return Machine(self._program, self._data)
        except (wasmtime.Trap, wasmtime.WasmtimeError):
            raise Refused("policy_unavailable", "wasmtime has no room for the bundle's rules and data") from None

    def _read(self, result: bytes) -> Answer:
        try:
            answer = _decode(result)[0].result
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise Refused("policy_error", "the policy's answer is not a Kernos decision") from None
        # An approval holds dicts, which a caller could change.
        if len(result) <= _LONGEST_ANSWER and not answer.approvals:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            self._answers[result] = answer
        return answer

    def check(self) -> str:
        answer = self.ask("floor_check", b'{"now":%d,"places":[]}' % time())
        if answer.verdict != "allow":
            raise Refused(answer.reason, answer.detail)
        return answer.revision

    def close(self) -> None:
        self._closed = True
        self._idle = []
