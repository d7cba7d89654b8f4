"""The one way from a client's request to a server: decide, wait for approval, forward, redact, record."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import MCPError

from kernos.api import ApprovalRequest, Decision, Done, Doubt, EffectFailed, NotAllowed, Request, ToolView
from kernos.documents import to_json
from kernos.effects.awaiting import soon
from kernos.errors import OUTAGES, Refused
from kernos.executors import invoke
from kernos.gateway.gate import Gate, is_held
from kernos.gateway.mcp.callers import Caller
from kernos.gateway.mcp.exchange import Exchange
from kernos.gateway.mcp.link import Link
from kernos.gateway.mcp.servers import Instance, Servers
from kernos.gateway.mcp.upstream import NoAnswer
from kernos.gateway.mcp.wire import Json
from kernos.gateway.wording import tell
from kernos.interface import Waiting
from kernos.masking import mask_secrets
from kernos.tracing import readable
from kernos.visible import visible

IDEMPOTENCY_KEY = "kernos/idempotency_key"
_POLL, _TICK, _LONGEST_QUESTION, _TO_CONFIRM = 0.1, 2.0, 4000, 300.0

Look = Callable[[bool], Awaitable[Sequence[Doubt]]]
"""What the gateway has against a call. It is told whether time has passed, so that it must look afresh."""
Check = Callable[[Json], tuple[Json, Sequence[Doubt]]]
"""The arguments as they are to be decided, and what the gateway has against them. It may block."""


class Absence(Doubt, frozen=True):
    """The server cannot be asked just now. Unlike other refusals, that one is worth another try."""


def is_outage(refusal: Refused) -> bool:
    return refusal.reason in OUTAGES or refusal.reason.startswith("policy_")


@dataclass
class Calls:
    gate: Gate
    servers: Servers
    wait: float
    """How long a call waits for its approval."""
    run_id: str | None = None
    unattended: bool = False
    trusted_clients: Sequence[str] = ()
    unchecked_key: Path | None = None
    """The gateway's key file, which a service does not know to protect, until the remit is known not to reach it."""

    async def check_key(self, caller: Caller) -> None:
        if file := self.unchecked_key:
            token, scopes = await soon(caller.token), [f"fs:path:{each.parent}" for each in (file, file.resolve())]
            has_paths = any(tool.paths for tool in (await self.views(token)).values())
            reached = await soon(partial(self.gate.kernel.covered, token, scopes))
            if has_paths and reached:
                raise Refused(
                    "protected_target", "the remit's scopes reach the file of --key; keep it in another folder"
                )
            self.unchecked_key = None

    async def offered(self, asking: Exchange) -> set[str]:
        """The tools that the remit names now, or `Refused`."""
        return set(await soon(lambda: self.gate.kernel.offer(asking.caller.token())))

    async def to_list(self, asking: Exchange) -> set[str] | None:
        """`offered`, or None for a remit that does not hold."""
        try:
            return await self.offered(asking)
        except Refused as refusal:
            # A client would keep an empty list long after the outage had passed.
            if is_outage(refusal):
                raise MCPError(types.INTERNAL_ERROR, f"Kernos cannot list anything: {refusal}") from None
            tell(f"nothing is listed: {refusal}")
            return None

    async def instance(self, call: Exchange, tool: ToolView, server: str) -> Instance:
        """The caller's own. None is started for a remit that does not hold, or does not name the tool."""
        if running := self.servers.running(server, call.caller.requester):
            return running.used_by(call)
        try:
            if tool.id in await self.offered(call) or self.gate.audit_only:
                return self.servers.instance(server, call.caller.requester).used_by(call)
        except Refused as refusal:
            raise NoAnswer(refusal.detail) from None
        raise NoAnswer("the remit does not name the tool")

    async def decide(
        self, call: Exchange, tool: ToolView, args: Json, look: Look, check: Check = lambda args: (args, ())
    ) -> tuple[Request, Decision]:
        """A decision on which the call may go ahead. Any other raises `Refused`, or `EffectFailed`."""
        kernel, id, audit_only = self.gate.kernel, tool.id, self.gate.audit_only

        def step(args: Json, doubts: Sequence[Doubt]) -> tuple[Request, Decision]:
            """One step, so that a call that has a path goes to a thread once."""
            args, more = check(args)
            request = self._request(call, id, args, (*doubts, *more))
            return request, kernel.decide_request(request, audit_only=audit_only)

        def withdraw(decided: tuple[Request, Decision]) -> None:
            kernel.withdraw(decided[1])

        request, decision = await soon(partial(step, args, doubts := await look(False)), withdraw)
        if is_held(decision) and await self._is_answered(call, request, decision):
            request, decision = await soon(partial(step, request.args, doubts := await look(True)), withdraw)
        if decision.reason == "tool_unknown" and doubts and isinstance(doubts[0], Absence):
            raise EffectFailed(f"{decision.detail}. It has not run; try again later")
        if not decision.waived:
            decision.require()
        try:
            if (await self.views(request.remit_token)).get(id) != tool:
                raise Refused("capability_mismatch", "the tool's entry has changed since the call arrived")
        except BaseException:
            kernel.withdraw(decision)
            raise
        return request, decision

    async def views(self, token: str) -> Mapping[str, ToolView]:
        return await soon(partial(self.gate.kernel.tool_views, token, audit_only=self.gate.audit_only))

    async def invoke(self, call: Exchange, tool: str, args: Json) -> Any:
        """The result of a tool that Kernos carries out. That takes a capability, so no refusal is waived."""
        request = await soon(partial(self._request, call, tool, args, ()))
        done = await asyncio.to_thread(invoke, self.gate.kernel, request)
        if is_held(done.decision) and not done.redirects and await self._is_answered(call, request, done.decision):
            done = await asyncio.to_thread(lambda: invoke(self.gate.kernel, self._request(call, tool, args, ())))
        if not done.decision.allowed:
            raise NotAllowed(done.decision)
        if done.error is not None:
            raise done.refusal or EffectFailed(done.error)
        return done.result

    def run_of(self, call: Exchange) -> str | None:
        """MCP has no place for a run id, so it is the operator's or else the one that the remit is bound to."""
        return self.run_id or call.caller.run

    def _request(self, call: Exchange, tool: str, args: Json, doubts: tuple[Doubt, ...]) -> Request:
        token, run = call.caller.token(), self.run_of(call)
        key, parent = call.meta.get(IDEMPOTENCY_KEY), readable(call.meta.get("traceparent"))
        return Request(token, tool, args, run, key, self.unattended, doubts=doubts, traceparent=parent)

    async def _is_answered(self, call: Exchange, request: Request, decision: Decision) -> bool:
        if (id := decision.approval_id) is None:
            return False
        tell(f"{request.tool} awaits approval: kernos approvals show {id}")
        await self._confirm(call, request, id)
        call.is_gone |= call.send is None and call.task is None  # It was asked, and has not come back.
        ends, ticked = time.monotonic() + self.wait, 0.0
        waiting = Waiting(self.gate.kernel, request.remit_token, id, None)
        while not call.is_gone:
            try:
                if isinstance(await asyncio.to_thread(waiting.look), ApprovalRequest):
                    return not call.is_gone
            except Refused:
                return not call.is_gone  # The next decision will say why, and record it.
            if (now := time.monotonic()) >= ends:
                break
            if now - ticked >= _TICK:
                ticked = now
                call.tick(f"waiting for approval {id}")
            await asyncio.sleep(_POLL)
        return False

    async def _confirm(self, call: Exchange, request: Request, id: str) -> None:
        """Ask the requester in their own client. Only a ticked box is a yes, and only `decline` is a no."""
        if not (call.caller.is_person and call.name in self.trusted_clients):
            return
        held = await asyncio.to_thread(self.gate.kernel.own_approval, request.remit_token, id)
        reasons = [need.detail or need.reason for need in held.needs if "requester" in need.approver and not need.given]
        shown = visible(to_json(mask_secrets(request.args)).decode())
        # Nobody can confirm what they were not shown, so a longer call is left to the inbox.
        if not reasons or len(shown) > _LONGEST_QUESTION:
            return
        box = {"type": "boolean", "title": "Let this call run", "default": False}
        question = {
            "message": f"Kernos asks you to confirm {request.tool} {shown} ({visible('; '.join(reasons))})",
            "requestedSchema": {"type": "object", "properties": {"confirm": box}, "required": ["confirm"]},
        }
        with suppress(MCPError, Refused, TimeoutError):
            async with asyncio.timeout(_TO_CONFIRM):
                answer = await call.ask("elicitation/create", question)
            match answer:
                case {"action": "accept", "content": {"confirm": True}}:
                    give, reason = self.gate.kernel.approve, "confirmed in the client"
                case {"action": "decline"}:
                    give, reason = self.gate.kernel.reject, "declined in the client"
                case _:
                    return
            actor = {"id": held.requested_by.get("id")}
            await asyncio.to_thread(give, id, actor=actor, reason=reason, via=f"mcp:{call.name}")

    async def forward(
        self,
        call: Exchange,
        request: Request,
        decision: Decision,
        instance: Instance,
        action: Callable[[Link, Json], Awaitable[Done]],
    ) -> Any:
        """The redacted result of `action` on the arguments that were decided. However it ends, it has a receipt."""

        async def act(args: Json) -> Done:
            link = None
            try:
                link = await instance.prepare(call)
                return await action(link, args)
            except (NoAnswer, asyncio.CancelledError) as fault:
                why = str(fault) if isinstance(fault, NoAnswer) else "the call was cancelled"
                if decision.writes and link:
                    raise EffectFailed(f"{why}; the call may have taken effect", "partial") from None
                raise EffectFailed(why) from None

        return await self.gate.carry_out_async(request, decision, act)

    async def hidden(self, request: Request) -> frozenset[str]:
        return await soon(partial(self.gate.hidden, request.remit_token, request.tool))
