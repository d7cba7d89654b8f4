"""What a scope deriver is: settings from `kernos.yaml`, and a function from a call's arguments to its reach."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import model_validator

from kernos import deadline
from kernos.api import Reach, SqlColumns
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.settings import Settings

MAX_VALUES = 10_000


def combined(reaches: Iterable[Reach]) -> Reach:
    """The union of one or more reaches, in order and without repeats. A repeated statement or command runs twice."""
    reaches = list(reaches)
    if any(reach.columns for reach in reaches):
        # What one knows of a table's columns says nothing about what another does with that table.
        reaches = [each._replace(columns=each.columns or (SqlColumns(each.scopes, ("*",)),)) for each in reaches]
    parts: list[Any] = [
        tuple(dict.fromkeys(item for part in field for item in part)) for field in zip(*reaches, strict=True)
    ]
    return Reach(*parts)._replace(
        sql=tuple(statement for reach in reaches for statement in reach.sql),
        commands=tuple(command for reach in reaches for command in reach.commands),
    )


class Underivable(Refused):
    """The arguments do not show with certainty what the call would touch."""

    def __init__(self, detail: str) -> None:
        super().__init__("scope_underivable", detail)


def check_count(values: int) -> None:
    if values > MAX_VALUES:
        raise Refused("request_too_large", f"the call names {values} targets; the limit is {MAX_VALUES}")


class Deriver(Settings):
    """One entry of a tool's `scopes`. Its fields are the entry's keys."""

    optional: bool = False
    """A call that leaves out all the arguments that it reads needs no scope from it."""

    @model_validator(mode="after")
    def _can_be_left_out(self) -> Self:
        if self.optional and not self.reads():
            raise ValueError(
                "`optional` does not go with a `default`, or with a deriver whose `needs` names no argument"
            )
        return self

    @abstractmethod
    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        """The call's reach, or `Refused`. `writes` is what the tool says of itself."""

    def needs(self) -> dict[str, dict[str, Any]]:
        """The arguments that the tool must have, each with a JSON Schema of what `derive` accepts."""
        return {}

    @property
    def needs_all(self) -> bool:
        """Whether a call without one of `needs` is refused."""
        return not self.optional

    def reads(self) -> list[str]:
        return list(self.needs())

    def given(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `reads` that are not missing, null or an empty list."""
        return {name: args[name] for name in self.reads() if args.get(name) not in (None, [])}


class ArgumentDeriver(Deriver):
    """A deriver that reads one argument, which holds a text or a list of texts."""

    arg: str
    default: str | None = None
    """What the tool itself uses when the argument is left out."""

    @abstractmethod
    def reach(self, value: str, writes: bool) -> Reach:
        """The reach of one value, or `Underivable`."""

    def needs(self) -> dict[str, dict[str, Any]]:
        return {self.arg: {"type": ["string", "array"], "items": {"type": "string"}}} if self.default is None else {}

    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        value = args.get(self.arg, self.default)
        if isinstance(value, str):
            return self.reach(value, writes)
        if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
            check_count(len(value))
            reaches = {}
            for item in dict.fromkeys(value):
                deadline.check()
                reaches[item] = self.reach(item, writes)
            return combined(reaches[item] for item in value)
        fault = "is missing" if value is None else "must be a text or a non-empty list of texts"
        raise Refused("args_invalid", f"the argument {self.arg!r} {fault}")
