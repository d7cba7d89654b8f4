"""The registered tools as plain values, which can be read without their derivers and parsers."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy

from kernos.api import ToolView, usual_names
from kernos.tools.files.deriver import PathDeriver
from kernos.tools.tool import Tool


def views_of(tools: Mapping[str, Tool]) -> dict[str, ToolView]:
    bearers = Counter(name for id in tools for name in usual_names(id))
    return {
        id: _view(tool, tuple(name for name in usual_names(id) if name == id or bearers[name] == 1))
        for id, tool in tools.items()
    }


def _view(tool: Tool, names: tuple[str, ...]) -> ToolView:
    spec = tool.spec
    return ToolView(
        id=tool.id,
        names=names,
        writes=spec.writes,
        description=spec.description,
        runs=spec.run is not None,
        args=deepcopy(spec.args),
        redact=deepcopy(spec.redact),
        paths=tuple(deriver.arg for deriver in spec.scopes if isinstance(deriver, PathDeriver)),
        decisive=tool.decisive,
        optional=spec.optional_arguments,
        needs=tuple(name for deriver in spec.scopes for name in deriver.needs()) if spec.scopes else None,
        schema=deepcopy(tool.certain_schema()),
        mcp=spec.mcp.model_dump(exclude_none=True) if spec.mcp else {},
    )
