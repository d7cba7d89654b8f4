"""What is certain about each tool's calls and their declared facts, for the checks of policies."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from kernos.api import Ending
from kernos.config import Config
from kernos.config.facts import Fact, History
from kernos.policy.input import ToolShape
from kernos.tools.run import TEXT, only
from kernos.tools.tool import Tool, covers

Schema = dict[str, Any]
_NUMBER, _FLAG = {"type": "number"}, {"type": "boolean"}


def _all(**fields: Schema) -> Schema:
    return only(*fields, **fields)


def _list(item: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": item, **more}


def _with_text(**fields: Schema) -> Schema:
    return only(*fields, **fields, encoding={"const": "base64"})


_HEADERS = {"type": "object", "additionalProperties": TEXT}
_RESULTS = {
    "sql": _all(columns=_list(TEXT), rows=_list(_list({}, minItems=1)), changed={}, truncated=_FLAG),
    "http.get": _with_text(url=TEXT, status=_NUMBER, headers=_HEADERS, body=TEXT, truncated=_FLAG),
    "fs.read": _with_text(path=TEXT, size=_NUMBER, content=TEXT),
    "fs.list": _all(path=TEXT, entries=_list({"type": "object"}), truncated=_FLAG),
}


def tool_shapes(tools: Mapping[str, Tool], config: Config) -> dict[str, ToolShape]:
    facts = {name: schema_of(fact, tools) for name, fact in config.facts.items()}
    return {
        id: ToolShape(
            tool.spec.kind,
            tool.spec.amount is not None,
            tool.certain_schema(),
            currencies=tool.money.currencies if tool.money else (),
            grants=(*config.data_classes, *tool.spec.redact),
            takes_url=tool.takes_url,
            labels=(*tool.spec.labels, *config.data_classes),
            facts={name: facts[name] if covers(fact.before, id) else None for name, fact in config.facts.items()},
        )
        for id, tool in tools.items()
    }


def schema_of(fact: Fact, tools: Mapping[str, Tool]) -> Schema:
    own: Schema = {}
    if fact.history:
        own = _of_history(fact.history, tools)
    elif fact.lookup and (tool := tools.get(fact.lookup.tool)) and tool.spec.run:
        own = _RESULTS.get(tool.spec.run.run, {})
    # An `$id` makes a schema the root of its own references.
    return {"allOf": [own, {**fact.shape, "$id": "stated"}]} if fact.shape else own


def _of_history(history: History, tools: Mapping[str, Tool]) -> Schema:
    if not history.keep:
        return _all(count=_NUMBER, total=_NUMBER)
    call = _all(tool=TEXT, at=_NUMBER, outcome={"enum": ["pending", *get_args(Ending)]})
    if paths := history.kept_of("args"):
        schemas = [tool.certain_schema() for id, tool in tools.items() if covers(history.tools, id)]
        if not schemas or any(name not in tools and not name.endswith("*") for name in history.tools):
            schemas.append({"type": "object"})
        call["required"].append("args")
        call["properties"]["args"] = {"anyOf": [_kept(schema, paths, schema) for schema in schemas]}
    if paths := history.kept_of("result"):
        call["properties"]["result"] = _kept({}, paths, {})
    return _all(count=_NUMBER, total=_NUMBER, calls=_list(call))


def _kept(schema: Any, paths: Sequence[Sequence[str]], root: Schema) -> Schema:
    """The schema of a value of which only these paths are kept."""
    schema = schema if isinstance(schema, dict) else {}
    if not all(paths):
        return {**{key: root[key] for key in ("$defs", "definitions") if key in root}, **schema, "$id": "kept"}
    if schema.get("type") == "array":
        return _list(_kept(schema.get("items"), paths, root))
    stated = schema.get("properties", {})
    fields = {
        name: _kept(stated.get(name), [path[1:] for path in paths if path[0] == name], root) for name, *_ in paths
    }
    kept = only(*(name for name in fields if name in schema.get("required", ())))
    # What is not known to be an object may be a list of them.
    return {**kept, "properties": fields} | ({} if schema.get("type") == "object" else {"type": None, "required": []})
