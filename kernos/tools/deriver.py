"""What a scope deriver is: settings from `kernos.yaml`, and a function from a call's arguments to its reach."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.settings import Settings

MAX_VALUES = 10_000


class Place(NamedTuple):
    """A file or folder that a call touches."""

    path: str
    """With every symlink resolved, unless it is on another machine."""
    tree: bool
    """Whether all that lies below it is touched too."""
    writes: bool
    local: bool = True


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


def combined(reaches: Iterable[Reach]) -> Reach:
    """The union of one or more reaches, in order and without repeats."""
    parts: list[Any] = [
        tuple(dict.fromkeys(item for part in field for item in part)) for field in zip(*reaches, strict=True)
    ]
    return Reach(*parts)


class Underivable(Refused):
    """The arguments do not show with certainty what the call would touch."""

    def __init__(self, detail: str) -> None:
        super().__init__("scope_underivable", detail)


def check_count(values: int) -> None:
    if values > MAX_VALUES:
        raise Refused("request_too_large", f"the call names {values} targets; the limit is {MAX_VALUES}")


class Deriver(Settings):
    """One entry of a tool's `scopes`. Its fields are the entry's keys."""

    @abstractmethod
    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        """The call's reach, or `Refused`. `writes` is what the tool says of itself."""

    def needs(self) -> dict[str, dict[str, Any]]:
        """The arguments without which `derive` refuses, each with a JSON Schema of what it accepts."""
        return {}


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
            return combined([self.reach(item, writes) for item in dict.fromkeys(value)])
        fault = "is missing" if value is None else "must be a text or a non-empty list of texts"
        raise Refused("args_invalid", f"the argument {self.arg!r} {fault}")
