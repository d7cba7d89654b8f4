"""The one path that every call takes, whichever door it came through.

request ─► verify token ─► derive facts ─► Rego decides ─► record ─► capability ─► effect ─► receipt
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, Self

from kernos.config import Config, load
from kernos.core import approving, capabilities, delegation, floor, receipts, registry
from kernos.core.asking import Asker
from kernos.core.capabilities import Held, Intent
from kernos.core.decision import Decision
from kernos.core.delegation import Usage
from kernos.core.effect import Effect, Performed
from kernos.core.facts import cost_of, establish, situation_of
from kernos.core.receipts import Outcome, Receipt
from kernos.core.records import turned_away
from kernos.core.request import Arguments, RawRequest, Request, read_arguments, read_request
from kernos.core.settlement import Settlement, commit
from kernos.core.shadow import Case, Shadow
from kernos.core.trial import Memo, Trial
from kernos.core.webhook import Announcer
from kernos.documents import to_json
from kernos.engine.active import ActivePolicy
from kernos.engine.interface import Answer
from kernos.errors import ConfigError, Refused
from kernos.guard import Function, guard
from kernos.masking import mask_text
from kernos.policy.input import OfferInput
from kernos.remit.keyring import Keyring
from kernos.remit.keys import PrivateKey
from kernos.remit.token import Remit, Verifier
from kernos.store import approvals, ledger, usage
from kernos.store.approvals import ApprovalRequest
from kernos.store.database import Database, StoreUnavailable, open_database
from kernos.tools.files.own import OwnFiles

TurnedAway = tuple[Refused, Request | None, Arguments | None]


class Kernel:
    """Safe to share between threads, and to use on both sides of a fork."""

    def __init__(self, config: Config, *, clock: Callable[[], float] = time.time) -> None:
        self.config, self.clock = config, clock
        self.keyring = Keyring(config.keys)
        self.signing_key = PrivateKey.read(config.signing_key) if config.signing_key else None
        self.tools = registry.configured_tools(config)
        self._verifier, self._asker = Verifier(self.keyring.get), Asker(config)
        self._announcer = Announcer(config.approvals.webhook) if config.approvals.webhook else None
        self.database = open_database(config.store_location())
        self.database.connect()
        shapes = registry.shapes(self.tools)
        self.policy = ActivePolicy(config, shapes, config.state_folder, partial(ledger.report, self.database))
        self.shadow = Shadow(config.shadow, config, shapes, self.database) if config.shadow else None
        self.own_files = OwnFiles([*config.own_files(), *self.database.own_files], self.policy.own_files)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] = "kernos.yaml") -> Self:
        return cls(load(path))

    def close(self) -> None:
        for part in (self.shadow, self._announcer, self.policy, self.database):
            if part:
                part.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Deciding

    def decide(
        self,
        remit_token: str,
        tool: str,
        args: dict[str, Any],
        *,
        run_id: str | None = None,
        idempotency_key: str | None = None,
        unattended: bool = False,
        dry_run: bool = False,
    ) -> Decision:
        """Decide one call. Whatever goes wrong, the result is a recorded deny rather than an exception."""
        return self.decide_request(Request(remit_token, tool, args, run_id, idempotency_key, unattended, dry_run))

    def decide_request(self, request: RawRequest, *, audit_only: bool = False) -> Decision:
        """`decide`, for a request as a mapping or JSON bytes. With `audit_only`, some refusals come back `waived`."""
        trial = self.prepare(request, audit_only)
        return self.conclude(trial) if isinstance(trial, Trial) else self.turn_away(*trial)

    def prepare(self, raw: RawRequest, audit_only: bool = False) -> Trial | TurnedAway:
        """The steps before Rego. They record nothing."""
        request = arguments = None
        try:
            # 1. Read the request.
            request = read_request(raw)
            arguments = read_arguments(request.args)
            # 2. Verify the token.
            remit = self._verifier.verify(request.remit_token)
        except Refused as refusal:
            return Refused(refusal.reason, mask_text(refusal.detail)), request, arguments

        # 3. Derive the facts.
        tool = self.tools.get(request.tool)
        call = establish(request, arguments.value, tool, remit.claims, self.own_files, int(self.clock()))
        memo = remit.memo = remit.memo or Memo(remit)
        rows, cost = memo.rows, cost_of(call, tool)
        situation = situation_of(remit.rids[0], memo.ceilings, rows, cost)
        question = self._asker.question(self.policy.engine, remit, memo, call, situation)
        return Trial(request, arguments, remit, memo, rows, cost, question, audit_only)

    def conclude(self, trial: Trial) -> Decision:
        # 4. Rego decides.
        answer = trial.question.ask()
        if trial.question.call.places:
            answer = floor.look_inside_trees(trial, answer)
        return self.settle([(trial, answer)], self.database)[0]

    def settle(self, answered: Sequence[tuple[Trial, Answer]], database: Database) -> list[Decision]:
        # 5. Record each decision, together with its charge and capability, or its request for approval.
        settlements = [Settlement(*each, self.config.approvals, self.clock, database.may_wait) for each in answered]
        try:
            decisions = commit(database, settlements)
        except (StoreUnavailable, ConfigError) as fault:
            return [Decision.unrecorded(fault) for _ in answered]
        if self._announcer or self.shadow:
            for settlement, decision in zip(settlements, decisions, strict=True):
                self._pass_on(settlement, decision)
        return decisions

    def _pass_on(self, settlement: Settlement, decision: Decision) -> None:
        if self._announcer and settlement.opened:
            self._announcer.announce(settlement.opened)
        if self.shadow and settlement.answer.revision:
            trial, asked = settlement.trial, settlement.question
            case = Case(
                decision.decision_id, settlement.run, trial.remit, asked.call, asked.situation, settlement.answer
            )
            self.shadow.submit(case, trial.arguments.size)

    def turn_away(self, refusal: Refused, request: Request | None, arguments: Arguments | None) -> Decision:
        body = turned_away(refusal, request, arguments)
        try:
            event = ledger.record(self.database, ledger.UNVERIFIED_RUN, "tool.refused", body, refusal.reason)
        except (StoreUnavailable, ConfigError) as fault:
            return Decision.unrecorded(fault)
        return Decision.refusing(refusal, event.name)

    def offer(self, remit_token: str) -> list[str]:
        """The registered tools that the remit names, or `Refused` if it does not hold now."""
        remit = self.verify(remit_token)
        revoked = usage.is_revoked(self.database.read, remit.rids)
        facts = OfferInput(now=int(self.clock()), remit=remit.document, revoked=revoked, tools=list(self.tools))
        answer = self.policy.engine.ask("offer", to_json(facts))
        if answer.verdict != "allow":
            raise Refused(answer.reason, answer.detail)
        return sorted(answer.tools)

    # Effects

    def consume(
        self, capability: str | None, tool: str, args: dict[str, Any], *, audience: str | None = None
    ) -> Intent:
        """6. Use up the capability for exactly this call, and commit the intent. `audience` is your connector."""
        return self.consume_held(self.database, capabilities.look_up(self.database, capability), tool, args, audience)

    def consume_held(
        self, database: Database, held: Held, tool: str, args: dict[str, Any], audience: str | None
    ) -> Intent:
        mismatch, connector = None, held.record.call.tool.partition(".")[0]
        if audience not in (None, connector):
            mismatch = f"the capability is for the connector {connector}"
        elif not self._asker.is_current(self.policy.engine, held.record.policy_revision):
            mismatch = "the policy has changed since the call was allowed; decide it again"
        return capabilities.consume(database, held, self.tools.get(str(tool)), args, mismatch, self.clock)

    def complete(
        self,
        capability: str | None,
        result: Any = None,
        *,
        outcome: Outcome | None = None,
        error: str | None = None,
        rollback: str | None = None,
    ) -> Receipt:
        """7. Record how a consumed capability's effect ended, once. `rollback` is a hint for undoing it."""
        outcome = outcome or ("succeeded" if error is None else "failed")
        held = capabilities.look_up(self.database, capability)
        return receipts.complete(self.database, held, result, outcome, error, rollback)

    def carry_out(self, capability: str, tool: str, args: dict[str, Any], action: Callable[[Intent], Any]) -> Performed:
        """`consume`, the action, redaction and `complete`."""
        effect = Effect(self, capability, tool, args)
        if isinstance(intent := effect.begin(self.database), Performed):
            return intent
        try:
            done = effect.screened(intent, action(intent))
        except Exception as error:
            effect.fail(error, self.database)
            raise
        return effect.succeed(done, self.database)

    def receipt(self, decision_id: str) -> Receipt | None:
        event = ledger.by_name(self.database.read, str(decision_id))
        return receipts.receipt_of(self.database.read, event) if event else None

    # Tools

    def register(self, tool: str, **description: Any) -> None:
        """Add a tool. The keywords are the keys of an entry under `tools`."""
        if tool in self.tools:
            raise ConfigError(f"tool {tool} is described already; describe it in one place")
        tools = {**self.tools, tool: registry.described_tool(tool, description, self.config)}
        self.policy.admit(registry.shapes(tools))
        self.tools = tools

    def tool(self, tool: str, **description: Any) -> Callable[[Function], Function]:
        """A decorator that guards a sync or async function as this tool, described here or in the configuration."""
        if description or tool not in self.tools:
            self.register(tool, **description)
        return lambda function: guard(self, tool, function)

    # Remits

    def verify(self, remit_token: str) -> Remit:
        """Check the signature alone. Whether the remit holds now is asked with each call."""
        if not isinstance(remit_token, str):
            raise Refused("request_invalid", "remit_token must be a text")
        return self._verifier.verify(remit_token)

    def issue(self, /, *, via: str | None = None, **claims: Any) -> str:
        """Sign a new remit. The keywords are claim names, or `ttl`."""
        return delegation.issue(self.database, self._signer(), claims, int(self.clock()), via)

    def derive(self, remit_token: str, /, **claims: Any) -> str:
        """Sign a narrower remit, or raise `Refused`. What is left out is inherited."""
        parent = self.verify(remit_token)
        return delegation.derive(self.database, self.policy.engine, self._signer(), parent, claims, int(self.clock()))

    def revoke(self, token_or_rid: str, *, reason: str = "", via: str | None = None) -> bool:
        """Stop a remit, its descendants and their unused capabilities. Returns whether the store knew of it."""
        rid, remit = delegation.identify(token_or_rid, self.verify)
        return delegation.revoke(self.database, rid, remit, reason, via, self.clock())

    def charge(self, remit_token: str, *, tokens: int = 0, usd: float | Decimal | str = 0) -> Usage:
        """Report model usage, against this remit and every ancestor."""
        return delegation.charge(self.database, self.verify(remit_token), tokens, usd)

    def usage(self, token_or_rid: str) -> Usage:
        return delegation.usage_of(self.database.read, *delegation.identify(token_or_rid, self.verify))

    def _signer(self) -> PrivateKey:
        if self.signing_key is None:
            raise ConfigError("signing_key: not set, so remits cannot be issued or derived here; name the .key file")
        return self.signing_key

    # Approvals

    def approve(
        self, approval_id: str, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> ApprovalRequest:
        """Give every approval that `actor` can. `via` says how they were identified; the default is the OS user."""
        return self._answer(approval_id, approving.read_reply(actor, True, reason, via, self.clock()))

    def reject(
        self, approval_id: str, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> ApprovalRequest:
        return self._answer(approval_id, approving.read_reply(actor, False, reason, via, self.clock()))

    def _answer(self, approval_id: str, reply: approvals.Reply) -> ApprovalRequest:
        return approving.answer(self.database, self.policy.engine, approval_id, reply, self.config.approvals.unused_ttl)

    def approval(self, approval_id: str) -> ApprovalRequest:
        return approving.find(self.database.read, approval_id, self.clock())

    def approvals(self, *, pending: bool = True, run: str | None = None) -> Iterator[ApprovalRequest]:
        return approvals.listed(self.database, self.clock(), pending=pending, run=run)

    # The ledger

    def events(
        self, *, run: str | None = None, reason: str | None = None, kinds: Sequence[str] = ()
    ) -> Iterator[ledger.Event]:
        return ledger.events(self.database, run=run, reason=reason, kinds=[kinds] if isinstance(kinds, str) else kinds)
