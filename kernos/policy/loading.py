"""From policy folders or a signed archive to a bundle. `Bundle.admit(tools)` must pass before it is enforced."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kernos.errors import ConfigError
from kernos.policy.bundle.archive import BadBundle, unpack
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import compose, read_data
from kernos.policy.sources import core_sources, read_sources


def bundle_from_folders(
    policies: Sequence[Path], *, data: Mapping[str, Any] | None = None, always: Iterable[str] = (), name: str = "local"
) -> Bundle:
    """The core and the reference policies, with the Rego and data in `policies`."""
    documents = compose(read_data(policies), data or {})
    return Bundle.assemble([*core_sources(), *read_sources(policies)], documents, always=always, name=name)


def bundle_from_archive(file: Path, keys: Sequence[Path] | None) -> Bundle:
    """A bundle that one of `keys` signed. `None` skips the signature: for looking at a bundle, never for enforcing."""
    from kernos.policy.bundle.feeds import read_archive
    from kernos.policy.bundle.signing import read_public_keys, verify

    try:
        archive = read_archive(file)
        if keys is None:
            return Bundle.from_files(unpack(archive))
        return verify(archive, read_public_keys(keys)).bundle
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except BadBundle as error:
        raise BadBundle(f"{file} is refused: {error}") from None
