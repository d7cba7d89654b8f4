"""A bundle's rules as machine code, kept by content so that a warm start runs neither opa nor a compiler."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from kernos.policy.bundle.contents import Bundle
from kernos.policy.check import cache as kept
from kernos.policy.wasm.calling import Module, WasmtimeError, library_file


class Compiled(msgspec.Struct, frozen=True):
    """It holds nothing of `data`, and so serves each version of the same rules. `Lowering` explains the fields."""

    code: bytes
    statics: bytes
    heap: int
    fixed: list[int]
    sites: list[tuple[str, str, int]]
    letter_cases: dict[str, tuple[str, str]]
    """For `lower` and `upper`: the letters that change, and what they become."""


def load(bundle: Bundle) -> tuple[Compiled, Module]:
    sources = [(source.path, source.text, source.builtin) for source in bundle.sources]
    key = kept.digest("wasm", _code_version(), str(library_file()), sources)
    if compiled := kept.recall(key, Compiled):
        # Another version of wasmtime, or another processor, may have made it.
        with suppress(WasmtimeError):
            return compiled, Module(compiled.code)
    from kernos.policy.wasm.build import build

    compiled = build(bundle)
    kept.keep(key, compiled)
    return compiled, Module(compiled.code)


@cache
def _code_version() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
