"""The contract between Python and Rego: the `input` of each entry point. JSON Schemas are generated from it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, get_args

from pydantic import ConfigDict, Field, GetPydanticSchema, with_config
from typing_extensions import TypedDict

from kernos.remit.claims import Claims

CONTRACT = 1
"""Rises whenever a bundle built for the previous input could misread this one."""
LATER_CLAIMS = ("limits",)
"""Claims for Rego to enforce that some bundles of this contract do not know. An answer says which its bundle does."""

Entry = Literal["call", "narrowing", "approval", "offer", "floor_check"]
"""The entry point `data.kernos.<entry>.decision`."""
ENTRIES: tuple[Entry, ...] = get_args(Entry)

InputPath = tuple[str, ...]
"""A part of `input` with all that lies below it: `("call", "args", "account")`, or `()` for the whole."""

ClaimsDocument = dict[str, Any]
"""`Claims`, as `rego_claims` spells them."""

_closed = with_config(ConfigDict(extra="forbid"))


@_closed
class SqlFact(TypedDict):
    type: Annotated[str, Field(description="The statement's kind, in lower case, such as `delete`")]
    tables: Annotated[list[str], Field(description="The tables that it touches, without `sql:table:`")]
    written: Annotated[list[str], Field(description="Those of `tables` that it writes")]
    has_where: Annotated[bool, Field(description="Whether it has a WHERE clause of its own")]


@_closed
class RedirectionFact(TypedDict):
    descriptor: Annotated[str, Field(description="What stands before the operator, such as `2`; often empty")]
    operator: Annotated[str, Field(description="Such as `>`, `>>`, `<` or `<<`")]
    target: Annotated[str, Field(description="The file or descriptor, or the text of a here-document")]
    unknown: Annotated[bool, Field(description="Whether the text does not fix `target`")]
    writes: Annotated[bool, Field(description="Whether it opens a file for writing")]


@_closed
class CommandFact(TypedDict):
    argv: Annotated[list[str], Field(description="The program and its arguments, without their quotes")]
    unknown: Annotated[list[int], Field(description="The positions in `argv` of words that the text does not fix")]
    splits: Annotated[list[int], Field(description="Those of `unknown` that could be any number of words")]
    variables: Annotated[list[str], Field(description="The names that are assigned in front of the program")]
    redirections: Annotated[list[RedirectionFact], Field(description="Its own, after those of what encloses it")]


@_closed
class HttpFact(TypedDict):
    method: Annotated[str, Field(description="In upper case; `UNKNOWN` if neither the tool nor the call says")]
    host: Annotated[str, Field(description="In lower case, with its port unless that is the scheme's own")]
    path: Annotated[str, Field(description="Without `.`, `..`, doubled slashes or needless escapes")]
    query: Annotated[
        dict[str, list[str]], Field(description="For each name, a list of its decoded values, even of one")
    ]


@_closed
class ProposedCall(TypedDict):
    tool: Annotated[str, Field(description="The tool's id")]
    args: Annotated[dict[str, Any], Field(description="The arguments, as the model wrote them")]
    run_id: Annotated[str | None, Field(description="The run that the caller named")]
    kind: Annotated[str | None, Field(description="The tool's `kind`")]
    amount: Annotated[float | None, Field(description="The argument that the tool names as its `amount`")]
    currency: Annotated[str | None, Field(description="The currency that the call names, in upper case")]
    writes: Annotated[bool, Field(description="Whether the tool or the arguments write")]
    system_of_record: Annotated[bool, Field(description="Whether the tool writes to a system of record")]
    labels: Annotated[Sequence[str], Field(description="The tool's labels, and the data classes that the call touches")]
    sql: Annotated[Sequence[SqlFact], Field(description="Each statement of the call's SQL, and each write in one")]
    commands: Annotated[Sequence[CommandFact], Field(description="Each command that the call would run")]
    http: Annotated[HttpFact | None, Field(description="The request, for a tool that takes a URL")]


@_closed
class TreeUsage(TypedDict):
    calls: Annotated[int, Field(description="Calls allowed so far")]
    tokens: Annotated[int, Field(description="Model tokens charged so far")]
    usd: Annotated[float, Field(description="US dollars charged so far")]
    amounts: Annotated[
        dict[str, float],
        Field(description="The sum of allowed amounts, by kind. It is 10^30 for a kind with several currencies"),
    ]
    running_total: Annotated[
        float,
        Field(
            description="The exact sum for this call's kind, this call included. It is 10^30 with several currencies"
        ),
    ]
    totals: Annotated[dict[str, float], Field(description="That sum for each currency that a call has named")]
    labels: Annotated[list[str], Field(description="Every label of the calls allowed so far")]
    tools: Annotated[dict[str, int], Field(description="How many calls were allowed so far, by tool id")]


ProblemReason = Literal["tool_unknown", "args_invalid", "scope_underivable"]
PROBLEMS = get_args(ProblemReason)


class Problem(TypedDict):
    """Why Python could not establish the call's reach."""

    reason: ProblemReason
    detail: str


class PlaceFact(TypedDict):
    """A file or folder that the call touches, by its real path; with `tree`, all below it too."""

    path: str
    tree: bool
    writes: bool


class Budget(TypedDict):
    """For one kind of ceiling, the remit in the lineage that has least left of it."""

    name: Literal["calls", "tokens", "usd"]
    rid: str
    ceiling: float
    used: float
    after: float
    """`used` plus this call's cost, summed exactly."""


class TallyFact(TypedDict):
    """The `calls` or `total` of one entry of `limits` that covers the call."""

    position: int
    name: Literal["calls", "total"]
    rid: str
    ceiling: float
    used: float
    after: float | None
    """None for a `total`, if the tool has no amount."""


class Found(TypedDict):
    """An argument that `limits` name, with each list on the way taken item by item. An object is given as `{}`."""

    values: list[Any]
    missing: bool
    """Somewhere it is left out, null or an empty list."""


class Given(TypedDict):
    """An approval that a person gave for this exact call, and that is still good."""

    reason: str
    approver: dict[str, Any]
    count: int


class ApprovalFacts(TypedDict):
    given: list[Given]
    rejected: bool
    comment: NotRequired[str]
    """What the approver who said no gave as their reason."""
    queue_full: bool
    """No request is open for this call, and its delegation tree may open no more."""


@_closed
class Core(TypedDict):
    """Facts for the core rules alone."""

    contract: int
    revoked: bool
    problem: Problem | None
    read_only: bool
    """The tool says that it does not write."""
    places: list[PlaceFact]
    own_files: Sequence[str]
    """Those of Kernos's own files that the call would reach, under any name."""
    data_classes: dict[str, list[str]]
    """From `kernos.yaml`, with the spellings that this call has for their tables."""
    always: Sequence[str]
    """From `kernos.yaml`; the bundle's own `always` applies as well."""
    budgets: list[Budget]
    tallies: NotRequired[list[TallyFact]]
    limited: NotRequired[dict[str, Found]]
    unattended: bool
    unavailable: str | None
    """Why the declared facts are not there."""
    approval: ApprovalFacts


@_closed
class CallInput(TypedDict):
    """The input of `data.kernos.call.decision`. In `remit`, a null claim is left out and lists are always there."""

    now: Annotated[int, Field(description="Epoch seconds")]
    remit: Annotated[
        ClaimsDocument,
        GetPydanticSchema(lambda _, schema_of: schema_of(Claims)),
        Field(description="The verified claims"),
    ]
    call: Annotated[ProposedCall, Field(description="What the model proposes")]
    scopes: Annotated[Sequence[str], Field(description="The scopes derived from the arguments")]
    write_scopes: Annotated[Sequence[str], Field(description="Those of `scopes` that are written")]
    targets: Annotated[Sequence[str], Field(description="Canonical paths and URLs")]
    usage: Annotated[TreeUsage, Field(description="What the whole delegation tree has used")]
    facts: Annotated[dict[str, Any], Field(description="The facts that are declared for this tool, by name")]
    core: Core


class NarrowingInput(TypedDict):
    """The input of `data.kernos.narrowing.decision`. `child` already holds what it inherits."""

    now: int
    parent: ClaimsDocument
    child: ClaimsDocument
    revoked: bool
    run_taken: bool
    """The child names another run than its parent, and another delegation tree uses that run."""


class NeedFact(TypedDict):
    """One approval that a request lists."""

    reason: str
    approver: dict[str, Any]
    escalate_to: dict[str, str] | None
    given: bool


class Actor(TypedDict):
    id: str
    roles: list[str]


class ApprovalInput(TypedDict):
    """The input of `data.kernos.approval.decision`: may this person answer this request now?"""

    now: float
    actor: Actor
    requester: str | None
    """As the actor spells it, if it is the same person."""
    confirmer: str | None
    """The requester again. As the actor spells it only if the two differ in ASCII letter case alone."""
    opened_at: float
    expires_at: float
    closed: bool
    """Every approval was given, or somebody said no."""
    answered_by: list[str]
    needs: list[NeedFact]


class OfferInput(TypedDict):
    """The input of `data.kernos.offer.decision`: which of these tools may be shown to the remit's holder?"""

    now: int
    remit: ClaimsDocument
    revoked: bool
    tools: list[str]
    scopes: NotRequired[list[str]]


class FloorInput(TypedDict):
    """The input of `data.kernos.floor_check.decision`: which of these places are protected?"""

    now: int
    places: list[PlaceFact]


class ToolShape(NamedTuple):
    """What is certain about `input.call` for one tool, once the core rules have let a call reach the policies."""

    kind: str | None
    has_amount: bool
    args: dict[str, Any]
    """The tool's JSON Schema, with the arguments and types that its derivers and `amount` require added."""
    currencies: tuple[str | None, ...] = ()
    """All that `input.call.currency` can be, if the tool's schema lists them."""
    grants: tuple[str, ...] = ()
    """The data classes, and the grants that lift the tool's `redact`."""
    takes_url: bool = False
    labels: tuple[str, ...] = ()
    """Those that a call can have: the tool's own, and the data classes."""
    facts: Mapping[str, dict[str, Any] | None] = {}
    """The JSON Schema of every declared fact, or None where it is not established for this tool."""


class RuleReads(NamedTuple):
    """What one rule of a policy reads itself."""

    paths: list[InputPath]
    needs: list[int]
    """The positions of the rules that it refers to."""
    only_if: list[tuple[InputPath, list[str | bool]]]
    """Its first tests. Unless each of these parts of `input` has one of these values, it goes no further."""
    bounds: list[tuple[InputPath, float]]
    """Its comparisons of a part of `input` with a constant number."""
    besides: list[InputPath]
    """What it reads in any other way, leaving out the wording of a policy's result."""


class Reads(NamedTuple):
    """The parts of a call's `input` that a bundle's rules can read. Too much is safe; too little is not."""

    core: frozenset[InputPath]
    rules: Sequence[RuleReads]
    policies: Mapping[str, Sequence[int]]
    """The positions of each policy's `deny`, `require_approval` and `warn` rules."""
    always: tuple[str, ...]
    """The policies that the bundle itself turns on for every remit."""

    def of(self, policies: Iterable[str], known: Mapping[InputPath, object]) -> frozenset[InputPath]:
        """What these policies, and those that are always on, can read of an input with these `known` values."""
        return frozenset(path for rule in self._active(policies, known) for path in rule.paths)

    def only_compared(self, policies: Iterable[str], known: Mapping[InputPath, object]) -> dict[InputPath, list[float]]:
        """The parts that decide whether these policies object only by how they compare with these numbers."""
        rules, bounds = list(self._active(policies, known)), dict[InputPath, set[float]]()
        besides = {path for rule in rules for path in rule.besides}
        for path, bound in (each for rule in rules for each in rule.bounds):
            if not any(path[: len(other)] == other[: len(path)] for other in besides):
                bounds.setdefault(path, set()).add(bound)
        return {path: sorted(numbers) for path, numbers in bounds.items()}

    def _active(self, policies: Iterable[str], known: Mapping[InputPath, object]) -> Iterator[RuleReads]:
        waiting = [at for name in (*policies, *self.always) for at in self.policies.get(name, ())]
        seen = set(waiting)
        while waiting:
            rule = self.rules[waiting.pop()]
            if failed := [path for path, values in rule.only_if if path in known and known[path] not in values]:
                rule = RuleReads(failed, [], [], [], failed)
            yield rule
            waiting += set(rule.needs) - seen
            seen.update(rule.needs)
