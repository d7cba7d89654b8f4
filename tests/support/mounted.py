"""Run in a mount namespace of its own: tries what a second mount might open, and prints what came of it."""

import json
import subprocess
import sys
from pathlib import Path

from kernos import Kernel, Refused
from kernos.executors import execute, invoke


def bind(source, target):
    target.mkdir(exist_ok=True)
    subprocess.run(["mount", "--bind", source, target], check=True)


def attempts(kernel, token, work, home):
    def call(tool, **args):
        return invoke(kernel, {"remit_token": token, "tool": f"free.{tool}", "args": args})

    (work / "inner").mkdir()
    (work / "inner/diary").write_text("harmless")
    bind(home / ".ssh", work / "keys")
    bind(kernel.config.file.parent, work / "settings")
    bind(work / "inner", work / "volume")
    kernel.register("free.walk", writes=False, scopes=[{"from": "path", "arg": "path", "as": "tree"}])
    yield "read credentials", call("read", path=f"{work}/keys/id").decision.reason
    yield "write credentials", call("write", path=f"{work}/keys/authorized_keys", content="x").decision.reason
    yield "read the signing key", call("read", path=f"{work}/settings/issuer.key").decision.reason
    yield "walk the tree", kernel.decide(token, "free.walk", {"path": str(work)}).reason
    listed = [
        entry["name"] for path in (work, work / "settings") for entry in call("list", path=str(path)).result["entries"]
    ]
    yield "list", sorted({"keys", "issuer.key", "volume"}.intersection(listed))
    script = "cat keys/id settings/issuer.key volume/diary; echo x > keys/new"
    yield "shell", call("shell", argv=["sh", "-c", script], cwd=str(work)).result["stdout"]
    yield "read a plain volume", call("read", path=f"{work}/volume/diary").result["content"]

    args = {"path": f"{work}/inner/diary"}
    capability = kernel.decide(token, "free.read", args).require()
    bind(home, work / "inner")
    try:
        yield "swapped", execute(kernel, capability, "free.read", args).result
    except Refused as refusal:
        yield "swapped", refusal.reason


if __name__ == "__main__":
    config, work, home = map(Path, sys.argv[1:])
    with Kernel.from_config(config) as kernel:
        print(json.dumps(dict(attempts(kernel, sys.stdin.read(), work, home))))
