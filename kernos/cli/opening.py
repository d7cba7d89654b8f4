"""What a command works on: a Kernel from `kernos.yaml`, a client of a service, or the store alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import kernos
from kernos.cli.options import PATH, common_options
from kernos.errors import missing_extra

if TYPE_CHECKING:
    from kernos.config import Config
    from kernos.holder import Holder
    from kernos.interface import Api
    from kernos.store.database import Database


def _keep(context: click.Context, option: click.Parameter, value: Any) -> None:
    context.meta[f"kernos.{option.name}"] = value


def _kept_option(name: str, **settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(f"--{name}", envvar=f"KERNOS_{name.upper()}", expose_value=False, callback=_keep, **settings)


url_option = _kept_option("url", help="Ask the service at this URL, and read no configuration.  [default: $KERNOS_URL]")
key_option = _kept_option("key", type=PATH, help="The holder's .key file, which signs proofs.  [default: $KERNOS_KEY]")


def kernel_options(command: Callable[..., None]) -> Callable[..., None]:
    """`--url`, `--key`, `--config` and `--json`."""
    return url_option(key_option(common_options(command)))


def service_url() -> str | None:
    """What is typed comes before what the environment says."""
    context = click.get_current_context()
    typed = {name for name in ("url", "config") if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    if len(typed) == 2:
        raise click.UsageError("give --url or --config, not both")
    return None if "config" in typed else context.meta.get("kernos.url")


def key_file() -> Path | None:
    file: Path | None = click.get_current_context().meta.get("kernos.key")
    return file


def holder() -> "Holder | None":
    return kernos.Holder.read(file) if (file := key_file()) else None


@contextmanager
def opened(config: Path) -> Iterator["Api"]:
    """A person's credential is taken only from the environment, since other users can see arguments."""
    from kernos.holder import holding

    url, credential, before = service_url(), os.environ.get("KERNOS_CREDENTIAL"), holding.set(holder())
    try:
        with kernos.connect(url, credential=credential) if url else kernos.Kernel.from_config(config) as kernel:
            yield kernel
    finally:
        holding.reset(before)


@contextmanager
def opened_store(path: Path, *, to_read: bool = False) -> Iterator[tuple["Config", "Database"]]:
    """The store without an engine, for commands that must work while the policy is broken.

    One that is only `to_read` leaves the state folder alone, which may be another user's or read-only.
    """
    from kernos.config import load
    from kernos.store.database import open_database

    config = load(path)
    with closing(open_database(config.store_location(), None if to_read else config.state_folder)) as database:
        yield config, database


def require_extra(extra: str, *modules: str) -> None:
    """For the command that has the extra's name."""
    if not all(map(find_spec, modules)):
        raise missing_extra(f"`kernos {extra}`", extra)
