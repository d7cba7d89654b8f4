"""The folder that holds a repository's configuration, key, policy and ledger.

It is outside the repository, where no search reads the key, no build ships it, and no `git clean` removes it.
"""

import fcntl
import json
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from platformdirs import user_state_path

from kernos.documents import digest
from kernos.errors import ConfigError
from kernos.folders import private_folder, replace_file
from kernos.gateway.hooks import client
from kernos.remit.keys import PrivateKey

_STARTER = Path(__file__).with_name("starter")
_AGENTS_OWN = (".claude/plans", ".claude/projects", ".cursor/plans", ".cursor/projects")
"""Where the hosts have their agents keep plans and notes."""


class Home(NamedTuple):
    folder: Path

    @classmethod
    def of(cls, repository: Path) -> Self:
        name = re.sub(r"[^\w-]", "_", repository.name, flags=re.ASCII)[:40]
        return cls(user_state_path("kernos").resolve() / "hooks" / f"{name}-{digest(os.fsencode(repository))[:12]}")

    @property
    def config(self) -> Path:
        return self.folder / "kernos.yaml"

    def original(self, host: str) -> Path:
        """A copy of the host's settings as they were before the hook, if there were any."""
        return self.folder / f"{host}.original"

    def lay_out(self, repository: Path) -> None:
        """Once there is a configuration, it and the policies are the user's."""
        private_folder(self.folder)
        if not (self.folder / "issuer.key").exists():
            PrivateKey.generate().write(self.folder / "issuer")
        if self.config.exists():
            return
        temporary = sorted({Path(folder).resolve() for folder in ("/tmp", tempfile.gettempdir())})
        ours = (repository, Path.home().resolve())
        inside = [(top, path.relative_to(top)) for top in temporary for path in ours if top in path.parents]
        values = {
            "REPOSITORY": repository,
            "WRITABLE": [repository, *((Path.home() / folder).resolve() for folder in _AGENTS_OWN)],
            "TEMPORARY": temporary,
            "NOT_TEMPORARY": sorted({top / path.parts[0] for top, path in inside}),
        }
        for source in sorted(_STARTER.rglob("*.*"), reverse=True):
            text = re.sub(r"<([A-Z_]+)>", lambda name: _as_yaml(values[name[1]]), source.read_text("utf-8"))
            (copy := self.folder / source.relative_to(_STARTER)).parent.mkdir(exist_ok=True)
            if not copy.exists():
                replace_file(copy, text.encode())

    def stop_server(self) -> None:
        """A server ends once its socket is gone, and holds the lock until then. A call may start another meanwhile."""
        ends, file = time.monotonic() + client.PATIENCE, self.folder / client.LOCK
        while file.exists():
            (self.folder / client.SOCKET).unlink(missing_ok=True)
            with file.open("rb") as lock, suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() > ends:
                raise ConfigError(f"the hook's server is stuck; end process {file.read_text()}, and try again")
            time.sleep(0.02)
        return None


def _as_yaml(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False).replace("${", "$${")
