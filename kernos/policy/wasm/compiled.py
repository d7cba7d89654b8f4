"""A bundle's rules as machine code, kept by content so that a warm start runs neither opa nor a compiler."""

import hashlib
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
import wasmtime

from kernos.policy.bundle.contents import Bundle
from kernos.policy.check import cache as kept
from kernos.policy.wasm.runtime.layout import MOST_PAGES, PAGE


class Compiled(msgspec.Struct, frozen=True):
    """It holds nothing of `data`, and so serves each version of the same rules. `Lowering` explains the fields."""

    code: bytes
    statics: bytes
    heap: int
    fixed: list[int]
    sites: list[tuple[str, str, int]]
    letter_cases: dict[str, tuple[str, str]]
    """For `lower` and `upper`: the letters that change, and what they become."""


@cache
def compiler() -> wasmtime.Engine:
    """It starts no thread and handles no signal, as neither sits well with fork or with the program around us."""
    config = wasmtime.Config()
    config.parallel_compilation = False
    config.signals_based_traps = False
    config.macos_use_mach_ports = False
    config.memory_may_move = False
    config.memory_reservation = MOST_PAGES * PAGE
    config.memory_guard_size = 0
    config.max_wasm_stack = 2**18
    return wasmtime.Engine(config)


def load(bundle: Bundle) -> tuple[Compiled, wasmtime.Module]:
    sources = [(source.path, source.text, source.builtin) for source in bundle.sources]
    key = kept.digest("wasm", _code_version(), wasmtime.__file__, platform.machine(), sources)
    if compiled := kept.recall(key, Compiled):
        # Another version of wasmtime, or another processor, may have made it.
        with suppress(wasmtime.WasmtimeError):
            return compiled, wasmtime.Module.deserialize(compiler(), compiled.code)
    from kernos.policy.wasm.build import build

    compiled = build(bundle)
    kept.keep(key, compiled)
    return compiled, wasmtime.Module.deserialize(compiler(), compiled.code)


@cache
def _code_version() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
