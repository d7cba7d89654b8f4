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
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from kernos import deadline
from kernos.api import (
    Decision,
    Done,
    Ending,
    Intent,
    Performed,
    RawRequest,
    Receipt,
    Request,
    ToolView,
)
from kernos.approvals.webhook import Announcer
from kernos.config import Config, load
from kernos.deadline import Deadline
from kernos.decision import state as states
from kernos.decision import voiding
from kernos.decision.call import Call, derive, unread
from kernos.decision.commit import commit
from kernos.decision.doubts import doubted
from kernos.decision.evaluate import evaluate, naming_fence
from kernos.decision.facts.shapes import tool_shapes
from kernos.decision.facts.sources import Facts
from kernos.decision.proofs import presented
from kernos.decision.records import turned_away
from kernos.decision.shadow import Shadow
from kernos.decision.turns import Turn
from kernos.effects import capabilities, carrying, receipts
from kernos.effects.carrying import Effect
from kernos.effects.decorator import Function
from kernos.effects.receipts import Held
from kernos.engine.active import ActivePolicy
from kernos.errors import ConfigError, Refused
from kernos.kernel.reach import Reaching
from kernos.kernel.remits import Remits
from kernos.lanes import Lanes
from kernos.masking import mask_text
from kernos.operations import Operations
from kernos.pinning import pinned, pinned_view
from kernos.policy.input import ToolShape
from kernos.recent import Recent
from kernos.reloading import Reloader
from kernos.remit.keys import PrivateKey
from kernos.remit.token import Remit, Verifier
from kernos.request import Arguments, read_arguments, read_if_small, read_request
from kernos.spans import Spans
from kernos.store import approvals, counters, ledger
from kernos.store.database import Moved, StoreUnavailable, open_database
from kernos.tools import locations, registry
from kernos.tools.files.links import Links
from kernos.tools.files.own import OwnFiles
from kernos.tools.tool import Tool
from kernos.tools.views import views_of
from kernos.tracing import traced

MAX_LARGE_CALLS = 4
"""How many calls with large arguments are decided at a time."""


class Kernel(Remits, Reaching):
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

    # Effects

    @pinned
    def consume(
        self, capability: str | None, tool: str, args: dict[str, Any], *, audience: str | None = None
    ) -> Intent:
        """7. Use up the capability, and commit the intent."""
        with deadline.within(self.config.decision_deadline):
            intent = self._consume(held := self._look_up(capability, tool), tool, args, audience)
        self.expect_receipt(capability, held)
        return intent

    def expect_receipt(self, capability: object, held: Held) -> None:
        """`complete` then needs nothing from the store, and so can wait for one that is down."""
        self._consumed.put(_key(capability), held.without_arguments())

    def _look_up(self, capability: str | None, tool: str) -> Held:
        """A step that will have to leave the event loop does so before it has read anything."""
        if (found := self.tools.get(str(tool))) and found.may_block:
            deadline.about_to_block()
        return capabilities.look_up(self.database, capability)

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
                intent = self._consume(held := self._look_up(capability, tool), tool, args, audience)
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

    # Tools

    def tool_views(self, remit_token: str, *, audit_only: bool = False) -> Mapping[str, ToolView]:
        if (kept := self._views)[0] is not (tools := self.tools):
            kept = self._views = tools, views_of(tools)
        return kept[1]

    def protect(self, *files: Path) -> None:
        """Bring the floor up to date with the tools, and count these among Kernos's own files."""
        self.own_files, self._protected = self.own_files.plus(files), (*self._protected, *files)
        self._reserved = self.own_files.plus(locations.sqlite_files(self.tools.values()))
        self._links = Links(locations.roots(self.tools.values()))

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

    # The ledger

    def events(
        self, *, run: str | None = None, reason: str | None = None, kinds: Sequence[str] = ()
    ) -> Iterator[ledger.Event]:
        return ledger.events(self.database, run=run, reason=reason, kinds=[kinds] if isinstance(kinds, str) else kinds)


def _key(capability: object) -> bytes:
    return capability.encode(errors="replace") if isinstance(capability, str) else b""
