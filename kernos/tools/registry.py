"""The tools that a Kernel knows: those of its configuration, and those registered from Python."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from kernos.errors import ConfigError, Refused, describe
from kernos.tools.deriver import Deriver
from kernos.tools.files.deriver import PATH_SCOPE, PathDeriver
from kernos.tools.names import Names, check_slip
from kernos.tools.spec import ToolSpec
from kernos.tools.sql.deriver import SqlDeriver
from kernos.tools.sql.settings import OnDatabase
from kernos.tools.tool import Tool, covers, tool_id
from kernos.tools.uri import UriDeriver

if TYPE_CHECKING:
    from kernos.config import Config


def configured_tools(config: "Config") -> dict[str, Tool]:
    tools = {id: _tool(id, spec, config) for id, spec in config.tools.items()}
    check_classes(tools, config)
    _check_facts(tools, config)
    return tools


def _check_facts(tools: Mapping[str, Tool], config: "Config") -> None:
    """A history of a misspelt tool would count nothing, and its limit would never be reached."""
    names = Names(tools)
    for name, fact in config.facts.items():
        patterns = [*fact.before, *(fact.history.tools if fact.history else ())]
        known = {each for id, tool in tools.items() if covers(patterns, id) for each in tool.named_arguments()}
        for check, words in ((names.check_tool, patterns), (partial(_check_argument, known), fact.arguments())):
            for word in words:
                try:
                    check(word)
                except ValueError as error:
                    raise ConfigError(f"facts.{name}: {word!r}: {error}") from None


def _check_argument(known: set[str], path: str) -> None:
    first, _, rest = path.partition(".")
    if first == "args" and rest and first not in known:
        raise ValueError(f"name the argument alone: `{rest}`")
    check_slip(first, known, "describe it in the tool's `args`")


def check_classes(tools: Mapping[str, Tool], config: "Config") -> None:
    names = Names(tools)
    for name, patterns in config.data_classes.items():
        for pattern in patterns:
            try:
                names.check_scope(pattern)
            except ValueError as error:
                raise ConfigError(f"data_classes.{name}: {pattern!r} would protect nothing: {error}") from None


def with_tool(
    tools: Mapping[str, Tool], id: str, description: Mapping[str, Any] | ToolSpec, config: "Config"
) -> dict[str, Tool]:
    """`description` has the keys of an entry under `tools`."""
    if id in tools:
        raise ConfigError(f"tool {id} is described already; describe it in one place")
    try:
        if not isinstance(description, ToolSpec):
            folder = config.file.parent.resolve() if config.file else None
            description = ToolSpec.model_validate(dict(description), context={"folder": folder})
        more = {**tools, id: _tool(tool_id(id), description, config)}
    except ValueError as error:
        raise ConfigError(f"tool {id}: {describe(error) if isinstance(error, ValidationError) else error}") from None
    check_classes(more, config)
    return more


def _tool(id: str, spec: ToolSpec, config: "Config") -> Tool:
    derivers = spec.scopes
    if isinstance(spec.run, OnDatabase):
        if spec.run.is_in(config.store):
            raise ConfigError(f"tools.{id}.database: this is Kernos's own store; give the tool a database of its own")
        derivers += (SqlDeriver(arg="query", dialect=spec.run.dialect),)
    for name, patterns in config.data_classes.items():
        for deriver in derivers:
            for pattern in patterns:
                if (needed := _as_derived(pattern, deriver)) not in patterns:
                    raise ConfigError(f"data_classes.{name}: {id} derives {pattern} as {needed}; list that")
    if stated := (spec.args or {}).get("properties"):
        spec.check_optional_among(stated, id)
    return Tool(id, spec)


def _as_derived(pattern: str, deriver: Deriver) -> str:
    """A data class that is spelt otherwise than the scopes it means would protect nothing, and nobody would see."""
    if isinstance(deriver, SqlDeriver | UriDeriver):
        return deriver.as_derived(pattern)
    path = pattern.removeprefix(PATH_SCOPE)
    if isinstance(deriver, PathDeriver) and deriver.resolve and path != pattern and os.path.isfile(path):  # noqa: PTH113
        return f"{PATH_SCOPE}{Path(path).parent}"
    return pattern


def unknown(id: object, to_execute: bool) -> Refused:
    why = "with `run` is registered, so Kernos cannot carry it out" if to_execute else "is registered"
    return Refused("tool_unknown", f"no tool {str(id)[:256]!r} {why}")
