"""`kernos invoke`."""

from pathlib import Path
from typing import BinaryIO

import click

from kernos.cli.opening import kernel_options, opened
from kernos.cli.output import emit, fields, say
from kernos.cli.reading import requests_argument, some_requests


@click.command("invoke")
@requests_argument
@kernel_options
def command(requests: BinaryIO, config: Path, as_json: bool) -> None:
    """Decide the requests in a JSON Lines file, or on standard input, and carry out those that are allowed.

    Exits 0 if all were carried out, 1 if not or if there were none, and 2 for a wrong call or configuration.
    """
    from kernos.executors import invoke

    succeeded = True
    with opened(config) as kernel:
        for number, line in enumerate(some_requests(requests)):
            invocation = invoke(kernel, line)
            succeeded &= invocation.succeeded
            if as_json:
                emit(invocation.to_dict())
                continue
            if number:
                say()
            decision, receipt = invocation.decision, invocation.receipt
            fields(
                {
                    "verdict": f"{decision.verdict} ({decision.reason})",
                    "detail": None if decision.allowed else decision.detail,
                    "decision": decision.decision_id,
                    "approval": decision.approval_id,
                    "outcome": receipt and receipt.status,
                    "error": invocation.error,
                    "result": invocation.result,
                }
            )
    raise SystemExit(0 if succeeded else 1)
