"""The `service` section of `kernos.yaml`."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, SecretStr, StrictBool

from kernos.network import ProtectedUrl, base_url, check_url
from kernos.settings import Duration, KeyFile, Settings


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address(value: object) -> Address:
    """A port alone stays on loopback."""
    match = re.fullmatch(r"(?:(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]*)):)?([0-9]{1,5})", str(value).strip().lower())
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8180 or [::1]:8180")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def _origin(url: str) -> str:
    parts = urlsplit(base_url(url))
    if parts.path:
        raise ValueError("expected a scheme and host without a path, such as https://kernos.example.com")
    return f"{parts.scheme}://{parts.netloc.lower()}".removesuffix(":443" if parts.scheme == "https" else ":80")


def _host(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        raise ValueError("expected a host name, without a scheme or port")
    return name.lower().rstrip(".")


_Text = Annotated[str, Field(min_length=1)]


class Tls(Settings):
    cert_file: KeyFile
    key_file: KeyFile


class PersonClaims(Settings):
    """Where an identity provider says who somebody is."""

    id_claim: _Text = "sub"
    roles_claim: _Text = "roles"
    operator_role: _Text | None = None


class IdentityProvider(PersonClaims):
    """Whose JWTs count as a person's credential."""

    jwks_url: ProtectedUrl
    issuer: _Text
    audience: _Text
    manager_claim: _Text | None = None


class OpenIdConnect(PersonClaims):
    """Where people sign in to the console."""

    issuer: Annotated[ProtectedUrl, AfterValidator(check_url)]
    client_id: _Text
    client_secret: SecretStr | None = None
    scopes: tuple[_Text, ...] = ("profile", "email")


class ServiceSettings(Settings):
    listen: Annotated[Address, PlainValidator(address)] = Address("127.0.0.1", 8180)
    workers: int = Field(1, ge=1, le=256)
    tls: Tls | None = None
    url: Annotated[ProtectedUrl, AfterValidator(_origin)] | None = None
    hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = ()
    issuer: Annotated[ProtectedUrl, AfterValidator(base_url)] | None = None
    jwt: IdentityProvider | None = None
    oidc: OpenIdConnect | None = None
    audit_only: StrictBool = False
    session_ttl: Duration = 8 * 3600
    drain: Duration = 25

    def own_files(self) -> list[Path]:
        return [self.tls.cert_file, self.tls.key_file] if self.tls else []
