"""A tool as `kernos.yaml` describes it."""

import re
from collections.abc import Collection
from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    InstanceOf,
    PlainValidator,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from kernos.api import check_optional
from kernos.settings import Settings
from kernos.tools.deriver import Deriver
from kernos.tools.kinds import deriver_from, run_from
from kernos.tools.run import Run
from kernos.tools.schema import compile_schema
from kernos.tools.sql.deriver import SqlDeriver


def _label(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", label := text.strip().lower()):
        raise ValueError("a label is one word, such as untrusted or outbound")
    if near := [known for known in get_close_matches(label, ("untrusted", "outbound"), cutoff=0.85) if known != label]:
        raise ValueError(f"did you mean {near[0]}? No rule about that would see {label}")
    return label


class Cost(Settings):
    """What one allowed call is charged."""

    usd: Decimal = Field(Decimal(0), ge=0, lt=10**12, allow_inf_nan=False)
    tokens: int = Field(0, ge=0, lt=10**12)


class Upstream(Settings):
    """Which tool of an MCP server it stands for."""

    name: Annotated[str, StringConstraints(min_length=1)] | None = None
    """What the server calls it. The default is the tool id: without its connector, whole, or with `_` for the dot."""
    pin: Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    """The digest of the definition that a person reviewed."""
    serves: Literal["resources", "prompts"] | None = None
    """It stands for all of these that the server has, and for no tool."""


class ToolSpec(Settings):
    writes: bool
    scopes: tuple[Annotated[Deriver, PlainValidator(deriver_from)], ...]
    """Empty for `scopes: none`."""
    system_of_record: bool | None = None
    kind: Annotated[str, StringConstraints(min_length=1)] | None = None
    amount: str | None = None
    currency: str | None = None
    labels: tuple[Annotated[str, AfterValidator(_label)], ...] = ()
    args: dict[str, Any] | None = None
    cost: Cost = Field(default_factory=Cost)
    redact: dict[str, list[str]] = Field(default_factory=dict)
    description: str | None = None
    mcp: Upstream | None = None
    run: InstanceOf[Run] | None = None
    """In the file, a word, with the executor's settings as further keys of the tool."""

    @property
    def optional_arguments(self) -> tuple[str, ...]:
        return tuple(name for deriver in self.scopes if not deriver.needs_all for name in deriver.needs())

    def check_optional_among(self, arguments: Collection[str], tool: str) -> None:
        check_optional(tool, self.optional_arguments, arguments)

    @model_validator(mode="before")
    @classmethod
    def _states_its_scopes(cls, tool: Any, info: ValidationInfo) -> Any:
        if not isinstance(tool, dict):
            return tool
        if tool.get("run") is not None:
            return cls._with_executor(tool, info)
        scopes = tool.get("scopes")
        if isinstance(scopes, str) and scopes.lower() == "none":
            return {**tool, "scopes": ()}
        if not scopes or not isinstance(scopes, list | tuple):
            raise ValueError("say what it touches: `scopes: [{from: url, arg: url}]` or the like, or `scopes: none`")
        return tool

    @classmethod
    def _with_executor(cls, tool: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        run = run_from({key: tool[key] for key in tool if key == "run" or key not in cls.model_fields}, info)
        rest = {key: tool[key] for key in tool if key in cls.model_fields}
        scopes = rest.get("scopes", [run.deriver()] if run.deriver() else [])
        return {
            "writes": run.writes,
            "labels": run.labels,
            **rest,
            "run": run,
            "scopes": scopes if isinstance(scopes, list | tuple) else (),
        }

    @field_validator("args")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            compile_schema(schema)
        return schema

    @model_validator(mode="after")
    def _currency_is_of_an_amount(self) -> Self:
        if self.currency and self.amount is None:
            raise ValueError("`currency` names the argument that holds the currency of `amount`, so it needs `amount`")
        if (
            self.currency
            and re.fullmatch("[A-Z]{3}", self.currency)
            and self.currency not in (self.args or {}).get("properties", ())
        ):
            raise ValueError(
                "`currency` names an argument; for a fixed currency, give that argument a `default` in `args`"
            )
        return self

    @model_validator(mode="after")
    def _can_be_redacted(self) -> Self:
        if self.redact and any(isinstance(deriver, SqlDeriver) for deriver in self.scopes):
            raise ValueError("a query can rename a column, which defeats `redact`; list the table under `data_classes`")
        return self

    @model_validator(mode="after")
    def _derives_what_it_runs(self) -> Self:
        """Otherwise one argument would be decided and another acted on."""
        if (run := self.run) is None:
            return self
        if run.deriver() and not any(run.fits(deriver) and not deriver.optional for deriver in self.scopes):
            entry = ", ".join(f"{key}: {value}" for key, value in run.deriver().items())
            raise ValueError(
                f"`run: {run.run}` needs `scopes: [{{{entry}}}]`, which is the default; leave `scopes` out"
            )
        if run.writes and not self.writes:
            raise ValueError(f"`run: {run.run}` writes; set `writes: true`")
        if self.mcp:
            raise ValueError("a tool is carried out by `run` or by an `mcp` server, not both")
        stated = self.args or {}
        named = [*stated.get("properties", ()), *stated.get("required", ()), *filter(None, [self.amount])]
        named += [name for deriver in self.scopes for name in deriver.needs()]
        accepted = run.arguments()["properties"]
        if foreign := [name for name in named if name not in accepted]:
            raise ValueError(f"`run: {run.run}` has no argument {foreign[0]!r}; it takes {', '.join(accepted)}")
        return self
