"""A tool as `kernos.yaml` describes it."""

from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, StrictBool, StringConstraints, field_validator, model_validator

from kernos.settings import Settings
from kernos.tools.deriver import Deriver
from kernos.tools.derivers import from_entry
from kernos.tools.schema import compile_schema
from kernos.tools.sql import SqlDeriver


class Cost(Settings):
    """What one allowed call is charged."""

    usd: Decimal = Field(Decimal(0), ge=0, lt=10**12, allow_inf_nan=False)
    tokens: int = Field(0, ge=0, lt=10**12)


class ToolSpec(Settings):
    writes: StrictBool
    scopes: tuple[Annotated[Deriver, PlainValidator(from_entry)], ...]
    """Empty for `scopes: none`."""
    system_of_record: StrictBool | None = None
    kind: Annotated[str, StringConstraints(min_length=1)] | None = None
    amount: str | None = None
    args: dict[str, Any] | None = None
    cost: Cost = Field(default_factory=Cost)
    redact: dict[str, list[str]] = Field(default_factory=dict)
    description: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _states_its_scopes(cls, tool: Any) -> Any:
        if not isinstance(tool, dict):
            return tool
        scopes = tool.get("scopes")
        if isinstance(scopes, str) and scopes.lower() == "none":
            return {**tool, "scopes": ()}
        if not scopes or not isinstance(scopes, list | tuple):
            raise ValueError("say what it touches: `scopes: [{from: url, arg: url}]` or the like, or `scopes: none`")
        return tool

    @field_validator("args")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            compile_schema(schema)
        return schema

    @model_validator(mode="after")
    def _can_be_redacted(self) -> Self:
        if self.redact and any(isinstance(deriver, SqlDeriver) for deriver in self.scopes):
            raise ValueError("a query can rename a column, which defeats `redact`; list the table under `data_classes`")
        return self
