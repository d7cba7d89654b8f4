"""`kernos bundle`: build, sign, publish and check policy bundles."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import time
from typing import Any

import click

from kernos.cli.options import PATH, NamedPath, common_options, json_option
from kernos.cli.output import emit, fields, say, when
from kernos.errors import ConfigError, KernosError

_FILE = NamedPath(dir_okay=False)
_PUBLISHED = Path("dist/bundles")

_signing_key = click.option(
    "--key", type=_FILE, default="bundle.key", envvar="KERNOS_BUNDLE_KEY", show_default=True, help="The private key."
)
_version = click.option("--version", type=click.IntRange(1, 2**53), help="The version. Default: the next one.")
_after = click.option("--after", metavar="FILE|URL", help="The published bundle, whose version this one must follow.")


@click.group()
def command() -> None:
    """Build, sign, publish and check policy bundles."""


@command.command()
@click.argument("name", default="bundle")
@json_option
def keygen(name: str, as_json: bool) -> None:
    """Write a signing key, NAME.key, and its public half, NAME.pub."""
    from kernos.policy.bundle.signing import generate_keys

    stem = name.removesuffix(".key")
    private, public = f"{stem}.key", f"{stem}.pub"
    _show({"key_id": generate_keys(Path(private), Path(public)), "private": private, "public": public}, as_json)


@command.command()
@click.argument("definition", type=_FILE)
@_signing_key
@click.option("--output", "-o", type=_FILE, help=f"Default: {_PUBLISHED}/NAME.tar.gz.")
@_version
@_after
@common_options
def build(
    definition: Path,
    key: Path,
    output: Path | None,
    version: int | None,
    after: str | None,
    config: Path,
    as_json: bool,
) -> None:
    """Check and test the policies of a DEFINITION, then sign them as the next version."""
    from kernos.authoring.subject import Subject
    from kernos.authoring.testing import require_passing
    from kernos.documents import read_yaml
    from kernos.policy.bundle.definition import Definition
    from kernos.policy.bundle.publishing import publish
    from kernos.policy.bundle.signing import read_private_key

    defined = read_yaml(definition, Definition)
    private = read_private_key(key)
    subject = Subject.defined(defined, config)
    bundle = defined.checked(subject.tools)
    tests = require_passing(subject)
    output = output or _PUBLISHED / f"{defined.name}.tar.gz"
    bundle = publish(bundle, private, output, lifetime=defined.lifetime, version=version, after=after)
    _show({"file": str(output), **bundle.summary(time()), "tests": tests}, as_json)
    if defined.policies and not subject.tools:
        say("No tools are configured, so arguments, tool ids and kinds were not checked.", err=True)


@command.command()
@click.argument("published", type=_FILE)
@click.option("--to", metavar="VERSION|FILE", help="What to go back to. Default: the version before.")
@_signing_key
@click.option("--trust", type=_FILE, multiple=True, help="The public key that signed it, if that was another.")
@_version
@_after
@json_option
def rollback(
    published: Path,
    to: str | None,
    key: Path,
    trust: tuple[Path, ...],
    version: int | None,
    after: str | None,
    as_json: bool,
) -> None:
    """Publish an earlier policy at PUBLISHED, as the next version."""
    from kernos.policy.bundle.publishing import earlier_bundle, publish
    from kernos.policy.bundle.signing import key_id, read_private_key, read_public_keys

    private = read_private_key(key)
    trusted = {key_id(private.public_key()): private.public_key(), **read_public_keys(trust)}
    old = earlier_bundle(published, to, trusted)
    bundle = publish(old, private, published, lifetime=old.lifetime, version=version, after=after)
    _show({"file": str(published), **bundle.summary(time()), "restored_version": old.label.version}, as_json)


@command.command()
@click.argument("archive", metavar="FILE|URL")
@click.option("--key", "keys", type=_FILE, multiple=True, default=["bundle.pub"], help="A trusted public key.")
@json_option
def verify(archive: str, keys: tuple[Path, ...], as_json: bool) -> None:
    """Check a bundle's signature, contract, policies and lifetime. Exits 1 if it is not fit to decide."""
    from kernos.policy.bundle import signing
    from kernos.policy.bundle.publishing import fetch_archive

    trusted, content = signing.read_public_keys(keys), fetch_archive(archive)
    try:
        verified = signing.verify(content, trusted)
        verified.bundle.admit({})
        summary = verified.bundle.summary(time())
        if summary["expired"]:
            raise KernosError(f"its lifetime ended at {when(summary['expires_at'])}")
    except KernosError as error:
        if as_json:
            emit({"verified": False, "why": str(error)})
        raise KernosError(f"the bundle is refused: {error}") from None
    _show({"verified": True, "key_id": verified.key_id, **summary}, as_json)


@command.command()
@click.argument("archive", metavar="FILE|URL")
@json_option
def inspect(archive: str, as_json: bool) -> None:
    """Show what a bundle says it holds. Only `verify` shows whether to believe it."""
    from kernos.policy.bundle.archive import BadBundle, unpack
    from kernos.policy.bundle.contents import SIGNATURES, Bundle
    from kernos.policy.bundle.publishing import fetch_archive

    try:
        files = unpack(fetch_archive(archive))
        bundle = Bundle.from_files(files)
    except BadBundle as error:
        raise BadBundle(f"the bundle cannot be read: {error}") from None
    own = [source.path for source in bundle.sources if not source.builtin]
    signature = "present, not checked" if SIGNATURES in files else "none"
    _show({**bundle.summary(time()), "signature": signature, "sources": own, "data": list(bundle.documents)}, as_json)


@command.command()
@click.argument("place", type=PATH, default=_PUBLISHED)
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8282, show_default=True, help="0 takes a free one.")
@json_option
def serve(place: Path, host: str, port: int, as_json: bool) -> None:
    """Serve the bundles in the folder PLACE, or that one file, to Kernos and to OPA."""
    from kernos.policy.bundle.server import BundleServer

    server = BundleServer(place, host, port)
    with server, suppress(KeyboardInterrupt):
        _show({"url": server.url, "bundles": [f"{server.url}/{name}" for name in server.shelf.names()]}, as_json)
        server.serve_forever()


@command.command("opa-config")
@click.argument("url")
@click.option("--key", type=_FILE, default="bundle.pub", show_default=True, help="The trusted public key.")
@click.option("--name", help="The bundle's name. Default: that of the URL's file.")
@click.option("--token-env", metavar="VAR", help="Admit only callers with the bearer token in this variable.")
@click.option("--persist", metavar="FOLDER", help="Where OPA keeps the last good bundle across restarts.")
@json_option
def opa_config(
    url: str, key: Path, name: str | None, token_env: str | None, persist: str | None, as_json: bool
) -> None:
    """Print a locked-down configuration for a stock OPA that pulls the bundle at URL."""
    from kernos.policy.bundle.signing import read_public_keys
    from kernos.policy.bundle.stock_opa import as_yaml, configuration

    token = os.environ.get(token_env, "").strip() if token_env else None
    if token == "":
        raise ConfigError(
            "--token-env takes the name of a variable that holds the token, and that one is empty or not set"
        )
    (public,) = read_public_keys([key]).values()
    config = configuration(url, public, name=name, token=token, persist=persist)
    if as_json:
        emit(config)
    else:
        click.echo(as_yaml(config), nl=False)


def _show(facts: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        emit(facts)
        return
    stated = {name: value for name, value in facts.items() if value is not None and value is not False}
    fields({name: when(value) if name.endswith("_at") else value for name, value in stated.items()})
