"""Rego's values and common builtins, as they run inside the Wasm module.

Python never runs these functions: `kernos.policy.wasm.translation` turns them into Wasm, and says which part of the
language they may use. Every variable is a 64-bit integer. A value is the address of a cell (see `layout`), and 0 is
undefined. A builtin never answers undefined: it gives the interpreter's result, or it ends the evaluation.
"""
