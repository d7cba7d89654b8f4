"""The one path that every call takes, whichever entry point it came through.

    read ─► verify ─► derive ─► load state ─► evaluate ─► commit ─► capability ─► effect ─► receipt
                                    ▲                        │
                                    └──── state has moved ───┘

`Kernel.decide_request` is steps 1 to 6. `consume` and `complete` are 7 and 8. On an event loop, a step that would
block raises `WouldWait` before anything is written, and `kernos.effects.awaiting` starts again in a thread.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from decimal import Decimal
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, Self

from kernos import deadline
from kernos.api import (
    ApprovalRequest,
    Decision,
    Done,
    Ending,
    Intent,
    Note,
    Performed,
    RawRequest,
    Reach,
    Receipt,
    Reply,
    Request,
    SqlColumns,
    ToolView,
    Usage,
)
from kernos.approvals import answers
from kernos.approvals.webhook import Announcer
from kernos.config import Config, load
from kernos.deadline import Deadline
from kernos.decision import labels, voiding
from kernos.decision import state as states
from kernos.decision.call import Call, CallFacts, derive, unread
from kernos.decision.commit import commit
from kernos.decision.doubts import doubted
from kernos.decision.evaluate import evaluate, naming_fence, standing
from kernos.decision.facts.lookups import NO_DECISION
from kernos.decision.facts.shapes import tool_shapes
from kernos.decision.facts.sources import Facts
from kernos.decision.proofs import presented, spend
from kernos.decision.records import turned_away
from kernos.decision.shadow import Shadow
from kernos.decision.turns import Turn
from kernos.delegation import charging, issuing, mistakes, renewal, revoking
from kernos.effects import capabilities, carrying, receipts
from kernos.effects.carrying import Effect
from kernos.effects.decorator import Function
from kernos.effects.receipts import Held
from kernos.engine.active import ActivePolicy
from kernos.errors import ConfigError, Refused
from kernos.interface import Api, charged
from kernos.lanes import Lanes
from kernos.masking import mask_text
from kernos.operations import Operations
from kernos.pinning import pinned, pinned_view
from kernos.policy.input import ToolShape
from kernos.recent import Recent
from kernos.reloading import Reloader
from kernos.remit.drafting import plain
from kernos.remit.keys import PrivateKey
from kernos.remit.templates import unobtainable
from kernos.remit.token import Remit, Verifier
from kernos.request import Arguments, read_arguments, read_if_small, read_request
from kernos.spans import Spans
from kernos.store import approvals, counters, ledger, notes
from kernos.store.database import Moved, StoreUnavailable, open_database
from kernos.tools import locations, registry
from kernos.tools.files.anchoring import anchor
from kernos.tools.files.floor import Floor
from kernos.tools.files.links import Links
from kernos.tools.files.own import OwnFiles
from kernos.tools.tool import Tool, covers
from kernos.tools.views import views_of
from kernos.tracing import traced

MAX_LARGE_CALLS = 4
"""How many calls with large arguments are decided at a time."""


class Kernel(Api):
    """`Api` says what each method does."""

    def __init__(self, config: Config, *, clock: Callable[[], float] = time.time) -> None:
        self.clock, self.reloader = clock, Reloader(self, config)
        self._large_calls, self._consumed = Lanes(MAX_LARGE_CALLS), Recent[Held](2048, lambda _: 1)
        self._views: tuple[object, Mapping[str, ToolView]] = (None, {})
        self._protected: tuple[Path, ...] = ()
        self.database = open_database(config.store_location(), config.state_folder)
        pinned_view(self).configure(config, self.database.connect)

    def configure(self, config: Config, connect: Callable[[], None] = lambda: None) -> None:
        """Make all that a reload replaces. `self` is a view, which a part may keep: no later reload moves it."""
        self.keyring, self.tools = self.reloader.keyring_for(config), self.reloader.tools_for(config)
        self.config, self._verifier = config, Verifier(self.keyring.get, self.admit)
        self.signing_key = PrivateKey.read(config.signing_key) if config.signing_key else None
        self._announcer = Announcer(config.approvals.webhook, config.proxy) if config.approvals.webhook else None
        self._spans = Spans(config.traces, config.proxy)
        self.facts = Facts(config, self, self.database)
        shapes = tool_shapes(self.tools, config)
        self.policy = self._admit_and_connect(shapes, connect)
        self.shadow = Shadow(config.shadow, config, shapes, self.database) if config.shadow else None
        files = [*config.own_files(), *self.database.own_files, *self.facts.files, *self._protected]
        self.own_files = OwnFiles(files, self.policy.own_files, config.includes)
        self.protect()
        self.operations = Operations(self.database, self.policy, self.keyring, self.clock)
        self.facts.start()

    def _admit_and_connect(self, shapes: Mapping[str, ToolShape], connect: Callable[[], None]) -> ActivePolicy:
        """In this order, since connecting may migrate the store: a start that fails leaves it to the older release."""
        early: list[tuple[str, object]] = []
        report: Callable[[str, object], None] = lambda *event: early.append(event)  # noqa: E731
        policy = ActivePolicy(self.config, shapes, self.config.state_folder, lambda *event: report(*event))
        with ExitStack() as failing:
            failing.callback(policy.close)
            connect()
            report = partial(ledger.report, self.database)
            for event in early:
                report(*event)
            failing.pop_all()
        return policy

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] = "kernos.yaml") -> Self:
        """A Kernel that follows this file: an edit is in force within seconds."""
        kernel = cls(load(path))
        kernel.reloader.follow()
        return kernel

    def reload(self) -> None:
        """Put the configuration's files in force as they are now, or raise `ConfigError` and only withdraw keys."""
        self.reloader.reload()

    def parts(self) -> list[Shadow | Announcer | ActivePolicy | Spans]:
        """What `configure` has opened."""
        return [part for part in (self.shadow, self._announcer, self.policy, self._spans) if part]

    def close(self) -> None:
        self.reloader.close()
        for part in self.parts():
            part.close()
        self.database.close()

    # Deciding

    @pinned
    def decide_request(
        self, raw: RawRequest, /, *, audit_only: bool = False, to_execute: bool = False, since: float | None = None
    ) -> Decision:
        """With `to_execute`, only a tool that Kernos can carry out is known.

        `since` is the monotonic time at which the request arrived, if it has been waiting.
        """
        in_time = deadline.within(self.config.decision_deadline, since)
        # The end of the time is kept for recording a deny.
        stops_judging = in_time.at - min(1.0, self.config.decision_deadline / 5)
        request, arguments, began = None, None, in_time.at - self.config.decision_deadline
        try:
            with in_time, ExitStack() as in_line:
                try:
                    # 1. Read the request. Large arguments wait until step 3.
                    request = read_request(raw)
                    if request.traceparent:
                        in_line.enter_context(traced(request.traceparent))
                    arguments = read_if_small(request.args)
                    # 2. Verify the token, and any links that its holders have added.
                    remit = self._verifier.verify(request.remit_token)
                except Refused as refusal:
                    return self._spans.ended(self._turn_away(refusal, request, arguments), request, began)

                # 3. Check the holder's proof, and derive what the call would touch and cost.
                with Deadline(stops_judging):
                    call = self._derive(request, arguments, remit, self._tool(request.tool, to_execute), in_line)
                call.audit_only = audit_only
                if not call.facts.problem:
                    call.plan = self.facts.plan(request.tool, call.facts.args, call.claims, remit.rids[0])

                turn = Turn(self.database, states.contested(call), in_line)
                while True:
                    # 4. Load the state that bears on the call.
                    state = states.load(self.database.read, call, self.clock, turn.ticket)
                    if state.ahead and time.monotonic() < stops_judging:
                        turn.give_way(state.ahead)
                        continue
                    # 5. Evaluate: establish the declared facts, and let Rego decide.
                    with Deadline(stops_judging):
                        outcome = evaluate(call, state, self.policy.evaluator, self.config, self.facts)
                        if outcome.state.revoked:
                            outcome.answer = naming_fence(outcome.answer, state.counters)
                    # 6. Commit the event, with the charge and capability or the request for approval.
                    try:
                        decision, opened = commit(
                            self.database, call, state, outcome, self.clock, self.config.approvals
                        )
                        break
                    except Moved:
                        call.searched = call.searched or outcome.searched
                        turn.lose()
        except (StoreUnavailable, ConfigError) as fault:
            return self._spans.ended(Decision.unrecorded(fault), request, began)

        if opened:
            self.database.postpone(partial(approvals.close_expired, self.database, state.now))
            if self._announcer:
                self._announcer.announce(opened)
        if self.shadow:
            self.shadow.submit(decision.decision_id, call, outcome)
        return self._spans.ended(decision, request, began)

    def _tool(self, id: str, to_execute: bool) -> Tool | Refused:
        tool = self.tools.get(id)
        if tool and (tool.spec.run or not to_execute):
            return tool
        return registry.unknown(id, to_execute)

    def _derive(
        self, request: Request, arguments: Arguments | None, remit: Remit, tool: Tool | Refused, in_line: ExitStack
    ) -> Call:
        """Large arguments are read only for a remit that holds, and only a few at a time."""
        try:
            if arguments is None:
                self._require_standing(remit)
                in_line.enter_context(self._large_calls.enter("", deadline.ends(self.config.decision_deadline)))
                arguments = read_arguments(request.args)
            proof = presented(remit, request, arguments.digest, self.clock)
        except TimeoutError:
            return unread(request, remit, deadline.exceeded(), self.floor)
        except Refused as refusal:
            return unread(request, remit, refusal, self.floor)
        if request.doubts and isinstance(tool, Tool):
            tool = doubted(request, tool, remit, self.policy.evaluator, self.config) or tool
        call = derive(request, arguments, remit, tool, self.floor)
        call.proof = proof
        return call

    def _require_standing(self, remit: Remit) -> None:
        """Only to refuse early, so Rego is not asked about a remit that shows no sign of being over."""
        claims, seen = remit.document, counters.read(self.database.read, remit.rids, remit.issued_at)
        if counters.any_revoked(seen) or not claims.get("nbf", 0) <= int(self.clock()) < claims["exp"]:
            self._offer(remit, ())

    def _turn_away(self, refusal: Refused, request: Request | None, arguments: Arguments | None) -> Decision:
        refusal = Refused(refusal.reason, mask_text(refusal.detail))
        body = turned_away(refusal, request, arguments)
        name = ledger.record(self.database, ledger.UNVERIFIED_RUN, "tool.refused", body, refusal.reason)
        return Decision.refusing(refusal, name)

    def withdraw(self, decision: Decision) -> None:
        if decision.capability:
            self.database.postpone(partial(voiding.withdraw_unreceived, self.database, decision.decision_id))

    @pinned
    def offer(self, remit_token: str) -> list[str]:
        return self._offer(self.verify(remit_token), list(self.tools))

    def covered(self, remit_token: str, scopes: Collection[str]) -> list[str]:
        claims = self.verify(remit_token).document
        return list(standing(self.policy.engine, claims, False, int(self.clock()), scopes=sorted(scopes)).scopes)

    @pinned
    def reachable(self, remit_token: str, tool: str, calls: Sequence[dict[str, Any]]) -> list[bool]:
        remit, found, wanted = self.verify(remit_token), self.tools.get(tool), dict[int, tuple[str, ...]]()
        claims = remit.claims
        for at, args in enumerate(calls):
            with suppress(Refused):
                wanted |= {at: found.reach(args, claims).scopes} if found else {}
        held = self._within(remit, tool, {scope for scopes in wanted.values() for scope in scopes})
        return [at in wanted and held.issuperset(wanted[at]) for at in range(len(calls))]

    def _within(self, remit: Remit, tool: str, scopes: Collection[str]) -> set[str]:
        """Those of these scopes that the remit covers, and each of its limits on this tool too."""
        claims, now = remit.document, int(self.clock())
        for each in (claims, *(limit for limit in claims.get("limits", ()) if covers(limit["tools"], tool))):
            if "scopes" in each:
                narrowed = claims | {"scopes": each["scopes"]}
                scopes = standing(self.policy.engine, narrowed, False, now, scopes=sorted(scopes)).scopes
        return set(scopes)

    def _offer(self, remit: Remit, tools: Sequence[str]) -> list[str]:
        seen = counters.read(self.database.read, remit.rids, remit.issued_at)
        answer = standing(self.policy.engine, remit.document, counters.any_revoked(seen), int(self.clock()), tools)
        if answer.verdict != "allow":
            raise Refused(answer.reason, naming_fence(answer, seen).detail)
        return sorted(answer.tools)

    # Effects

    @pinned
    def consume(
        self, capability: str | None, tool: str, args: dict[str, Any], *, audience: str | None = None
    ) -> Intent:
        """7. Use up the capability, and commit the intent."""
        with deadline.within(self.config.decision_deadline):
            held = capabilities.look_up(self.database, capability)
            intent = self._consume(held, tool, args, audience)
        self.expect_receipt(capability, held)
        return intent

    def expect_receipt(self, capability: object, held: Held) -> None:
        """`complete` then needs nothing from the store, and so can wait for one that is down."""
        self._consumed.put(_key(capability), held.without_arguments())

    def _consume(self, held: Held, tool: str, args: dict[str, Any], audience: str | None = None) -> Intent:
        intent = capabilities.same_call(held, self.tools.get(str(tool)), args, audience)
        if isinstance(intent, Intent):
            evaluator = self.policy.evaluator
            intent = capabilities.under_policy(self.database, held, intent, evaluator, self.config, self.clock())
        return capabilities.consume(self.database, held, intent, self.clock)

    @pinned
    def complete(
        self,
        capability: str | None,
        result: Any = None,
        *,
        outcome: Ending | None = None,
        error: str | None = None,
        rollback: str | None = None,
        original: Any = None,
        result_digest: str | None = None,
    ) -> Receipt:
        """8. Record how the effect ended. `original` and `result_digest` are for a client's report."""
        outcome = outcome or ("succeeded" if error is None else "failed")
        with deadline.within(self.config.decision_deadline):
            held = self._consumed.get(_key(capability)) or capabilities.look_up(self.database, capability)
            recording = self.facts.recording(held.allow.record.call.tool)
            report = receipts.report(held, Done(result, rollback, original), outcome, error, recording, result_digest)
            return receipts.complete(self.database, held, report)

    @pinned
    def begin(
        self, capability: str, tool: str, args: dict[str, Any], *, audience: str | None = None
    ) -> Effect | Performed:
        try:
            with deadline.within(self.config.decision_deadline):
                held = capabilities.look_up(self.database, capability)
                intent = self._consume(held, tool, args, audience)
        except Refused as refusal:
            if refusal.reason == "capability_used" and (before := carrying.repeated(self.database, held, tool, args)):
                return before
            raise
        return Effect(
            self.database, held, self.tools[tool], intent, self.config.decision_deadline, self.facts.recording(tool)
        )

    def receipt(self, decision_id: str) -> Receipt | None:
        event = ledger.by_name(self.database.read, str(decision_id))
        return receipts.receipt_of(self.database.read, event) if event else None

    @pinned
    def floor(self) -> Floor:
        """The protected paths as they are now, for an executor to keep to."""
        return Floor(self.policy.engine, self.own_files, self._reserved, self._links, int(self.clock()))

    def protect(self, *files: Path) -> None:
        """Bring the floor up to date with the tools, and count these among Kernos's own files."""
        self.own_files, self._protected = self.own_files.plus(files), (*self._protected, *files)
        self._reserved = self.own_files.plus(locations.sqlite_files(self.tools.values()))
        self._links = Links(locations.roots(self.tools.values()))

    @pinned
    def classes_of(self, scopes: Collection[str], columns: tuple[SqlColumns, ...] = ()) -> tuple[str, ...]:
        """The data classes that these overlap."""
        call = CallFacts(int(self.clock()), "kernos.read", {}, scopes=tuple(sorted(scopes)), columns=columns)
        with Deadline(time.monotonic() + self.config.decision_deadline):
            return labels.classes_touched(self.policy.engine, call, self.config.data_classes, self.config)

    @pinned
    def reaches(self, intent: Intent, scopes: Collection[str], columns: tuple[SqlColumns, ...] = ()) -> None:
        """For an executor whose call turns out to reach these too. `Refused` unless the remit has their classes."""
        if classes := self.classes_of(scopes, columns):
            call = CallFacts(int(self.clock()), intent.tool, {}, scopes=tuple(sorted(scopes)), columns=columns)
            with Deadline(time.monotonic() + self.config.decision_deadline):
                labels.require_grants(self.policy.engine, call, intent.remit.grants, self.config)
                # What a look-up reads goes to the rules, and not to the agent.
                if intent.decision_id != NO_DECISION:
                    capabilities.with_labels(self.database, intent, classes, self.policy.evaluator, self.config)
                    labels.add_to_tree(self.database, intent.remit.lineage()[0].rid, classes)

    @pinned
    def may_read(self, intent: Intent, reach: Reach) -> bool:
        """For an executor that shows only what the remit's scopes and grants cover."""
        with Deadline(time.monotonic() + self.config.decision_deadline):
            return labels.may_read(self.policy.engine, intent, reach, int(self.clock()), self.config)

    def note(self, context: Request, call_id: str, change: Callable[[Note], Note] | None = None) -> Note:
        remit = self.authenticate(context.remit_token, "kernos:note", {"call_id": call_id}, context.proof)
        return notes.revise(self.database, remit, context.run_id, call_id, change)

    # Tools

    def tool_views(self, remit_token: str, *, audit_only: bool = False) -> Mapping[str, ToolView]:
        if (kept := self._views)[0] is not (tools := self.tools):
            kept = self._views = tools, views_of(tools)
        return kept[1]

    def anchor(self, remit_token: str, tool: str, args: dict[str, Any], *, audit_only: bool = False) -> dict[str, Any]:
        def has(scopes: Collection[str]) -> bool:
            return self._within(self.verify(remit_token), tool, scopes).issuperset(scopes)

        found = self.tools.get(tool)
        return anchor(self.floor, has, found.spec.scopes, found.spec.writes, args) if found else args

    def register(self, tool: str, **description: Any) -> None:
        with self.reloader.lock:
            tools = registry.with_tool(self.tools, tool, description, self.config)
            self.policy.admit(tool_shapes(tools, self.config))
            self.tools = tools
            self.protect()

    def tool(
        self, tool: str, *, context: str | Collection[str] = (), **description: Any
    ) -> Callable[[Function], Function]:
        if not description and tool not in self.tools:
            self.register(tool)
        return super().tool(tool, context=context, **description)

    # Remits

    def verify(self, remit_token: str) -> Remit:
        if not isinstance(remit_token, str):
            raise Refused("request_invalid", "remit_token must be a text")
        return self._verifier.verify(remit_token)

    def admit(self, chain: Sequence[Remit]) -> None:
        """For a `Verifier`, which has checked the chain's signatures."""
        issuing.admit(self.database, self.policy.engine, chain, int(self.clock()), self._known())

    def authenticate(
        self,
        remit_token: str,
        action: str,
        args: Mapping[str, Any],
        proof: str | None = None,
        run_id: str | None = None,
    ) -> Remit:
        """`verify`, for anything but a decision. If the remit has a holder, its proof of this action is used up."""
        remit = self.verify(remit_token)
        if remit.holder:
            request = Request(remit_token, action, {}, run_id, proof=proof)
            spend(self.database, remit, request, read_arguments(args).digest, self.clock)
        return remit

    @pinned
    def issue(self, /, *, via: str | None = None, **claims: Any) -> str:
        return issuing.issue(self.database, self._signer(), claims, int(self.clock()), via, self._known())

    @pinned
    def obtain(
        self,
        template: str,
        *,
        person: Mapping[str, Any] | None = None,
        run: str | None = None,
        holder: str | None = None,
        via: str | None = None,
    ) -> str:
        if (found := self.config.remits.get(template)) is None:
            if person is not None:
                raise unobtainable()
            raise ConfigError(
                f"remits: no template is named {template!r:.80}; there are: {', '.join(self.config.remits) or 'none'}"
            )
        claims = found.claims(int(self.clock()), person)
        return self.issue(via=via, **claims | {"run": run, "holder": claims.get("holder", holder)})

    @pinned
    def restate(self, template: str, remit_token: str) -> str:
        """For a remit that `obtain` gave without a person: the same, with the claims of its edited template."""
        if (found := self.config.remits.get(template)) is None:
            raise unobtainable()
        key, now = self._signer(), int(self.clock())
        first = renewal.restated(key, self.verify(remit_token).claims, found, now)
        if (left := (first.claims.renewable_until or inf) - now) <= 0:
            raise Refused("remit_expired", "the template's lifetime is over")
        return renewal.renew(
            self.database, self.policy.engine, key, first, min(found.ttl, left), now, answers.os_user()
        )

    @pinned
    def resume(self, template: str, person: Mapping[str, Any], via: str) -> str:
        """`obtain`, but a person who has a remit from this template gets that one again, with what it has used."""
        if (found := self.config.remits.get(template)) is None:
            raise unobtainable()
        return renewal.resume(
            self.database,
            self.policy.engine,
            self._signer(),
            (template, found),
            person,
            int(self.clock()),
            via,
            self.issue,
        )

    @pinned
    def derive(self, remit_token: str, /, *, proof: str | None = None, **claims: Any) -> str:
        key, parent = self._signer(), self.authenticate(remit_token, "kernos:derive", plain(claims), proof)
        return issuing.derive(self.database, self.policy.engine, key, parent, claims, int(self.clock()), self._known())

    @pinned
    def renew(
        self,
        remit_token: str,
        *,
        ttl: Any = None,
        trusted: bool = True,
        proof: str | None = None,
        via: str | None = None,
    ) -> str:
        key = self._signer()
        old = (
            self.verify(remit_token)
            if trusted
            else self.authenticate(remit_token, "kernos:renew", plain({"ttl": ttl}), proof)
        )
        operator = (via or answers.os_user()) if trusted else None
        return renewal.renew(self.database, self.policy.engine, key, old, ttl, int(self.clock()), operator)

    def _known(self) -> mistakes.Known:
        return mistakes.Known(self.tools, self.policy.bundle, self.config)

    def revoke(
        self,
        token_or_rid: str,
        *,
        reason: str = "",
        via: str | None = None,
        by: str | None = None,
        proof: str | None = None,
    ) -> bool:
        rid, remit = revoking.identify(token_or_rid, self.keyring.get)
        if by is None:
            return revoking.revoke(self.database, rid, remit, reason, via, self.clock())
        holder = self.authenticate(by, "kernos:revoke", {"rid": rid}, proof)
        if remit is None and rid != token_or_rid:
            remit = self.verify(token_or_rid)
        revoking.revoke_as_holder(self.database, holder, rid, remit, reason, self.clock())
        return True

    def charge(
        self,
        remit_token: str,
        *,
        tokens: int = 0,
        usd: float | Decimal | str = 0,
        trusted: bool = True,
        idempotency_key: str | None = None,
        proof: str | None = None,
    ) -> Usage:
        remit = self.authenticate(remit_token, "kernos:charge", charged(tokens, usd, proof), proof)
        return charging.charge(self.database, remit, tokens, usd, trusted, idempotency_key)

    def usage(self, token_or_rid: str, *, proof: str | None = None) -> Usage:
        if isinstance(token_or_rid, str) and "krt1." in token_or_rid:
            remit = self.authenticate(token_or_rid, "kernos:usage", {}, proof)
            return charging.usage_of(self.database.read, remit.rids[-1], remit)
        return charging.usage_of(self.database.read, *revoking.identify(token_or_rid, self.keyring.get))

    def _signer(self) -> PrivateKey:
        if self.signing_key is None:
            raise ConfigError("signing_key: not set, so remits cannot be issued or derived here; name the .key file")
        return self.signing_key

    # Approvals

    def approve(
        self, approval_id: str, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> ApprovalRequest:
        return self._answer(approval_id, answers.read_reply(actor, True, reason, via, self.clock()))

    def reject(
        self, approval_id: str, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> ApprovalRequest:
        return self._answer(approval_id, answers.read_reply(actor, False, reason, via, self.clock()))

    @pinned
    def _answer(self, approval_id: str, reply: Reply) -> ApprovalRequest:
        unused_ttl = self.config.approvals.unused_ttl
        return answers.answer(self.database, self.policy.engine, approval_id, reply, unused_ttl, self.clock)

    def approval(self, approval_id: str) -> ApprovalRequest:
        return answers.find(self.database.read, approval_id, self.clock())

    def own_approval(self, remit_token: str, approval_id: str, *, proof: str | None = None) -> ApprovalRequest:
        remit = self.authenticate(remit_token, "kernos:approval", {"approval_id": approval_id}, proof)
        return answers.as_told_to(self.database.read, remit.rids, approval_id, self.clock())

    def approvals(self, *, pending: bool = True, run: str | None = None) -> Iterator[ApprovalRequest]:
        return approvals.listed(self.database, self.clock(), pending=pending, run=run)

    # The ledger

    def events(
        self, *, run: str | None = None, reason: str | None = None, kinds: Sequence[str] = ()
    ) -> Iterator[ledger.Event]:
        return ledger.events(self.database, run=run, reason=reason, kinds=[kinds] if isinstance(kinds, str) else kinds)


def _key(capability: object) -> bytes:
    return capability.encode(errors="replace") if isinstance(capability, str) else b""
