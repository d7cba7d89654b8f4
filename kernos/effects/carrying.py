"""Carrying out an allowed call: consume, act, redact, complete. Every entry point that causes an effect uses this."""

import logging
from functools import partial
from typing import Any

from kernos import deadline
from kernos.api import Done, EffectFailed, Ending, Intent, Performed, Receipt
from kernos.decision.facts.series import Series
from kernos.decision.voiding import withdraw_unstarted
from kernos.effects import receipts
from kernos.effects.receipts import Held
from kernos.effects.redaction import hidden_fields
from kernos.effects.underway import Underway
from kernos.request import read_arguments
from kernos.store.database import Database, StoreUnavailable
from kernos.tools.tool import Tool

log = logging.getLogger("kernos")


class Effect(Underway):
    """An effect in the Kernel's own process."""

    def __init__(
        self, database: Database, held: Held, tool: Tool, intent: Intent, patience: float, recording: list[Series]
    ) -> None:
        keeps_result = held.allow.terms.retryable or any(series.settings.keep for series in recording)
        super().__init__(intent, hidden_fields(tool.spec.redact, intent.remit.grants), keeps_result)
        self._database, self.held, self._patience, self._recording = database, held, patience, recording

    def abandon(self) -> None:
        """The allow is voided."""
        self._database.postpone(partial(withdraw_unstarted, self._database, self.held.allow))

    def _complete(self, done: Done, outcome: Ending, error: str | None) -> Receipt | None:
        report = receipts.report(self.held, done, outcome, error, self._recording)
        try:
            with deadline.within(self._patience):
                return receipts.complete(self._database, self.held, report)
        except StoreUnavailable as fault:
            log.error("%s: %s", self.held.allow.name, fault)
            return None


def repeated(database: Database, held: Held, tool: str, args: dict[str, Any]) -> Performed | None:
    """What came of a capability that is used, if this is a retry of its call under an idempotency key."""
    record = held.allow.record
    is_retry = (record.call.tool, record.args_digest) == (tool, read_arguments(args).digest)
    if not is_retry or not (kept := receipts.kept_result(database.read, held)):
        return None
    result, receipt = kept
    if receipt.status != "succeeded":
        raise EffectFailed.before(receipt)
    return Performed(result, receipt, repeated=True)
