"""One instance of opa's module, with its memory and its copy of `data`."""

import ctypes
import json
from time import monotonic
from typing import Any
from weakref import proxy

import wasmtime

from kernos.engine.wasm.compiled import PAGE, Program
from kernos.errors import Refused
from kernos.forks import no_fork

MOST_MEMORY = 2**28
_KEPT_PAGES = 256
_FUEL_A_SECOND = 8 * 10**9
"""A unit is about one instruction of Wasm."""
_SETTING_UP_FUEL = 60 * _FUEL_A_SECOND
_ENTRY, _DATA, _INPUT, _INPUT_SIZE, _HEAP, _RESULT, _RESULT_END, _DOUBT, _PAGES = range(9)
"""The words that the shim reads and writes."""
_UNDEFINED = -1


def failure(cause: str) -> Refused:
    return Refused("policy_error", f"the policy could not be evaluated: {cause}")


class Machine:
    """For one thread at a time."""

    def __init__(self, program: Program, data: bytes) -> None:
        self.reusable = True
        """Not after a trap, which leaves the module's stack as it was, nor once it holds much memory."""
        self._ends = 0.0
        store = self._store = wasmtime.Store(program.engine)
        store.set_fuel(_SETTING_UP_FUEL)
        # wasmtime holds the callback, which must not keep the machine alive in turn.
        weakly, i32 = proxy(self), wasmtime.ValType.i32
        with no_fork:
            limits = wasmtime.Limits(program.compiled.pages, MOST_MEMORY // PAGE)
            memory = wasmtime.Memory(store, wasmtime.MemoryType(limits))
            sprintf = wasmtime.Func(store, wasmtime.FuncType([i32(), i32()], [i32()]), lambda *at: weakly._sprintf(*at))
            self._exports: dict[str, Any] = {"memory": memory, "sprintf": sprintf}
            self._link(program.host)
            self._link(program.rules)
            box = self._call("opa_malloc", 64) + 3 & ~3
            self._exports["box"] = wasmtime.Global(store, wasmtime.GlobalType(i32(), False), box)
            self._link(program.shim)
        # The memory never moves. Only as much as it has grown to may be touched.
        whole = memory.get_buffer_ptr(store, MOST_MEMORY)
        self._start, self._memory = ctypes.addressof(whole), memoryview(whole).cast("B")
        self._box = self._memory[box : box + 36].cast("I")
        self._run = self._exports["run"]
        if lacking := json.loads(self._dump(self._call("builtins"))).keys() - {"sprintf", "trace"}:
            raise failure(f"opa's Wasm lacks the builtin {min(lacking)}")
        entries = json.loads(self._dump(self._call("entrypoints")))
        self._entries = {path.split("/")[1]: number for path, number in entries.items() if path[:7] == "kernos/"}
        self._box[_DATA] = self._parse(data)
        self._floor = self._call("opa_heap_ptr_get")
        self._make_room(PAGE)
        self._most_pages = memory.size(store) + _KEPT_PAGES

    def evaluate(self, entry: str, document: bytes, seconds: float) -> bytes:
        """The JSON of a result set. Raises `Refused` or `TimeoutError`."""
        box, size, self.reusable = self._box, len(document), False
        self._ends = monotonic() + seconds
        try:
            if size > self._room:
                self._make_room(size)
            start = box[_INPUT]
            self._memory[start : start + size] = document
            box[_ENTRY], box[_INPUT_SIZE] = self._entries[entry], size
            self._store.set_fuel(int(seconds * _FUEL_A_SECOND))
            self._run(self._store)
            if box[_DOUBT]:
                self._store.set_fuel(_SETTING_UP_FUEL)
                site = json.loads(self._dump(box[_DOUBT]))
        except (wasmtime.Trap, wasmtime.WasmtimeError):
            raise self._cause_of_trap() from None
        self.reusable = box[_PAGES] <= self._most_pages
        if box[_DOUBT]:
            raise failure(f"{site} fails, or has a value that only `engine: sidecar` can judge")
        return self._memory[box[_RESULT] : box[_RESULT_END]].tobytes()

    def close(self) -> None:
        """Give the memory back now: a trap's traceback would keep it until the next garbage collection."""
        self._box.release()
        self._memory.release()
        self._store.close()

    def _cause_of_trap(self) -> Exception:
        if not self._store.get_fuel():
            return TimeoutError()
        address = self._exports["abort"].value(self._store)
        message = self._text(address) if address else ""
        if "conflict" in message:
            return failure("eval_conflict_error")
        if "opa_malloc" in message:
            return failure(f"it needs more than {MOST_MEMORY >> 20} MiB")
        return failure("it meets a value that only `engine: sidecar` can judge")

    def _make_room(self, size: int) -> None:
        """Each evaluation's heap starts afresh, just past the input."""
        self._store.set_fuel(_SETTING_UP_FUEL)
        self._call("opa_heap_ptr_set", self._floor)
        self._box[_INPUT], self._room = self._call("opa_malloc", size), size
        self._box[_HEAP] = self._call("opa_heap_ptr_get")

    def _sprintf(self, form: int, operands: int) -> int:
        """0 traps. Nothing is raised, since wasmtime might hand the exception to another thread."""
        from kernos.engine.wasm.formatting import sprintf

        # Time spent here burns no fuel.
        if monotonic() > self._ends:
            self._store.set_fuel(0)
            return 0
        try:
            text = sprintf(json.loads(self._dump(form)), self._dump(operands))
            return self._parse(json.dumps(text, ensure_ascii=False).encode())
        except (wasmtime.Trap, wasmtime.WasmtimeError):
            return 0
        except Exception:  # noqa: BLE001 - the guard reports it
            return _UNDEFINED

    def _link(self, module: wasmtime.Module) -> None:
        imports = [self._exports[needed.name or ""] for needed in module.imports]
        self._exports.update(wasmtime.Instance(self._store, module, imports).exports(self._store))

    def _call(self, name: str, *operands: int) -> int:
        address: int = self._exports[name](self._store, *operands)
        return address

    def _parse(self, text: bytes) -> int:
        start = self._call("opa_malloc", len(text))
        self._memory[start : start + len(text)] = text
        return self._call("opa_json_parse", start, len(text))

    def _dump(self, value: int) -> str:
        return self._text(self._call("opa_value_dump", value))

    def _text(self, address: int) -> str:
        return ctypes.string_at(self._start + address).decode()
