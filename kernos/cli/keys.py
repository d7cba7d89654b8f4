"""`kernos keys`."""

from pathlib import Path

import click

from kernos.cli.options import json_option
from kernos.cli.output import report


@click.group("keys")
def command() -> None:
    """Keys that sign remits, or that hold them."""


@command.command()
@click.argument("name", type=click.Path(dir_okay=False, path_type=Path), default="issuer")
@click.option("--key-id", help="The id that tokens will carry.  [default: from the public key]")
@json_option
def generate(name: Path, key_id: str | None, as_json: bool) -> None:
    """Write NAME.key, which stays with its owner, and NAME.pub: an issuer's for `keys`, an agent's for --holder."""
    from kernos.remit.keys import PrivateKey

    key = PrivateKey.generate(key_id)
    private, public = key.write(name.with_suffix("") if name.suffix in (".key", ".pub") else name)
    written = {"key_id": key.key_id, "private_key_file": str(private), "public_key_file": str(public)}
    report(as_json, written, f"Wrote {private} (private) and {public}, with the key id {key.key_id}.")
