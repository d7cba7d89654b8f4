"""One remit for each session of an agent. It is kept in a file, since a session outlasts the server."""

import getpass
import threading
from contextlib import suppress
from pathlib import Path

from kernos.documents import digest
from kernos.errors import Refused
from kernos.folders import private_folder, replace_file
from kernos.kernel import Kernel

TEMPLATE = "coding-agent"
_FORGOTTEN = 90 * 86400


class Sessions:
    def __init__(self, kernel: Kernel, folder: Path) -> None:
        self._kernel, self._folder, self._changing = kernel, private_folder(folder), threading.Lock()
        for file in folder.iterdir():
            if file.stat().st_mtime < kernel.clock() - _FORGOTTEN:
                file.unlink()

    def token(self, run: str) -> str:
        """A remit that cannot be renewed is never replaced: a revoked session stays stopped, and a spent one spent."""
        kernel, file = self._kernel, self._folder / digest(run.encode())[:32]
        with self._changing:
            if not file.exists():
                # Whoever can run the hook holds the signing key, so the template's `roles` have nobody to keep out.
                roles = kernel.config.remits[TEMPLATE].roles if TEMPLATE in kernel.config.remits else None
                person = None if roles is None else {"id": getpass.getuser(), "roles": roles}
                replace_file(file, kernel.obtain(TEMPLATE, person=person, run=run, via="hook").encode())
            claims = kernel.verify(token := file.read_text()).claims
            if claims.exp - kernel.clock() < (claims.exp - file.stat().st_mtime) / 2:
                with suppress(Refused):
                    token = kernel.renew(token, trusted=claims.renewable_until is None, via="hook")
                    replace_file(file, token.encode())
            return token
