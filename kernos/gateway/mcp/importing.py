"""Drafting `servers:` from a client's own configuration. Nothing is started, and no secret is copied."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import yaml
from pydantic import ValidationError

from kernos.config.mcp import ServerSettings
from kernos.errors import ConfigError, describe
from kernos.gateway.mcp.credentials import is_secret
from kernos.gateway.mcp.scan import comment, plain
from kernos.gateway.mcp.wire import Json, member
from kernos.masking import mask_text, secret_start

_SECTIONS = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",), ("context_servers",))
_TEXT_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_TEXT_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[}\]])')
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w.-]+)(?::-([^}]*))?\}")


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
        drafting = _Drafting(name, file)
        settings = drafting.settings(entry)
        try:
            ServerSettings.model_validate(settings | ({"url": "https://set.later"} if drafting.hides_url else {}))
        except ValidationError as error:
            draft.notes.append(f"{given} is left out: {describe(error)}.")
        else:
            draft.servers[name] = settings
            draft.variables.update(drafting.variables)
            draft.notes.extend([f"{given} has an envFile; add its variables under `env`."] * ("envFile" in entry))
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


def _obstacle(entry: Json) -> str | None:
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return "it is switched off"
    if str(entry.get("type")).lower() == "sse":
        return "it uses the retired SSE transport; give its Streamable HTTP address as `url`"
    return "it is Kernos itself" if Path(str(entry.get("command"))).name == "kernos" else None


class _Drafting:
    def __init__(self, server: str, file: Path) -> None:
        self._server, self.hides_url = server, False
        self.variables: dict[str, str] = {}
        folder = file.absolute().parent
        project = folder.parent if folder.name.startswith(".") else folder
        self._known = {"workspaceFolder": str(project), "userHome": str(Path.home()), "pathSeparator": os.sep}

    def settings(self, entry: Json) -> Json:
        if url := next((entry[key] for key in ("url", "serverUrl", "httpUrl") if entry.get(key)), None):
            headers = self._named(member(entry, "headers") | member(entry, "http_headers"))
            headers |= {name: self._text(f"${{{it}}}") for name, it in member(entry, "env_http_headers").items()}
            if variable := entry.get("bearer_token_env_var"):
                headers["Authorization"] = self._text(f"Bearer ${{{variable}}}")
            found: Json = {"url": self._url(str(url)), "headers": headers}
        else:
            entry = entry | member(entry, "command")
            program, args = entry.get("path") or entry.get("command"), entry.get("args")
            words = [str(word) for word in (program, *(args if isinstance(args, list) else ()))] if program else []
            passed = {name: f"${{{name}}}" for name in entry.get("env_vars") or () if isinstance(name, str)}
            found = {
                "command": [self._word(word, words[at - 1] if at else "", at) for at, word in enumerate(words)],
                "cwd": self._text(entry.get("cwd") or ""),
                "env": self._named(passed | member(entry, "env")),
            }
        return {key: value for key, value in found.items() if value}

    def _named(self, values: Json) -> dict[str, str]:
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}
        return {
            name: self._hidden(name, f"the value of {name}") if _holds_secret(name, text) else self._text(text)
            for name, text in texts.items()
        }

    def _word(self, word: str, before: str, position: int) -> str:
        is_literal = not _VARIABLE.search(word)
        if is_literal and (secret_start(word, before) is not None or mask_text(word) != word):
            return self._hidden(f"argument_{position}", f"argument {position}")
        return self._text(word)

    def _url(self, url: str) -> str:
        has_secret = mask_text(url) != url or any(is_secret(*pair) for pair in parse_qsl(urlsplit(url).query))
        url = self._hidden("url", "the URL") if has_secret and not _VARIABLE.search(url) else self._text(url)
        self.hides_url = "${" in url
        return url

    def _hidden(self, name: str, what: str) -> str:
        variable = _variable(f"{self._server}_{name}")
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
    written = _VARIABLE.sub(lambda found: found[3] or "", text).strip()
    return bool(written) and written.lower() not in ("bearer", "basic", "token") and is_secret(name, written)


def _variable(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).upper()
