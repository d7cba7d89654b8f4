"""`kernos.yaml`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, PrivateAttr, SecretStr, ValidationInfo, model_validator

from kernos.config.facts import Fact, FactName, check_order
from kernos.config.includes import Files, Include, merged
from kernos.config.mcp import McpSettings, ServerName, ServerSettings
from kernos.config.service import ServiceSettings
from kernos.config.unused import expand_used
from kernos.documents import validated
from kernos.errors import ConfigError
from kernos.network import ProtectedUrl, Proxy, check_url, protected_url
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
    if "://" in str(value):
        return protected_url(str(value))
    # A key is read again every second, so it must move with a symlink to its folder: the old folder may be deleted.
    found, file = key_file(Path(value), info), (info.context or {}).get("file")
    return Path(file).absolute().parent / Path(value).expanduser() if file else found


class Webhook(Settings):
    url: ProtectedUrl = Field(repr=False)
    secret: SecretStr = Field(min_length=16)


class ApprovalSettings(Settings):
    unused_ttl: Duration = 15 * 60
    max_pending: int = Field(20, ge=1)
    webhook: Webhook | None = None


class Sections(PolicySettings):
    """What one file can hold. A check that looks at two entries belongs in `Config`, as they may be in two files."""

    keys: tuple[Annotated[Path | str, PlainValidator(_key_source)], ...] = ()
    signing_key: KeyFile | None = None
    store: Annotated[Path | SecretStr, PlainValidator(database_location)] = Field(
        Path("state.db"), validate_default=True
    )
    state_folder: LocalPath = Field(Path(".kernos"), validate_default=True)
    data_classes: dict[str, list[Annotated[str, AfterValidator(checked_pattern)]]] = Field(default_factory=dict)
    tools: dict[Annotated[str, AfterValidator(tool_id)], ToolSpec] = Field(default_factory=dict)
    facts: dict[FactName, Fact] = Field(default_factory=dict)
    remits: dict[TemplateName, Template] = Field(default_factory=dict)
    servers: dict[ServerName, ServerSettings] = Field(default_factory=dict)
    mcp: McpSettings = Field(default_factory=McpSettings)
    approvals: ApprovalSettings = Field(default_factory=ApprovalSettings)
    proxy: Proxy | None = None
    traces: Annotated[str, AfterValidator(check_url)] | None = None
    shadow: PolicySettings | None = None
    service: ServiceSettings = Field(default_factory=ServiceSettings)

    @model_validator(mode="before")
    @classmethod
    def _empty_sections_are_absent(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        return {key: value for key, value in document.items() if value is not None or key not in cls.model_fields}


class Config(Sections):
    _file: Path | None = PrivateAttr(None)
    _includes: tuple[Include, ...] = PrivateAttr(())
    _documents: dict[Path, dict[str, Any]] = PrivateAttr(default_factory=dict)
    _unset: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _facts_are_in_order(self) -> Self:
        check_order(self.facts)
        return self

    @model_validator(mode="after")
    def _shadow_is_local(self) -> Self:
        if self.shadow and not (self.shadow.policies or self.shadow.bundle):
            raise ValueError("shadow: name the candidate's `policies` or `bundle`")
        return self

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def documents(self) -> dict[Path, dict[str, Any]]:
        """Each file as it was written."""
        return self._documents

    @property
    def includes(self) -> tuple[Include, ...]:
        return self._includes

    @property
    def unset(self) -> dict[str, str]:
        """Why each section that `load` left out could not be read."""
        return self._unset

    def with_sections(self, sections: dict[str, Any]) -> Self:
        changed = self.model_copy(update=sections)
        changed._unset = {key: why for key, why in self._unset.items() if key not in sections}
        return changed

    def store_location(self) -> Path | str:
        if "store" in self._unset:
            raise ConfigError(self._unset["store"])
        return self.store if isinstance(self.store, Path) else self.store.get_secret_value()

    def own_files(self) -> list[Path]:
        files = [*self._documents, self.signing_key, self.state_folder, *self.keys]
        sections = [super().own_files(), self.service.own_files(), self.shadow.own_files() if self.shadow else []]
        return [file for file in files if isinstance(file, Path)] + [file for part in sections for file in part]


def load(path: str | os.PathLike[str], *, unused: Collection[str] = ()) -> Config:
    """`unused` names the sections that the caller can do without, if their variables are not set."""
    file = Path(path).absolute()
    if not os.path.lexists(file):
        raise ConfigError(f"{file} does not exist; `kernos init` makes one, and --config names another")
    return assemble(Files(file), unused=unused)


def assemble(files: Files, document: dict[str, Any] | None = None, unused: Collection[str] = ()) -> Config:
    """`document` stands in for the top file's content."""
    unset: dict[str, str] = {}
    written = files.read(document)
    documents = {
        file: expand_used({key: value for key, value in each.items() if key != "include"}, file, unused, unset)
        for file, each in written.items()
    }
    whole: object = documents[files.top]
    if len(documents) > 1:
        # Each file is read by itself, so that its paths start at its own folder and its faults have its name.
        parts = {file: validated(each, file, Sections) for file, each in documents.items()}
        stated = {file: {key: getattr(part, key) for key in part.model_fields_set} for file, part in parts.items()}
        values = merged(stated)
        whole = Config.model_construct(set(values), **vars(parts[files.top]) | values)
    config = validated(whole, files.top, Config)
    if not config.keys and "keys" not in unused:
        raise ConfigError(f"{files.top}: keys: required; add it")
    config._file, config._documents = files.top, written
    config._includes, config._unset = tuple(files.includes), unset
    return config
