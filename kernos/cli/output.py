"""What commands print. An argument's text stays text: no control character reaches the terminal."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click


def emit(value: object) -> None:
    """One line of JSON."""
    from kernos.documents import to_json

    # Some readers end a line at these too.
    line = to_json(value).replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")
    sys.stdout.buffer.write(line.replace(b"\xc2\x85", rb"\u0085") + b"\n")
    sys.stdout.flush()


def shown(value: object) -> str:
    """A value on one line, with control and invisible characters spelt out."""
    from kernos.documents import to_json
    from kernos.visible import visible

    if value is None:
        return ""
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return visible(to_json(value).decode() if isinstance(value, dict | list | tuple | bool) else str(value))


def when(epoch: float) -> str:
    return f"{datetime.fromtimestamp(epoch, UTC):%Y-%m-%d %H:%M:%S} UTC" if epoch < 1e11 else str(epoch)


def say(text: str = "", *, err: bool = False) -> None:
    click.echo("\n".join(map(shown, text.split("\n"))), err=err)


def report(as_json: bool, document: object, text: str) -> None:
    """A command's outcome, for a program or for a person."""
    if as_json:
        emit(document)
    else:
        say(text)


def fields(mapping: Mapping[str, Any]) -> None:
    """Names and values, one a line. Empty values are left out."""
    stated = {name: text for name, value in mapping.items() if (text := shown(value)) not in ("", "{}")}
    width = max(map(len, stated), default=0)
    for name, text in stated.items():
        click.echo(f"{click.style(shown(name).ljust(width), bold=True)}  {text}")


_COLOURS = {"allow": "green", "deny": "red", "approval_required": "yellow", "ok": "green", "failed": "red"}


def painted(text: str) -> str:
    """A verdict or state in its colour."""
    return click.style(text, _COLOURS[text.strip()]) if text.strip() in _COLOURS else text


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str | None = None) -> None:
    """Rows are printed a page at a time, so there may be any number. The last column takes what room it needs."""
    texts = ([shown(cell) for cell in row] for row in rows)
    page, widths, headed = list(islice(texts, 200)), [len(header) for header in headers], False
    if empty and not page:
        say(empty)
    while page:
        widths = [max(width, *(min(len(row[column]), 48) for row in page)) for column, width in enumerate(widths)]
        if not headed:
            click.secho("  ".join(map(str.ljust, headers, widths)).rstrip().upper(), bold=True)
        for row in page:
            click.echo("  ".join(map(painted, [*map(str.ljust, row[:-1], widths), row[-1]])).rstrip())
        page, headed = list(islice(texts, 200)), True
