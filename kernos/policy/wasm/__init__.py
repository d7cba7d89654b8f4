"""`engine: wasm`: the rules, as opa plans them, compiled to Wasm and run in this process. See docs/wasm.md."""

from importlib.util import find_spec

from kernos.errors import ConfigError

if not (find_spec("wasmtime") and find_spec("re2")):
    raise ConfigError("`engine: wasm` needs an extra: pip install 'kernos[wasm]'; or use `engine: sidecar`")

from kernos.policy.wasm.engine import WasmEngine

__all__ = ["WasmEngine"]
