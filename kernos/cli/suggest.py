"""`kernos remit suggest`."""

from contextlib import closing
from pathlib import Path

import click

from kernos.cli.options import common_options, policy_option
from kernos.cli.output import emit, say


@click.command("suggest")
@click.option("--run", "runs", metavar="ID", multiple=True, required=True, help="The run. Repeat it for sub-runs.")
@click.option("--limits", is_flag=True, help="Also limit each tool that wrote to the calls, total and ids that it had.")
@policy_option
@common_options
def command(runs: tuple[str, ...], limits: bool, named: tuple[Path, ...], config: Path, as_json: bool) -> None:
    """Print the least remit that covers what a run did, as a file for `kernos remit issue`.

    That is every call that was allowed, or that an audit-only rollout let through. Exits 1 if the record of one lacks
    too much to cover it.
    """
    import yaml

    from kernos.authoring.cases import Recorded, existing_store
    from kernos.authoring.judge import Judge
    from kernos.authoring.subject import Subject
    from kernos.authoring.suggestion import suggest

    subject = Subject.find(config, named)
    with existing_store(subject.config) as database, closing(Judge(subject)) as judge:
        recorded = Recorded(database)
        suggestion = suggest(
            judge, lambda: (case for run in dict.fromkeys(runs) for case in recorded.all(run)), for_one_task=limits
        )
    if as_json:
        emit(suggestion)
        raise SystemExit(not suggestion.complete)
    # Without `allow_unicode`, YAML spells out every character that a terminal could obey.
    click.echo(yaml.safe_dump(suggestion.claims, sort_keys=False), nl=False)
    confirmed = suggestion.covered - sum(group.calls for group in suggestion.unconfirmed)
    which = f"{confirmed:,}" if suggestion.unconfirmed else "each"
    say(f"Calls covered: {suggestion.covered:,}, {which} confirmed by policy {judge.bundle.revision}.", err=True)
    for title, groups in (("Not confirmed", suggestion.unconfirmed), ("Left out", suggestion.left_out)):
        for group in groups:
            calls = f"{group.calls:,} to {group.tool}, such as {group.example}"
            say(f"{title}: {calls}: {group.reason}: {' '.join(group.detail.split())}", err=True)
    for note in suggestion.notes:
        say(note, err=True)
    raise SystemExit(not suggestion.complete)
