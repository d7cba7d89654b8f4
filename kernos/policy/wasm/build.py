"""From Rego sources to machine code: opa plans the rules, the plan is lowered to Wasm, and wasmtime compiles that."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernos.errors import ConfigError
from kernos.policy.bundle.archive import unpack
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check.rules import RuleBook
from kernos.policy.program import run_opa
from kernos.policy.sources import Source
from kernos.policy.wasm.admission import unsupported
from kernos.policy.wasm.calling import compile_text
from kernos.policy.wasm.compiled import Compiled
from kernos.policy.wasm.lowering import Lowering, Unsupported
from kernos.policy.wasm.plan import Json
from kernos.policy.wire import ENTRIES

_MOST_LISTED = 50
_CASED = (range(0xD800), range(0xE000, 0x20000))
"""No letter with another case lies beyond Unicode's first two planes."""


def build(bundle: Bundle) -> Compiled:
    lowering = Lowering(plan(bundle.sources))
    # `with` shows in both, and the syntax has the better name for it.
    faults = sorted(set(unsupported(RuleBook(bundle.analysis.modules), lowering)))
    lines = {fault[:2] for fault in faults}
    _refuse(sorted({*faults, *(fault for fault in lowering.unsupported if fault[:2] not in lines)}), bundle.sources)
    code = compile_text(lowering.text)
    return Compiled(code, lowering.statics(), lowering.heap, lowering.fixed, lowering.sites, _letter_cases())


def plan(sources: Sequence[Source]) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        paths = {f"{number}.rego": source.path for number, source in enumerate(sources)}
        for name, source in zip(paths, sources, strict=True):
            Path(folder, name).write_bytes(source.text.encode())
        entries = [f"--entrypoint=kernos/{entry}/decision" for entry in ENTRIES]
        _opa("build", "--target=plan", "--output=plan.tar.gz", *entries, ".", cwd=folder)
        planned: Json = json.loads(unpack(Path(folder, "plan.tar.gz").read_bytes())["plan.json"])
    for file in planned["static"]["files"]:
        file["value"] = paths.get(Path(file["value"]).name, "")
    # A policy's METADATA may name further entry points.
    planned["plans"]["plans"] = [{"name": f"kernos/{entry}/decision"} for entry in ENTRIES]
    return planned


def _letter_cases() -> dict[str, tuple[str, str]]:
    """From opa itself, whose version of Unicode is seldom Python's."""
    letters = "".join(chr(point) for plane in _CASED for point in plane)
    query = '{"lower": lower(input), "upper": upper(input)}'
    changed = json.loads(_opa("eval", "--stdin-input", "--format=raw", query, stdin=json.dumps(letters).encode()))
    cases = {}
    for name, text in changed.items():
        old, new = zip(*((old, new) for old, new in zip(letters, text, strict=True) if old != new), strict=True)
        cases[name] = ("".join(old), "".join(new))
    return cases


def _opa(*args: str, stdin: bytes | None = None, cwd: str | None = None) -> bytes:
    done = run_opa(*args, stdin=stdin, cwd=cwd)
    if done.returncode:
        cause = (done.stderr or done.stdout).decode(errors="replace").strip()[:2000]
        raise ConfigError(f"opa cannot compile the policies for `engine: wasm`: {cause}; use `engine: sidecar`")
    return done.stdout


def _refuse(faults: list[Unsupported], sources: Sequence[Source]) -> None:
    origins = {source.path: source.origin for source in sources}
    lines = [f"{origins.get(file, file)}:{line}: rule {rule} uses {what}" for file, line, rule, what in faults]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    if lines:
        opening = "`engine: wasm` might not decide these as the sidecar does; rewrite them, or use `engine: sidecar`:"
        raise ConfigError("\n  ".join([opening, *lines]))
