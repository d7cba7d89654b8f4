"""`engine: wasm`: the rules, as opa plans them, compiled to Wasm and run in this process. See docs/wasm.md."""

from kernos.policy.wasm.engine import WasmEngine

__all__ = ["WasmEngine"]
