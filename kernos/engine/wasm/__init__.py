"""`engine: wasm`: the module that `opa build -t wasm` makes, run in this process by wasmtime. See docs/wasm.md."""

from kernos.errors import missing_extra

try:
    import wasmtime  # noqa: F401
except ImportError:
    raise missing_extra("`engine: wasm`", "wasm") from None

from kernos.engine.wasm.engine import WasmEngine

__all__ = ["WasmEngine"]
