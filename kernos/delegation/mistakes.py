"""What is surely a mistake in the claims of a new remit."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from kernos.config import Config
from kernos.errors import Refused
from kernos.masking import mask_text
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check.spelling import suggestion
from kernos.remit.claims import Claims, Requester
from kernos.remit.limits import Limit
from kernos.tools.names import Names, check_slip
from kernos.tools.tool import Tool, covers


class Known(NamedTuple):
    """What an issuer knows of the names in a remit. The gateways that honour the remit may know more."""

    tools: Mapping[str, Tool]
    bundle: Bundle | None
    config: Config

    def refuse_mistakes(self, claims: Claims, parent: Claims | None = None) -> None:
        """What a child has from its parent passes, whoever issued that."""
        names = Names(self.tools)
        for claim, check in (
            ("tools", names.check_tool),
            ("scopes", names.check_scope),
            ("scopes", names.check_granted_table),
            ("grants", partial(check_slip, known=self.config.data_classes, otherwise="add it to `data_classes`")),
            ("policy_set", self._check_policy),
        ):
            inherited = set(getattr(parent, claim, ()))
            _check_each(claim, [name for name in getattr(claims, claim) if name not in inherited], check)
        self.refuse_idle_limits(claims)
        if claims.requested_by and claims.requested_by != (parent and parent.requested_by):
            _check_requester(claims.requested_by)

    def refuse_idle_limits(self, claims: Claims) -> None:
        """A limit on a tool or an argument that does not exist would limit nothing. Other slips only grant less."""
        for limit in claims.limits or ():
            if limit.set_by is None:
                self._check_limit(limit, claims.tools)

    def _check_limit(self, limit: Limit, granted: list[str]) -> None:
        names = Names(self.tools)
        # A tool that the remit grants by this very name may be known only to another gateway.
        _check_each("limits", [name for name in limit.tools if name not in granted], names.check_tool)
        _check_each("limits", limit.scopes or (), names.check_scope)
        tools = [tool for id, tool in self.tools.items() if covers(limit.tools, id)]
        described = {name for tool in tools for name in (tool.spec.args or {}).get("properties", ())}
        described |= {tool.spec.amount for tool in tools if tool.spec.amount}
        slip = partial(check_slip, known=described, otherwise="describe it in the tool's `args`")
        _check_each("limits", [name.partition(".")[0] for name in limit.args or ()], slip)
        if limit.total is not None and tools and not any(tool.money for tool in tools):
            detail = f"limits: `total` would count nothing, since {tools[0].id} names no `amount` under `tools`"
            raise Refused("request_invalid", detail, "limits")

    def _check_policy(self, name: str) -> None:
        known = self.bundle.label.policies if self.bundle else {}
        if name not in known and (self.config.policies or self.config.bundle):
            raise ValueError(f"no policy has this name; {suggestion(name, known, '`kernos policy check` lists them')}")
        check_slip(name, known, "name its folder under `policies`")


def _check_each(claim: str, names: Iterable[str], check: Callable[[str], None]) -> None:
    for name in names:
        try:
            check(name)
        except ValueError as error:
            raise Refused("request_invalid", mask_text(f"{claim}: {name[:200]!r}: {error}"), claim) from None


def _check_requester(person: Requester) -> None:
    """Without an id nobody is barred from approving the run's calls."""
    for name, value in person:
        try:
            check_slip(name, ["manager"], "give the key another name")
            if name == "id" and name in person.model_fields_set and not (value or "").strip():
                raise ValueError("it is empty; give the person's id, or leave it out")
        except ValueError as error:
            raise Refused("request_invalid", mask_text(f"requested_by.{name[:80]}: {error}"), "requested_by") from None
