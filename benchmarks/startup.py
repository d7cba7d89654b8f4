"""Whole commands, with warm caches, beside importing the libraries that they cannot do without."""

import json
import subprocess
import sys
import time

from benchmarks.scale import POLICY
from benchmarks.timing import race, report, within
from benchmarks.workload import RUN, workload
from tests.support.site import KERNOS


def running(*command, input=b""):
    return lambda _: lambda: subprocess.run(command, input=input, stdout=subprocess.DEVNULL, check=True)


def checking(site):
    """The policies differ each time, so that nothing about them is cached."""

    def side(n):
        for number in range(50):
            (site.folder / f"policies/p{number}.rego").write_text(POLICY.format(number) + f"\n# {n} {time.time()}\n")
        return running(KERNOS, "policy", "check", "-c", site.config)(n)

    return side


def main():
    with workload() as work:
        sides = {
            "import pydantic, yaml, nacl.signing": running(sys.executable, "-c", "import pydantic, yaml, nacl.signing"),
            "kernos --help": running(KERNOS, "--help"),
        }
        for engine in ("sidecar", "wasm"):
            site, kernel = work.start(engine=engine)
            kernel.close()
            tool, args = work.url(1)
            line = json.dumps({"remit_token": site.token(**work.claims), "tool": tool, "args": args, "run_id": RUN})
            sides[f"kernos decide, {engine}"] = running(
                KERNOS, "decide", "--json", "-c", site.config, input=line.encode()
            )
        report("start-up", took := race(sides, rounds=15, calls=1))
        floor, *commands = took
        for name in commands:
            within(name, took[name], took[floor], 4 if "decide" in name else 1.5)
        report("checking (target: under 2 s)", race({"kernos policy check, 50 new policies": checking(site)}, 5, 1))
