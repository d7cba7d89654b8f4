"""An effect between its intent and its receipt, in a Kernel's process or a client's. This loads no store."""

from abc import ABC, abstractmethod
from contextlib import suppress
from inspect import iscoroutine
from typing import Any

import msgspec

from kernos.api import Done, EffectFailed, Ending, Intent, Performed, Receipt
from kernos.effects.redaction import redacted
from kernos.errors import KernosError


class Underway(ABC):
    """Its capability is consumed. Run the action on `intent`, screen its result, and say how it ended."""

    def __init__(self, intent: Intent, hidden: frozenset[str], keeps_result: bool) -> None:
        self.intent, self.hidden = intent, hidden
        self.keeps_result = keeps_result
        """A retry or a history needs the result itself, and not only its digest."""

    def screened(self, returned: Any) -> Done:
        """Redacting reads iterators and attributes, so it counts as part of the action."""
        result, rollback, original, blocked = returned if isinstance(returned, Done) else Done(returned)
        if iscoroutine(result):
            result.close()
            raise EffectFailed("the function returned a coroutine, which would act later; await it in `async def`")
        screened = redacted(result, self.hidden)
        return Done(screened, rollback, result if original is None and screened is not result else original, blocked)

    def succeed(self, done: Done) -> Performed:
        return Performed(done.result, self._complete(done, "succeeded", None))

    def fail(self, error: Exception) -> None:
        if isinstance(error, EffectFailed):
            error.receipt = self._complete(Done(None, error.rollback, blocked=error.blocked), error.outcome, str(error))
        else:
            self._complete(Done(None), "failed", str(error) if isinstance(error, KernosError) else type(error).__name__)

    @abstractmethod
    def abandon(self) -> None:
        """The action will not be run after all."""

    @abstractmethod
    def _complete(self, done: Done, outcome: Ending, error: str | None) -> Receipt | None:
        """None if the receipt must wait. Raising would say that nothing happened, and invite a second effect."""


def encoded(result: Any) -> bytes:
    """As JSON. Any result at all must get its receipt, since its effect has happened."""
    # Keys of several types cannot be sorted.
    for order in ("deterministic", None):
        with suppress(Exception):
            return msgspec.json.encode(result, enc_hook=_plain, order=order)
    with suppress(Exception):
        return msgspec.json.encode(ascii(result))
    return msgspec.json.encode(f"<{type(result).__name__}>")


def _plain(value: object) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else repr(value)
