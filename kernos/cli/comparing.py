"""`kernos policy diff` and `kernos policy shadow`: where a candidate policy decides otherwise."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import click

from kernos.cli.options import DURATION, PATH, common_options, policy_argument
from kernos.cli.output import emit, say, shown
from kernos.cli.reading import request_lines
from kernos.cli.reporting import Reports, report_options
from kernos.errors import ConfigError

if TYPE_CHECKING:
    from kernos.authoring.cases import Case, Corpus, Unasked
    from kernos.authoring.flips import Differences

_COLOURS = {"loosened": "red", "tightened": "yellow"}


def _ago(_context: click.Context, _option: click.Parameter, seconds: float | None) -> float | None:
    return None if seconds is None else time.time() - seconds


_since = click.option("--since", type=DURATION, callback=_ago, help="Only what is this recent, such as 7d.")
_examples = click.option("--examples", type=click.IntRange(0), default=3, show_default=True, help="For each group.")


@click.command()
@policy_argument
@click.option(
    "--corpus", type=click.File("rb"), help="JSON Lines of exported events or requests, in place of the store."
)
@click.option("--base", type=PATH, multiple=True, help="Compare with this policy. Default: the record, if any.")
@click.option("--run", help="Only this run's decisions.")
@_since
@_examples
@click.option("--flips", type=click.File("x", "utf-8"), help="Write every flip to this new file, as JSON Lines.")
@click.option(
    "--strict/--no-strict", default=True, help="Whether a record that is not faithful fails. Default: it does."
)
@report_options
@common_options
def diff(
    named: tuple[Path, ...],
    corpus: BinaryIO | None,
    base: tuple[Path, ...],
    run: str | None,
    since: float | None,
    examples: int,
    flips: TextIO | None,
    strict: bool,
    reports: Reports,
    config: Path,
    as_json: bool,
) -> None:
    """Decide recorded calls again under a candidate POLICY. Exits 1 if any is loosened, or cannot be compared."""
    from kernos.authoring.cases import Corpus, Recorded, existing_store
    from kernos.authoring.flips import Differences
    from kernos.authoring.judge import Judge
    from kernos.authoring.replay import replay
    from kernos.authoring.reports import of_flips
    from kernos.authoring.subject import Subject
    from kernos.documents import to_json

    if corpus and (run or since):
        raise click.UsageError("--run and --since choose from the store; filter a corpus as you export it")
    differences = Differences(examples, lambda flip: print(to_json(flip).decode(), file=flips) if flips else None)
    with reports.writing() as items, ExitStack() as stack:
        subject = Subject.find(config, named)

        @cache
        def current() -> Judge:
            if not named and not base:
                raise ConfigError("a request has no recorded verdict; name the candidate policy, or give --base")
            return stack.enter_context(closing(Judge(Subject.find(config, base))))

        if corpus:
            cases = _read(corpus, stack.enter_context(Corpus(subject.config)))
        else:
            cases = Recorded(stack.enter_context(existing_store(subject.config))).all(run, since)
        candidate = stack.enter_context(closing(Judge(subject)))
        replay(cases, candidate, lambda case: current() if base or not case.record else None, differences, _progress())
        if sys.stderr.isatty():
            click.echo("\r\033[K", nl=False, err=True)
        _report(differences, {"policy_revision": candidate.bundle.revision}, as_json)
        items += of_flips(differences, candidate.bundle.sources, strict)
        if not differences.compared:
            raise ConfigError("no decision could be compared, so nothing is known about the candidate")
    raise SystemExit(1 if differences.totals["loosened"] or (strict and differences.unfaithful) else 0)


@click.command()
@click.option("--all", "every", is_flag=True, help="Every candidate there has been. Default: the latest.")
@_since
@_examples
@common_options
def shadow(every: bool, since: float | None, examples: int, config: Path, as_json: bool) -> None:
    """Show where the `shadow` policy differed from the enforced one. Exits 1 if it was looser, or did not load."""
    from kernos.authoring.cases import existing_store
    from kernos.authoring.flips import Differences
    from kernos.authoring.shadowing import gather, latest_candidate
    from kernos.config import load

    differences = Differences(examples)
    with existing_store(load(config)) as database:
        revision, fault = latest_candidate(database)
        if revision is None and fault is None:
            raise ConfigError("shadow mode has recorded nothing; set `shadow` in the configuration, then decide calls")
        gather(database, differences, None if every else revision, since)
    _report(differences, {"policy_revision": None if every else revision, "fault": fault}, as_json)
    if fault and not as_json:
        say(f"The candidate did not load: {fault}")
    raise SystemExit(1 if differences.totals["loosened"] or fault else 0)


def _read(file: BinaryIO, corpus: "Corpus") -> Iterator["Case | Unasked"]:
    for number, line in request_lines(file):
        if case := corpus.read(f"line {number}", line):
            yield case


def _progress() -> Callable[[int], None]:
    """A terminal gets one line that changes, and a log a new line now and then."""
    terminal = sys.stderr.isatty()
    due = time.monotonic() + 0.5

    def show(done: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            click.echo(f"\rReplayed {done:,}" if terminal else f"Replayed {done:,}\n", nl=False, err=True)
            due = time.monotonic() + (0.2 if terminal else 5)

    return show


def _report(differences: "Differences", about: dict[str, Any], as_json: bool) -> None:
    if as_json:
        emit({**about, **differences.document()})
        return
    for group in differences.groups:
        title = click.style(f"{group.direction} {group.count:,}", _COLOURS.get(group.direction), bold=True)
        click.echo(f"{title}  {shown(group.before)} -> {shown(group.after)}")
        for flip in group.examples:
            say(f"  {shown(flip.id)}  {shown(flip.tool)} {shown(flip.args)[:200]}".rstrip())
            if flip.before.approvers != flip.after.approvers:
                say(f"    approvers: {shown(flip.before.who or 'none')} -> {shown(flip.after.who or 'none')}")
            if flip.before.warnings != flip.after.warnings and group.direction != "warned":
                say(f"    warnings: {shown(flip.before.warnings or 'none')} -> {shown(flip.after.warnings or 'none')}")
    for kind, gaps in (("not faithful", differences.unfaithful), ("not compared", differences.skipped)):
        for gap in gaps.values():
            cause = f"{gap.cause}: {gap.detail}" if gaps is differences.unfaithful else gap.cause
            click.echo(f"{click.style(f'{kind} {gap.count:,}', bold=True)}  {shown(cause)}")
            for name in gap.examples:
                say(f"  {shown(name)}")
    counted = [(direction, count) for direction, count in differences.totals.items() if count or direction != "warned"]
    totals = ", ".join(f"{count:,} {direction}" for direction, count in counted)
    if unknown := sum(gap.count for gap in differences.unfaithful.values()):
        totals += f"; {unknown:,} more could not be compared, and may have changed"
    say(f"Compared {differences.compared:,} with {about['policy_revision'] or 'the candidates'}: {totals}.")
