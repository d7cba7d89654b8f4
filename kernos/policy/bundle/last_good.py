"""The newest bundle that was accepted, kept across restarts and shared by the processes of one gateway."""

from collections.abc import Collection
from pathlib import Path
from time import time

import msgspec

from kernos.errors import ConfigError
from kernos.folders import locked, private_folder, replace_file
from kernos.policy.bundle.archive import BadBundle
from kernos.policy.bundle.contents import Label
from kernos.policy.bundle.signing import Verified


class Mark(msgspec.Struct, frozen=True):
    """How far the versions have come. It has a file of its own, so it outlasts damage to the archive."""

    version: int
    revision: str
    key_id: str
    accepted_at: float

    def refuse_if_behind(self, label: Label) -> None:
        if label.version < self.version:
            raise BadBundle(
                f"its version {label.version} is older than version {self.version}, which was accepted before; "
                "to go back, publish the old policy as a new version with `kernos bundle rollback`"
            )
        if label.version == self.version and label.revision != self.revision:
            raise BadBundle(
                f"version {self.version} was accepted before with other content; "
                f"build this one with `--version {self.version + 1}` or `--after` the published bundle"
            )


class LastGood:
    def __init__(self, state: Path, name: str, trusted: Collection[str]) -> None:
        private_folder(state)
        self.archive = state / f"{name}.tar.gz"
        self._mark = state / f"{name}.json"
        self._lock = state / f"{name}.lock"
        self.trusted = trusted

    def mark(self) -> Mark | None:
        try:
            mark = msgspec.json.decode(self._mark.read_bytes(), type=Mark)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError):
            raise ConfigError(f"cannot read {self._mark}, which keeps older bundles out; repair or delete it") from None
        # Otherwise a stolen key could sign a version so high that nothing would ever replace it.
        return mark if mark.key_id in self.trusted else None

    def keep(self, verified: Verified) -> tuple[Mark, bool]:
        """Returns the mark, and whether no process had accepted this bundle before."""
        label = verified.bundle.label
        try:
            with locked(private_folder(self._lock.parent) / self._lock.name):
                old = self.mark()
                if old:
                    old.refuse_if_behind(label)
                since = old.accepted_at if old and old.revision == label.revision else None
                mark = Mark(label.version, label.revision, verified.key_id, since or time())
                if not self.archive.exists() or self.archive.read_bytes() != verified.archive:
                    replace_file(self.archive, verified.archive)
                if mark != old:
                    replace_file(self._mark, msgspec.json.encode(mark))
        except OSError as error:
            raise ConfigError(f"cannot keep the bundle in {self.archive.parent}: {error.strerror}") from None
        return mark, since is None
