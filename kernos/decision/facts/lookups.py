"""A fact from a read-only tool that Kernos carries out under its own authority, for no remit and with no charge.

A call's values fill whole placeholders only, so they cannot change a look-up's SQL or host. A look-up never writes
or names a protected file, and a result that was cut short is no fact.
"""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any
from urllib.parse import quote

from kernos.api import Intent
from kernos.config.facts import PLACEHOLDER, Lookup
from kernos.decision.facts.values import MAX_BYTES, Unavailable, at_path
from kernos.errors import ConfigError
from kernos.remit.claims import Claims
from kernos.tools.runner import Runner
from kernos.tools.tool import Tool

NO_DECISION = "lookup"
"""The `decision_id` of a look-up's intent."""


def tool_for(name: str, lookup: Lookup, tools: Mapping[str, Tool]) -> Tool:
    tool = tools.get(lookup.tool)
    if tool is None or tool.spec.run is None or tool.spec.writes or tool.spec.run.run in ("shell", "sql.schema"):
        kinds = "`writes: false`, and `run:` sql, http.get, fs.read or fs.list"
        raise ConfigError(f"facts.{name}.lookup.tool: {lookup.tool} must be an entry under `tools` with {kinds}")
    return tool


def look_up(kernel: Runner, tool: Tool, lookup: Lookup, sources: Mapping[str, Any], seconds: float) -> Any:
    """`sources` has `args`, `remit` and `facts`."""
    assert tool.spec.run
    args = {
        name: _in_url(value, sources) if name == "url" else _filled(value, sources)
        for name, value in lookup.args.items()
    }
    # A tool's `session` keeps a look-up to the rows of the same requester.
    whose = {claim: sources["remit"].get(claim) for claim in ("rid", "run", "requested_by")}
    own = Claims(exp=2**52, autonomy="observe", grants=list(kernel.config.data_classes), **whose)
    reach = tool.reach(args, own)
    if reach.write_scopes:
        raise Unavailable("its look-up would write")
    if any(map(kernel.floor().protects, reach.places)):
        raise Unavailable("its look-up names a protected file")
    limits = {"timeout": min(tool.spec.run.timeout, seconds), "max_output": min(tool.spec.run.max_output, MAX_BYTES)}
    run = tool.spec.run.model_copy(update=limits)
    result = resolve_name(run.executor)(kernel, Intent(NO_DECISION, tool.id, args, reach, own, None, False, None), run)
    if result.get("truncated"):
        raise Unavailable(f"its result is larger than the limit of {run.max_output:,} bytes")
    # That nothing is there is an answer. Any other status says nothing about it.
    if (status := result.get("status", 200)) != 404 and not 200 <= status < 300:
        raise Unavailable(f"its look-up was answered with status {status}")
    return result


def _filled(value: Any, sources: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {name: _filled(item, sources) for name, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, sources) for item in value]
    if not (isinstance(value, str) and (found := PLACEHOLDER.fullmatch(value))):
        return value
    try:
        return at_path(sources, found[1].split("."))
    except LookupError:
        raise Unavailable(f"there is no {found[1]}") from None


def _in_url(url: Any, sources: Mapping[str, Any]) -> Any:
    def encoded(placeholder: str) -> str:
        value = _filled(placeholder, sources)
        if type(value) not in (str, int) or value in ("", ".", ".."):
            raise Unavailable(f"{placeholder[1:-1]} must be a name or a whole number")
        return quote(str(value), safe="")

    return PLACEHOLDER.sub(lambda found: encoded(found[0]), url) if isinstance(url, str) else url
