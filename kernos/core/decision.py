"""The answer to a request."""

from secrets import token_hex
from typing import Any, NoReturn, Self

import msgspec

from kernos.engine.interface import Approval, Verdict
from kernos.errors import KernosError, Refused


class Decision(msgspec.Struct, frozen=True, omit_defaults=True):
    verdict: Verdict
    reason: str
    detail: str
    scopes: list[str]
    writes: bool
    approvals: list[Approval]
    policy_revision: str | None
    """None where no policy was reached."""
    decision_id: str
    approval_id: str | None = None
    capability: str | None = None
    waived: bool = False
    """An audit-only caller may go ahead although the verdict is not `allow`."""

    @classmethod
    def refusing(cls, refusal: Refused, decision_id: str) -> Self:
        """A deny that no policy took part in."""
        return cls("deny", refusal.reason, refusal.detail, [], False, [], None, decision_id)

    @classmethod
    def unrecorded(cls, fault: KernosError) -> Self:
        detail = fault.detail if isinstance(fault, Refused) else str(fault)
        return cls.refusing(Refused("store_unavailable", detail), f"unrecorded_{token_hex(8)}")

    @property
    def allowed(self) -> bool:
        return self.verdict == "allow"

    def require(self) -> str:
        """The capability, or `NotAllowed`."""
        if not self.allowed:
            raise NotAllowed(self)
        if self.capability is None:
            raise Refused("capability_invalid", "a dry run carries no capability")
        return self.capability

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def __bool__(self) -> NoReturn:
        raise TypeError("a Decision is neither true nor false; use decision.allowed")

    def __repr__(self) -> str:
        """Without the capability, which would otherwise reach logs."""
        return f"Decision({self.verdict}, {self.reason}, {self.detail!r}, id={self.decision_id})"


class NotAllowed(Refused):
    """A call was denied or awaits approval; `decision` says which."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.reason, decision.detail)
        self.args = (decision,)
        self.decision = decision
