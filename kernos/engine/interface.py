"""What the Kernel needs of an engine, and the one reading of an engine's answer."""

from abc import ABC, abstractmethod
from typing import Annotated

import msgspec

from kernos.api import Approval, Caution, Verdict
from kernos.policy.input import Entry, Reads

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class Answer(msgspec.Struct, frozen=True):
    """What an entry point decided. Decoding into this type is what keeps an odd result from counting as one."""

    verdict: Verdict
    reason: _Text
    detail: _Text
    revision: _Text
    approvals: tuple[Approval, ...] = ()
    """call: every approval needed, whenever the verdict turns on them."""
    waivable: bool = False
    """call: an audit-only rollout may let this refusal through."""
    warnings: tuple[Caution, ...] = ()
    controls: tuple[str, ...] = ()
    """call: the `control` of every result that fired."""
    enforces: tuple[str, ...] = ()
    """Those of `LATER_CLAIMS` that the bundle's core rules know."""
    field: str | None = None
    """narrowing: the claim that widens."""
    satisfies: tuple[int, ...] = ()
    """approval: the positions of the needs that the actor can answer."""
    tools: tuple[str, ...] = ()
    """offer: the tools that the remit names."""
    scopes: tuple[str, ...] = ()
    """offer: the scopes that the remit covers."""
    protected: tuple[int, ...] = ()
    """floor_check: the positions of the places that no remit reaches."""
    names: tuple[str, ...] = ()
    """floor_check: how the lower-cased names of protected files start, for whoever walks a tree."""
    by_name: tuple[str, ...] = ()
    """floor_check: the lower-cased entries that match in any folder, such as `.git/hooks/` and `.env.`."""
    telling: tuple[str, ...] | None = None
    """floor_check: the floor treats alike all files in one folder whose lower-cased names start with none of these."""


class Engine(ABC):
    """Evaluates Rego, safely across threads and fork. A failure is `Refused`: policy_unavailable or policy_error."""

    reads: Reads | None = None
    """Known only where the bundle is fixed for the engine's life. Without it the whole input is sent every time."""

    own_files: tuple[str, ...] = ()
    """Files and folders through which this engine could be changed or impersonated."""

    @abstractmethod
    def ask(self, entry: Entry, document: bytes) -> Answer:
        """Evaluate an entry point on `document`, the JSON text of `input`, by `kernos.deadline.ends`."""

    @abstractmethod
    def check(self) -> str:
        """Return the revision that would decide now, or raise `Refused`."""

    @abstractmethod
    def close(self) -> None:
        """Let go of processes and connections."""
