"""Carrying out an allowed call: consume, act, redact, complete. Every entry point that causes an effect uses this."""

import logging
from functools import partial
from inspect import iscoroutine
from typing import Any

from kernos import deadline
from kernos.api import Done, EffectFailed, Ending, Intent, Performed, Receipt
from kernos.decision.facts.series import Series
from kernos.decision.voiding import withdraw_unstarted
from kernos.effects import receipts
from kernos.effects.receipts import Held
from kernos.effects.redaction import hidden_fields, redacted
from kernos.errors import KernosError
from kernos.request import read_arguments
from kernos.store.database import Database, StoreUnavailable
from kernos.tools.tool import Tool

log = logging.getLogger("kernos")


class Effect:
    """An effect that has begun. The sync and the async Kernel run the action, and then call the rest."""

    def __init__(
        self, database: Database, held: Held, tool: Tool, intent: Intent, patience: float, recording: list[Series]
    ) -> None:
        self._patience, self._recording = patience, recording
        self._database, self._held, self.intent = database, held, intent
        self._hidden = hidden_fields(tool.spec.redact, intent.remit.grants)

    def screened(self, returned: Any) -> Done:
        """Redacting reads iterators and attributes, so it counts as part of the action."""
        result, rollback, original = returned if isinstance(returned, Done) else Done(returned)
        if iscoroutine(result):
            result.close()
            raise EffectFailed("the function returned a coroutine, which would act later; await it in `async def`")
        screened = redacted(result, self._hidden)
        return Done(screened, rollback, result if original is None and screened is not result else original)

    def abandon(self) -> None:
        """The action will not be run after all, so the allow is voided."""
        self._database.postpone(partial(withdraw_unstarted, self._database, self._held.allow))

    def succeed(self, done: Done) -> Performed:
        return Performed(done.result, self._complete(done, "succeeded", None))

    def fail(self, error: Exception) -> None:
        if isinstance(error, EffectFailed):
            error.receipt = self._complete(Done(None, error.rollback), error.outcome, str(error))
        else:
            self._complete(Done(None), "failed", str(error) if isinstance(error, KernosError) else type(error).__name__)

    def _complete(self, done: Done, outcome: Ending, error: str | None) -> Receipt | None:
        report = receipts.report(self._held, done, outcome, error, self._recording)
        try:
            with deadline.within(self._patience):
                return receipts.complete(self._database, self._held, report)
        except StoreUnavailable as fault:
            # Raising would tell the caller that nothing happened, and invite a second effect.
            log.error("%s: %s", self._held.allow.name, fault)
            return None


def repeated(database: Database, held: Held, tool: str, args: dict[str, Any]) -> Performed | None:
    """What came of a capability that is used, if this is a retry of its call under an idempotency key."""
    record = held.allow.record
    is_retry = (record.call.tool, record.args_digest) == (tool, read_arguments(args).digest)
    if not is_retry or not (kept := receipts.kept_result(database.read, held)):
        return None
    result, receipt = kept
    if receipt.status != "succeeded":
        failure = EffectFailed(f"this call was made before, and {receipt.status}: {receipt.error}")
        failure.receipt = receipt
        raise failure
    return Performed(result, receipt, repeated=True)
