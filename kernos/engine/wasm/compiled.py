"""A bundle's rules as machine code, kept by content so that a warm start runs neither opa nor a compiler."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
import wasmtime

from kernos.forks import no_fork
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check import cache as kept

PAGE = 2**16

# What the rules import. `trace` and `opa_abort` only note their operand, so no failure depends on Python to be seen.
_HOST = """(module
  (import "env" "sprintf" (func $sprintf (param i32 i32) (result i32)))
  (global $doubt (export "doubt") (mut i32) (i32.const 0))
  (global $abort (export "abort") (mut i32) (i32.const 0))
  (func (export "opa_abort") (param i32) (global.set $abort (local.get 0)) unreachable)
  (func (export "opa_builtin0") (param i32 i32) (result i32) unreachable)
  (func (export "opa_builtin1") (param i32 i32 i32) (result i32)
    (if (i32.eqz (global.get $doubt)) (then (global.set $doubt (local.get 2))))
    (i32.const 0))
  (func (export "opa_builtin2") (param i32 i32 i32 i32) (result i32)
    (if (i32.lt_s (local.tee 0 (call $sprintf (local.get 2) (local.get 3))) (i32.const 1))
      (then (if (i32.eqz (local.get 0)) (then unreachable)) (return (i32.const 0))))
    (local.get 0))
  (func (export "opa_builtin3") (param i32 i32 i32 i32 i32) (result i32) unreachable)
  (func (export "opa_builtin4") (param i32 i32 i32 i32 i32 i32) (result i32) unreachable))"""

# Each operand of a call from Python costs microseconds, so they go through the words at `box`: see `machine`.
_SHIM = """(module
  (import "env" "memory" (memory 1))
  (import "env" "opa_eval" (func $eval (param i32 i32 i32 i32 i32 i32 i32) (result i32)))
  (import "env" "doubt" (global $doubt (mut i32)))
  (import "env" "box" (global $box i32))
  (func (export "run") (local $end i32)
    (global.set $doubt (i32.const 0))
    (i32.store offset=20 (global.get $box) (local.tee $end (call $eval (i32.const 0)
      (i32.load offset=0 (global.get $box)) (i32.load offset=4 (global.get $box)) (i32.load offset=8 (global.get $box))
      (i32.load offset=12 (global.get $box)) (i32.load offset=16 (global.get $box)) (i32.const 0))))
    (loop $next (if (i32.load8_u (local.get $end))
      (then (local.set $end (i32.add (local.get $end) (i32.const 1))) (br $next))))
    (i32.store offset=24 (global.get $box) (local.get $end))
    (i32.store offset=28 (global.get $box) (global.get $doubt))
    (i32.store offset=32 (global.get $box) (memory.size))))"""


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
    key = kept.digest(
        "wasm", _code_version(), [(source.path, source.text, source.builtin) for source in bundle.sources]
    )
    if compiled := kept.recall(key, Compiled):
        # Another version of wasmtime, or another processor, may have made it.
        with suppress(wasmtime.WasmtimeError):
            return Program(compiled)
    from kernos.engine.wasm.build import build

    wasm = build(bundle)
    with no_fork:
        engine = _new_engine()
        host, rules, shim = (bytes(wasmtime.Module(engine, source).serialize()) for source in (_HOST, wasm, _SHIM))
    compiled = Compiled((host, rules, shim), len(wasm) // PAGE + 3)
    kept.keep(key, compiled)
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


@cache
def _code_version() -> str:
    files = sorted(file for file in Path(__file__).parent.iterdir() if file.suffix in (".py", ".rego"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
