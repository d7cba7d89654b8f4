"""An effect in the agent's process, whose intent and receipt a service records."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from kernos.api import Begun, Done, Ending, Intent, Receipt
from kernos.background import Background
from kernos.client.link import Link, Sent
from kernos.documents import digest
from kernos.effects.underway import Underway, encoded
from kernos.errors import OUTAGES, Refused
from kernos.masking import mask_text
from kernos.remit.claims import Claims
from kernos.request import parse_json

_MOST_POSTPONED, _PATIENCE = 10_000, 10.0

log = logging.getLogger("kernos")


class Receipts:
    """Sends receipts. One that meets an outage is sent again in the background, until the client is closed."""

    def __init__(self, link: Link) -> None:
        self._link, self._closed = link, False
        self._postponed = Background("kernos-receipts", self._keep_trying, _MOST_POSTPONED)

    def send(self, capability: object, done: Done, outcome: Ending | None, error: str | None, whole: bool) -> Receipt:
        """The result itself leaves this process only if `whole`."""
        result = encoded(done.result)
        body = {"capability": capability, "outcome": outcome, "result_digest": digest(result)}
        body |= {name: text and mask_text(str(text)) for name, text in (("error", error), ("rollback", done.rollback))}
        sent = encoded(body)
        if whole:
            kept = {"result": msgspec.Raw(result), "original": msgspec.Raw(encoded(done.original))}
            # A result that is past the service's limits must not cost the effect its receipt.
            with suppress(Refused):
                parse_json(with_result := encoded(body | kept))
                sent = with_result

        def post() -> Receipt:
            return self._link.ask("POST", "/v1/receipts", lambda: Sent(sent), Receipt, repeatable=False)

        try:
            return post()
        except Refused as refusal:
            if refusal.reason in OUTAGES:
                self.postpone(post)
            raise

    def postpone(self, post: Callable[[], object]) -> None:
        if not self._postponed.submit(post):
            log.error("too much is waiting for the service, so a record is dropped")

    def _keep_trying(self, post: Callable[[], object]) -> None:
        while not self._closed:
            try:
                post()
            except Refused as refusal:
                # Any other refusal means that an earlier try has got through.
                if refusal.reason in OUTAGES:
                    time.sleep(0.5)
                    continue
            return
        log.error("the service was not back before the client closed, so a record is dropped")

    def close(self) -> None:
        self._postponed.finish(_PATIENCE)
        self._closed = True


class RemoteEffect(Underway):
    def __init__(self, receipts: Receipts, capability: str, args: dict[str, Any], begun: Begun) -> None:
        remit = Claims.model_validate(begun.remit)
        intent = Intent(
            begun.decision_id, begun.tool, args, begun.reach, remit, begun.run_id, begun.writes, begun.versions
        )
        super().__init__(intent, begun.hidden, begun.keeps_result)
        self._receipts, self._capability = receipts, capability

    def abandon(self) -> None:
        """The charge stays: a service cannot take an agent's word that nothing happened."""
        self._receipts.postpone(lambda: self._complete(Done(None), "failed", "its effect was never started"))

    def _complete(self, done: Done, outcome: Ending, error: str | None) -> Receipt | None:
        try:
            return self._receipts.send(self._capability, done, outcome, error, self.keeps_result)
        except Refused as refusal:
            log.error("%s: %s", self.intent.decision_id, refusal)
            return None
