"""Thousands of live runs, calling in random order, beside one busy run. Each side has a Kernel and a store."""

import json
import multiprocessing
import os
import random
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.timing import judge, race, report, within
from benchmarks.workload import LIVE_RUNS, RUN, Fleet, workload
from kernos import Kernel

MANY_RUNS, MEGABYTES = 50_000, 250
ROUNDS, CALLS = 12, 200
BUSY, FLEET = "one busy run", f"{LIVE_RUNS:,} live runs"


def compare(title, sides):
    report(title, took := race(sides, ROUNDS, CALLS))
    for name in list(sides)[1:]:
        within(name, took[name], took[BUSY], 1.5 if name == FLEET else None)


def with_own_folder(work, run):
    (folder := work.exports / run["run"]).mkdir()
    shared = [scope for scope in run["scopes"] if not scope.startswith("fs:")]
    return run | {"scopes": [*shared, f"fs:path:{folder}/*"]}


def elsewhere(n):
    return "http.get", {"url": f"https://other{n % 3}.example/v1/invoices/{n}"}


def speed(work, engine):
    def own_path(n, run):
        return "fs.read", {"path": f"{work.exports}/{run}/report-{n}.csv"}

    (site, kernel), runs = work.start(engine=engine), work.new_runs()
    fleet = Fleet(work, runs, engine=engine)
    apart = Fleet(work, [with_own_folder(work, run) for run in runs], engine=engine)
    for name in ("URL", "path", "SQL"):
        call = work.calls[name]
        sides = {
            BUSY: work.deciding(kernel, site.token(**work.claims), call),
            FLEET: fleet.deciding(call),
            "each with a folder of its own": apart.deciding_by_run(own_path)
            if name == "path"
            else apart.deciding(call),
        }
        compare(f"{engine}: {name}", sides)
    sides = {
        BUSY: work.deciding(kernel, site.token(**work.claims), work.url),
        "a token's first call": work.first_calls(fleet.site, fleet.kernel),
        "every call refused": fleet.deciding(elsewhere, "scope_not_granted"),
    }
    compare(f"{engine}: URL, the fleet's other calls", sides)


def write_requests(file, work, calls):
    with file.open("w") as lines:
        for n, (run, token) in enumerate(calls):
            print(json.dumps([run, token, *random.choice([work.url, work.path, work.sql])(n)]), file=lines)


def replaying(kernel, lines):
    """A side for `race`, which makes the next request of a file."""

    def side(_):
        run, *arguments = json.loads(next(lines))
        return lambda: kernel.decide(*arguments, run_id=run).allowed

    return side


def peak_megabytes(pid):
    """Only Linux tells the peak. `getrusage` would not do: it includes the peak of the process that started us."""
    if (status := Path(f"/proc/{pid}/status")).exists():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024
    return int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True).stdout or 0) / 1024


def serve_many(engine, runs, fleet_config, fleet_requests, busy_config, busy_requests):
    """In a new process, which reads its requests from files and so holds no token but those that Kernos keeps."""
    with Kernel.from_config(fleet_config) as kernel, fleet_requests.open() as lines:
        side = replaying(kernel, lines)
        for n in range(2 * runs):
            assert side(n)()
        own = peak_megabytes(os.getpid())

        # Only now, so that neither this import nor the second Kernel counts as the fleet's memory.
        from tests.support.service import descendants

        opa = sum(peak_megabytes(pid) for pid, command in descendants(os.getpid()).items() if "--server" in command)
        with Kernel.from_config(busy_config) as other, busy_requests.open() as busy:
            compare(f"{engine}: URL, path and SQL mixed", {BUSY: replaying(other, busy), f"{runs:,} runs": side})
    finding = f"peak memory after two calls by each: {own:.0f} MB" + (f", and {opa:.0f} MB in OPA" if opa else "")
    judge(finding, f"{MEGABYTES} MB in all", own + opa <= MEGABYTES)


def memory(work, engine):
    (site, _), (busy_site, _) = work.start(engine=engine), work.start(engine=engine)
    runs = (work.new_run() for _ in range(MANY_RUNS))
    tokens, timed = [(run["run"], site.token(**run)) for run in runs], (ROUNDS + 1) * CALLS
    requests, busy_requests = work.top / "fleet.jsonl", work.top / "busy.jsonl"
    write_requests(requests, work, [*random.sample(tokens * 2, 2 * MANY_RUNS), *random.choices(tokens, k=timed)])
    write_requests(busy_requests, work, [(RUN, busy_site.token(**work.claims))] * timed)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(serve_many, engine, MANY_RUNS, site.config, requests, busy_site.config, busy_requests).result()


def main():
    for measure in (speed, memory):
        for engine in ("wasm", "sidecar"):
            with workload() as work:
                measure(work, engine)
