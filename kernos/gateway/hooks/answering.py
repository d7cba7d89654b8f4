"""Answering one event of a host: deciding a tool call before it runs, and recording its result afterwards.

The host carries the call out, so its capability is consumed as soon as it is allowed.
"""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from kernos.account import user
from kernos.api import Decision, NotAllowed, Request, spending
from kernos.errors import ConfigError, Refused
from kernos.gateway.hooks.calls import call_of
from kernos.gateway.hooks.home import Home
from kernos.gateway.hooks.hosts import HOSTS, Host
from kernos.gateway.hooks.sessions import Sessions
from kernos.gateway.hooks.settings import is_hooked
from kernos.gateway.mending import mended_json
from kernos.gateway.wording import wording
from kernos.kernel import Kernel

_ASKED = "asked"
"""Noted for a call in place of its capability, if the host was told to ask its user."""


class Event(msgspec.Struct):
    hook_event_name: str
    tool_name: str
    tool_input: Any
    session_id: str | None = None
    conversation_id: str | None = None
    tool_use_id: str | None = None
    cwd: str | None = None
    workspace_roots: list[str] = []
    cursor_version: Any = msgspec.UNSET
    tool_response: Any = None
    tool_output: Any = None

    @property
    def folder(self) -> str:
        return self.cwd or "".join(self.workspace_roots[:1])


def read_event(raw: bytes) -> Event:
    try:
        return msgspec.convert(mended_json(raw), Event)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the hook's input is not a tool call: {error}") from None


class Answerer:
    def __init__(self, kernel: Kernel, home: Home) -> None:
        self.kernel, self._home, self._sessions = kernel, home, Sessions(kernel, home.folder / "sessions")

    def answer(self, name: str, event: Event) -> bytes:
        """What the hook prints."""
        host, session = HOSTS[name], event.session_id or event.conversation_id
        if not session:
            raise ConfigError("the hook's input has no session_id")
        if (moment := host.events.get(event.hook_event_name)) is None:
            raise ConfigError(f"the hook's input is none of {host.title}'s events {', '.join(host.events)}")
        run = f"{name}:{session}"
        key = json.dumps([run, event.tool_name, event.tool_use_id or event.tool_input])
        if moment != "before":
            self._after(host, event, run, key, failed=moment == "failed")
            return host.no_objection()
        try:
            return self._before(host, self._request(host, event, run), key)
        except Refused as refusal:
            if refusal.reason == "store_unavailable":
                raise
            return host.objection("deny", wording(refusal) + self._advice(name, event, refusal.reason))

    def _advice(self, name: str, event: Event, reason: str) -> str:
        if reason == "protected_target" and re.search(r"(?i)grep\b|\brg\b", f"{event.tool_name} {event.tool_input}"):
            return " If a search only came upon that file, you may search again without it, as with --exclude='.env*'."
        if reason.endswith("_outside_repository"):
            for top in (here := Path(event.folder), *here.parents):
                if is_hooked(name, top, self._home) and Home.of(top.resolve()) != self._home:
                    return (
                        f" {top} has the hook of another folder; the user must run `kernos hook install {name}` there."
                    )
        return ""

    def _request(self, host: Host, event: Event, run: str) -> Request:
        tool, args = call_of(event.tool_name, event.tool_input, event.folder, self.kernel.tools)
        if tool == "files.search":
            args["output_mode"] = args.get("output_mode") or host.search_mode
        return Request(self._sessions.token(run), tool, args, run)

    def _before(self, host: Host, request: Request, key: str) -> bytes:
        decision = self.kernel.decide_request(request)
        if not _is_for_the_user(decision):
            self._sessions.begin(key, self._consume(request, decision))
            return host.no_objection()
        why = "; ".join(need.detail or need.reason for need in decision.approvals)
        if host.asks:
            self._sessions.begin(key, _ASKED)
            return host.objection("ask", f"Kernos ({decision.reason}): {why}")
        return host.objection(
            "deny",
            f"Kernos is holding this call ({decision.reason}): {why}. It has not run. Write it out plainly, or ask the "
            f"user to run `kernos hook approve {decision.approval_id}` in a terminal of their own, and then call again "
            "with exactly the same arguments.",
        )

    def _consume(self, request: Request, decision: Decision) -> str:
        with spending(self.kernel, decision) as capability:
            self.kernel.consume(capability, request.tool, request.args)
        return capability

    def _after(self, host: Host, event: Event, run: str, key: str, *, failed: bool) -> None:
        if not (note := self._sessions.end(key)):
            return
        try:
            capability = self._confirmed(host, self._request(host, event, run)) if note == _ASKED else note
        except NotAllowed:
            # The ledger has the refusal, and the call is over.
            return
        result = event.tool_output if event.tool_response is None else event.tool_response
        # An error's text may hold data, so no receipt has it.
        self.kernel.complete(capability, result, error="the tool reported an error" if failed else None)

    def _confirmed(self, host: Host, request: Request) -> str:
        """No host reports its user's answer, but a call that has run was given a yes."""
        decision = self.kernel.decide_request(request)
        if _is_for_the_user(decision):
            reason, via = f"confirmed at the prompt of {host.title}", "hook"
            self.kernel.approve(str(decision.approval_id), actor={"id": user()}, reason=reason, via=via)
            decision = self.kernel.decide_request(request)
        return self._consume(request, decision)


def _is_for_the_user(decision: Decision) -> bool:
    is_held = decision.verdict == "approval_required"
    return is_held and all(need.approver.get("requester") is True for need in decision.approvals)
