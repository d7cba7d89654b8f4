"""The `servers` and `mcp` sections of `kernos.yaml`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from kernos.network import ProtectedUrl
from kernos.settings import Duration, LocalPath, Settings


def _server_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError("a server's name starts its tools' ids, so it holds only letters, digits, `_` and `-`")
    return name


def _as_text(value: Any) -> Any:
    """YAML reads `8080` and `true` as other things than a program is given."""
    return str(value).lower() if isinstance(value, int | float) else value


def _words(command: Any) -> Any:
    if isinstance(command, str):
        raise ValueError("expected the program and its arguments as a list, such as [npx, -y, some-server]")
    return command


ServerName = Annotated[str, AfterValidator(_server_name)]
_Word = Annotated[str, BeforeValidator(_as_text)]
_Secrets = dict[str, Annotated[SecretStr, BeforeValidator(_as_text)]]


class ServerSettings(Settings):
    command: Annotated[tuple[_Word, ...], BeforeValidator(_words)] = Field((), repr=False)
    cwd: LocalPath | None = None
    env: _Secrets = Field(default_factory=dict)
    url: ProtectedUrl | None = Field(None, repr=False)
    headers: _Secrets = Field(default_factory=dict)
    may_ask: tuple[Literal["sampling", "elicitation", "roots"], ...] = ()
    shared: bool = False
    max_requesters: int = Field(64, ge=1)
    idle: Duration = 15 * 60
    timeout: Duration | None = None

    @model_validator(mode="after")
    def _is_reached_one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if self.headers if self.command else self.env or self.cwd:
            raise ValueError("`env` and `cwd` go with `command`, and `headers` with `url`")
        if self.shared and self.may_ask:
            raise ValueError("a shared server could put one requester's question to another; drop `shared`")
        return self


class McpSettings(Settings):
    remits: tuple[str, ...] = ()
    """Templates. A person gets the first that their roles allow."""
    trusted_clients: tuple[str, ...] = ()
    """The names of clients that put an elicitation before the person, and never before the model."""
