"""What the MCP proxy and the SDK adapters share: audit-only rollout, and the words in which a model is refused."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from kernos.api import Decision, Done, EffectFailed, Request, approvers, spending
from kernos.async_kernel import AsyncKernel
from kernos.documents import from_json
from kernos.effects import awaiting
from kernos.effects.redaction import hidden_fields, redacted
from kernos.errors import Refused
from kernos.interface import Api
from kernos.request import read_arguments
from kernos.visible import visible

WITHHELD = "[withheld by Kernos: this remit may not see some fields, and only in JSON can they be masked]"
AUDIT_ONLY = "AUDIT ONLY: Kernos is NOT enforcing. Calls that it would refuse or hold are recorded, and then they RUN."

_ADVICE = {
    ("args_invalid", "request_invalid", "request_too_large", "scope_underivable"): "Correct the arguments.",
    ("scope_not_granted",): "Use a target that this run was granted, or tell the user what access you need.",
    (
        "fact_unavailable",
        "policy_unavailable",
        "policy_stale",
        "store_unavailable",
        "service_unavailable",
        "gateway_busy",
        "deadline_exceeded",
        "capability_expired",
    ): "Try again in a moment.",
    ("capability_mismatch",): "Call it again to have it decided afresh.",
}
_FINAL = (
    "Do not retry or work around this, unless that names a step to take first; tell the user what you could not do."
)
_BLOCKS = ("text", "image", "image_url", "audio", "file", "resource", "resource_link")


class ToolFailed(EffectFailed):
    """The tool answered with an error. `answer` is for the model alone: it may hold data, so no receipt has it."""

    def __init__(self, answer: Any) -> None:
        super().__init__("the tool reported an error")
        self.answer = answer


class Gate:
    def __init__(self, kernel: Api | AsyncKernel, audit_only: bool) -> None:
        self.kernel: Api = kernel.kernel if isinstance(kernel, AsyncKernel) else kernel
        if not isinstance(audit_only, bool):
            raise TypeError("audit_only is True or False")
        self.audit_only = audit_only
        if audit_only:
            tell(f"{'!' * 100}\n{AUDIT_ONLY}\n{'!' * 100}")

    def hidden(self, remit_token: str, tool: str) -> frozenset[str]:
        """The fields of this tool's results that the remit has no grant for."""
        if (view := self.kernel.tool_views(remit_token, audit_only=self.audit_only).get(tool)) is None:
            raise Refused(
                "tool_unknown", f"{tool} has been removed from the configuration, or the remit does not name it"
            )
        redact = view.redact
        return hidden_fields(redact, self.kernel.verify(remit_token).claims.grants) if redact else frozenset()

    def hidden_from(self, request: Request, decision: Decision) -> frozenset[str]:
        """`hidden` for a call that may go ahead. For any other, raises `NotAllowed`."""
        if not decision.waived:
            decision.require()
        return self.hidden(request.remit_token, request.tool)

    def carry_out(self, request: Request, decision: Decision, action: Callable[[dict[str, Any]], Any]) -> Any:
        """Run `action` on the arguments that were decided and give its result redacted, or raise `Refused`."""
        if decision.waived:
            hidden = self.hidden(request.remit_token, request.tool)
            return redacted(_result(action(self._waive(request, decision))), hidden)
        with spending(self.kernel, decision) as capability:
            return self.kernel.carry_out(capability, request.tool, request.args, lambda it: action(it.args)).result

    async def carry_out_async(
        self, request: Request, decision: Decision, action: Callable[[dict[str, Any]], Awaitable[Any]]
    ) -> Any:
        if decision.waived:
            hidden = await awaiting.soon(partial(self.hidden, request.remit_token, request.tool))
            return redacted(_result(await action(self._waive(request, decision))), hidden)
        with spending(self.kernel, decision) as capability:
            done = await awaiting.carry_out(
                self.kernel, capability, request.tool, request.args, lambda it: action(it.args)
            )
        return done.result

    def _waive(self, request: Request, decision: Decision) -> dict[str, Any]:
        tell(f"AUDIT ONLY: {request.tool} runs in spite of {decision.reason} ({decision.decision_id})")
        return read_arguments(request.args).value


def _result(returned: Any) -> Any:
    return returned.result if isinstance(returned, Done) else returned


def tell(text: str) -> None:
    """To the operator, on stderr, where no logging configuration can silence it."""
    print(*(f"kernos: {visible(line)}" for line in text.split("\n")), sep="\n", file=sys.stderr, flush=True)


def is_held(decision: Decision) -> bool:
    return decision.verdict == "approval_required" and not decision.waived


def wording(error: Refused | EffectFailed) -> str:
    """What a model is told: what happened, why, and what it can do next."""
    if isinstance(error, EffectFailed):
        return f"The call failed: {error}"
    decision: Decision | None = getattr(error, "decision", None)
    if decision is not None and decision.verdict == "approval_required":
        who = " and ".join(approvers(need.approver, need.count) for need in decision.approvals)
        return (
            f"Kernos is holding this call (approval_required, {error.reason}): {error.detail}. It has not run. "
            f"Tell the user that {decision.approval_id} awaits approval by {who}. "
            "Once it is approved, call again with exactly the same arguments."
        )
    advice = next((text for reasons, text in _ADVICE.items() if error.reason in reasons), _FINAL)
    return f"Kernos refused this call ({error.reason}): {error.detail.rstrip('.')}. {advice}"


def maskable(output: Any) -> Any:
    """A tool's output without the parts in which redaction cannot find a field: free text, images and files.

    A content block becomes its text.
    """
    if isinstance(output, list | tuple):
        return [maskable(part) for part in output]
    fields = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    if fields.get("type") in _BLOCKS and fields.keys() & {*_BLOCKS, "data", "uri", "url", "base64", "file_data"}:
        holder = fields.get("resource", fields)
        output = holder.get("text", b"") if isinstance(holder, Mapping) else b""
    if not isinstance(output, str | bytes):
        return output
    with suppress(ValueError):
        if isinstance(output, str) and isinstance(from_json(output.encode()), dict | list):
            return output
    return WITHHELD


def text_of(content: Any) -> Any:
    """The text of a list of content blocks. Anything else stays as it is."""
    blocks = content if isinstance(content, list) else [content]
    fields = [block if isinstance(block, Mapping) else getattr(block, "__dict__", {}) for block in blocks]
    texts = [each["text"] for each in fields if each.get("type") == "text" and isinstance(each.get("text"), str)]
    return "\n".join(texts) if texts else content
