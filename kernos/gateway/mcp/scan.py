"""Drafting the `tools` section for a server. Nothing that the server says about a tool is taken as true."""

import os
import re
import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kernos.documents import load_yaml, to_json
from kernos.errors import ConfigError
from kernos.gateway.mcp.guesses import guessed
from kernos.gateway.mcp.pins import pin_of, told
from kernos.gateway.mcp.schemas import described
from kernos.gateway.mcp.wire import Json
from kernos.visible import visible

_PRESETS = Path(__file__).with_name("presets")
_CONTENT = {
    "resources": {"from": "uri", "template": "{}:resource:{{uri}}"},
    "prompts": {"from": "template", "template": "{}:prompt:{{name}}"},
}


class Entry(NamedTuple):
    id: str
    spec: dict[str, Any]
    definition: Json
    from_preset: bool

    @property
    def own_scope(self) -> str | None:
        """The one that a remit needs for a tool with `scopes: none`."""
        return self.id.replace(".", ":tool:", 1) if self.spec["scopes"] == "none" else None


class Draft(NamedTuple):
    entries: list[Entry]
    preset: str | None
    notes: list[str]

    def tools(self) -> dict[str, Any]:
        return {entry.id: _literal(entry.spec) for entry in self.entries}

    def scopes(self) -> list[str]:
        """Those that a remit needs for every entry, apart from what calls' arguments name."""
        own = [entry.own_scope for entry in self.entries if entry.own_scope]
        served = [entry.spec["scopes"][0]["template"] for entry in self.entries if "serves" in entry.spec["mcp"]]
        return own + [re.sub(r"\{\w+\}", "*", template) for template in served]

    def lines(self) -> list[str]:
        source = f"with the {self.preset} preset" if self.preset else "without a preset"
        lines = ["", *comment(f"Drafted by `kernos mcp scan` {source}. Review every entry before you use it.", "  ")]
        lines += [line for note in self.notes for line in comment(note, "  ")]
        if scopes := self.scopes():
            lines += comment(f"Beside what their arguments name, a remit needs these scopes: {', '.join(scopes)}", "  ")
        for entry in self.entries:
            said = told(entry.definition)
            lines += ["", *(line for key, value in said.items() for line in comment(_said(key, value), "  "))]
            if not entry.from_preset and not entry.definition:
                lines += comment("REVIEW: taken only to read. A server may fetch whatever it is asked for here.", "  ")
            elif not entry.from_preset:
                lines += comment(
                    "REVIEW: taken to write. Say what it touches under `scopes`; any there are guesses.", "  "
                )
            if entry.own_scope:
                lines += comment(f"With `scopes: none`, a remit needs {entry.own_scope}", "  ")
            block = yaml.safe_dump(
                {entry.id: _literal(entry.spec)}, sort_keys=False, default_flow_style=None, width=116
            )
            lines.append(textwrap.indent(block.rstrip("\n"), "  "))
        return lines


def text(drafts: Sequence[Draft]) -> str:
    return "\n".join(["tools:", *[line for each in drafts for line in each.lines()][1:], ""])


def draft(
    server: str,
    definitions: Sequence[Json],
    preset: str | None,
    connector: str | None,
    root: Path | None,
    capabilities: Collection[str] = (),
    is_local: bool = True,
) -> Draft:
    presets = {file.stem: load_yaml(file) for file in sorted(_PRESETS.glob("*.yaml"))}
    if preset not in (None, "none", *presets):
        raise ConfigError(f"--preset: expected one of {', '.join(presets)} or none")
    preset = preset or next((name for name, known in presets.items() if known["server"] == server), None)
    known = presets.get(preset or "", {})
    connector = connector or known.get("connector") or plain(server, 64) or "mcp"
    if not re.fullmatch(r"[\w-]{1,64}", connector):
        raise ConfigError("--connector: expected letters, digits, `_` and `-`")

    entries: dict[str, Entry] = {}
    remote: Json = {} if is_local else {"resolve": False}
    start = remote | ({"root": os.path.normpath(root.absolute())} if root else {})
    for definition in definitions:
        name, arguments = definition["name"], described(definition)
        id = wanted = f"{connector}.{plain(name, 100) or 'tool'}"
        if id in entries:
            id = f"{wanted}-{len(entries)}"
        stated = dict(known.get("tools", {}).get(name, {}))
        # An argument that the preset has not heard of might reach anything.
        fits = bool(stated) and set(arguments) <= set(stated.pop("takes"))
        # A write to a system of record needs approval under every remit that is not autonomous.
        spec: Json = stated if fits else {"writes": True, "scopes": guessed(definition, server) or "none"}
        if spec["scopes"] != "none":
            spec["scopes"] = [deriver | start if deriver["from"] == "path" else deriver for deriver in spec["scopes"]]
        upstream = {} if id == f"{connector}.{name}" else {"name": name}
        entries[id] = Entry(id, {**spec, "mcp": {**upstream, "pin": pin_of(definition)}}, definition, fits)
    for kind, deriver in _CONTENT.items():
        if kind in capabilities and (not known or kind in known.get("serves", ())):
            id = f"{connector}.{kind}" + "/all" * (f"{connector}.{kind}" in entries)
            scope = (
                deriver | {"template": deriver["template"].format(connector)} | (remote if kind == "resources" else {})
            )
            entries[id] = Entry(id, {"writes": False, "scopes": [scope], "mcp": {"serves": kind}}, {}, bool(known))
    return Draft(list(entries.values()), preset if known else None, known.get("notes", []))


def plain(name: str, length: int) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:length].strip("_")


def _literal(value: Any) -> Any:
    """A copy in which `${NAME}` will not read the environment."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return re.sub(r"\$\{\w+\}", r"$\g<0>", value) if isinstance(value, str) else value


def _said(key: str, value: Any) -> str:
    return f"| {key}: {value if isinstance(value, str) else to_json(value).decode()}"


def comment(text: str, indent: str) -> list[str]:
    """A server's lines all start with `|`, so that none can pass for Kernos's own."""
    rest = f"{indent}# |   " if text.startswith("|") else f"{indent}# "
    return textwrap.wrap(
        visible(text), 120, initial_indent=f"{indent}# ", subsequent_indent=rest, break_on_hyphens=False
    )
