"""How the MCP gateway and the SDK adapters run a tool that Kernos does not run itself.

A tool runs only on the arguments that were decided, and only by a consumed capability, or by a refusal that the Kernel
has waived for an audit-only rollout. Either way, its result comes back without the fields that the remit may not see.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from kernos.api import Decision, Done, EffectFailed, Request, spending
from kernos.async_kernel import AsyncKernel
from kernos.effects import awaiting
from kernos.effects.redaction import hidden_fields, redacted
from kernos.errors import Refused
from kernos.gateway.wording import tell
from kernos.interface import Api
from kernos.request import read_arguments

AUDIT_ONLY = "AUDIT ONLY: Kernos is NOT enforcing. Calls that it would refuse or hold are recorded, and then they RUN."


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


def is_held(decision: Decision) -> bool:
    return decision.verdict == "approval_required" and not decision.waived
