"""`kernos events`."""

from itertools import islice
from pathlib import Path
from time import time
from typing import TYPE_CHECKING

import click

from kernos.cli.shell import DURATION, PATH, common_options, emit, fields, run_option, say, table
from kernos.cli.store import opened_store
from kernos.errors import ConfigError, KernosError

if TYPE_CHECKING:
    from kernos.store.checkpoint import Checkpoint


@click.group("events", invoke_without_command=True)
@run_option
@click.option("--reason", help="Only this reason, such as scope_not_granted.")
@click.option("--kind", "kinds", multiple=True, help="Only this kind, such as tool.refused.")
@click.option("--since", type=DURATION, help="Only this recent, such as 2h.")
@click.option("--last", type=click.IntRange(1, 10**9), help="Only so many of the newest.")
@common_options
@click.pass_context
def command(
    ctx: click.Context,
    run: str | None,
    reason: str | None,
    kinds: tuple[str, ...],
    since: float | None,
    last: int | None,
    config: Path,
    as_json: bool,
) -> None:
    """List events, oldest first. With --json this is the export."""
    if ctx.invoked_subcommand:
        # Options count on either side of the subcommand.
        ctx.default_map = {ctx.invoked_subcommand: {"config": config, "as_json": as_json, "run": run}}
        return
    from kernos.effects.stories import History
    from kernos.store import ledger

    with opened_store(config) as (_, database):
        start = time() - since if since else None
        events = ledger.events(database, run=run, reason=reason, kinds=kinds, since=start, newest_first=bool(last))
        history, chosen = History(database), reversed(list(islice(events, last))) if last else events
        if as_json:
            for event in chosen:
                emit(history.document(event))
            return
        rows = map(history.row, chosen)
        table(["time (UTC)", "id", "run", "kind", "reason", "what"], rows, empty="No events match.")


@command.command()
@click.argument("event_id")
@common_options
def show(event_id: str, config: Path, as_json: bool) -> None:
    """Tell one decision's story: what was tried, who allowed it and why, and how it ended."""
    from kernos.effects.stories import History
    from kernos.store import ledger

    with opened_store(config) as (_, database):
        event = ledger.by_name(database.read, event_id)
        if event is None:
            raise KernosError("no event has this id; `kernos events` lists them")
        history = History(database)
        emit(history.document(event)) if as_json else fields(history.story(event))


@command.command()
@run_option
@click.option("--checkpoint", type=PATH, help="A file from `kernos events checkpoint`.")
@common_options
def verify(run: str | None, checkpoint: Path | None, config: Path, as_json: bool) -> None:
    """Find edited or removed events and, against a checkpoint, a cut tail. Exits 1 on a fault."""
    from kernos.remit.keyring import Keyring
    from kernos.store import audit

    with opened_store(config) as (settings, database):
        if checkpoint:
            report = audit.verify_against(
                database, _read_checkpoint(checkpoint), Keyring(settings.keys, settings.proxy).get, run
            )
        else:
            report = audit.verify(database, run)
    if run and not report.events and not report.faults:
        report.add(f"run {run}: it has no events")
    if as_json:
        emit(report)
    else:
        say("\n".join(report.faults) or f"{report.events} events in {report.runs} runs verify.")
    raise SystemExit(bool(report.faults))


@command.command()
@common_options
def checkpoint(config: Path, as_json: bool) -> None:
    """Print a signed checkpoint, which is JSON. Keep it where the store's writers cannot reach."""
    from kernos.remit.keys import PrivateKey
    from kernos.store import audit

    with opened_store(config) as (settings, database):
        if settings.signing_key is None:
            raise ConfigError("signing_key: not set, so no checkpoint can be signed here; name the .key file")
        emit(audit.take_checkpoint(database, PrivateKey.read(settings.signing_key)))


def _read_checkpoint(path: Path) -> "Checkpoint":
    import json

    import msgspec

    from kernos.store.checkpoint import Checkpoint

    try:
        return msgspec.convert(json.loads(path.read_bytes()), Checkpoint)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ConfigError(f"{path}: not a checkpoint: {error}") from None
