"""What commands read: requests as JSON Lines, and a remit."""

import codecs
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO

import click

from kernos.cli.output import say
from kernos.errors import ConfigError, KernosError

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


def read_token(given: str | None) -> str:
    """The argument, else KERNOS_REMIT, else standard input; `-` is standard input."""
    if given is None:
        given = os.environ.get("KERNOS_REMIT") or (None if sys.stdin.isatty() else "-")
    if given == "-":
        given = sys.stdin.buffer.read(128 * 1024).decode("utf-8-sig", errors="replace")
    if not given or not given.strip():
        raise click.UsageError("give the remit as an argument, on standard input or in KERNOS_REMIT")
    return given.strip()
