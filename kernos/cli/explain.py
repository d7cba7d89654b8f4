"""`kernos explain`."""

import os
import re
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kernos.cli.options import common_options, policy_option
from kernos.cli.output import emit, fields, say, shown
from kernos.errors import ConfigError

if TYPE_CHECKING:
    from kernos.authoring.explanation import Explanation

_COLOURS = {"passed": "green", "approved": "green", "failed": "red", "needs approval": "yellow", "warned": "yellow"}


@click.command("explain")
@click.argument("call", metavar="DECISION_ID|REQUEST|FILE", default="-")
@policy_option
@common_options
def command(call: str, named: tuple[Path, ...], config: Path, as_json: bool) -> None:
    """Say how each step of a decision went, and the smallest change to the remit that would admit the call.

    Give a decision's id, or a request: as JSON, in a file or on standard input. A request may have claims under
    `remit` in the place of `remit_token`. Nothing is recorded or used up.
    """
    from kernos.authoring.cases import Corpus, Recorded, Unasked, existing_store, has_store
    from kernos.authoring.explanation import explain, explain_unasked
    from kernos.authoring.judge import Judge
    from kernos.authoring.present import as_of_now
    from kernos.authoring.subject import Subject
    from kernos.decision.facts import backlog

    subject = Subject.find(config, named)
    recorded = re.fullmatch(r"(ev|unrecorded)_\w+", call) and not os.path.lexists(call)
    with ExitStack() as stack:
        corpus = stack.enter_context(Corpus(subject.config))
        if recorded:
            case = Recorded(stack.enter_context(existing_store(subject.config))).named(call)
        elif read := corpus.read("the request", _request(call)):
            case = read
        else:
            raise ConfigError("this event is not a decision")
        if isinstance(case, Unasked):
            told = explain_unasked(case, call if recorded else None)
        else:
            judge = stack.enter_context(closing(Judge(subject)))
            if case.live:
                store = stack.enter_context(existing_store(subject.config)) if has_store(subject.config) else None
                if store:
                    backlog.catch_up(store, subject.config, case.call.now)
                case = as_of_now(case, judge, store or corpus.kernel.database, corpus.kernel.facts)
            told = explain(judge, case)
    if as_json:
        emit(told)
    else:
        _show(told)


def _request(given: str) -> bytes:
    from kernos.request import MAX_REQUEST

    if given.lstrip().startswith("{"):
        return os.fsencode(given)
    if given == "-":
        if sys.stdin.isatty():
            raise click.UsageError("give a decision's id, or a request as JSON, in a file or on standard input")
        return sys.stdin.buffer.read(MAX_REQUEST + 1)
    try:
        with Path(given).open("rb") as file:
            return file.read(MAX_REQUEST + 1)
    except OSError as error:
        # Not quoted back: it may be a token.
        raise ConfigError(
            f"that is no decision id (ev_…), JSON request or file that can be read ({error.strerror})"
        ) from None


def _show(told: "Explanation") -> None:
    from kernos.documents import to_json

    fields(
        {
            "decision": told.decision_id,
            "verdict": told.verdict,
            "reason": told.reason,
            "detail": told.detail,
            "tool": told.tool,
            "scopes": told.scopes,
            **{f"facts.{name}": to_json(value).decode() for name, value in told.facts.items()},
            **{f"warning {number}": f"{each.reason}: {each.detail}" for number, each in enumerate(told.warnings, 1)},
            "controls": told.controls,
            "policy": told.policy_revision,
        }
    )
    say()
    width = max(len(step.result) for step in told.steps)
    for step in told.steps:
        result = click.style(step.result.ljust(width), _COLOURS.get(step.result))
        place = click.style(shown(f"  [{step.file}:{step.line}]"), dim=True) if step.file else ""
        named = step.result != "passed" or step.step.startswith("policy ")
        click.echo(f"{result}  {shown(f'{step.step}: {step.detail}' if named else step.detail)}{place}")
    for remedy in told.remedies:
        effect = f"makes it {shown(str(remedy.then))}" if remedy.then else "gets it past the core's checks"
        say(f"\nThe smallest change to the remit that {effect}:")
        for change in remedy.changes:
            say(f"  {shown(str(change))}")
    if told.obstacle:
        unmet = "spare the approval" if told.remedies or told.verdict == "approval_required" else "admit this call"
        say(f"\nNo change to the remit can {unmet}.\n  {shown(told.obstacle)}")
    for note in told.notes:
        say(f"\n{shown(note)}")
