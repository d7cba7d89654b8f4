"""`kernos users`."""

from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any

import click

from kernos.cli.opening import opened_store
from kernos.cli.options import DURATION, common_options
from kernos.cli.output import emit, report, say, table, when

if TYPE_CHECKING:
    from kernos.store.users import Person


def _document(person: "Person") -> dict[str, Any]:
    return {"id": person.id, "roles": person.roles, "operator": person.operator, "expires_at": person.expires_at}


@click.group("users")
def command() -> None:
    """Give people credentials for the service and its console."""


@command.command("add")
@click.argument("id")
@click.option("--role", "roles", multiple=True, help="A role that approvals may ask for. Repeat it for more.")
@click.option("--operator", is_flag=True, help="May also issue and revoke remits, and read every event and approval.")
@click.option("--ttl", type=DURATION, help="How long the token lasts, such as 90d.  [default: until removed]")
@common_options
def add(id: str, roles: tuple[str, ...], operator: bool, ttl: float | None, config: Path, as_json: bool) -> None:
    """Add a person and print their token, once. ID is as remits and policies name them."""
    from kernos.account import os_user
    from kernos.store import users

    person = users.Person(id, sorted(set(roles)), operator, None if ttl is None else time() + ttl)
    with opened_store(config) as (_, database):
        token = users.add(database, person, time(), os_user())
    if as_json:
        emit(_document(person) | {"token": token})
    else:
        say(f"Added {id}. This is shown only now; keep it where no agent can read it.", err=True)
        say(token)


@command.command("list")
@click.option("--removed", is_flag=True, help="List those who were removed instead.")
@common_options
def list_(removed: bool, config: Path, as_json: bool) -> None:
    """List the people who have a token."""
    from kernos.store import users

    with opened_store(config, to_read=True) as (_, database):
        people, gone = users.listed(database.read), users.removed(database.read)
    if as_json:
        for document in [{"id": id, "removed": True} for id in gone] if removed else map(_document, people):
            emit(document)
    elif removed:
        table(["id"], ((id,) for id in gone), empty="Nobody is removed.")
    else:
        rows = (
            (p.id, "yes" if p.operator else "no", when(p.expires_at) if p.expires_at else "never", p.roles)
            for p in people
        )
        table(["id", "operator", "expires", "roles"], rows, empty="Nobody yet; `kernos users add ID` adds a person.")


@command.command("remove")
@click.argument("id")
@common_options
def remove(id: str, config: Path, as_json: bool) -> None:
    """End a person's token and sign-ins on every replica, and refuse them if they come by the identity provider."""
    from kernos.account import os_user
    from kernos.store import users

    with opened_store(config) as (settings, database):
        users.remove(database, id, os_user(), bool(settings.service.jwt or settings.service.oidc))
    report(as_json, {"id": id, "removed": True}, f"Removed {id}.")


@command.command("readmit")
@click.argument("id")
@common_options
def readmit(id: str, config: Path, as_json: bool) -> None:
    """Let a removed person come by the identity provider again."""
    from kernos.account import os_user
    from kernos.store import users

    with opened_store(config) as (_, database):
        users.readmit(database, id, os_user())
    report(as_json, {"id": id, "removed": False}, f"Readmitted {id}.")
