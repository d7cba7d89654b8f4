"""The `facts` section of `kernos.yaml`."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from kernos.settings import Duration, Settings
from kernos.tools.schema import compile_schema
from kernos.tools.tool import covers, tool_id

PLACEHOLDER = re.compile(r"\{((?:args|remit|facts)(?:\.[^.{}\s]+)+)\}")
_IN_URL = re.compile(r"https?://[^/?#{}]+[/?](?:[^{}]|(?<=[/=])\{[^{}]*\}(?![^/?&]))*")


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,63}", text):
        raise ValueError("a fact's name is in snake_case, such as recent_mail")
    return text


def _pattern(text: str) -> str:
    if text != "*":
        tool_id(text.removesuffix("*") + "x" if text.endswith(".*") else text)
    return text


def _kept(text: str) -> str:
    if not re.fullmatch(r"(args|result)(\.[^.]+)*", text):
        raise ValueError("expected `args`, `result`, or a field of one, such as result.status")
    return text


FactName = Annotated[str, AfterValidator(_name)]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(_pattern)], ...], Field(min_length=1)]


class History(Settings):
    tools: Patterns
    per: Literal["tree", "requester", "all"] = "tree"
    same: tuple[Annotated[str, StringConstraints(pattern=r"^[^.]+(\.[^.]+)*$")], ...] = ()
    within: Duration | None = None
    keep: tuple[Annotated[str, AfterValidator(_kept)], ...] = ()

    def counts(self, tool: str) -> bool:
        return covers(self.tools, tool)

    def kept_of(self, part: str) -> list[list[str]]:
        """The paths that are kept of `args` or of `result`. An empty one is the whole."""
        return [path[1:] for path in (each.split(".") for each in self.keep) if path[0] == part]


class Lookup(Settings):
    tool: Annotated[str, AfterValidator(tool_id)]
    args: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _placeholders_are_whole_values(self) -> Self:
        for name, value in self.args.items():
            for text in _texts(value):
                if not PLACEHOLDER.search(text):
                    if re.fullmatch(r"\{[\w. ]+\}", text):
                        raise ValueError(f"{text} is no placeholder; start with args., remit. or facts.")
                elif name == "query":
                    raise ValueError("a placeholder cannot stand in SQL; write :name there, and give it under `params`")
                elif name == "url" and not _IN_URL.fullmatch(text):
                    raise ValueError(
                        "in a URL, a placeholder is a whole name of the path or a whole value of the query"
                    )
                elif name != "url" and not PLACEHOLDER.fullmatch(text):
                    raise ValueError(f"in {name}, a placeholder must be the whole value")
        return self

    def placeholders(self) -> list[list[str]]:
        return [found.split(".") for text in _texts(self.args) for found in PLACEHOLDER.findall(text)]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


class Fact(Settings):
    before: Patterns
    history: History | None = None
    lookup: Lookup | None = None
    function: Annotated[str, StringConstraints(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    shape: dict[str, Any] | None = Field(None, alias="schema")

    _folder: Path | None = PrivateAttr(None)

    @property
    def folder(self) -> Path | None:
        """That of the file which declares it, where its function's module is looked for first."""
        return self._folder

    @field_validator("shape")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            compile_schema(schema)
        return schema

    def arguments(self) -> list[str]:
        """The dotted paths of the arguments that it names."""
        paths = [path[1:] for path in self.lookup.placeholders() if path[0] == "args"] if self.lookup else []
        paths += self.history.kept_of("args") if self.history else []
        return [*(".".join(path) for path in paths if path), *(self.history.same if self.history else ())]

    @model_validator(mode="after")
    def _has_one_source(self, info: ValidationInfo) -> Self:
        self._folder = self._folder or (info.context or {}).get("folder")
        if [self.history, self.lookup, self.function].count(None) != 2:
            raise ValueError("give one of `history`, `lookup` and `function`")
        return self


def check_order(facts: Mapping[str, Fact]) -> None:
    """Facts are established from top to bottom, so each can use only those above it."""
    above: dict[str, Fact] = {}
    for name, fact in facts.items():
        for source, other, *_ in fact.lookup.placeholders() if fact.lookup else ():
            if source == "facts" and other not in above:
                raise ValueError(f"facts: {name} uses the fact {other}, which must be declared above it")
            if source == "facts" and not all(covers(above[other].before, tool) for tool in fact.before):
                raise ValueError(f"facts: {name} uses the fact {other}, whose `before` must cover the same tools")
        above[name] = fact


def established_for(facts: Mapping[str, Fact], tool: str) -> dict[str, Fact]:
    return {name: fact for name, fact in facts.items() if covers(fact.before, tool)}
