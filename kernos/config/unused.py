"""Reading a configuration where the gateway's secrets are not at hand, as in CI."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from kernos.documents import Place, Unset, expand

OF_A_GATEWAY = frozenset(["keys", "signing_key", "store", "state_folder", "proxy", "service", "shadow", "traces"])
"""The sections that say nothing about how a call is judged."""

_SECRETS = frozenset(["headers", "env", "token", "secret", "ca_bundle"])
_STAND_IN = "this-variable-is-not-set"
_ADDRESSES = {"database": f"postgresql:///?host=/{_STAND_IN}", "url": f"https://{_STAND_IN}.invalid"}


def expand_used(document: dict[str, Any], file: Path, unused: Collection[str], unset: dict[str, str]) -> dict[str, Any]:
    """An `unused` section that lacks a variable is left out, and noted in `unset`. A secret gets a stand-in."""
    expanded = {}
    for key, section in document.items():
        # Whoever fetches the policy needs the real token.
        is_fetched = key in ("bundle", "engine") and key not in unused
        try:
            expanded[key] = expand(section, file, (key,), _stand_in if unused and not is_fetched else None)
        except Unset as error:
            if key not in unused:
                raise
            unset[key] = str(error)
    return expanded


def _stand_in(place: Place, variable: re.Match[str]) -> str | None:
    """Only for how a tool or server is reached. What the rules read, such as `data`, is never made up."""
    if place[0] in ("data", "facts") or {"args", "scopes"} & set(place):
        return None
    if place[-1] in _ADDRESSES and place[0] not in ("bundle", "engine", *OF_A_GATEWAY):
        is_part = variable.start() or re.search(r"(?i)\.(db|sqlite3?)$", variable.string)
        return "1" if is_part else _ADDRESSES[place[-1]]
    return _STAND_IN if _SECRETS & set(place[1:]) else None
