"""One instance of the module with its memory: the host's side of the mailbox in `runtime.layout`."""

import json
from collections.abc import Callable
from functools import cached_property
from time import monotonic
from typing import Any, get_args
from weakref import proxy

from kernos.errors import Refused
from kernos.policy.engine import Entry
from kernos.policy.wasm.calling import Instance, Module, WasmtimeError
from kernos.policy.wasm.compiled import Compiled
from kernos.policy.wasm.hosted.operands import Fault, Number, read_value
from kernos.policy.wasm.runtime import layout as at

MOST_MEMORY = at.MOST_PAGES * at.PAGE
_SLACK = 64
_FIXING_SECONDS = 2.0
_SETTING_UP_SECONDS = 60.0
_SIZE, _ANSWER, _ANSWER_SIZE, _FLOOR, _CEILING = (
    address // 4 for address in (at.DOCUMENT_SIZE, at.ANSWER, at.ANSWER_SIZE, at.FLOOR, at.CEILING)
)
_CAUSES = {
    at.WRONG_TYPE: "eval_type_error",
    at.BAD_OPERAND: "eval_builtin_error",
    at.CONFLICT: "eval_conflict_error",
    at.IN_DOUBT: "a value that only `engine: sidecar` can judge",
    at.NO_MEMORY: f"it needs more than {MOST_MEMORY >> 20} MiB",
    at.BAD_JSON: "the input is not JSON",
    at.UNDEFINED: "the decision is undefined",
}


class Failed(Refused):
    def __init__(self, code: int, site: tuple[str, str, int] = ("", "", 0)) -> None:
        builtin, file, line = site
        cause = _CAUSES.get(code, "its values or rules nest too deeply")
        cause += f" in {builtin}" * bool(builtin) + f" at {file[-200:]}:{line}" * bool(line)
        super().__init__("policy_error", f"the policy could not be evaluated: {cause}")
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return Refused, self.args


class Machine:
    """For one thread at a time. It is as good as new after any failure, since nothing below FLOOR ever changes."""

    def __init__(self, compiled: Compiled, module: Module, image: bytes = b"") -> None:
        self._compiled = compiled
        # Without a cycle, the memory goes back as soon as the machine is dropped.
        weakly = proxy(self)
        self._instance = Instance(module, lambda: weakly._serve())
        self._entries = {entry: self._instance.function(entry) for entry in get_args(Entry)}
        self._memory = self._instance.view()
        self._words = self._memory.cast("I")
        self._ends = 0.0
        self._words[_CEILING] = at.PAGE
        self._make_room(max(len(image), compiled.heap))
        ceiling = self._words[_CEILING]
        self._memory[: len(image)] = image
        self._words[_CEILING] = ceiling

    @property
    def scratch(self) -> int:
        """The most memory that an evaluation has taken."""
        return self._words[_CEILING] - self._words[_FLOOR]

    def evaluate(self, entry: Entry, document: bytes, seconds: float) -> bytes:
        """The JSON of a decision. Raises `Failed` or `TimeoutError`."""
        words = self._words
        self._hand_over(words[_FLOOR], document)
        self._run(self._entries[entry], seconds)
        start = words[_ANSWER]
        return self._memory[start : start + words[_ANSWER_SIZE]].tobytes()

    def prepare(self, data: bytes, fixed: list[int]) -> bytes | int:
        """Read `data` and work out these rules. Gives the image to start machines from, or a rule too costly."""
        self._words[at.HEAP // 4] = self._compiled.heap
        self._hand_over(self._compiled.heap, b"[%b,%b]" % (self._compiled.statics, data))
        self._run(self._instance.function("set_up"), _SETTING_UP_SECONDS)
        fix, ends = self._instance.function("fix"), monotonic() + _FIXING_SECONDS
        for rule in fixed:
            self._words[_SIZE], self._words[at.UNCHECKED // 4] = rule, 0
            try:
                self._run(fix, ends - monotonic())
            except TimeoutError:
                return rule
            except Failed as failure:
                # Any other failure comes again in each decision that needs the rule.
                if failure.code == at.NO_MEMORY:
                    return rule
            if self._words[at.HEAP // 4] > MOST_MEMORY // 2:
                return rule
        self._words[_FLOOR] = self._words[at.HEAP // 4]
        self._memory[at.GENERATION : at.GENERATION + 8] = bytes(8)
        return self._memory[: self._words[_FLOOR]].tobytes()

    def _hand_over(self, start: int, text: bytes) -> None:
        end = start + len(text)
        if end + _SLACK > self._words[_CEILING]:
            self._make_room(end)
        self._memory[start:end] = text
        self._words[_SIZE] = len(text)

    def _make_room(self, end: int) -> None:
        pages, held = (end + _SLACK) // at.PAGE + 1, self._words[_CEILING] // at.PAGE
        if pages > held:
            try:
                self._instance.grow(pages - held)
            except WasmtimeError:
                raise Failed(at.NO_MEMORY) from None
            self._words[_CEILING] = pages * at.PAGE

    def _run(self, function: Callable[[], int], seconds: float) -> None:
        self._ends = monotonic() + seconds
        if not self._instance.trapped(function()):
            return
        code, self._words[at.FAULT // 4] = self._words[at.FAULT // 4], 0
        site = self._compiled.sites[self._words[at.SITE // 4]]
        if self._instance.raised:
            error = self._instance.raised.pop().with_traceback(None)
            if isinstance(error, TimeoutError | Failed) or not isinstance(error, Exception):
                try:
                    raise error
                finally:
                    del error
            code = error.code if isinstance(error, Fault) else at.IN_DOUBT
        raise Failed(code, site)

    def _serve(self) -> None:
        if monotonic() > self._ends:
            raise TimeoutError
        words = self._words
        request, form = words[at.REQUEST // 4], at.REPLY_JSON
        if request != at.ASK_TIME:
            operands = read_value(self._memory, words[at.OPERANDS // 4])
            if request == at.ASK_ORDER:
                words[at.REPLY_SIZE // 4] = self._hosted["order"](*operands) + 1
            else:
                form, text = _reply(self._hosted[self._compiled.sites[words[at.SITE // 4]][0]](*operands))
                self._hand_over(words[at.HEAP // 4], text)
                words[at.REPLY_SIZE // 4] = len(text)
        words[at.REPLY // 4] = form

    @cached_property
    def _hosted(self) -> dict[str, Callable[..., Any]]:
        """Loaded late: most decisions need none of it."""
        from kernos.policy.wasm.catalogue import HOSTED
        from kernos.policy.wasm.hosted.arithmetic import order

        cases = {name: _translator(*letters) for name, letters in self._compiled.letter_cases.items()}
        return {**HOSTED, **cases, "order": order}


def _translator(old: str, new: str) -> Callable[[str], str]:
    table = str.maketrans(old, new)
    return lambda text: text.translate(table)


def _reply(value: Any) -> tuple[int, bytes]:
    if isinstance(value, str):
        return at.REPLY_STRING, value.encode()
    if isinstance(value, Number):
        return at.REPLY_NUMBER if value.is_json else at.REPLY_MISSPELT, value.text.encode()
    return at.REPLY_JSON, json.dumps(value).encode()


def make_image(compiled: Compiled, module: Module, data: bytes) -> bytes:
    """The memory that every machine starts from."""
    fixed = compiled.fixed
    while isinstance(outcome := Machine(compiled, module).prepare(data, fixed), int):
        fixed = fixed[: fixed.index(outcome)]
    return outcome
