"""A signed statement of where each run's chain ended. Kept outside the store, it shows up a tail that was cut."""

from collections.abc import Callable
from typing import Literal

import msgspec

from kernos.documents import to_sorted_json
from kernos.remit.keys import PrivateKey, PublicKey, decode, encode

PRUNED = "store.pruned"
"""The kind of event whose body is the statement of what is about to be pruned."""


class Checkpoint(msgspec.Struct):
    purpose: Literal["checkpoint", "pruned"]
    at: float
    heads: dict[str, tuple[int, str]]
    """For each run, the `seq` and hash of its last event."""
    key_id: str | None = None
    signature: str | None = None

    def signed(self, key: PrivateKey | None) -> "Checkpoint":
        if key is None:
            return self
        return msgspec.structs.replace(self, key_id=key.key_id, signature=encode(key.sign(self._message())))

    def is_genuine(self, trusted: Callable[[str], PublicKey | None]) -> bool:
        key = trusted(self.key_id) if self.key_id else None
        try:
            return key is not None and key.signed(self._message(), decode(self.signature or ""))
        except ValueError:
            return False

    def _message(self) -> bytes:
        # The same key signs remits. With this prefix the message is not JSON, so it can never be one.
        return b"kernos-checkpoint-1\n" + to_sorted_json((self.purpose, self.at, self.heads))
