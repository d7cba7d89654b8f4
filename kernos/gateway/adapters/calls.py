"""Deciding a model's tool calls so that each has its effect once, however often its run is resumed."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from time import monotonic
from typing import Any, NamedTuple, cast

from msgspec.structs import astuple, replace

from kernos.api import ApprovalRequest, Decision, Note, Request, ToolView, usual_names
from kernos.async_kernel import AsyncKernel
from kernos.documents import digest, to_json
from kernos.errors import OUTAGES, ConfigError, Refused
from kernos.gateway.adapters.arguments import completed
from kernos.gateway.adapters.meter import Meter
from kernos.gateway.gate import Gate, is_held
from kernos.holder import acting_as
from kernos.interface import Api
from kernos.masking import mask_text
from kernos.recent import Recent
from kernos.request import read_arguments

_FRESH = 2.0
"""For how many seconds a decision waits for its call. Its capability lasts longer."""


class Proposal(NamedTuple):
    """A tool call as the model made it."""

    name: str
    schema: dict[str, Any]
    args: Any
    call_id: str
    source: str | None = None
    """The name of the server or toolset that it came from."""


class Decided(NamedTuple):
    request: Request
    decision: Decision
    edited: bool = False

    @property
    def preface(self) -> str:
        """Without it, the model would take the result for that of its own arguments."""
        return f"An approver changed the arguments to {to_json(self.request.args).decode()}.\n" if self.edited else ""

    def shown(self, proposal: Proposal) -> dict[str, Any]:
        """What a pause says of a held call. The SDK saves it, so it holds no token."""
        decision = self.decision.to_dict()
        shown = {key: decision[key] for key in ("approval_id", "reason", "detail", "approvals", "scopes")}
        return {**shown, "tool": self.request.tool, "args": self.request.args, "call": proposal.call_id}


class ToolCalls:
    def __init__(self, kernel: Api | AsyncKernel, tools: Mapping[str, str] | None, audit_only: bool) -> None:
        self.gate = Gate(kernel, audit_only)
        self.kernel, self._ids = self.gate.kernel, dict(tools or {})
        self.meter = Meter(self.kernel)
        self._ahead = Recent[list[tuple[float, Decided]]](256, lambda _: 1)

    def check(self, name: str, source: str | None = None) -> None:
        """Raises `ConfigError` for a tool that cannot be decided. A client finds that out only under a remit."""
        if not self.kernel.is_remote:
            self._view(self.kernel.tool_views(""), name, source)

    def _view(self, views: Mapping[str, ToolView], name: str, source: str | None) -> ToolView:
        """`payments.issue` is the SDK's `payments_issue` or `issue`, unless it was mapped."""
        full = f"{source}.{name}" if source else name
        if mapped := self._ids.get(full) or self._ids.get(name):
            view = views.get(mapped)
        else:
            # The `delete` of a server named `customers` is not `drafts.delete`.
            view = views.get(full) or next(
                (it for it in views.values() if name in it.names and not (source and name == usual_names(it.id)[0])),
                None,
            )
        if view is None:
            found = " and ".join(id for id in views if not mapped and full in usual_names(id))
            raise ConfigError(
                f"the tool {full} matches {found or 'no entry under `tools`'}; "
                f"describe it, and map it as tools={{{full!r}: <id>}}"
            )
        if view.runs:
            raise ConfigError(f"{view.id} has `run:`, so Kernos carries it out; serve it with `kernos mcp`")
        return view

    def decide_ahead(self, proposal: Proposal) -> Decided:
        """For an SDK that asks whether a call is held just before it makes it. That `decide` gets this answer."""
        if not is_held((decided := self._decide(proposal)).decision):
            self._ahead.put(_identity(proposal), [(monotonic() + _FRESH, decided)])
        return decided

    def decide(self, proposal: Proposal) -> Decided:
        """Asking again gives the same capability, and so the stored result."""
        with suppress(IndexError):
            until, decided = (self._ahead.get(_identity(proposal)) or []).pop()
            if monotonic() < until:
                return decided
        return self._decide(proposal)

    def _decide(self, proposal: Proposal, *, dry_run: bool = False) -> Decided:
        context, views = _context(), cast("Mapping[str, ToolView]", {})
        try:
            views = self.kernel.tool_views(context.remit_token, audit_only=self.gate.audit_only)
            view = self._view(views, proposal.name, proposal.source)
        except (ConfigError, Refused) as fault:
            # A service does not describe a tool that the remit lacks. Its id gives the refusal the right reason.
            name = f"{proposal.source}.{proposal.name}" if proposal.source else proposal.name
            likely = self._ids.get(name) or self._ids.get(proposal.name) or name.replace("_", ".", "." not in name)
            tool = f"unmapped:{name}" if likely in views or "." not in likely else likely
            refusal = fault if isinstance(fault, Refused) else Refused("tool_unknown", str(fault))
            return self._turn_down(replace(context, tool=tool[:200], args=proposal.args), refusal)
        tool = view.id
        try:
            proposed = read_arguments(proposal.args)
            noted = partial(self.kernel.note, context, proposal.call_id)
            note = noted()
        except Refused as refusal:
            return self._turn_down(replace(context, tool=tool, args=proposal.args), refusal)

        if note.rejected is not None:
            raise rejection(note.rejected)
        self.meter.settle(context.remit_token)
        edit = note.edited if note.proposed == proposed.digest else None
        args = completed(view, proposal.schema, proposed.value if edit is None else edit)
        args = self.kernel.anchor(context.remit_token, tool, args, audit_only=self.gate.audit_only)
        version = digest(to_json((proposal.call_id, tool, read_arguments(args).digest)))
        request = replace(context, tool=tool, args=args, idempotency_key=note.allowed_as or version, dry_run=dry_run)
        decision = self.kernel.decide_request(request, audit_only=self.gate.audit_only)

        if decision.capability and not note.allowed_as:
            note = noted(lambda now: replace(now, allowed_as=now.allowed_as or version))
            if note.allowed_as != version:
                decision = self.kernel.decide_request(replace(request, idempotency_key=note.allowed_as))
        elif is_held(decision) and decision.approval_id not in (None, note.approval_id):
            held = Note(decision.approval_id, proposed.digest, edit)
            noted(lambda now: replace(held, allowed_as=now.allowed_as, first=now.first))
        return Decided(request, decision, edit is not None)

    def _turn_down(self, request: Request, fault: Refused) -> Decided:
        """Have the Kernel find the same fault, and record it. If it finds none, the call still must not run."""
        if fault.reason not in OUTAGES:
            if (decision := self.kernel.decide_request(request)).verdict == "deny":
                return Decided(request, decision)
            self.kernel.withdraw(decision)
        raise fault

    def holds(self, proposal: Proposal) -> bool:
        """Ask for approval if the call needs it, but take no capability, which would expire during a pause."""
        return is_held(self._decide(proposal, dry_run=True).decision) and is_held(self._decide(proposal).decision)

    def pending(self, call_id: str) -> ApprovalRequest:
        approval_id = self.kernel.note(_context(), call_id).approval_id
        if approval_id is None:
            raise Refused("approval_not_found", "Kernos has not held this call under this remit and run")
        return self.kernel.approval(approval_id)

    def is_noted(self, call_id: str) -> bool:
        """Whether a call was held or allowed under this id. A bad remit has no notes, and its call is refused."""
        try:
            return self.kernel.note(_context(), call_id) != Note()
        except Refused as refusal:
            if refusal.reason in OUTAGES:
                raise
            return False

    def is_taken(self, call_id: str, answer: str) -> bool:
        """Whether another answer of the model has used this id. In doubt it has not, so that no effect is repeated."""
        with suppress(Refused, ConfigError):
            note = self.kernel.note(_context(), call_id, lambda now: Note(first=answer) if now == Note() else now)
            return note.first not in (None, answer)
        return False

    def first_at(self, shared: str, who: str) -> str:
        """Who was the first to ask this about `shared`, in any process."""
        return self.kernel.note(_context(), shared, lambda now: replace(now, first=now.first or who)).first or who

    def is_answered(self, proposal: Proposal, beside: Collection[str]) -> bool:
        """Whether the call would not be held again, for an SDK that cannot pause it twice.

        Identical calls share a request, whose approval lets one run. `beside` are the ids of the run's paused calls.
        """
        request, note = self.pending(proposal.call_id), self.kernel.note(_context(), proposal.call_id)
        if note.allowed_as or note.rejected is not None:
            return True
        if request.state == "approved":
            first = self.first_at(request.id, proposal.call_id)
            if first == proposal.call_id or first not in beside:
                return True
            if note.edited is None:
                return False
        return request.state != "pending" and not self.holds(proposal)

    def approve(
        self, call_id: str, actor: Mapping[str, Any], reason: str, args: Mapping[str, Any] | None, via: str | None
    ) -> ApprovalRequest:
        """With `args`, the actor turns the proposed call down, and the edited one will be decided in its place."""
        request, noted = self.pending(call_id), partial(self.kernel.note, _context(), call_id)
        edit, note = read_arguments(request.args if args is None else args), noted()
        as_proposed = note.edited is None and edit.digest == note.proposed
        if args is None or as_proposed or edit.value in (request.args, note.edited):
            return self._answer(True, call_id, request, actor, reason, via) or request
        answered = self._answer(False, call_id, request, actor, reason and f"Edited: {reason}", via)
        noted(lambda now: replace(now, edited=edit.value))
        return answered or request

    def reject(self, call_id: str, actor: Mapping[str, Any], reason: str, via: str | None) -> ApprovalRequest:
        request = self.pending(call_id)
        if (answered := self._answer(False, call_id, request, actor, reason, via)) is None:
            self.kernel.note(_context(), call_id, lambda now: replace(now, rejected=reason))
        return answered or request

    def _answer(
        self, yes: bool, call_id: str, request: ApprovalRequest, actor: Mapping[str, Any], reason: str, via: str | None
    ) -> ApprovalRequest | None:
        """None if the actor has answered this request already, for an identical call. A yes cannot undo their no."""
        try:
            answered = (self.kernel.approve if yes else self.kernel.reject)(
                request.id, actor=actor, reason=reason, via=via
            )
        except Refused as refusal:
            has_replied = any(reply.actor == actor.get("id") for reply in request.replies)
            if refusal.reason != "already_decided" or not has_replied or (yes and request.state == "rejected"):
                raise
            if self.first_at(request.id, call_id) == call_id:
                raise
            return None
        self.first_at(request.id, call_id)
        return answered


def rejection(comment: str) -> Refused:
    return Refused("approval_rejected", f"an approver rejected this call: {mask_text(comment)}")


def _identity(proposal: Proposal) -> bytes:
    return sha256(ascii((astuple(_context()), proposal)).encode()).digest()


def _context() -> Request:
    if (context := acting_as.get()) is None:
        raise ConfigError("no remit is in force; run, answer and resume the agent inside `with kernos.acting(token):`")
    return context
