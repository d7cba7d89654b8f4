"""Deciding a model's tool calls so that each has its effect once, however often its run is resumed."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from kernos.api import ApprovalRequest, Decision, Note, Request
from kernos.async_kernel import AsyncKernel
from kernos.documents import digest, to_json
from kernos.errors import ConfigError, Refused
from kernos.gateway.forwarding import anchored, closed_check, usual_names
from kernos.gateway.gate import Gate, is_held
from kernos.holder import acting_as
from kernos.interface import Api
from kernos.request import read_arguments


class Proposal(NamedTuple):
    """A tool call as the model made it."""

    name: str
    schema: dict[str, Any]
    args: Any
    call_id: str


class Decided(NamedTuple):
    request: Request
    decision: Decision
    edited: bool = False

    @property
    def preface(self) -> str:
        """Without it, the model would take the result for that of its own arguments."""
        return f"An approver changed the arguments to {to_json(self.request.args).decode()}.\n" if self.edited else ""


class ToolCalls:
    def __init__(self, kernel: Api | AsyncKernel, tools: Mapping[str, str] | None, audit_only: bool) -> None:
        self.gate = Gate(kernel, audit_only)
        self.kernel, self._ids = self.gate.kernel, dict(tools or {})

    def tool_id(self, name: str) -> str:
        """`payments.issue` is the SDK's `payments_issue` or `issue`, unless it was mapped."""
        known = self.kernel.tools
        if name in self._ids:
            matches = [self._ids[name]] if self._ids[name] in known else []
        else:
            matches = [id for id in known if name in usual_names(id)]
        if len(matches) != 1:
            found = " and ".join(matches) or "no entry under `tools`"
            raise ConfigError(f"the tool {name} matches {found}; describe it, and map it as tools={{{name!r}: <id>}}")
        if known[matches[0]].spec.run:
            raise ConfigError(f"{matches[0]} has `run:`, so Kernos carries it out; serve it with `kernos mcp`")
        return matches[0]

    def decide(self, proposal: Proposal, *, dry_run: bool = False) -> Decided:
        """Asking again gives the same capability, and so the stored result."""
        context = _context()
        try:
            tool = self.tool_id(proposal.name)
        except ConfigError:
            unknown = replace(context, tool=f"unmapped:{proposal.name}"[:200], args=proposal.args)
            return Decided(unknown, self.kernel.decide_request(unknown))
        try:
            self.kernel.verify(context.remit_token)
            proposed = read_arguments(proposal.args)
        except Refused:
            # The Kernel will find the same fault, and record it.
            faulty = replace(context, tool=tool, args=proposal.args)
            return Decided(faulty, self.kernel.decide_request(faulty))

        noted = partial(self.kernel.note, context, proposal.call_id)
        note = noted()
        edit = note.edited if note.proposed == proposed.digest else None
        args = self._complete(tool, proposal.schema, proposed.value if edit is None else edit)
        version = digest(to_json((proposal.call_id, tool, read_arguments(args).digest)))
        request = replace(context, tool=tool, args=args, idempotency_key=note.allowed_as or version, dry_run=dry_run)
        decision = self.kernel.decide_request(request, audit_only=self.gate.audit_only)

        if decision.capability and not note.allowed_as:
            note = noted(lambda now: replace(now, allowed_as=now.allowed_as or version))
            if note.allowed_as != version:
                decision = self.kernel.decide_request(replace(request, idempotency_key=note.allowed_as))
        elif is_held(decision) and decision.approval_id not in (None, note.approval_id):
            held = Note(decision.approval_id, proposed.digest, edit)
            noted(lambda now: replace(held, allowed_as=now.allowed_as))
        return Decided(request, decision, edit is not None)

    def holds(self, proposal: Proposal) -> bool:
        """Ask for approval if the call needs it, but take no capability, which would expire during a pause."""
        return is_held(self.decide(proposal, dry_run=True).decision) and is_held(self.decide(proposal).decision)

    def _complete(self, tool: str, schema: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
        """What the function will get, defaults and all. An SDK would turn "false" into False after the decision."""
        spec, properties = self.kernel.tools[tool].spec, schema.get("properties", {})
        if properties:
            spec.check_optional_among(properties, tool)
        defaults = {
            name: its["default"] for name, its in properties.items() if isinstance(its, dict) and "default" in its
        }
        stated = {
            name: value for name, value in args.items() if value is not None or defaults.get(name, ...) is not None
        }
        closed_check({**schema, "required": []}, spec)(stated)
        return anchored(self.kernel, spec, defaults | args)

    def pending(self, call_id: str) -> ApprovalRequest:
        approval_id = self.kernel.note(_context(), call_id).approval_id
        if approval_id is None:
            raise Refused("approval_not_found", "Kernos has not held this call under this remit and run")
        return self.kernel.approval(approval_id)

    def approve(
        self, call_id: str, actor: Mapping[str, Any], reason: str, args: Mapping[str, Any] | None, via: str | None
    ) -> ApprovalRequest:
        """With `args`, the actor turns the proposed call down, and the edited one will be decided in its place."""
        request, noted = self.pending(call_id), partial(self.kernel.note, _context(), call_id)
        edit, note = read_arguments(request.args if args is None else args), noted()
        as_proposed = note.edited is None and edit.digest == note.proposed
        if args is None or as_proposed or edit.value in (request.args, note.edited):
            return self.kernel.approve(request.id, actor=actor, reason=reason, via=via)
        request = self.kernel.reject(request.id, actor=actor, reason=reason and f"Edited: {reason}", via=via)
        noted(lambda now: replace(now, edited=edit.value))
        return request

    def reject(self, call_id: str, actor: Mapping[str, Any], reason: str, via: str | None) -> ApprovalRequest:
        return self.kernel.reject(self.pending(call_id).id, actor=actor, reason=reason, via=via)


def _context() -> Request:
    if (context := acting_as.get()) is None:
        raise ConfigError("no remit is in force; run, answer and resume the agent inside `with kernos.acting(token):`")
    return context
