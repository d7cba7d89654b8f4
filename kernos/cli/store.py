"""`kernos store`."""

from pathlib import Path
from time import sleep, time

import click

from kernos.cli.opening import opened_store
from kernos.cli.options import DURATION, common_options
from kernos.cli.output import emit, say, table, when


@click.group("store")
def command() -> None:
    """Look after the store."""


@command.command()
@click.option("--keep-users", is_flag=True, help="Leave people's tokens, if you know that none has come back.")
@common_options
def fence(keep_users: bool, config: Path, as_json: bool) -> None:
    """Void every remit, approval and credential so far. Run it after a restore, or a failover that lost commits."""
    from kernos.account import os_user
    from kernos.store.fence import fence

    with opened_store(config) as (_, database):
        fenced = fence(database, os_user(), keep_users)
    # So that a remit which is issued right after this command holds.
    sleep(max(0, fenced.before - time()))
    if as_json:
        emit(fenced)
        return
    say(f"Remits issued before {when(fenced.before)} are void, with their approvals and capabilities. Issue new ones.")
    if fenced.users:
        say("These people's tokens are void. Give new ones, with `kernos users add`, to those who should have them:")
        table(["id", "roles", "operator"], [(each.id, each.roles, each.operator) for each in fenced.users])


@command.command()
@click.option("--older-than", type=DURATION, required=True, help="How long a run must have been quiet, such as 90d.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@common_options
def prune(older_than: float, dry_run: bool, config: Path, as_json: bool) -> None:
    """Drop old runs whose remits have all expired. Export them first with `kernos events --json`."""
    from kernos.decision.facts import backlog
    from kernos.remit.keys import PrivateKey
    from kernos.store.prune import prune

    with opened_store(config) as (settings, database):
        key = PrivateKey.read(settings.signing_key) if settings.signing_key else None
        if not dry_run:
            backlog.catch_up(database, settings, time())
        pruned = prune(database, time(), older_than, key, dry_run)
    if as_json:
        emit(pruned)
        return
    say(f"{'Would drop' if dry_run else 'Dropped'} {pruned.runs} runs with {pruned.events} events.")
    if pruned.runs and key is None:
        say("There is no signing_key to sign that with, so older checkpoints will report these runs as cut.")
