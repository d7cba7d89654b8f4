"""wasmtime, through its C API. Its Python wrappers take longer to import than we take to start, and slow each call.

No call into or out of Wasm has operands or results: those go through memory. All but compiling keeps the GIL. A
decision is shorter than handing it over, and no fork can then fall while wasmtime holds a lock. A long decision lets
other threads run each time it calls out to look at the clock.
"""

import ctypes
from collections.abc import Callable, Generator
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kernos.errors import ConfigError
from kernos.policy.forks import no_fork
from kernos.policy.wasm.runtime.layout import MOST_PAGES, PAGE

_FUNCTION = 0
_MAKERS = (
    "wasm_config_new", "wasm_engine_new_with_config", "wasm_functype_new", "wasmtime_store_new",
    "wasmtime_store_context", "wasmtime_memory_data", "wasmtime_wat2wasm", "wasmtime_module_new",
    "wasmtime_module_serialize", "wasmtime_module_deserialize", "wasmtime_instance_new", "wasmtime_memory_grow",
)  # fmt: skip
"""They return an address: of what they made, or of an error."""
# No thread is started and no signal handled, as neither sits well with fork or with the program around us.
_SETTINGS = {
    "parallel_compilation": 0,
    "signals_based_traps": 0,
    "macos_use_mach_ports": 0,
    "memory_may_move": 0,
    "memory_reservation": MOST_PAGES * PAGE,
    "memory_guard_size": 0,
    "max_wasm_stack": 2**18,
}
# Of the four operands that wasmtime passes, none is needed.
_Callback = ctypes.PYFUNCTYPE(c_size_t, c_void_p)


class _Address(c_void_p):
    """ctypes leaves a subclass as it is, where it would turn c_void_p into an int that it later cuts short."""


class _Vector(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("start", c_void_p))


class _Extern(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_uint8), ("of", c_uint64 * 8))


class WasmtimeError(ConfigError):
    """wasmtime could not compile, load or make room for a module."""


@cache
def library_file() -> Path:
    package = find_spec("wasmtime")
    files = list(Path(package.origin).parent.glob("*/_libwasmtime.*")) if package and package.origin else []
    if not files or not find_spec("re2"):
        raise ConfigError("`engine: wasm` needs an extra: pip install 'kernos[wasm]'; or use `engine: sidecar`")
    return files[0]


@cache
def _library(kind: type[ctypes.CDLL] = ctypes.PyDLL) -> Any:
    library = kind(str(library_file()))
    for name in _MAKERS:
        getattr(library, name).restype = _Address
    library.wasmtime_func_call_unchecked.restype = c_size_t
    return library


@cache
def _engine() -> _Address:
    config = _library().wasm_config_new()
    for name, value in _SETTINGS.items():
        getattr(_library(), f"wasmtime_config_{name}_set")(config, c_uint64(value))
    engine: _Address = _library().wasm_engine_new_with_config(config)
    return engine


def _take(vector: _Vector) -> bytes:
    content = ctypes.string_at(vector.start, vector.size)
    _library().wasm_byte_vec_delete(byref(vector))
    return content


def _check(error: _Address) -> None:
    if error:
        _library().wasmtime_error_message(error, byref(message := _Vector()))
        _library().wasmtime_error_delete(error)
        raise WasmtimeError(f"wasmtime failed: {_take(message).decode(errors='replace')[:500]}")


def compile_text(text: str) -> bytes:
    """Machine code for `Module`. Other threads go on meanwhile."""
    library, source, engine = _library(ctypes.CDLL), text.encode(), _engine()
    binary, module, code = _Vector(), c_void_p(), _Vector()
    with no_fork:
        _check(library.wasmtime_wat2wasm(source, c_size_t(len(source)), byref(binary)))
        wasm = _take(binary)
        _check(library.wasmtime_module_new(engine, wasm, c_size_t(len(wasm)), byref(module)))
        try:
            _check(library.wasmtime_module_serialize(module, byref(code)))
        finally:
            library.wasmtime_module_delete(module)
    return _take(code)


class Module:
    """The code is run as it is, so it must be what `compile_text` made."""

    def __init__(self, code: bytes) -> None:
        self.address = c_void_p()
        self._library = _library()
        _check(self._library.wasmtime_module_deserialize(_engine(), code, c_size_t(len(code)), byref(self.address)))

    def __del__(self) -> None:
        if self.address:
            self._library.wasmtime_module_delete(self.address)


class Instance:
    """One copy of a module, for one thread at a time. `serve` is its only import."""

    def __init__(self, module: Module, serve: Callable[[], None]) -> None:
        library = self._library = _library()
        self._store = library.wasmtime_store_new(_engine(), None, None)
        self._context = library.wasmtime_store_context(self._store)
        self._handle, self._trap = (c_uint64 * 8)(), c_void_p()
        self.raised: list[BaseException] = []
        server = _guarded(serve, self.raised)
        next(server)
        self._callback = _Callback(server.send)
        host, signature = _Extern(_FUNCTION), library.wasm_functype_new(byref(_Vector()), byref(_Vector()))
        library.wasmtime_func_new_unchecked(self._context, signature, self._callback, None, None, host.of)
        library.wasm_functype_delete(signature)
        imports = (byref(host), c_size_t(1))
        _check(library.wasmtime_instance_new(self._context, module.address, *imports, self._handle, byref(self._trap)))
        self._memory = self._export("memory")

    def __del__(self) -> None:
        self._library.wasmtime_store_delete(self._store)

    def _export(self, name: str) -> Any:
        found, spelt = _Extern(), (name.encode(), c_size_t(len(name)))
        if not self._library.wasmtime_instance_export_get(self._context, self._handle, *spelt, byref(found)) & 1:
            raise WasmtimeError(f"the module has no {name}")
        return found.of

    def view(self) -> memoryview:
        """The memory, which never moves. Only as much as it has grown to may be touched."""
        start = self._library.wasmtime_memory_data(self._context, self._memory).value
        return memoryview((ctypes.c_ubyte * (MOST_PAGES * PAGE)).from_address(start)).cast("B")

    def grow(self, pages: int) -> None:
        _check(self._library.wasmtime_memory_grow(self._context, self._memory, c_uint64(pages), byref(c_uint64())))

    def function(self, name: str) -> Callable[[], int]:
        """Whatever it returns goes to `trapped`."""
        operands = (byref(self._export(name)), byref((c_uint64 * 2)()), c_size_t(0), byref(self._trap))
        return partial(self._library.wasmtime_func_call_unchecked, self._context, *operands)

    def trapped(self, error: int) -> bool:
        if error:
            self._library.wasmtime_error_delete(c_void_p(error))
            return True
        if self._trap:
            self._library.wasm_trap_delete(self._trap)
            self._trap.value = None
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
