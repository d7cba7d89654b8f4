"""Locking down an OPA that a team runs itself: its configuration, and the API rule that each bundle carries."""

import hashlib
import json
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from kernos.errors import ConfigError
from kernos.network import check_url
from kernos.policy.bundle.feeds import HOLD
from kernos.policy.bundle.signing import ALGORITHM, key_id, public_pem
from kernos.policy.input import ENTRIES
from kernos.policy.settings import check_name

FLAGS = ("--server", "--authentication=token", "--authorization=basic", "--skip-version-check")
"""These have no place in OPA's configuration file."""


def api_rule() -> bytes:
    rule = (Path(__file__).parent / "system/authz/authz.rego").read_text(encoding="utf-8")
    return rule.replace("_entries := []", f"_entries := {json.dumps(ENTRIES)}").encode()


def configuration(
    url: str, key: RSAPublicKey, *, name: str | None = None, token: str | None = None, persist: str | None = None
) -> dict[str, Any]:
    """`token` is what callers must present, and only its digest is written. `persist` keeps the last good bundle."""
    try:
        parts = urlsplit(check_url(url))
        name = check_name(name or parts.path.rpartition("/")[2].removesuffix(".tar.gz"))
    except ValueError as error:
        raise ConfigError(f"give the bundle's URL, ending in NAME.tar.gz, or add --name: {error}") from None
    bundle = {
        "service": "kernos",
        "resource": parts._replace(scheme="", netloc="", fragment="").geturl().lstrip("/"),
        "persist": persist is not None,
        "polling": {"long_polling_timeout_seconds": HOLD, "min_delay_seconds": 5, "max_delay_seconds": 15},
        # Without `keyid`, OPA loads an unsigned bundle even though `keys` is set.
        "signing": {"keyid": key_id(key)},
    }
    return {
        "services": {"kernos": {"url": f"{parts.scheme}://{parts.netloc}"}},
        "keys": {key_id(key): {"algorithm": ALGORITHM, "key": public_pem(key)}},
        "bundles": {name: bundle},
        "labels": {
            "kernos_bundle": name,
            "kernos_token": f"sha256:{hashlib.sha256(token.encode()).hexdigest()}" if token else "none",
        },
        # Turns on /v1/status, the only place where OPA shows that it refused an update.
        "status": {"prometheus": True},
        **({"persistence_directory": persist} if persist else {}),
    }


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def as_yaml(config: dict[str, Any]) -> str:
    return (
        "# The flags close OPA's API, and cannot be set in this file. Save it as opa.yaml and run:\n"
        f"#   opa run {' '.join(FLAGS)} --config-file opa.yaml\n{yaml.dump(config, Dumper=_Dumper, sort_keys=False)}"
    )
