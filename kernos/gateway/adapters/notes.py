"""What must outlive a paused run. It is kept in the store, since a checkpoint can be copied, rewound or edited."""

from collections.abc import Callable
from typing import Any

import msgspec

from kernos.core.request import Request
from kernos.core.trial import run_of
from kernos.documents import digest, to_json
from kernos.kernel import Kernel
from kernos.store import retries
from kernos.store.database import Sql


class Note(msgspec.Struct, omit_defaults=True):
    """What has become of one tool call id."""

    approval_id: str | None = None
    proposed: str | None = None
    """The digest of the model's arguments when the call was held."""
    edited: dict[str, Any] | None = None
    """What an approver put in their place."""
    allowed_as: str | None = None
    """The idempotency key of the one version of the call that may run."""


class Notes:
    """Each lies among the run's retries, under a key that takes the remit's token to make."""

    def __init__(self, kernel: Kernel, context: Request, call_id: str) -> None:
        remit = kernel.verify(context.remit_token)
        self._database, self._run = kernel.database, run_of(remit, context.run_id)
        self._key = digest(remit.secret + to_json(("note", context.run_id, call_id)))

    def read(self) -> Note:
        return self._read(self._database.read)

    def change(self, how: Callable[[Note], Note]) -> Note:
        def commit(sql: Sql) -> Note:
            note = how(self._read(sql))
            retries.write(sql, self._key, self._run, retries.Earlier("", "", to_json(note).decode()))
            return note

        return self._database.write(commit, (self._run,))

    def _read(self, sql: Sql) -> Note:
        row = retries.read(sql, self._key)
        return msgspec.json.decode(row.decision, type=Note) if row else Note()
