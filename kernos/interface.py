"""What a `Kernel` and a client from `kernos.connect` both offer. Gateways, adapters and the decorator use only this."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from math import inf
from typing import Any, Self

from kernos.api import (
    ApprovalRequest,
    Decision,
    Ending,
    Intent,
    Note,
    Performed,
    RawRequest,
    Receipt,
    Request,
    ToolView,
    Usage,
)
from kernos.effects.decorator import Function, guard
from kernos.effects.underway import Underway
from kernos.errors import OUTAGES, Refused
from kernos.remit.token import Remit


class Api(ABC):
    """Safe to share between threads, and to use on both sides of a fork.

    For a remit that has a holder, a `proof` that is left out is made by the holder in `kernos.acting`.
    """

    is_remote = False
    """A client, which learns of tools only through a remit."""

    @abstractmethod
    def close(self) -> None: ...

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
        proof: str | None = None,
    ) -> Decision:
        """Decide one call. Whatever goes wrong, the result is a deny rather than an exception."""
        return self.decide_request(
            Request(remit_token, tool, args, run_id, idempotency_key, unattended, dry_run, proof)
        )

    @abstractmethod
    def decide_request(self, raw: RawRequest, /, *, audit_only: bool = False) -> Decision:
        """`decide`, for a request as a mapping or JSON bytes. With `audit_only`, some refusals come back `waived`."""

    @abstractmethod
    def withdraw(self, decision: Decision) -> None:
        """Void an allow that could not be handed to its caller. Its charge and approval are given back, soon."""

    @abstractmethod
    def offer(self, remit_token: str) -> list[str]:
        """The registered tools that the remit names, or `Refused` if it does not hold now."""

    @abstractmethod
    def covered(self, remit_token: str, scopes: Collection[str]) -> list[str]:
        """Those of these scopes that the remit's cover. It is for what to show: every call is still decided."""

    @abstractmethod
    def reachable(self, remit_token: str, tool: str, calls: Sequence[dict[str, Any]]) -> list[bool]:
        """For each of these sets of arguments, whether the remit has its scopes. This too is only for what to show."""

    # Effects

    @abstractmethod
    def consume(
        self, capability: str | None, tool: str, args: dict[str, Any], *, audience: str | None = None
    ) -> Intent:
        """Use up the capability for exactly this call, and commit the intent. `audience` is your connector."""

    @abstractmethod
    def complete(
        self,
        capability: str | None,
        result: Any = None,
        *,
        outcome: Ending | None = None,
        error: str | None = None,
        rollback: str | None = None,
    ) -> Receipt:
        """Record how a consumed capability's effect ended, once. `rollback` is a hint for undoing it."""

    @abstractmethod
    def begin(
        self, capability: str, tool: str, args: dict[str, Any], *, audience: str | None = None
    ) -> Underway | Performed:
        """The first part of `carry_out`. A retry under an idempotency key gets the stored result instead."""

    def carry_out(self, capability: str, tool: str, args: dict[str, Any], action: Callable[[Intent], Any]) -> Performed:
        """`consume`, the action, redaction and `complete`."""
        if isinstance(effect := self.begin(capability, tool, args), Performed):
            return effect
        try:
            done = effect.screened(action(effect.intent))
        except Exception as error:
            effect.fail(error)
            raise
        return effect.succeed(done)

    @abstractmethod
    def receipt(self, decision_id: str) -> Receipt | None: ...

    @abstractmethod
    def note(self, context: Request, call_id: str, change: Callable[[Note], Note] | None = None) -> Note:
        """Read or change what an adapter keeps about one tool call."""

    # Tools

    @abstractmethod
    def tool_views(self, remit_token: str, *, audit_only: bool = False) -> Mapping[str, ToolView]:
        """The tools by id, to be read only. A Kernel gives them all, whatever the token.

        A service gives those that the remit names, while it holds, and a client keeps them for some seconds. An
        `audit_only` caller runs the others too, so a service that allows such callers gives it all of them.
        """

    @abstractmethod
    def anchor(self, remit_token: str, tool: str, args: dict[str, Any], *, audit_only: bool = False) -> dict[str, Any]:
        """The arguments with each path absolute and resolved, to be decided and handed to the tool in that form.

        A path that leads outside the remit's scopes is not resolved, and is left for the decision to refuse.
        """

    @abstractmethod
    def register(self, tool: str, **description: Any) -> None:
        """Add a tool. The keywords are the keys of an entry under `tools`."""

    def tool(
        self, tool: str, *, context: str | Collection[str] = (), **description: Any
    ) -> Callable[[Function], Function]:
        """A decorator that guards a sync or async function as this tool, described here or in the configuration.

        `context` names the parameters that the agent's framework fills. They are not decided, copied or recorded.
        """
        if description:
            self.register(tool, **description)
        return lambda function: guard(self, tool, function, [context] if isinstance(context, str) else context)

    # Remits

    @abstractmethod
    def verify(self, remit_token: str) -> Remit:
        """Check the signatures, and that each link narrows. Whether the remit holds now is asked with each call."""

    @abstractmethod
    def issue(self, /, *, via: str | None = None, **claims: Any) -> str:
        """Sign a new remit. The keywords are claim names, or `ttl`."""

    @abstractmethod
    def obtain(
        self,
        template: str,
        *,
        person: Mapping[str, Any] | None = None,
        run: str | None = None,
        holder: str | None = None,
        via: str | None = None,
    ) -> str:
        """Issue a remit from a template. A `person` needs one of its `roles`, and becomes `requested_by`."""

    @abstractmethod
    def derive(self, remit_token: str, /, *, proof: str | None = None, **claims: Any) -> str:
        """Sign a narrower remit, or raise `Refused`. What is left out is inherited."""

    @abstractmethod
    def renew(
        self,
        remit_token: str,
        *,
        ttl: Any = None,
        trusted: bool = True,
        proof: str | None = None,
        via: str | None = None,
    ) -> str:
        """The same remit for longer, with its usage and approvals. Its holder's own request is not `trusted`."""

    @abstractmethod
    def revoke(
        self,
        token_or_rid: str,
        *,
        reason: str = "",
        via: str | None = None,
        by: str | None = None,
        proof: str | None = None,
    ) -> bool:
        """Stop a remit, its descendants and their unused capabilities. Returns whether the store knew of it.

        With `by`, it is that token's holder who asks, and the remit must be theirs or a descendant.
        """

    @abstractmethod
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
        """Report model usage, against this remit and every ancestor. The agent's own figure is not `trusted`.

        A remit is charged once under each `idempotency_key`.
        """

    @abstractmethod
    def usage(self, token_or_rid: str, *, proof: str | None = None) -> Usage:
        """An operator may ask by rid, which needs no proof."""

    # Approvals

    @abstractmethod
    def approve(
        self, approval_id: str, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> ApprovalRequest:
        """Give every approval that `actor` can. `via` says how they were identified; the default is the OS user."""

    @abstractmethod
    def reject(
        self, approval_id: str, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> ApprovalRequest: ...

    @abstractmethod
    def approval(self, approval_id: str) -> ApprovalRequest: ...

    @abstractmethod
    def approvals(self, *, pending: bool = True, run: str | None = None) -> Iterator[ApprovalRequest]: ...

    @abstractmethod
    def own_approval(self, remit_token: str, approval_id: str, *, proof: str | None = None) -> ApprovalRequest:
        """A request of this remit or a descendant, as an agent may see it. Looking is not recorded."""

    def wait(self, remit_token: str, approval_id: str, *, timeout: float | None = None) -> ApprovalRequest:
        """`own_approval`, once it is no longer pending or the time is up. A rejection's comment is in `replies`."""
        waiting = Waiting(self, remit_token, approval_id, timeout)
        while not isinstance(found := waiting.look(), ApprovalRequest):
            time.sleep(found)
        return found


def charged(tokens: int, usd: float | Decimal | str, proof: str | None) -> dict[str, Any]:
    """What the proof of a charge covers. As a text, a Decimal keeps all its digits."""
    return {"tokens": tokens, "usd": str(usd) if isinstance(usd, Decimal) and not proof else usd}


class Waiting:
    """One wait for an approval, which outlasts a restart of the service or the store."""

    def __init__(self, kernel: Api, remit_token: str, approval_id: str, timeout: float | None) -> None:
        self._kernel, self._asked, self._began = kernel, (remit_token, approval_id), time.monotonic()
        self._timeout = inf if timeout is None else timeout

    def look(self) -> ApprovalRequest | float:
        """The request, or for how many seconds to pause."""
        waited = time.monotonic() - self._began
        try:
            request = self._kernel.own_approval(*self._asked)
            if request.state != "pending" or waited >= self._timeout:
                return request
        except Refused as refusal:
            if refusal.reason not in OUTAGES or waited >= self._timeout:
                raise
        return min(0.05 + waited / 10, 2.0, self._timeout - waited)
