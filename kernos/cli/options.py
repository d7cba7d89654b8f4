"""Options and arguments that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


class NamedPath(click.Path):
    """A path that errors may quote: a key or a token in its place is refused unseen."""

    def __init__(self, **checks: Any) -> None:
        super().__init__(path_type=Path, **checks)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from kernos.masking import file_name

        try:
            return super().convert(file_name(value) if isinstance(value, str) else value, param, ctx)
        except ValueError as error:
            self.fail(str(error), param, ctx)


PATH = NamedPath()

config_option = click.option(
    "--config",
    "-c",
    type=PATH,
    default=Path("kernos.yaml"),
    envvar="KERNOS_CONFIG",
    help="The configuration file.  [default: $KERNOS_CONFIG, else kernos.yaml]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one value a line.")
run_option = click.option("--run", help="Only this run.")
policy_argument = click.argument("named", metavar="[POLICY]...", type=PATH, nargs=-1)
policy_option = click.option(
    "--policy",
    "named",
    type=PATH,
    multiple=True,
    help="A policy folder, bundle definition or bundle to use in the place of the configured policy.",
)


def common_options(command: Callable[..., None]) -> Callable[..., None]:
    """`--config` and `--json`."""
    return config_option(json_option(command))


def _duration(value: str) -> float:
    from kernos.settings import seconds

    try:
        return seconds(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


DURATION = _duration
