"""The folder that holds a repository's configuration, key, policy and ledger.

It is outside the repository, where no search reads the key, no build ships it, and no `git clean` removes it.
"""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple, Self

from platformdirs import user_state_path

from kernos.documents import digest
from kernos.folders import locked, private_folder
from kernos.gateway.hooks.client import SOCKET
from kernos.gateway.hooks.hosts import HOSTS
from kernos.remit.keys import PrivateKey

LOCK = "server.lock"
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

    def hosts(self) -> list[str]:
        """Those that the hook is installed for."""
        return sorted(file.stem for file in self.folder.glob("*.installed"))

    def is_hooked(self, host: str, repository: Path) -> bool:
        """By the host's own settings, which may have been changed by hand."""
        file = repository / HOSTS[host].settings
        return file.is_file() and self.folder.name.encode() in file.read_bytes()

    def record_of(self, host: str) -> Path:
        """It holds the host's settings as they were before, or nothing if there were none."""
        return self.folder / f"{host}.installed"

    def lay_out(self, repository: Path) -> None:
        """Write what is missing. What the user has edited stays."""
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
                copy.write_text(text, "utf-8")

    def stop_server(self) -> None:
        """A server ends once its socket is gone, and holds the lock until then."""
        if self.folder.exists():
            (self.folder / SOCKET).unlink(missing_ok=True)
            with locked(self.folder / LOCK):
                pass


def _as_yaml(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False).replace("${", "$${")
