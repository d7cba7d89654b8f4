"""`remits:` in `kernos.yaml`: named claims from which a remit is made for whoever may have one."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import ConfigDict, StringConstraints, model_validator

from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.drafting import DEFAULT_TTL, draft_root
from kernos.settings import Duration, Settings

TemplateName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$")]

_OF_ONE_REMIT = ("rid", "run", "exp", "nbf", "renewable_until")


class Template(Settings):
    """Its other keys are claims."""

    model_config = ConfigDict(extra="allow")

    roles: tuple[str, ...] = ()
    """Who may exchange their credential for one. `*` is any person."""
    ttl: Duration = DEFAULT_TTL
    lifetime: Duration | None = None
    """For how long after its issue the holder may renew it."""

    @model_validator(mode="after")
    def _has_usable_claims(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if name in _OF_ONE_REMIT:
                raise ValueError(f"{name} belongs to one remit, and not in a template; it takes ttl and lifetime")
            if value is None:
                raise ValueError(f"{name} is empty; give it a value, or remove the line")
        try:
            draft_root(self.claims(0), "template", 0)
        except Refused as refusal:
            raise ValueError(refusal.detail) from None
        return self

    def claims(self, now: int, person: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """As `issue` takes them. Raises `Refused` for a person who has none of the roles."""
        claims = {**(self.model_extra or {}), "ttl": min(self.ttl, self.lifetime or self.ttl)}
        if self.lifetime:
            claims["renewable_until"] = now + max(1, int(self.lifetime))
        if person is not None:
            held = [*(person.get("roles") or ()), *filter(None, [person.get("role")])]
            role = next((role for role in self.roles if role in held), None)
            if role is None and "*" not in self.roles:
                raise unobtainable()
            stated = {"id": person.get("id") or "", "role": role or next(iter(held), None)}
            stated["manager"] = person.get("manager")
            known = {name: value for name, value in stated.items() if value is not None}
            claims["requested_by"] = claims.get("requested_by", {}) | known
        return claims

    def gave(self, remit: Claims, person: Mapping[str, Any]) -> bool:
        """Whether this person could obtain the very same remit now, but for its id, times, run and holder."""
        try:
            claims = {"holder": remit.holder} | self.claims(0, person) | {"run": remit.run}
        except Refused:
            return False
        own = {"rid", "iss", "iat", "nbf", "exp"}
        return draft_root(claims, "template", 0).model_dump(exclude=own) == remit.model_dump(exclude=own)


def unobtainable() -> Refused:
    """The same for a template that does not exist, whose name is not a stranger's business."""
    return Refused("template_not_granted", "no template of this name is open to this person's roles")
