"""The shape of a remit's `limits`. Whether a call keeps to them is decided in Rego."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, StringConstraints, model_validator

Count = Annotated[int, Field(ge=0, lt=2**63)]
_Figure = Annotated[float, Field(gt=-1e21, lt=1e21)]
_ToolPattern = Annotated[str, StringConstraints(pattern=r"^(\*|[^*\s]+\.\*|[^*\s]+)$")]
_Name = Annotated[str, StringConstraints(min_length=1, max_length=256)]


def _scalar(value: object) -> object:
    if type(value) not in (str, int, float, bool):
        raise ValueError("expected a text, a number, true or false")
    return value


_Scalar = str | int | float | bool
_Choices = Annotated[
    list[Annotated[_Scalar, PlainValidator(_scalar, json_schema_input_type=_Scalar)]], Field(min_length=1)
]


class Claim(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, hide_input_in_errors=True)


class _Stated(Claim):
    @model_validator(mode="after")
    def _nothing_is_empty(self) -> Self:
        for name in self.model_fields_set:
            if getattr(self, name) in (None, {}):
                raise ValueError(f"{name} is empty; give it a value, or leave it out")
        return self


class Bounds(_Stated):
    """What one argument may be. Each item of a list must fit."""

    one_of: _Choices | None = Field(None, description="Its only values")
    none_of: _Choices | None = Field(None, description="Values that it may not have")
    min: _Figure | None = Field(None, description="The lowest number")
    max: _Figure | None = Field(None, description="The highest number")
    prefix: _Name | None = Field(None, description="How its text must start")
    absent: bool | None = Field(None, description="It may not be given")
    optional: bool | None = Field(None, description="It may be left out")

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        tests = self.model_fields_set - {"absent", "optional"}
        if bool(tests) == bool(self.absent):
            raise ValueError("give either `absent: true`, or any of one_of, none_of, min, max and prefix")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        if self.prefix and tests & {"min", "max"}:
            raise ValueError("prefix is for a text, and min and max are for a number")
        return self


class Limit(_Stated):
    """What calls to these tools must keep to."""

    tools: list[_ToolPattern] = Field(min_length=1, description="Tool ids, `connector.*` or `*`")
    args: dict[_Name, Bounds] | None = Field(None, description="Bounds, by the argument's name; dotted if it is nested")
    scopes: list[str] | None = Field(None, description="Scope patterns, one of which must cover each derived scope")
    calls: Count | None = Field(None, description="Most allowed calls")
    total: Annotated[_Figure, Field(ge=0)] | None = Field(None, description="The highest sum of the calls' amounts")
    set_by: str | None = Field(None, description="The ancestor that set it, and that shares its `calls` and `total`")

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.model_fields_set - {"tools", "set_by"}:
            raise ValueError("it limits nothing; give args, scopes, calls or total")
        return self
