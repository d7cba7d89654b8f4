"""Run in a mount namespace of its own: fills a small disk with a store, prunes it, and prints what was seen."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from tests.support.service import Served
from tests.support.site import Site


def sightings(top, of_format_1):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", disk := top / "disk"], check=True)
    site = Site(top, store=str(disk / "state.db"))
    if of_format_1:
        site.kernel().close()
        with closing(sqlite3.connect(disk / "state.db")) as store:
            store.executescript("PRAGMA auto_vacuum=NONE; VACUUM")
    with Served(site) as service, site.kernel(lambda: 1e9) as kernel:
        tokens = [site.token(exp=int(1e9) + 60) for _ in range(50)]
        for n in count():
            if not (decision := kernel.decide(tokens[n % 50], "clock.now", {"text": "word " * 700})).allowed:
                break
        with suppress(OSError), (disk / "other").open("wb", buffering=0) as other:
            while other.write(bytes(4096)):
                pass
        yield (
            "full",
            [decision.reason, service.get("/v1/health").status_code, site.run("doctor").stdout.count("is full")],
        )
        time.sleep(1.1)
        yield "prune", site.run("store", "prune", "--older-than", "1s", "--json").returncode
        yield "freed", shutil.disk_usage(disk).free > 10 * 2**20
        service.until_ready()
        yield "after", [kernel.decide(site.token(), "clock.now", {}).reason, site.run("events", "verify").returncode]


if __name__ == "__main__":
    (Path(sys.argv[1]) / "disk").mkdir()
    print(json.dumps(dict(sightings(Path(sys.argv[1]), sys.argv[2] == "True"))))
