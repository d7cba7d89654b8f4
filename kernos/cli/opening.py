"""How a command gets its Kernel: from `kernos.yaml`, or as a client of a service."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import kernos
from kernos.cli.shell import PATH, common_options

if TYPE_CHECKING:
    from kernos.holder import Holder
    from kernos.interface import Api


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


def holder() -> "Holder | None":
    file = click.get_current_context().meta.get("kernos.key")
    return kernos.Holder.read(file) if file else None


@contextmanager
def holding_key() -> Iterator[None]:
    from kernos.holder import holding

    before = holding.set(holder())
    try:
        yield
    finally:
        holding.reset(before)


@contextmanager
def opened(config: Path) -> Iterator["Api"]:
    """A person's credential is taken only from the environment, since other users can see arguments."""
    url, credential = service_url(), os.environ.get("KERNOS_CREDENTIAL")
    with (
        holding_key(),
        kernos.connect(url, credential=credential) if url else kernos.Kernel.from_config(config) as kernel,
    ):
        yield kernel
