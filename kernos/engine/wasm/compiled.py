"""A bundle's rules as machine code, kept by content so that a warm start runs neither opa nor a compiler."""

from contextlib import suppress
from pathlib import Path

import msgspec
import wasmtime

from kernos.forks import no_fork
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check import cache

PAGE = 2**16
_HERE = Path(__file__).parent
_CODE = tuple(sorted(file for file in _HERE.iterdir() if file.suffix in (".py", ".rego", ".wat")))


class Compiled(msgspec.Struct, frozen=True):
    """It holds nothing of `data`, and so serves each version of the same rules."""

    modules: tuple[bytes, bytes, bytes]
    pages: int
    """Enough for the module's constants. It asks for two, whatever their size."""


class Program:
    """Compiled code, loaded."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled
        with no_fork:
            self.engine = _new_engine()
            self.host, self.rules, self.shim = (wasmtime.Module.deserialize(self.engine, m) for m in compiled.modules)


def load(bundle: Bundle) -> Program:
    key = cache.digest("wasm", cache.version_of(_CODE), cache.of_sources(bundle.sources))
    if compiled := cache.recall(key, Compiled):
        # Another version of wasmtime, or another processor, may have made it.
        with suppress(wasmtime.WasmtimeError):
            return Program(compiled)
    from kernos.engine.wasm.build import build
    from kernos.engine.wasm.translation import Translation

    wasm = build(Translation(bundle))
    sources = (_HERE / "host.wat").read_text(), wasm, (_HERE / "shim.wat").read_text()
    with no_fork:
        engine = _new_engine()
        host, rules, shim = (bytes(wasmtime.Module(engine, source).serialize()) for source in sources)
    compiled = Compiled((host, rules, shim), len(wasm) // PAGE + 3)
    cache.keep(key, compiled)
    return Program(compiled)


def _new_engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    # No thread survives a fork, so none is used: not for the time limit, for compiling, or for traps on macOS.
    config.consume_fuel = True
    config.parallel_compilation = False
    config.macos_use_mach_ports = False
    config.memory_may_move = False
    config.max_wasm_stack = 2**18
    return wasmtime.Engine(config)
