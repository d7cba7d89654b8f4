"""The keys of `kernos.yaml` that say which policy decides, and where."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationInfo, field_validator, model_validator

from kernos.network import check_url, protected_url
from kernos.settings import Duration, KeyFile, LocalPath, Settings


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise ValueError("expected up to 64 lower-case letters, digits, hyphens and underscores")
    return name


BundleName = Annotated[str, AfterValidator(check_name)]
Url = Annotated[str, AfterValidator(check_url)]


class Access(Settings):
    """How Kernos recognises a server and proves itself to it."""

    token: SecretStr | None = None
    ca_file: KeyFile | None = None
    cert_file: KeyFile | None = None
    key_file: KeyFile | None = None

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", text):
            raise ValueError("expected printable ASCII without spaces")
        return SecretStr(text)

    def _check_against(self, url: str | None) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`")
        if self.tls_files() and urlsplit(url or "").scheme != "https":
            raise ValueError("`ca_file` and `cert_file` need an https `url`")
        if self.token:
            if url is None:
                raise ValueError("`token` needs a `url`")
            protected_url(url)

    def tls_files(self) -> list[Path]:
        return [file for file in (self.ca_file, self.cert_file, self.key_file) if file]

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token.get_secret_value()}"} if self.token else {}


class RemoteOpa(Access):
    """An OPA that the team runs."""

    url: Url

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        protected_url(self.url)
        if "?" in self.url or "#" in self.url:
            raise ValueError("expected OPA's base URL, without a query or fragment")
        self._check_against(self.url)
        return self


class BundleSource(Access):
    """Where a signed bundle is published, and who may sign it."""

    name: BundleName
    """One key may sign several bundles, and none of the others may stand in for this one."""
    keys: Annotated[tuple[KeyFile, ...], Field(min_length=1)]
    file: LocalPath | None = None
    url: Url | None = None
    poll: Duration | None = None

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.file is None) == (self.url is None):
            raise ValueError("give either `file` or `url`")
        self._check_against(self.url)
        return self


def _engine(value: object, info: ValidationInfo) -> object:
    # Not a union, whose errors would list every branch.
    if value in ("sidecar", "wasm"):
        return value
    if isinstance(value, str) and "://" in value:
        value = {"url": value}
    if not isinstance(value, dict | RemoteOpa):
        raise ValueError("expected sidecar, wasm, the URL of your own OPA, or a mapping with `url`")
    return RemoteOpa.model_validate(value, context=info.context)


class PolicySettings(Settings):
    policies: tuple[LocalPath, ...] = ()
    data: dict[str, Any] = Field(default_factory=dict)
    always: tuple[str, ...] = ()
    bundle: BundleSource | None = None
    engine: Annotated[Literal["sidecar", "wasm"] | RemoteOpa, BeforeValidator(_engine)] = "sidecar"
    decision_deadline: Annotated[Duration, Field(le=3600)] = 5.0
    reuse_answers: bool = True

    @model_validator(mode="after")
    def _has_one_source_of_policy(self) -> Self:
        local = "policies" if self.policies else "data" if self.data else None
        if isinstance(self.engine, RemoteOpa) and (local or self.bundle):
            raise ValueError(
                f"`{local or 'bundle'}` would have no effect, as the OPA at `engine` loads its own bundle; "
                "remove one of the two"
            )
        if self.bundle and local:
            raise ValueError(f"`{local}` cannot add to a signed `bundle`; move it into the bundle's definition")
        return self

    def own_files(self) -> list[Path]:
        """The files and folders through which the policy could be changed."""
        files = list(self.policies)
        if isinstance(self.engine, RemoteOpa):
            files += self.engine.tls_files()
        if self.bundle:
            files += [*self.bundle.keys, *self.bundle.tls_files(), *filter(None, [self.bundle.file])]
        return files
