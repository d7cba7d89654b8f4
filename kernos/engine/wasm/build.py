"""From Rego to Wasm with `opa build`, and what that leaves to the sidecar."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from kernos.engine.wasm.doubt import Doubt, checked_data
from kernos.engine.wasm.translation import Translation
from kernos.policy.bundle.archive import unpack
from kernos.policy.bundle.contents import Bundle
from kernos.policy.input import ENTRIES
from kernos.policy.program import complaint, run_opa


class SidecarUse(NamedTuple):
    """A place at which a policy hands over. With no policy and no place, the sidecar decides every call."""

    policy: str | None
    file: str | None
    line: int | None
    why: str


def build(translation: Translation) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(translation.texts):
            Path(folder, f"{number}.rego").write_bytes(text.encode())
        entries = [f"--entrypoint=kernos/{rule}" for rule in ("protection/spelt", *map("{}/decision".format, ENTRIES))]
        done = run_opa("build", "--target=wasm", "--output=built.tar.gz", *entries, ".", cwd=folder)
        if done.returncode:
            cause = " ".join(complaint(done).split())[:500]
            raise Doubt(f"rules that opa cannot compile to Wasm ({cause})")
        return unpack(Path(folder, "built.tar.gz").read_bytes())["policy.wasm"]


def sidecar_uses(bundle: Bundle) -> list[SidecarUse]:
    """What is known before any call. A guard may hand over too, for the values of one call."""
    try:
        checked_data(bundle.data)
        build(translation := Translation(bundle))
    except (Doubt, RecursionError) as doubt:
        return [SidecarUse(None, None, None, str(doubt))]
    book = translation.book
    return sorted(
        {
            SidecarUse(policy, rule.module.source.origin, line, why)
            for policy in book.policies
            for rule in book.reach(book.deciding(policy))
            for line, why in translation.doubts[rule]
        }
    )
