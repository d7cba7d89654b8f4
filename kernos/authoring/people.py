"""Who could answer a request for approval, where the configuration can tell."""

from contextlib import suppress
from time import time

from kernos.authoring.cases import existing_store
from kernos.config import Config
from kernos.errors import KernosError
from kernos.store import users


def people_of(config: Config) -> dict[str, list[str]]:
    """The roles of each person who has a credential. Empty if anybody might have one, or the store is not at hand."""
    if config.file and not (config.service.jwt or config.service.oidc) and "service" not in config.unset:
        with suppress(KernosError), existing_store(config) as database:
            people = users.listed(database.read)
            return {each.id: each.roles for each in people if each.expires_at is None or each.expires_at > time()}
    return {}
