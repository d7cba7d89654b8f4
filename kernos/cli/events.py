"""`kernos events`."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from time import sleep, time
from typing import TYPE_CHECKING

import click

from kernos.cli.opening import opened_store
from kernos.cli.options import DURATION, PATH, common_options, run_option
from kernos.cli.output import emit, fields, report, say, shown, table
from kernos.errors import ConfigError, KernosError

if TYPE_CHECKING:
    from kernos.store.checkpoint import Checkpoint
    from kernos.store.export import Export

_HEADERS = ["time (UTC)", "id", "run", "kind", "reason", "what"]


@click.group("events", invoke_without_command=True)
@run_option
@click.option("--reason", help="Only this reason, such as scope_not_granted.")
@click.option("--kind", "kinds", multiple=True, help="Only this kind, such as tool.refused.")
@click.option("--since", type=DURATION, help="Only this recent, such as 2h.")
@click.option("--last", type=click.IntRange(1, 10**9), help="Only so many of the newest.")
@click.option("--after", metavar="CURSOR", help="Only what follows the event that had this cursor in --json.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they come.")
@common_options
@click.pass_context
def command(
    ctx: click.Context,
    run: str | None,
    reason: str | None,
    kinds: tuple[str, ...],
    since: float | None,
    last: int | None,
    after: str | None,
    follow: bool,
    config: Path,
    as_json: bool,
) -> None:
    """List events, oldest first. With --json this is the export."""
    if ctx.invoked_subcommand:
        # Options count on either side of the subcommand.
        ctx.default_map = {ctx.invoked_subcommand: {"config": config, "as_json": as_json, "run": run}}
        return
    from kernos.effects.stories import History
    from kernos.store.export import Export

    if last and after is not None:
        raise click.UsageError("--last would skip events after the cursor; give one of --last and --after")
    with opened_store(config, to_read=True) as (_, database):
        export = Export(database, after, run=run, reason=reason, kinds=kinds, since=time() - since if since else None)

        history = History(database)

        def show_new(last: int | None) -> None:
            taken = export.take(last, once=after is None and not follow)
            if not (as_json or follow):
                table(_HEADERS, (history.row(event) for event, _ in taken), empty="No events match.")
            for event, cursor in taken:
                emit(history.exported(event, cursor)) if as_json else say("  ".join(map(shown, history.row(event))))

        _follow(show_new, export, last) if follow else show_new(last)


def _follow(show_new: Callable[[int | None], None], export: "Export", last: int | None) -> None:
    """Until it is interrupted. A store that is down is waited for."""
    from kernos.store.database import StoreUnavailable
    from kernos.store.export import POLL

    is_down = False
    with suppress(KeyboardInterrupt):
        while True:
            try:
                show_new(None if export.cursor.id else last)
                is_down, last = False, None
            except StoreUnavailable as fault:
                if not is_down:
                    say(f"kernos: {fault.detail}; waiting for the store", err=True)
                is_down = True
            sleep(POLL)


@command.command()
@click.argument("event_id")
@common_options
def show(event_id: str, config: Path, as_json: bool) -> None:
    """Tell one decision's story: what was tried, who allowed it and why, and how it ended."""
    from kernos.effects.stories import History
    from kernos.store import ledger

    with opened_store(config, to_read=True) as (_, database):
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
    """Find edited or removed events, tables that disagree with them, and against a checkpoint a cut tail."""
    from kernos import reconcile
    from kernos.remit.keyring import Keyring
    from kernos.store import audit

    with opened_store(config, to_read=True) as (settings, database):
        if checkpoint:
            found = audit.verify_against(
                database, _read_checkpoint(checkpoint), Keyring(settings.keys, settings.proxy).get, run
            )
        else:
            found = audit.verify(database, run)
        found.faults += islice(reconcile.faults(database, settings, run), audit.MAX_FAULTS)
    if run and not found.events and not found.faults:
        found.add(f"run {run}: it has no events")
    report(as_json, found, "\n".join(found.faults) or f"{found.events} events in {found.runs} runs verify.")
    raise SystemExit(bool(found.faults))


@command.command()
@common_options
def checkpoint(config: Path, as_json: bool) -> None:
    """Print a signed checkpoint, which is JSON. Keep it where the store's writers cannot reach."""
    from kernos.remit.keyring import Keyring
    from kernos.remit.keys import PrivateKey
    from kernos.store import audit

    with opened_store(config, to_read=True) as (settings, database):
        if settings.signing_key is None:
            raise ConfigError("signing_key: not set, so no checkpoint can be signed here; name the .key file")
        key, trusted = PrivateKey.read(settings.signing_key), Keyring(settings.keys, settings.proxy).get
        emit(audit.take_checkpoint(database, key, trusted))


def _read_checkpoint(path: Path) -> "Checkpoint":
    import json

    import msgspec

    from kernos.store.checkpoint import Checkpoint

    try:
        return msgspec.convert(json.loads(path.read_bytes()), Checkpoint)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ConfigError(f"{path}: not a checkpoint: {error}") from None
