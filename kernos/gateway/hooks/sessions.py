"""What is remembered of an agent's sessions: each one's remit, and its calls that may be running.

It is kept in files, since a session, a long build and an unanswered question all outlast the server.
"""

from contextlib import suppress
from pathlib import Path

from kernos.account import user
from kernos.documents import digest
from kernos.folders import private_folder, replace_file
from kernos.kernel import Kernel
from kernos.remit.lease import Lease

TEMPLATE = "coding-agent"
_FORGOTTEN = 90 * 86400


class Sessions:
    def __init__(self, kernel: Kernel, folder: Path) -> None:
        self._kernel, self._folder = kernel, folder
        for file in private_folder(folder).iterdir():
            if file.stat().st_mtime < kernel.clock() - _FORGOTTEN:
                file.unlink()

    def token(self, run: str) -> str:
        """A remit that cannot be renewed is never replaced: a revoked session stays stopped, and a spent one spent."""
        file, template = self._file(run), self._kernel.config.remits.get(TEMPLATE)
        # Whoever can run the hook holds the signing key, so the template's `roles` have nobody to keep out.
        person = {"id": user(), "roles": template.roles} if template and template.roles is not None else None
        kept = file.read_text() if file.exists() else None
        if (token := Lease(self._kernel, TEMPLATE, person=person, run=run, via="hook", resume=kept).token) != kept:
            replace_file(file, token.encode())
        return token

    def begin(self, call: str, note: str) -> None:
        self._file(call).write_text(note)

    def end(self, call: str) -> str | None:
        """The note that the call began with, once."""
        with suppress(FileNotFoundError):
            note = (file := self._file(call)).read_text()
            file.unlink()
            return note
        return None

    def _file(self, key: str) -> Path:
        return private_folder(self._folder) / digest(key.encode())[:32]
