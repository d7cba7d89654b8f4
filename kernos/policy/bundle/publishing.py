"""Giving a bundle its version, signing it and putting it where it is served."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from time import time

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPublicKey

from kernos.errors import ConfigError
from kernos.folders import locked, replace_file
from kernos.network import check_url
from kernos.policy.bundle.archive import BadBundle, unpack
from kernos.policy.bundle.contents import API_RULE, DATA, Bundle
from kernos.policy.bundle.feeds import UrlFeed, read_archive
from kernos.policy.bundle.signing import sign, verify
from kernos.policy.bundle.stock_opa import api_rule
from kernos.policy.settings import Access


def fetch_archive(place: str | Path) -> bytes:
    """The bytes at a file or URL."""
    try:
        if "://" not in str(place):
            return read_archive(Path(place))
        feed = UrlFeed(check_url(str(place)), Access())
        place = feed.place
        return feed.fetch() or b""
    except OSError as error:
        raise ConfigError(f"cannot read {place}: {error.strerror or error}") from None
    except ValueError as error:
        raise ConfigError(f"cannot read the bundle's URL: {error}") from None


def history(output: Path) -> dict[int, Path]:
    """Every version that was written to `output`, oldest first."""
    files = _history_folder(output).glob("*.tar.gz")
    return dict(sorted((int(stem), file) for file in files if (stem := file.name[:-7]).isdecimal()))


def _history_folder(output: Path) -> Path:
    return output.with_name(f"{output.name.removesuffix('.tar.gz')}.versions")


def earlier_bundle(output: Path, wanted: str | None, keys: Mapping[str, RSAPublicKey]) -> Bundle:
    """A kept version, a file, or by default the version before the latest. It is verified, as it will be signed."""
    kept = history(output)
    if wanted is not None and not wanted.isdecimal():
        place: str | Path = wanted
    elif (number := int(wanted) if wanted else next(iter(list(kept)[-2:-1]), None)) in kept:
        place = kept[number]
    else:
        raise ConfigError(
            f"{_history_folder(output)} holds no {f'version {wanted}' if wanted else 'earlier version'} "
            f"(it has: {', '.join(map(str, list(kept)[-20:])) or 'none'}); name a version or an archive with --to"
        )
    try:
        bundle = verify(fetch_archive(place), keys).bundle
    except BadBundle as error:
        raise BadBundle(f"the earlier bundle is refused: {error}") from None
    bundle.admit({})
    return bundle


def publish(
    bundle: Bundle,
    key: RSAPrivateKey,
    output: Path,
    *,
    lifetime: float | None = None,
    version: int | None = None,
    after: str | None = None,
) -> Bundle:
    """Write `bundle` to `output` under the next version, and keep a copy to roll back to.

    The next version follows those at `output` and at `after`. An unchanged bundle keeps its version, and its bytes.
    """
    built_at = _build_time(needed=lifetime is not None)
    expires_at = built_at + int(lifetime) if built_at is not None and lifetime else None
    folder = _history_folder(output)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / ".lock"):
            places = [after, output if output.exists() else None, *list(history(output).values())[-1:]]
            earlier = [_earlier(place, bundle.label.name) for place in places if place]
            latest = max((version for version, _ in earlier), default=0)
            again = bundle.versioned(latest, built_at, expires_at)
            unchanged = {revision for version, revision in earlier if version == latest} == {again.revision}
            least = latest if unchanged else latest + 1
            if version is not None and version < least:
                raise ConfigError(
                    f"version {latest} is out already, so gateways would refuse this; use {least} or more"
                )
            bundle = bundle.versioned(version or least, built_at, expires_at)
            archive = sign({**bundle.files(), API_RULE: api_rule()}, key)
            Bundle.from_files(unpack(archive))  # past a limit, it fails here and not on every gateway
            replace_file(folder / f"{bundle.label.version}.tar.gz", archive, 0o644)
            replace_file(output, archive, 0o644)
    except OSError as error:
        raise ConfigError(f"cannot write {output}: {error.strerror}") from None
    return bundle


def _earlier(place: str | Path, name: str) -> tuple[int, str]:
    """Its version and revision. Any key may have signed it, and for any contract, as both change over time."""
    shown = str(place).partition("?")[0]
    try:
        label = json.loads(unpack(fetch_archive(place))[DATA])["kernos"]["bundle"]
        found, version, revision = label["name"], int(label["version"]), label["revision"]
    except (BadBundle, LookupError, TypeError, ValueError):
        raise ConfigError(f"{shown} is no Kernos bundle, so the next version is unknown; move it away") from None
    if found != name:
        raise ConfigError(f"{shown} is the bundle {found!r:.80}, not {name!r}; give each bundle a place of its own")
    return version, revision


def _build_time(*, needed: bool) -> int | None:
    """The clock is read only for a lifetime, so that other builds are the same whenever they are made."""
    given = os.environ.get("SOURCE_DATE_EPOCH")
    if given and not (given.isascii() and given.isdigit() and len(given) <= 10):
        raise ConfigError("SOURCE_DATE_EPOCH must be whole seconds since 1970")
    return int(given) if given else int(time()) if needed else None
