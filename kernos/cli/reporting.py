"""`--sarif` and `--junit`, for the commands that CI runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from kernos.cli.options import NamedPath
from kernos.errors import KernosError

if TYPE_CHECKING:
    from kernos.authoring.reports import Item


class Reports(NamedTuple):
    command: str
    sarif: Path | None
    junit: Path | None
    config: Path

    @contextmanager
    def writing(self) -> Iterator["list[Item]"]:
        """Writes what the block adds to the list. An error is an item too, so that no earlier report is left."""
        from kernos.authoring.reports import load_faults

        items: list[Item] = []
        try:
            yield items
        except KernosError as error:
            self._write([*items, *load_faults(error)])
            raise
        self._write(items)

    def _write(self, items: "list[Item]") -> None:
        from kernos.authoring.reports import junit, sarif

        for file in filter(None, (self.sarif, self.junit)):
            file.parent.mkdir(parents=True, exist_ok=True)
        if self.sarif:
            self.sarif.write_bytes(sarif(self.command, items, self.config))
        if self.junit:
            self.junit.write_bytes(junit(self.command, items))


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets both as `reports`."""

    @click.option("--sarif", type=NamedPath(dir_okay=False), help="Also write the result to this file, as SARIF.")
    @click.option("--junit", type=NamedPath(dir_okay=False), help="Also write it to this file, as JUnit XML.")
    @wraps(command)
    def reporting(sarif: Path | None, junit: Path | None, **options: Any) -> None:
        if sarif and sarif == junit:
            raise click.UsageError("--sarif and --junit need a file each")
        command(reports=Reports(command.__name__, sarif, junit, options["config"]), **options)

    return reporting
