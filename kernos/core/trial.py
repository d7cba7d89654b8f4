"""A request on its way from verified to committed."""

import msgspec

from kernos.core.facts import Ceilings
from kernos.core.question import Openings, Question
from kernos.core.request import Arguments, Request
from kernos.remit.token import Remit
from kernos.store.ledger import RESERVED
from kernos.store.usage import Charge, Row


class Memo:
    """What is worth keeping between the calls of one remit. None of it is relied on without a check."""

    __slots__ = ("ceilings", "openings", "recorded", "rows")

    def __init__(self, remit: Remit) -> None:
        self.ceilings = Ceilings(remit.lineage)
        self.rows: dict[str, Row] = {}
        """Usage as last seen. A decision assumes it, and the commit compares it with the store."""
        self.recorded = False
        self.openings: Openings | None = None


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
