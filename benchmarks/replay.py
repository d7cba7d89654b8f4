"""How fast `kernos policy diff` replays a store, and how much memory it takes.

No two decisions have the same input, so no answer is reused. A tenth of them is replayed first: time should grow about
tenfold from there, and memory not at all.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from kernos import Kernel
from kernos.decision.records import decision_in
from kernos.remit.keys import PrivateKey
from kernos.store import ledger
from kernos.store.database import Change

DECISIONS = 100_000
CONFIG = """\
keys: [issuer.pub]
signing_key: issuer.key
policies: [enforced]
always: [payments]
tools:
  payments.issue:
    writes: true
    kind: payment.issue
    amount: amount
    scopes: [{from: template, template: "payments:account:{account}"}]
"""
POLICY = """\
package kernos.policies.payments

require_approval contains {"reason": "large", "approver": {"role": "finance_admin"}} if {
	input.call.kind == "payment.issue"
	input.call.amount >= %d
}
"""


def lay_out(folder: Path) -> None:
    (folder / "kernos.yaml").write_text(CONFIG)
    PrivateKey.generate().write(folder / "issuer")
    for name, threshold in (("enforced", 5000), ("candidate", 950)):
        (folder / name).mkdir()
        (folder / name / "payments.rego").write_text(POLICY % threshold)


def record(folder: Path, numbers: range) -> None:
    """One real decision, then copies of it with other accounts and amounts, which the enforced policy allows too."""
    with Kernel.from_config(folder / "kernos.yaml") as kernel:
        token = kernel.issue(tools=["payments.*"], scopes=["payments:*"], autonomy="autonomous")
        decision = kernel.decide(token, "payments.issue", {"account": "a", "amount": numbers[0] % 1000})
        event = ledger.by_name(kernel.database.read, decision.decision_id)
        first = decision_in(event)

        change = Change()
        for number in numbers[1:]:
            args, scopes = {"account": f"a{number}", "amount": number % 1000}, (f"payments:account:a{number}",)
            call = msgspec.structs.replace(
                first.call, args=args, amount=args["amount"], scopes=scopes, write_scopes=scopes
            )
            change.append(event.run, event.kind, msgspec.structs.replace(first, call=call), event.reason)
        kernel.database.commit(change)


def measure(folder: Path) -> tuple[float, float]:
    command = [sys.executable, "-m", "kernos", "policy", "diff", "candidate", "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        used = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - started
    megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"{report['compared']:>9,} decisions  {report['tightened']:>6,} flips  {seconds:5.1f} s  {megabytes:4.0f} MiB"
    )
    return seconds, megabytes


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lay_out(folder)
        record(folder, range(DECISIONS // 10))
        small = measure(folder)
        record(folder, range(DECISIONS // 10, DECISIONS))
        large = measure(folder)
    print(f"Ten times the decisions: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.2f}x the memory")
