"""The values that cross `kernos.interface`.

Every value is the caller's own. Changing one changes nothing that Kernos keeps, or gives to another caller.
This module loads no engine, store or parser.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NoReturn, Self

import msgspec

from kernos.errors import ConfigError, KernosError, Refused
from kernos.remit.claims import Claims

if TYPE_CHECKING:
    from kernos.interface import Api

PROOF_HEADER = "kernos-proof"

Verdict = Literal["allow", "approval_required", "deny"]
Ending = Literal["succeeded", "failed", "rolled_back", "partial"]


class Doubt(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A gateway's reason to refuse a call, which is ranked and recorded like one that Kernos found."""

    reason: Literal["tool_unknown", "args_invalid", "scope_underivable"]
    detail: Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]
    argument: str | None = None
    """With this, it counts only if a scope, limit, fact or rule depends on that argument."""


class Request(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    remit_token: str
    tool: str
    args: dict[str, Any]
    run_id: str | None = None
    idempotency_key: str | None = None
    unattended: bool | None = False
    dry_run: bool | None = False
    proof: str | None = None
    doubts: tuple[Doubt, ...] = ()
    traceparent: str | None = None

    def __repr__(self) -> str:
        return f"Request(tool={self.tool!r}, run_id={self.run_id!r})"


RawRequest = Request | Mapping[str, Any] | bytes | str


class Approval(msgspec.Struct, frozen=True, omit_defaults=True):
    """An approval that a call needs. `approver` is `{"user": id}`, `{"role": name}` or `{"requester": true}`."""

    reason: Annotated[str, msgspec.Meta(min_length=1)]
    approver: dict[str, Any]
    detail: str | None = None
    sla: str | None = None
    escalate_to: dict[str, str] | None = None
    count: int = 1
    """How many different people must give it."""
    control: str | None = None


def approvers(approver: Mapping[str, Any], count: int = 1) -> str:
    """As people read it: `user u-tom`, `2 people with role finance_admin` or `the requester`."""
    named = "".join("the requester" if name is True else f"{kind} {name}" for kind, name in approver.items())
    return named if count == 1 else f"{count} people with {named}"


class Caution(msgspec.Struct, frozen=True, omit_defaults=True):
    """A result of a policy's `warn`. It changes no verdict."""

    reason: str
    detail: str
    control: str | None = None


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
    warnings: tuple[Caution, ...] = ()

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


class Place(NamedTuple):
    """A file or folder that a call touches."""

    path: str
    """A target's first place has every symlink resolved, unless it is on another machine. The rest are other names."""
    tree: bool
    """Whether all that lies below it is touched too."""
    writes: bool
    local: bool = True


class SqlStatement(msgspec.Struct, frozen=True):
    type: str
    tables: tuple[str, ...]
    written: tuple[str, ...]
    has_where: bool


class Redirection(msgspec.Struct, frozen=True):
    descriptor: str
    operator: str
    target: str
    unknown: bool
    writes: bool


class SqlColumns(NamedTuple):
    """The call could reach the columns of these names, or all for `*`, in each of these tables."""

    tables: tuple[str, ...]
    """As scopes."""
    names: tuple[str, ...]


class Command(msgspec.Struct, frozen=True):
    argv: tuple[str, ...]
    unknown: tuple[int, ...] = ()
    splits: tuple[int, ...] = ()
    variables: tuple[str, ...] = ()
    redirections: tuple[Redirection, ...] = ()


class Reach(NamedTuple):
    """All that a call touches."""

    scopes: tuple[str, ...] = ()
    write_scopes: tuple[str, ...] = ()
    """The scopes that are written. Any at all make the call a write."""
    targets: tuple[str, ...] = ()
    """Canonical paths and URLs."""
    places: tuple[Place, ...] = ()
    link_scopes: tuple[str, ...] = ()
    """For a write that names a symlink, the link's own folder. It is needed too, but is no target of the call."""
    name_rules: tuple[str, ...] = ()
    """The SQL dialects by whose rules a table that the call names may be one of another name."""
    sql: tuple[SqlStatement, ...] = ()
    columns: tuple[SqlColumns, ...] = ()
    """A table of `scopes` that is in no entry has all its columns touched."""
    commands: tuple[Command, ...] = ()


class Intent(NamedTuple):
    """A consumed capability: the effect may now happen, once, on exactly this."""

    decision_id: str
    tool: str
    args: dict[str, Any]
    reach: Reach
    remit: Claims
    run_id: str | None
    writes: bool
    versions: str | None
    """For an approved call, the `file_versions` of `reach.places` that were approved."""

    def __repr__(self) -> str:
        return f"Intent({self.decision_id}, {self.tool})"


class Need(msgspec.Struct):
    reason: str
    approver: dict[str, Any]
    detail: str | None = None
    escalate_to: dict[str, str] | None = None
    given: bool = False
    count: int = 1
    given_by: list[str] = []
    """Those who have said yes so far. It is `given` once they are `count`."""


class Reply(msgspec.Struct):
    """One person's yes or no."""

    actor: str
    roles: list[str]
    approved: bool
    reason: str
    at: float
    needs: list[str]
    """The reasons of the needs that it answered."""
    via: str
    """How the actor was identified: the OS user who had access to the store, or a gateway's credential."""


class WrittenFile(msgspec.Struct):
    """A file that a held call would write, as it was then."""

    path: str
    size: int | None
    """None if there was no such file."""
    version: str


class ApprovalRequest(msgspec.Struct, kw_only=True):
    id: str
    state: Literal["pending", "approved", "rejected", "used", "revoked", "expired", "replaced"]
    replaced_by: str | None = None
    """The request that the same call opened after one of its files had changed."""
    run: str
    rids: tuple[str, ...]
    """The remit's lineage, root first."""
    remit_expires_at: float
    requested_by: dict[str, Any]
    tool: str
    args: dict[str, Any] = {}
    args_digest: str = ""
    kind: str | None = None
    amount: int | float | None = None
    currency: str | None = None
    scopes: tuple[str, ...]
    targets: tuple[str, ...]
    files: tuple[WrittenFile, ...] = ()
    """Kept only while it is pending."""
    facts: dict[str, Any] = {}
    """The declared facts when it was opened, masked and cut as arguments are in an event."""
    needs: list[Need]
    replies: list[Reply] = []
    opened_at: float
    expires_at: float

    def __repr__(self) -> str:
        """Without the arguments, which are not masked."""
        return f"ApprovalRequest({self.id}, {self.state}, tool={self.tool!r})"


class Receipt(msgspec.Struct, kw_only=True):
    decision_id: str
    status: Ending | Literal["interrupted", "unused", "voided"]
    """`interrupted` is an intent with no outcome, or none yet. `unused` is a capability that was not consumed.
    `voided` is one that was withdrawn unused: its charge and its approval were given back."""
    run: str
    rid: str
    tool: str
    reason: str
    capability_digest: str
    args_digest: str
    policy_revision: str | None
    approved_by: list[Reply]
    result_digest: str | None = None
    error: str | None = None
    rollback: str | None = None
    blocked: list[str] = []
    """What a sandbox kept the command from doing."""


class Done(NamedTuple):
    """An action may return this, to put a hint for undoing it in the receipt."""

    result: Any
    rollback: str | None = None
    original: Any = None
    """What the tool itself gave, where `result` is already screened or packed. History keeps fields of that."""
    blocked: Sequence[str] = ()
    """What a sandbox kept the action from doing, for the receipt."""


class EffectFailed(KernosError):
    """An action may raise this, to say how it ended. The message is recorded; that of any other error is not."""

    def __init__(self, message: str, outcome: Ending = "failed", rollback: str | None = None) -> None:
        super().__init__(message)
        self.outcome: Ending = outcome
        self.rollback = rollback
        self.blocked: Sequence[str] = ()
        self.receipt: Receipt | None = None

    @classmethod
    def before(cls, receipt: Receipt) -> Self:
        """For a retry of a call that did not succeed."""
        failure = cls(f"this call was made before, and {receipt.status}: {receipt.error}")
        failure.receipt = receipt
        return failure


class Performed(NamedTuple):
    result: Any
    receipt: Receipt | None
    """None if the store failed after the effect. It is then written when the store is back."""
    repeated: bool = False
    """The call had been carried out under the same idempotency key, and this is its stored result."""


class Usage(msgspec.Struct):
    """What a remit and all its descendants have used."""

    rid: str
    revoked: bool
    """Itself, or through an ancestor."""
    calls: int
    tokens: int
    usd: Decimal
    amounts: dict[str, Decimal]
    """By kind. A kind with several currencies has an entry for each, such as `payment.issue EUR`."""
    spend: dict[str, Any]
    """Its ceilings, if the store has seen the remit."""
    digested: int = 0
    """For the root of a tree: how many refusals and dry runs were past its quota, and so kept only as digests."""
    limits: list[dict[str, Any]] = []
    """Each `calls` and `total` of its `limits`, with `tools`, `name`, `ceiling` and `used`."""


def usual_names(tool: str) -> tuple[str, str, str]:
    """What a server or an SDK may call `payments.issue`: `issue`, `payments.issue` or `payments_issue`."""
    return tool.partition(".")[2], tool, tool.replace(".", "_")


def check_optional(tool: str, optional: Collection[str], arguments: Collection[str]) -> None:
    """A misspelt argument that may be left out always is, and the real one would pass unscoped."""
    for name in optional:
        if name not in arguments:
            raise ConfigError(f"tools.{tool}.scopes: {name!r} is none of its arguments: {', '.join(arguments)}")


class ToolView(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an adapter or a proxy must know of a tool."""

    id: str
    names: tuple[str, ...]
    """Those of its usual names that no other tool has, whether or not the remit names that other."""
    writes: bool
    description: str | None = None
    runs: bool = False
    """Kernos itself carries it out."""
    args: dict[str, Any] | None = None
    """The JSON Schema in its description."""
    redact: dict[str, list[str]] = {}
    paths: tuple[str, ...] = ()
    """The arguments that hold paths, and so are to be anchored."""
    decisive: tuple[str, ...] = ()
    """The arguments that its scopes or its amount depend on."""
    optional: tuple[str, ...] = ()
    """Those of them that a call may leave out, and then needs no scope for."""
    needs: tuple[str, ...] | None = None
    """Those of them that the tool must have, since a scope is read from them. None for `scopes: none`."""
    schema: dict[str, Any] = {}
    """`args`, with what its executor, its scopes and its amount insist on."""
    mcp: dict[str, str] = {}
    """The `mcp` of its description."""

    @property
    def connector(self) -> str:
        return self.id.partition(".")[0]


class Note(msgspec.Struct, omit_defaults=True):
    """What has become of one tool call of a paused run. The store keeps it, as a checkpoint can be copied or edited."""

    approval_id: str | None = None
    proposed: str | None = None
    """The digest of the model's arguments when the call was held."""
    edited: dict[str, Any] | None = None
    """What an approver put in their place."""
    allowed_as: str | None = None
    """The idempotency key of the one version of the call that may run."""
    rejected: str | None = None
    """An approver's comment, if they said no to this call after a yes to an identical one."""
    first: str | None = None
    """For something that several calls share: which of them came first."""


class Begun(msgspec.Struct, omit_defaults=True):
    """An `Intent`, as a service tells it. With `receipt`, the call was made before under its idempotency key."""

    decision_id: str
    tool: str
    reach: Reach = Reach()
    remit: dict[str, Any] = {}
    run_id: str | None = None
    writes: bool = False
    versions: str | None = None
    hidden: frozenset[str] = frozenset()
    """The fields of the result to mask."""
    keeps_result: bool = False
    """The receipt should come with the result, and not only with its digest."""
    result: Any = None
    receipt: Receipt | None = None


class Called(Decision, frozen=True):
    """The decision without its capability, and what came of it."""

    result: Any = None
    receipt: Receipt | None = None
    error: str | None = None
    refusal: dict[str, str] | None = None
    redirects: tuple[Receipt, ...] = ()


@contextmanager
def spending(kernel: "Api", decision: Decision) -> Iterator[str]:
    """The capability, for a block that alone will ever hold it. If the block cannot consume it, it is withdrawn."""
    capability = decision.require()
    try:
        yield capability
    except BaseException as error:
        if isinstance(error, Refused) or not isinstance(error, Exception):
            kernel.withdraw(decision)
        raise
