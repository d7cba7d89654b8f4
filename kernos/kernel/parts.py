"""What a Kernel is made of. All but the first three come from its configuration, and are reloaded together."""

from collections.abc import Callable

from kernos.config import Config
from kernos.engine.active import ActivePolicy
from kernos.interface import Api
from kernos.reloading import Reloader
from kernos.remit.keyring import Keyring
from kernos.remit.keys import PrivateKey
from kernos.remit.token import Verifier
from kernos.store.database import Database
from kernos.tools.files.links import Links
from kernos.tools.files.own import OwnFiles
from kernos.tools.tool import Tool


class Parts(Api):
    clock: Callable[[], float]
    database: Database
    reloader: Reloader

    config: Config
    keyring: Keyring
    signing_key: PrivateKey | None
    tools: dict[str, Tool]
    policy: ActivePolicy
    own_files: OwnFiles
    _verifier: Verifier
    _reserved: OwnFiles
    _links: Links
