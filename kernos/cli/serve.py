"""`kernos serve`."""

from pathlib import Path

import click

from kernos.cli.opening import require_extra
from kernos.cli.options import config_option, json_option
from kernos.cli.output import report


@click.command("serve")
@config_option
@click.option("--listen", metavar="HOST:PORT", help="Port 0 takes a free one.  [default: 127.0.0.1:8180]")
@click.option("--workers", type=click.IntRange(1, 256), help="How many processes answer.  [default: 1]")
@json_option
def command(config: Path, listen: str | None, workers: int | None, as_json: bool) -> None:
    """Run the HTTP service and the approval console, until SIGTERM or Ctrl-C.

    The options override the `service` section of the configuration.
    """
    require_extra("serve", "jinja2", "prometheus_client", "starlette", "uvicorn", "uvloop")

    from kernos.config import load
    from kernos.config.service import address
    from kernos.gateway.http.server import serve

    try:
        chosen = None if listen is None else address(listen)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--listen") from None

    def announce(url: str) -> None:
        report(as_json, {"url": url, "console": f"{url}/console"}, f"Serving on {url}; the console is at {url}/console")

    loaded = load(config)
    serve(loaded, chosen or loaded.service.listen, workers or loaded.service.workers, announce)
