"""The proofs that have been accepted. Of all the changes that use one proof, on any gateway, only one is committed.

Each is kept for well past its minute, since gateways' clocks may differ.
"""

from kernos.errors import Refused
from kernos.remit.proof import Proof
from kernos.store.database import Change

KEPT = 600
USED = "FROM proofs WHERE at = ? AND id = ?"


def use(change: Change, proof: Proof | None) -> None:
    """Unless it has been used. Every change that takes a proof holds the lock of its remit's tree."""
    if proof:
        change.unless(f"SELECT 1 {USED}", *proof)
        change.write("INSERT INTO proofs VALUES (?,?)", *proof)
        # One in 256 sweeps. Its lock keeps two sweeps from waiting for each other's rows.
        if proof.id.startswith("00"):
            change.locks.append("kernos:proofs")
            change.write("DELETE FROM proofs WHERE at < ?", proof.at - KEPT)


def replayed() -> Refused:
    return Refused("proof_used", "a proof is good once, and this one has been used; make a new one for each request")
