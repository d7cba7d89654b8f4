"""`kernos.yaml`."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, PrivateAttr, SecretStr, ValidationInfo, model_validator

from kernos.config.facts import Fact, FactName, in_order
from kernos.config.service import ServiceSettings
from kernos.documents import read_yaml
from kernos.errors import ConfigError
from kernos.network import ProtectedUrl, Proxy, protected_url
from kernos.policy.settings import PolicySettings
from kernos.remit.patterns import checked_pattern
from kernos.remit.templates import Template, TemplateName
from kernos.settings import Duration, KeyFile, LocalPath, Settings, key_file
from kernos.tools.spec import ToolSpec
from kernos.tools.sql.settings import database_location
from kernos.tools.tool import tool_id


def _key_source(value: Any, info: ValidationInfo) -> Path | str:
    if not isinstance(value, str | Path):
        raise ValueError("expected a public key file, or the URL of an issuer's /v1/keys")
    return protected_url(str(value)) if "://" in str(value) else key_file(Path(value), info)


class Webhook(Settings):
    url: ProtectedUrl = Field(repr=False)
    secret: SecretStr = Field(min_length=16)


class ApprovalSettings(Settings):
    unused_ttl: Duration = 15 * 60
    max_pending: int = Field(20, ge=1)
    webhook: Webhook | None = None


class Config(PolicySettings):
    keys: tuple[Annotated[Path | str, PlainValidator(_key_source)], ...] = Field(min_length=1)
    signing_key: KeyFile | None = None
    store: Annotated[Path | SecretStr, PlainValidator(database_location)] = Field(
        Path("state.db"), validate_default=True
    )
    state_folder: LocalPath = Field(Path(".kernos"), validate_default=True)
    data_classes: dict[str, list[Annotated[str, AfterValidator(checked_pattern)]]] = Field(default_factory=dict)
    tools: dict[Annotated[str, AfterValidator(tool_id)], ToolSpec] = Field(default_factory=dict)
    facts: Annotated[dict[FactName, Fact], AfterValidator(in_order)] = Field(default_factory=dict)
    remits: dict[TemplateName, Template] = Field(default_factory=dict)
    approvals: ApprovalSettings = Field(default_factory=ApprovalSettings)
    proxy: Proxy | None = None
    shadow: PolicySettings | None = None
    service: ServiceSettings = Field(default_factory=ServiceSettings)

    _file: Path | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _empty_sections_are_absent(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        return {key: value for key, value in document.items() if value is not None or key not in cls.model_fields}

    @model_validator(mode="after")
    def _shadow_is_local(self) -> Self:
        if self.shadow and not (self.shadow.policies or self.shadow.bundle):
            raise ValueError("shadow: name the candidate's `policies` or `bundle`")
        return self

    @property
    def file(self) -> Path | None:
        return self._file

    def store_location(self) -> Path | str:
        return self.store if isinstance(self.store, Path) else self.store.get_secret_value()

    def own_files(self) -> list[Path]:
        files = [self._file, self.signing_key, self.state_folder, *self.keys]
        sections = [super().own_files(), self.service.own_files(), self.shadow.own_files() if self.shadow else []]
        return [file for file in files if isinstance(file, Path)] + [file for part in sections for file in part]


def load(path: str | os.PathLike[str]) -> Config:
    file = Path(path).absolute()
    if not os.path.lexists(file):
        raise ConfigError(f"{file} does not exist; `kernos init` makes one, and --config names another")
    config = read_yaml(file, Config, environment=True)
    config._file = file
    return config
