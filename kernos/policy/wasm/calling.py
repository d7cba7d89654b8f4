"""Calls into and out of Wasm through wasmtime's C API, which costs a tenth of its Python wrappers.

Neither direction has operands or results: those go through memory. The GIL is kept, as a decision is shorter than
handing it over; a long one lets other threads run each time it calls out to look at the clock.
"""

import ctypes
from collections.abc import Callable, Generator
from functools import partial

import wasmtime
from wasmtime import _ffi as ffi

_library = ctypes.PyDLL(str(ffi.filename))
_call = _library.wasmtime_func_call_unchecked
_call.restype = ctypes.c_size_t
# Of the four operands that wasmtime passes, none is needed.
_Callback = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)


class Instance:
    """One copy of a module, for one thread at a time. `serve` is its only import."""

    def __init__(self, engine: wasmtime.Engine, module: wasmtime.Module, serve: Callable[[], None]) -> None:
        self.raised: list[BaseException] = []
        self._store = wasmtime.Store(engine)
        self._context = self._store._context()
        self._trap = ctypes.POINTER(ffi.wasm_trap_t)()
        server = _guarded(serve, self.raised)
        next(server)
        self._callback = _Callback(server.send)
        host, signature = ffi.wasmtime_func_t(), wasmtime.FuncType([], [])
        _library.wasmtime_func_new_unchecked(
            self._context, signature.ptr(), self._callback, None, None, ctypes.byref(host)
        )
        self._exports = wasmtime.Instance(self._store, module, [wasmtime.Func._from_raw(host)]).exports(self._store)
        memory = self._exports["memory"]
        assert isinstance(memory, wasmtime.Memory)
        self._memory = memory

    def view(self, size: int) -> memoryview:
        """The memory, which never moves. Only as much as it has grown to may be touched."""
        start = ctypes.addressof(self._memory.data_ptr(self._store).contents)
        return memoryview((ctypes.c_ubyte * size).from_address(start)).cast("B")

    def grow(self, pages: int) -> None:
        self._memory.grow(self._store, pages)

    def function(self, name: str) -> Callable[[], int]:
        """Whatever it returns goes to `trapped`."""
        export = self._exports[name]
        assert isinstance(export, wasmtime.Func)
        nothing = ctypes.byref(ffi.wasmtime_val_raw_t())
        return partial(
            _call, self._context, ctypes.byref(export._func), nothing, ctypes.c_size_t(0), ctypes.byref(self._trap)
        )

    def trapped(self, error: int) -> bool:
        if error:
            _library.wasmtime_error_delete(ctypes.c_void_p(error))
            return True
        if self._trap:
            ffi.wasm_trap_delete(self._trap)
            ctypes.memset(ctypes.byref(self._trap), 0, ctypes.sizeof(self._trap))
            return True
        return False


def _guarded(serve: Callable[[], None], raised: list[BaseException]) -> Generator[int, object, None]:
    """A generator resumes inside its `try`. A function could be hit by Ctrl-C before it, and return garbage to C."""
    while True:
        try:
            while True:
                yield 0
                serve()
        except GeneratorExit:
            return
        except BaseException as error:  # noqa: BLE001 - raised again once Wasm has returned
            raised.append(error)
