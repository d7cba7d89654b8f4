"""What a remit says. The shape is checked here; what the claims permit is decided in Rego."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeGuard
from unicodedata import normalize

from pydantic import ConfigDict, Field, StringConstraints, field_validator, model_validator

from kernos.remit.keys import decode
from kernos.remit.limits import Claim, Count, Limit

MAX_DEPTH = 64
"""The most ancestors that a remit can have."""

ID_PATTERN = r"^[^\x00-\x1f\x7f]{1,256}$"
RESERVED = "kernos:"
"""No remit or request can name a run that starts like this."""

Autonomy = Literal["observe", "propose", "supervised", "autonomous"]
Id = Annotated[str, StringConstraints(pattern=ID_PATTERN)]
Epoch = Annotated[int, Field(ge=0, lt=2**53)] | Annotated[float, Field(ge=0, lt=2**53)]


def is_name(name: object) -> TypeGuard[str]:
    """Whether this can be the id of a remit or a person, or a role."""
    return isinstance(name, str) and name.isprintable() and re.fullmatch(ID_PATTERN, name) is not None


def folded_id(id: str) -> str:
    """One spelling for a person's id, since directories and identity providers differ in theirs."""
    return "".join(filter(str.isprintable, normalize("NFKC", id))).casefold().strip()


class Spend(Claim):
    """Ceilings on the run's own cost. An absent one is unlimited."""

    tokens: Count | None = Field(None, description="Most model tokens")
    usd: float | None = Field(None, ge=0, description="Most US dollars of model and tool cost")
    calls: Count | None = Field(None, description="Most allowed calls")


class Requester(Claim):
    """The person on whose behalf the run acts. Further keys are kept."""

    model_config = ConfigDict(extra="allow")

    id: str | None = Field(None, description="Their id; they can never approve their own run's calls")
    role: str | None = Field(None, description="Their role")
    manager: str | None = Field(None, description="The id of the person who approves their writes")


class Ancestor(Claim):
    """A remit that this one was derived from."""

    rid: Id = Field(description="Its id")
    spend: Spend | None = Field(None, description="Its ceilings")


class Claims(Claim):
    """The claims of a krt1 token."""

    rid: Id = Field(description="This remit's id")
    parent: Id | None = Field(None, description="The id of the remit it was derived from")
    ancestors: list[Ancestor] = Field([], max_length=MAX_DEPTH, description="Every ancestor, root first")
    run: Id | None = Field(None, description="The run it is bound to; an unbound remit serves any run")
    iss: str | None = Field(None, description="The id of the key that signed it")
    iat: Epoch | None = Field(None, description="When it was issued, in epoch seconds")
    nbf: Epoch | None = Field(None, description="When it starts, in epoch seconds")
    exp: Epoch = Field(description="When it ends, in epoch seconds")
    tools: list[str] = Field([], description="Tool ids, or `connector.*`")
    scopes: list[str] = Field([], description="Scope patterns")
    grants: list[str] = Field([], description="Data classes it may see")
    spend: Spend | None = Field(None, description="Ceilings on the run's own cost")
    autonomy: Autonomy = Field(description="How far it may act alone")
    policy_set: list[str] = Field([], description="The policies that gate it")
    requested_by: Requester | None = Field(None, description="Who asked for the run")
    limits: list[Limit] | None = Field(None, description="What calls must keep to, its ancestors' entries first")
    holder: str | None = Field(None, description="The public key whose proof each request needs")
    renewable_until: Epoch | None = Field(None, description="Up to when its holder may renew it, in epoch seconds")

    @field_validator("limits")
    @classmethod
    def _empty_is_absent(cls, limits: list[Limit] | None) -> list[Limit] | None:
        return limits or None

    @field_validator("holder")
    @classmethod
    def _is_a_public_key(cls, holder: str | None) -> str | None:
        with suppress(ValueError):
            if holder is None or len(decode(holder)) == 32:
                return holder
        raise ValueError("expected an Ed25519 public key, as 32 bytes in base64url: a Holder's `public_key`")

    @field_validator("ancestors", "tools", "scopes", "grants", "policy_set", mode="before")
    @classmethod
    def _null_is_empty(cls, value: Any) -> Any:
        return [] if value is None else value

    @model_validator(mode="after")
    def _ancestry_is_a_line(self) -> Self:
        if self.ancestors and self.parent not in (None, self.ancestors[-1].rid):
            raise ValueError("parent is not the last of ancestors")
        line = [*(link.rid for link in self.ancestors), None if self.ancestors else self.parent, self.rid]
        if len(set(line)) < len(line):
            raise ValueError("a remit cannot be its own ancestor")
        if any(limit.set_by not in (None, *line[:-1]) for limit in self.limits or ()):
            raise ValueError("limits: set_by names no ancestor")
        return self

    @property
    def rids(self) -> tuple[str, ...]:
        """Of `lineage`."""
        return *([link.rid for link in self.ancestors] or filter(None, [self.parent])), self.rid

    def lineage(self) -> list[Ancestor]:
        """Every known ancestor, root first, then this remit."""
        known = self.ancestors or ([Ancestor(rid=self.parent)] if self.parent else [])
        return [*known, Ancestor(rid=self.rid, spend=self.spend)]
