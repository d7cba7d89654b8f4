"""`kernos decide`."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

import kernos
from kernos.cli.opening import kernel_options, opened
from kernos.cli.shell import emit, say, table
from kernos.errors import ConfigError, KernosError

if TYPE_CHECKING:
    from kernos.interface import Api

requests_argument = click.argument("requests", type=click.File("rb"), default="-")


def request_lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number.

    One over the size limit is cut just past it, and so refused without being held.
    """
    from kernos.request import MAX_REQUEST

    if file.isatty():
        say('Reading one request a line: {"remit_token": …, "tool": …, "args": {…}}. Ctrl-D ends.', err=True)
    for number, line in enumerate(iter(lambda: file.readline(MAX_REQUEST + 3), b""), 1):
        if number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ConfigError("the requests are saved as UTF-16; save them as UTF-8")
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(MAX_REQUEST)
        if line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, line.rstrip(b"\r\n")


def some_requests(file: BinaryIO) -> Iterator[bytes]:
    """None at all is an error, or `producer | kernos decide && act` would act when the producer fails."""
    line = None
    for _, line in request_lines(file):
        yield line
    if line is None:
        raise KernosError("there were no requests, so nothing was allowed")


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
