"""Carrying out an allowed call: consume, act, redact, complete. Every door that causes an effect goes through here."""

import logging
from inspect import iscoroutine
from typing import TYPE_CHECKING, Any, NamedTuple

from kernos.core import capabilities, receipts
from kernos.core.capabilities import Intent
from kernos.core.receipts import Outcome, Receipt
from kernos.core.request import read_arguments
from kernos.errors import KernosError, Refused
from kernos.store.database import Database, StoreUnavailable
from kernos.tools.redaction import hidden_fields, redacted

if TYPE_CHECKING:
    from kernos.kernel import Kernel

log = logging.getLogger("kernos")


class Done(NamedTuple):
    """An action may return this, to put a hint for undoing it in the receipt."""

    result: Any
    rollback: str | None = None


class EffectFailed(KernosError):
    """An action may raise this, to say how it ended. The message is recorded; that of any other error is not."""

    def __init__(self, message: str, outcome: Outcome = "failed", rollback: str | None = None) -> None:
        super().__init__(message)
        self.outcome: Outcome = outcome
        self.rollback = rollback
        self.receipt: Receipt | None = None


class Performed(NamedTuple):
    result: Any
    receipt: Receipt | None
    """None if the store failed after the effect. The ledger then shows the call as interrupted."""
    repeated: bool = False
    """The call had been carried out under the same idempotency key, and this is its stored result."""


class Effect:
    """The steps before and after an action, for the sync and the async Kernel to put it between."""

    def __init__(self, kernel: "Kernel", capability: str, tool: str, args: dict[str, Any]) -> None:
        self._kernel, self._capability, self._tool, self._args = kernel, capability, tool, args

    def begin(self, database: Database) -> Intent | Performed:
        self._held = capabilities.look_up(database, self._capability)
        try:
            return self._kernel.consume_held(database, self._held, self._tool, self._args, None)
        except Refused as refusal:
            repeat = refusal.reason == "capability_used" and self._is_the_call_allowed()
            if not repeat or not (kept := receipts.kept_result(database.read, self._held)):
                raise
        result, receipt = kept
        if receipt.status != "succeeded":
            failure = EffectFailed(f"this call was made before, and {receipt.status}: {receipt.error}")
            failure.receipt = receipt
            raise failure
        return Performed(result, receipt, repeated=True)

    def _is_the_call_allowed(self) -> bool:
        record = self._held.record
        return (record.call.tool, record.args_digest) == (self._tool, read_arguments(self._args).digest)

    def screened(self, intent: Intent, returned: Any) -> Done:
        """Redacting reads iterators and attributes, so it counts as part of the action."""
        result, rollback = returned if isinstance(returned, Done) else (returned, None)
        if iscoroutine(result):
            result.close()
            raise EffectFailed("the function returned a coroutine, which would act later; await it in `async def`")
        hidden = hidden_fields(self._kernel.tools[self._tool].spec.redact, intent.remit.grants)
        return Done(redacted(result, hidden), rollback)

    def succeed(self, done: Done, database: Database) -> Performed:
        return Performed(done.result, self._complete(database, done.result, "succeeded", None, done.rollback))

    def fail(self, error: Exception, database: Database) -> None:
        if isinstance(error, EffectFailed):
            error.receipt = self._complete(database, None, error.outcome, str(error), error.rollback)
        else:
            told = str(error) if isinstance(error, KernosError) else type(error).__name__
            self._complete(database, None, "failed", told, None)

    def _complete(
        self, database: Database, result: Any, outcome: Outcome, error: str | None, rollback: str | None
    ) -> Receipt | None:
        try:
            return receipts.complete(database, self._held, result, outcome, error, rollback)
        except StoreUnavailable as fault:
            # Raising would tell the caller that nothing happened, and invite a second effect.
            log.error("the outcome of %s could not be recorded: %s", self._held.event.name, fault)
            return None
