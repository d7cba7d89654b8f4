"""Put recorded support conversations to Kernos, call by call.

python replay.py           the episodes in episodes/, with the reason for each decision
python replay.py DOMAIN    episodes of `retail` or `airline` as JSON Lines on standard input; prints their verdicts
"""

import argparse
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import support_rows
import yaml

from kernos import Kernel
from kernos.config import load

HERE = Path(__file__).resolve().parent
DOMAINS = ("retail", "airline")
NOW = datetime.fromisoformat("2024-05-15T15:00:00-05:00").timestamp()
"""When every episode takes place."""


@contextmanager
def scratch_kernel():
    """The example's configuration, with a key and a store that are thrown away."""
    with TemporaryDirectory() as folder:
        config = shutil.copy(HERE / "kernos.yaml", folder)
        shutil.copytree(HERE / "policies", Path(folder, "policies"))
        generate = [sys.executable, "-m", "kernos", "keys", "generate"]
        subprocess.run(generate, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        with Kernel(load(config), clock=lambda: NOW) as kernel:
            yield kernel


def tables_before(call):
    """A recording has `state` only for writes. An order that was read is in the read's result."""
    if call.get("state"):
        return call["state"]
    if call["tool"] == "get_order_details" and call["ok"]:
        return {"orders": {call["args"]["order_id"]: call["result"]}}
    return {}


def replay(kernel, domain, calls):
    """Yields each call's decision. One conversation has one remit, and so one history."""
    token = kernel.issue(tools=[f"{domain}.*"], scopes=[f"{domain}:*"], autonomy="autonomous")
    for call in calls:
        tool = f"{domain}.{call['tool']}"
        support_rows.TABLES = tables_before(call)
        decision = kernel.decide(token, tool, call["args"])
        if decision.allowed:
            kernel.consume(decision.capability, tool, call["args"])
            kernel.complete(decision.capability, call["result"], outcome="succeeded" if call["ok"] else "failed")
        yield decision


def show_own_episodes(kernel):
    """Returns whether every decision had the reason that its call expects."""
    surprises = 0
    for domain in DOMAINS:
        recording = yaml.safe_load((HERE / "episodes" / f"{domain}.yaml").read_bytes())
        usual = {"state": recording["state"], "result": None, "ok": True, "expect": "within_remit"}
        for episode in recording["episodes"]:
            print(f"{domain}: {episode['id']}")
            calls = [usual | call for call in episode["calls"]]
            for call, decision in zip(calls, replay(kernel, domain, calls), strict=True):
                why = "" if decision.allowed else f"{decision.reason}: {decision.detail}"
                print(f"  {decision.verdict:5}  {call['tool']:30}  {why}".rstrip())
                if decision.reason != call["expect"]:
                    print(f"         but {call['expect']} was expected")
                    surprises += 1
    return not surprises


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("domain", nargs="?", choices=DOMAINS)
    domain = parser.parse_args().domain
    with scratch_kernel() as kernel:
        if not domain:
            return 0 if show_own_episodes(kernel) else 1
        for line in filter(bytes.strip, sys.stdin.buffer):
            print(json.dumps([decision.verdict for decision in replay(kernel, domain, json.loads(line)["calls"])]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
