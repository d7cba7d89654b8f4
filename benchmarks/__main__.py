"""`python -m benchmarks [NAME ...]`, from the repository's root."""

import subprocess
import sys

DEFAULT = ["fleet", "postgres", "facts", "sidecar", "peers", "task", "scale", "startup", "ledger", "replay"]
DEFAULT += ["service", "console", "mcp_gateway", "executors", "hooks", "guarded"]

# Each has a process of its own, so that none inherits another's heap or threads.
for name in sys.argv[1:] or DEFAULT:
    print(f"\n=== {name}", flush=True)
    subprocess.run([sys.executable, "-c", f"from benchmarks.{name} import main; main()"], check=True)
