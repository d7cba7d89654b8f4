"""One instance of opa's module, with its memory and its copy of `data`."""

import ctypes
import json
from typing import Any

import wasmtime

from kernos.engine.wasm.compiled import PAGE, Program
from kernos.engine.wasm.doubt import Doubt
from kernos.forks import no_fork

MOST_MEMORY = 2**28
SETTING_UP_SECONDS = 60
_KEPT_PAGES = 256
_FUEL_A_SECOND = 8 * 10**9
"""A unit is about one instruction of Wasm."""
_ENTRY, _DATA, _INPUT, _INPUT_SIZE, _HEAP, _RESULT, _RESULT_END, _DOUBT, _PAGES = range(9)
"""The words that the shim reads and writes."""


class Machine:
    """For one thread at a time. It traps when it runs out of time or memory, and when rules conflict."""

    def __init__(self, program: Program, data: bytes) -> None:
        self.reusable = True
        """Not after a trap, which leaves the module's stack as it was, nor once it holds much memory."""
        store = self._store = wasmtime.Store(program.engine)
        store.set_fuel(SETTING_UP_SECONDS * _FUEL_A_SECOND)
        with no_fork:
            limits = wasmtime.Limits(program.compiled.pages, MOST_MEMORY // PAGE)
            memory = wasmtime.Memory(store, wasmtime.MemoryType(limits))
            self._exports: dict[str, Any] = {"memory": memory}
            self._link(program.host)
            self._link(program.rules)
            box = self._call("opa_malloc", 64) + 3 & ~3
            self._exports["box"] = wasmtime.Global(store, wasmtime.GlobalType(wasmtime.ValType.i32(), False), box)
            self._link(program.shim)
        # The memory never moves. Only as much as it has grown to may be touched.
        whole = memory.get_buffer_ptr(store, MOST_MEMORY)
        self._memory = memoryview(whole).cast("B")
        self._box = self._memory[box : box + 36].cast("I")
        self._run = self._exports["run"]
        listed = ctypes.string_at(ctypes.addressof(whole) + self._call("opa_json_dump", self._call("entrypoints")))
        self._entries = {path.split("/")[1]: n for path, n in json.loads(listed).items() if path[:7] == "kernos/"}
        start = self._call("opa_malloc", len(data))
        self._memory[start : start + len(data)] = data
        self._box[_DATA] = self._call("opa_json_parse", start, len(data))
        if not self._box[_DATA]:
            raise Doubt("data that Wasm cannot read")
        self._floor = self._call("opa_heap_ptr_get")
        self._make_room(PAGE)
        self._most_pages = memory.size(store) + _KEPT_PAGES

    def evaluate(self, entry: str, document: bytes, seconds: float) -> bytes:
        """The JSON of a result set."""
        box, size, self.reusable = self._box, len(document), False
        if size > self._room:
            self._make_room(size)
        start = box[_INPUT]
        self._memory[start : start + size] = document
        box[_ENTRY], box[_INPUT_SIZE] = self._entries[entry], size
        self._store.set_fuel(int(seconds * _FUEL_A_SECOND))
        self._run(self._store)
        self.reusable = box[_PAGES] <= self._most_pages
        if box[_DOUBT]:
            raise Doubt("a rule that hands over")
        return self._memory[box[_RESULT] : box[_RESULT_END]].tobytes()

    def close(self) -> None:
        """Give the memory back now: a trap's traceback would keep it until the next garbage collection."""
        self._box.release()
        self._memory.release()
        self._store.close()

    def _make_room(self, size: int) -> None:
        """Each evaluation's heap starts afresh, just past the input."""
        self._store.set_fuel(SETTING_UP_SECONDS * _FUEL_A_SECOND)
        self._call("opa_heap_ptr_set", self._floor)
        self._box[_INPUT], self._room = self._call("opa_malloc", size), size
        self._box[_HEAP] = self._call("opa_heap_ptr_get")

    def _link(self, module: wasmtime.Module) -> None:
        imports = [self._exports[needed.name or ""] for needed in module.imports]
        self._exports.update(wasmtime.Instance(self._store, module, imports).exports(self._store))

    def _call(self, name: str, *operands: int) -> int:
        address: int = self._exports[name](self._store, *operands)
        return address
