"""A request on its way from verified to committed."""

import msgspec

from kernos.core.facts import Ceilings, ceilings_of
from kernos.core.question import Layout, Question
from kernos.core.request import Arguments, Request
from kernos.policy.engine import Reads
from kernos.remit.token import Remit
from kernos.store.ledger import RESERVED
from kernos.store.usage import Charge, Row


class Memo:
    """What is worth keeping between the calls of one remit. None of it is relied on without a check."""

    __slots__ = ("ceilings", "recorded", "rows", "shape")

    def __init__(self, remit: Remit) -> None:
        self.ceilings: Ceilings = ceilings_of(remit.lineage)
        self.rows: dict[str, Row] = {}
        """Usage as last seen. A decision assumes it, and the commit compares it with the store."""
        self.recorded = False
        self.shape: tuple[Reads | None, Layout, bytes] | None = None


class Trial(msgspec.Struct):
    request: Request
    arguments: Arguments
    remit: Remit
    memo: Memo
    rows: dict[str, Row]
    cost: Charge
    question: Question
    audit_only: bool


def run_of(remit: Remit, run_id: str | None = None) -> str:
    """The run whose chain gets the remit's events. A bound remit never writes into another."""
    run = remit.claims.run or run_id or remit.rids[0]
    return f"remit:{run}" if run.startswith(RESERVED) else run
