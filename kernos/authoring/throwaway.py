"""A real Kernel with a key and a store of its own, which announces nothing and leaves nothing behind."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernos.config import Config
from kernos.kernel import Kernel
from kernos.remit.keys import PrivateKey
from kernos.store.database import open_database


@contextmanager
def throwaway_kernel(config: Config, clock: Callable[[], float], **changes: Any) -> Iterator[Kernel]:
    """`changes` are further settings to replace."""
    with tempfile.TemporaryDirectory(prefix="kernos-") as folder:
        private, public = PrivateKey.generate().write(Path(folder, "issuer"))
        own = {
            "keys": (public,),
            "signing_key": private,
            "store": Path(folder, "state.db"),
            "state_folder": Path(folder, "state"),
            "approvals": config.approvals.model_copy(update={"webhook": None}),
            "shadow": None,
            "traces": None,
            "bundle": None,
            "engine": "sidecar",
        }
        with Kernel(config.with_sections(own | changes), clock=clock) as kernel:
            # The real key and store are as far out of a call's reach as they would be in earnest.
            store = open_database(config.store).own_files if isinstance(config.store, Path) else ()
            kernel.protect(*config.own_files(), *store)
            yield kernel
