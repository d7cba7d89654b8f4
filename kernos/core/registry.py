"""The tools that a Kernel knows: those of its configuration, and those registered from Python."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from kernos.config import Config
from kernos.errors import ConfigError, describe
from kernos.policy.facts import ToolShape
from kernos.tools.run.sql import SqlRun
from kernos.tools.spec import ToolSpec
from kernos.tools.tool import Tool, tool_id


def configured_tools(config: Config) -> dict[str, Tool]:
    return {id: _tool(id, spec, config) for id, spec in config.tools.items()}


def described_tool(id: str, description: Mapping[str, Any], config: Config) -> Tool:
    """`description` has the keys of an entry under `tools`."""
    try:
        folder = config.file.parent.resolve() if config.file else None
        return _tool(tool_id(id), ToolSpec.model_validate(dict(description), context={"folder": folder}), config)
    except ValueError as error:
        raise ConfigError(f"tool {id}: {describe(error) if isinstance(error, ValidationError) else error}") from None


def _tool(id: str, spec: ToolSpec, config: Config) -> Tool:
    if isinstance(spec.run, SqlRun) and spec.run.is_in(config.store):
        raise ConfigError(f"tools.{id}.database: this is Kernos's own store; give the tool a database of its own")
    return Tool(id, spec)


def shapes(tools: Mapping[str, Tool]) -> dict[str, ToolShape]:
    return {
        id: ToolShape(tool.spec.kind, tool.spec.amount is not None, tool.certain_schema()) for id, tool in tools.items()
    }
