"""Drafting `servers:` from a client's own configuration. Nothing is started, and no secret is copied."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from kernos.config.mcp import ServerSettings
from kernos.errors import ConfigError, describe
from kernos.gateway.mcp.scan import comment, plain
from kernos.gateway.mcp.secrets import is_secret, may_be_secret
from kernos.gateway.mcp.wire import Json, member
from kernos.masking import mask_text, secret_start

_SECTIONS = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",), ("context_servers",))
_TEXT_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_TEXT_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[}\]])')
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w.-]+)(?::-([^}]*))?\}")
_LEFT_TO_DO = {
    "envFile": "has an envFile; add its variables under `env`",
    **dict.fromkeys(
        ("disabledTools", "disabled_tools", "enabled_tools", "excludeTools", "includeTools"),
        "has some tools switched off; leave those out of `tools`",
    ),
}


class Imported(NamedTuple):
    servers: dict[str, Json]
    variables: dict[str, str]
    """Those that must be set, each with what it stands for."""
    notes: list[str]

    def text(self) -> str:
        lines = ["Drafted by `kernos mcp import`. Add it to kernos.yaml; `kernos mcp scan` then drafts the tools."]
        lines += [*self.notes, *(f"Set {name} to {what}." for name, what in self.variables.items())]
        body = yaml.safe_dump({"servers": self.servers}, sort_keys=False, default_flow_style=None, width=116)
        return "".join(f"{part}\n" for line in lines for part in comment(line, "")) + body


def imported(file: Path) -> Imported:
    draft = Imported({}, {}, [])
    for given, entry in _entries(file):
        name = plain(given, 60) or "server"
        name = f"{name}-{len(draft.servers)}" if name in draft.servers else name
        if why := _obstacle(entry):
            draft.notes.append(f"{given} is left out: {why}.")
            continue
        drafting = _Drafting(name, file, draft.variables)
        try:
            ServerSettings.model_validate(settings := drafting.settings(entry))
        except ValueError as error:
            draft.notes.append(f"{given} is left out: {describe(error) if type(error) is ValidationError else error}.")
        else:
            draft.servers[name] = settings
            draft.variables.update(drafting.variables)
            draft.notes.extend(f"{given} {what}." for key, what in _LEFT_TO_DO.items() if entry.get(key))
    if not draft.servers and not draft.notes:
        raise ConfigError(f"{file} names no server under mcpServers, servers, mcp_servers or context_servers")
    return draft


def _entries(file: Path) -> Iterator[tuple[str, Json]]:
    try:
        raw = file.read_bytes()
        text = raw.decode(json.detect_encoding(raw))
        if file.suffix.lower() == ".toml":
            document = tomllib.loads(text)
        else:  # Editors allow comments, and a comma at the end.
            document = json.loads(_TEXT_OR_LAST_COMMA.sub(r"\1", _TEXT_OR_COMMENT.sub(r"\1", text)))
    except OSError as error:
        raise ConfigError(f"{file}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: not valid JSON or TOML: {mask_text(str(error))[:200]}") from None
    for section in (*_SECTIONS, ("projects", str(Path.cwd()), "mcpServers")):
        yield from ((name, member(entry)) for name, entry in member(document, *section).items())


def _address(entry: Json) -> str:
    return next((str(entry[key]) for key in ("url", "serverUrl", "httpUrl") if entry.get(key)), "")


def _command(entry: Json) -> list[str]:
    """Some clients take a whole command line where the program belongs."""
    program, args = entry.get("path") or entry.get("command") or [], entry.get("args") or []
    if isinstance(program, str):
        program = (
            [program] if re.match(r"[/~$]|\w:", program) and (args or Path(program).exists()) else shlex.split(program)
        )
    if not (isinstance(program, list) and isinstance(args, list)):
        raise ValueError("expected `command` as a text, and `args` as a list")
    return [_as_text(word) for word in (*program, *args)] if program else []


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _obstacle(entry: Json) -> str | None:
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return "it is switched off"
    if str(entry.get("type") or _address(entry).partition("?")[0].rstrip("/").rpartition("/")[2]).lower() == "sse":
        return "it uses the retired SSE transport; give its Streamable HTTP address as `url`"
    return "it is Kernos itself" if Path(str(entry.get("command"))).name == "kernos" else None


class _Drafting:
    def __init__(self, server: str, file: Path, taken: dict[str, str]) -> None:
        self._server, self.variables = server, dict(taken)
        folder = file.absolute().parent
        project = folder.parent if folder.name.startswith(".") else folder
        self._known = {"workspaceFolder": str(project), "userHome": str(Path.home()), "pathSeparator": os.sep}

    def settings(self, entry: Json) -> Json:
        if url := _address(entry):
            headers = self._named(member(entry, "headers") | member(entry, "http_headers"))
            headers |= {name: self._text(f"${{{it}}}") for name, it in member(entry, "env_http_headers").items()}
            if variable := entry.get("bearer_token_env_var"):
                headers["Authorization"] = self._text(f"Bearer ${{{variable}}}")
            found: Json = {"url": self._value("url", url, "the URL"), "headers": headers}
        else:
            entry = entry | member(entry, "command")
            words = _command(entry)
            passed = {name: f"${{{name}}}" for name in entry.get("env_vars") or () if isinstance(name, str)}
            found = {
                "command": [self._word(word, words[at - 1] if at else "", at) for at, word in enumerate(words)],
                "cwd": self._text(entry.get("cwd") or ""),
                "env": self._named(passed | member(entry, "env")),
            }
        return {key: value for key, value in found.items() if value}

    def _named(self, values: Json) -> dict[str, str]:
        given = {name: _as_text(value) for name, value in values.items() if value is not None}
        return {name: self._value(name, text, f"the value of {name}") for name, text in given.items()}

    def _word(self, word: str, before: str, position: int) -> str:
        labelled = re.fullmatch(r"([\w-]+)(?:=|:(?!//) ?)(.*)", word, re.DOTALL)
        label = before if before.startswith("-") and not word.startswith("--") else ""
        pairs = [(label, word), *([labelled.groups()] if labelled else ())]
        if any(_holds_secret(*pair) for pair in pairs) or (before in ("-u", "--user") and secret_start(word, before)):
            return self._hidden(f"argument_{position}", f"argument {position}")
        return self._text(word)

    def _value(self, name: str, text: str, what: str) -> str:
        return self._hidden(name, what) if _holds_secret(name, text) else self._text(text)

    def _hidden(self, name: str, what: str) -> str:
        variable = _variable(f"{self._server}_{name}")
        variable += f"_{len(self.variables)}" * (variable in self.variables)
        self.variables[variable] = f"{what} that the client has for {self._server}"
        return f"${{{variable}}}"

    def _text(self, text: Any) -> str:
        """With the client's variables spelt as Kernos spells them."""

        def respelt(found: re.Match[str]) -> str:
            kind, name, default = found.groups()
            if not kind and name in self._known:
                return self._known[name]
            if default is not None and name not in os.environ and not is_secret(name, default):
                return default
            name = _variable(name) if kind == "input" or not name.isidentifier() else name
            self.variables.setdefault(name, f"what {self._server} needs")
            return f"${{{name}}}"

        return _VARIABLE.sub(respelt, str(text))


def _holds_secret(name: str, text: str) -> bool:
    """A default is a value too, and so is the rest of a text that has a variable in it."""
    written = _VARIABLE.sub(lambda found: found[3] or "\0", text)
    # A label, a scheme or a user's name before a variable is no secret.
    written = re.sub(r"(?i)(?:[\w-]+[=:] ?)?(?:(?:bearer|basic|token) )?\0@?", "", written).strip()
    parts = [(name, written), *re.findall(r"[?&]([\w-]+)=([^&]+)", written)]
    return bool(written) and any(may_be_secret(*part) for part in parts)


def _variable(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).upper()
