"""Ten minutes of decisions, each under a token never seen before. Memory must level off."""

import os
import subprocess
import time
from itertools import count

from benchmarks.workload import RUN, workload

MINUTES = 10


def resident_megabytes(pid):
    return int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=True).stdout) / 1024


def main():
    """Both engines take turns in one process, so its size is an upper bound for a worker with either."""
    with workload() as work:
        kernels, calls, sizes = [work.start(engine="wasm"), work.start()], list(work.calls.values()), []
        pids = {"this process": os.getpid(), "its OPA": kernels[1][1].policy.engine.process.pid}
        numbers = count()
        for minute in range(1, MINUTES + 1):
            until = time.monotonic() + 60
            while time.monotonic() < until:
                n = next(numbers)
                (site, kernel), run = kernels[n // 100 % 2], f"{RUN}_{n}"
                assert kernel.decide(site.token(**work.claims | {"run": run}), *calls[n % 4](n), run_id=run).allowed
            sizes.append({name: resident_megabytes(pid) for name, pid in pids.items()})
            print(
                f"minute {minute}: {n} decisions; " + ", ".join(f"{k} {v:.1f} MB" for k, v in sizes[-1].items()),
                flush=True,
            )
        for name, first in sizes[0].items():
            most = max(size[name] for size in sizes)
            met = most <= min(1.1 * first, 150)
            print(f"  => {name}: at most {most / first - 1:+.1%}; target 10% and 150 MB: {'met' if met else 'MISSED'}")
