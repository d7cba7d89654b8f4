"""`kernos init`."""

import os
from pathlib import Path

import click

from kernos.cli.options import json_option
from kernos.cli.output import emit, say
from kernos.errors import ConfigError

_STARTER = Path(__file__).with_name("starter")
_NOT_FOR_GIT = "*.key\ndist/\nstate.db*\n.kernos/\n"


def lay_out(folder: Path) -> list[Path]:
    """Write the starter files and a new key. If any of them exists, nothing is written."""
    from kernos.remit.keys import PrivateKey

    copies = {folder / source.relative_to(_STARTER): source for source in sorted(_STARTER.rglob("*.*"))}
    for path in (*copies, folder / "issuer.key", folder / "issuer.pub"):
        if os.path.lexists(path):
            raise ConfigError(f"{path} exists, and nothing is overwritten; name another folder")
    for path, source in copies.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source.read_bytes())
    ignored = folder / ".gitignore"
    with ignored.open("a") as file:
        file.write("\n" * bool(file.tell()) + _NOT_FOR_GIT)
    return [*copies, *PrivateKey.generate().write(folder / "issuer"), ignored]


@click.command("init")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Make keys, a configuration, and an example policy with its tests, in FOLDER."""
    written = [str(path) for path in lay_out(folder)]
    if as_json:
        emit({"written": written})
        return
    say("\n".join(f"wrote {path}" for path in written))
    say("\nNext:" if folder == Path() else f"\nNext, in {folder}:")
    say("  kernos doctor\n  kernos policy test\n  kernos remit issue --tool 'ledger.*' --scope sql:table:invoices")
