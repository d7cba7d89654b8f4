"""Drafting the `tools` section for a server. Nothing that the server says about a tool is taken as true."""

import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kernos.documents import load_yaml, to_json
from kernos.errors import ConfigError
from kernos.gateway.forwarding import argument_names
from kernos.gateway.mcp.link import Definition
from kernos.gateway.mcp.pins import pin_of, told
from kernos.visible import visible

_PRESETS = Path(__file__).with_name("presets")
_GUESSES = {
    "path": re.compile(r"(.*_)?(paths?|files?|filename|dir|directory|folder)", re.IGNORECASE),
    "url": re.compile(r"(.*_)?ur[li]s?", re.IGNORECASE),
}
_RECIPIENTS = re.compile(r"(to|cc|bcc|recipient)s?(_?(recipients?|e?mails?|address(es)?|list))?", re.IGNORECASE)


class Entry(NamedTuple):
    id: str
    spec: dict[str, Any]
    definition: Definition
    from_preset: bool


class Draft(NamedTuple):
    entries: list[Entry]
    preset: str | None
    notes: list[str]

    def tools(self) -> dict[str, Any]:
        return {entry.id: _literal(entry.spec) for entry in self.entries}

    def text(self) -> str:
        source = f"with the {self.preset} preset" if self.preset else "without a preset"
        lines = [*_comment(f"Drafted by `kernos mcp scan` {source}. Review every entry before you use it.", "")]
        lines += [line for note in self.notes for line in _comment(note, "")]
        lines.append("tools:")
        for entry in self.entries:
            said = told(entry.definition)
            lines += ["", *(line for key, value in said.items() for line in _comment(_said(key, value), "  "))]
            if not entry.from_preset:
                lines += _comment(
                    "REVIEW: taken to write. Say what it touches under `scopes`; any there are guesses.", "  "
                )
            block = yaml.safe_dump(
                {entry.id: _literal(entry.spec)}, sort_keys=False, default_flow_style=None, width=116
            )
            lines.append(textwrap.indent(block.rstrip("\n"), "  "))
        return "\n".join(lines) + "\n"


def draft(
    server: str, definitions: Sequence[Definition], preset: str | None, connector: str | None, root: Path | None
) -> Draft:
    presets = {file.stem: load_yaml(file) for file in sorted(_PRESETS.glob("*.yaml"))}
    if preset not in (None, "none", *presets):
        raise ConfigError(f"--preset: expected one of {', '.join(presets)} or none")
    preset = preset or next((name for name, known in presets.items() if known["server"] == server), None)
    known = presets.get(preset or "", {})
    connector = connector or known.get("connector") or _plain(server, 64) or "mcp"
    if not re.fullmatch(r"[\w-]{1,64}", connector):
        raise ConfigError("--connector: expected letters, digits, `_` and `-`")

    entries: dict[str, Entry] = {}
    for definition in definitions:
        name, arguments = definition["name"], list(argument_names(definition["inputSchema"]))
        id = wanted = f"{connector}.{_plain(name, 100) or 'tool'}"
        if id in entries:
            id = f"{wanted}-{len(entries)}"
        stated = dict(known.get("tools", {}).get(name, {}))
        # An argument that the preset has not heard of might reach anything.
        fits = bool(stated) and set(arguments) <= set(stated.pop("takes"))
        spec = stated if fits else _cautious(arguments)
        if not fits:
            spec["scopes"] = _fitted(spec["scopes"], name, definition["inputSchema"])
        if root and spec["scopes"] != "none":
            start = {"root": os.path.normpath(root.absolute())}
            spec["scopes"] = [deriver | start if deriver["from"] == "path" else deriver for deriver in spec["scopes"]]
        upstream = {} if id == f"{connector}.{name}" else {"name": name}
        entries[id] = Entry(id, {**spec, "mcp": {**upstream, "pin": pin_of(definition)}}, definition, fits)
    return Draft(list(entries.values()), preset if known else None, known.get("notes", []))


def _cautious(arguments: list[str]) -> dict[str, Any]:
    """A write to a system of record, which needs approval under every remit that is not autonomous."""
    guesses = [
        {"from": kind, "arg": name} | ({"as": "tree"} if kind == "path" else {})
        for name in arguments
        for kind, pattern in _GUESSES.items()
        if pattern.fullmatch(name)
    ]
    return {"writes": True, "scopes": guesses or "none"}


def _fitted(guesses: Any, tool: str, schema: dict[str, Any]) -> Any:
    """With a mail's recipients, and with what the schema says of a URL that a call leaves out."""
    fitted, arguments = [] if guesses == "none" else list(guesses), list(dict.fromkeys(argument_names(schema)))
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    for guess in fitted:
        if guess["from"] == "url" and guess["arg"] not in required and guess["arg"] in (schema.get("properties") or ()):
            stated = schema["properties"][guess["arg"]]
            default = stated.get("default") if isinstance(stated, dict) else None
            guess |= {"default": default} if isinstance(default, str) else {} if default else {"optional": True}
    # A `to` may as well be a date, a branch or a phone number.
    is_mail = "mail" in tool.lower() or {"subject", "cc", "bcc"} & set(map(str.lower, arguments))
    if is_mail and (recipients := list(filter(_RECIPIENTS.fullmatch, arguments))):
        fitted.append({"from": "email", "arg": recipients})
    return fitted or "none"


def _plain(name: str, length: int) -> str:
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


def _comment(text: str, indent: str) -> list[str]:
    """A server's lines all start with `|`, so that none can pass for Kernos's own."""
    rest = f"{indent}# |   " if text.startswith("|") else f"{indent}# "
    return textwrap.wrap(visible(text), 120, initial_indent=f"{indent}# ", subsequent_indent=rest)
