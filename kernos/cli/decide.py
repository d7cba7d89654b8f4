"""`kernos decide`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

import kernos
from kernos.cli.opening import kernel_options, opened
from kernos.cli.output import emit, table
from kernos.cli.reading import requests_argument, some_requests

if TYPE_CHECKING:
    from kernos.interface import Api


@click.command("decide")
@requests_argument
@kernel_options
def command(requests: BinaryIO, config: Path, as_json: bool) -> None:
    """Decide the requests in a JSON Lines file, or on standard input, in order.

    Exits 0 if all were allowed, 1 if not or if there were none, and 2 for a wrong call or configuration.
    """
    verdicts = set()

    def decisions(kernel: "Api") -> Iterator["kernos.Decision"]:
        for line in some_requests(requests):
            decision = kernel.decide_request(line)
            verdicts.add(decision.verdict)
            yield decision

    with opened(config) as kernel:
        if as_json:
            for decision in decisions(kernel):
                emit(decision)
        else:
            rows = (
                (
                    number,
                    d.verdict,
                    d.reason,
                    d.decision_id,
                    f"{d.detail} ({d.approval_id})" if d.approval_id else d.detail,
                )
                for number, d in enumerate(decisions(kernel), 1)
            )
            # Somebody who types a request wants its answer before the next.
            for page in ([row] for row in rows) if requests.isatty() else [rows]:
                table(["#", "verdict", "reason", "decision", "detail"], page)
    raise SystemExit(0 if verdicts <= {"allow"} else 1)
