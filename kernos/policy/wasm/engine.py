"""The in-process engine."""

from time import time

import msgspec

from kernos.errors import ConfigError, Refused
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import canonical
from kernos.policy.engine import Answer, Engine, Entry
from kernos.policy.program import cache_folder
from kernos.policy.wasm.calling import WasmtimeError
from kernos.policy.wasm.compiled import load
from kernos.policy.wasm.machine import Failed, Machine, make_image
from kernos.policy.wasm.runtime.layout import BAD_JSON

_INLINE_SECONDS = 0.001
_INLINE_BYTES = 2**16
_KEPT_SCRATCH = 2**22
_MOST_IDLE = 8
_MOST_ANSWERS, _LONGEST_ANSWER = 256, 1024
_decode = msgspec.json.Decoder(Answer).decode


class WasmEngine(Engine):
    """It needs no lock, and nothing after fork: a machine is either in the idle list or with one thread."""

    def __init__(self, bundle: Bundle, deadline: float) -> None:
        self.reads = bundle.reads
        self.own_files = (str(cache_folder()),)
        self._deadline = deadline
        compiled, module = load(bundle)
        try:
            image = make_image(compiled, module, canonical(bundle.data))
        except (Failed, TimeoutError):
            raise ConfigError("the bundle's data is too large for `engine: wasm`; use `engine: sidecar`") from None
        self._recipe = (compiled, module, image)
        self._idle = [Machine(*self._recipe)]
        self._closed = False
        self._answers: dict[bytes, Answer] = {}

    def ask(self, entry: Entry, document: bytes) -> Answer:
        try:
            return self._evaluate(entry, document, self._deadline)
        except TimeoutError:
            raise Refused("policy_unavailable", f"the policy did not answer within {self._deadline:g} s") from None

    async def ask_async(self, entry: Entry, document: bytes) -> Answer:
        """Nearly every decision is shorter than a hop to a thread. One that is not starts again there."""
        if len(document) <= _INLINE_BYTES:
            try:
                return self._evaluate(entry, document, _INLINE_SECONDS)
            except TimeoutError:
                pass
        from asyncio import to_thread

        return await to_thread(self.ask, entry, document)

    def _evaluate(self, entry: Entry, document: bytes, seconds: float) -> Answer:
        if self._closed:
            raise Refused("policy_unavailable", "the engine is closed")
        if not document.isascii():
            _check_encoding(document)
        idle = self._idle
        try:
            machine = idle.pop()
        except IndexError:
            machine = self._another()
        try:
            result = machine.evaluate(entry, document, seconds)
        finally:
            if machine.scratch <= _KEPT_SCRATCH and len(idle) < _MOST_IDLE:
                idle.append(machine)
            # An exception's traceback would keep its memory.
            del machine
        return self._answers.get(result) or self._read(result)

    def _another(self) -> Machine:
        try:
            return Machine(*self._recipe)
        except WasmtimeError as error:
            raise Refused("policy_unavailable", str(error)) from None

    def _read(self, result: bytes) -> Answer:
        try:
            answer = _decode(result)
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


def _check_encoding(document: bytes) -> None:
    try:
        document.decode()
    except UnicodeDecodeError:
        raise Failed(BAD_JSON) from None
