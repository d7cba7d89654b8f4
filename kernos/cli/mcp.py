"""`kernos mcp` and `kernos mcp scan`."""

from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

import kernos
from kernos.cli.shell import PATH, NamedPath, config_option, emit, json_option
from kernos.errors import missing_extra

T = TypeVar("T")

_SERVER_FOLLOWS = {"allow_interspersed_args": False}
_file = NamedPath(exists=True, dir_okay=False)
_env_option = click.option(
    "--env", "-e", multiple=True, metavar="NAME[=VALUE]", help="Give the server this variable. Repeat for more."
)


class _ProxyOrScan(click.Command):
    """A click group would take the server's command for a subcommand."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args[:1] == ["scan"]:
            return scan.make_context(f"{info_name} scan", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command("mcp", cls=_ProxyOrScan, context_settings=_SERVER_FOLLOWS)
@config_option
@click.option("--connector", help="Match the server's tools with this connector's entries only.")
@_env_option
@click.option("--run", "run_id", help="The run that calls belong to.  [default: the remit's own]")
@click.option(
    "--wait", type=click.FloatRange(0, 3600), default=10, show_default=True, help="Seconds to await approval."
)
@click.option("--unattended", is_flag=True, help="Refuse calls that need approval.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=300, show_default=True,
              help="Seconds that the server has to answer.")  # fmt: skip
@click.option("--audit-only", is_flag=True, help="Do NOT enforce: record would-be refusals and let them through.")
@click.option("--listen", metavar="[HOST:]PORT", help="Serve Streamable HTTP at /mcp instead of stdio.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A further name that clients reach the proxy by.")
@click.option("--tls-cert", type=_file, help="The certificate chain, in PEM.")
@click.option("--tls-key", type=_file, help="Its private key.")
@json_option
@click.argument("server", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def command(config: Path, server: tuple[str, ...], **options: Any) -> None:
    """Stand between an MCP client and the server that COMMAND starts, and serve the tools that have `run:`.

    On stdio the remit comes from KERNOS_REMIT; with --listen, from each request's bearer token.
    `kernos mcp scan -- COMMAND` drafts the configuration for a server.
    """
    _need_sdk()
    from contextlib import nullcontext
    from functools import partial

    from kernos.gateway.gate import Gate
    from kernos.gateway.mcp.catalogue import Catalogue
    from kernos.gateway.mcp.link import connect, passed_environment
    from kernos.gateway.mcp.proxy import Proxy

    environment = passed_environment(options["env"])
    if options["listen"]:
        from kernos.gateway.mcp import http

        listener = http.Listener(options["listen"], options["allow_host"], options["tls_cert"], options["tls_key"])
        serve = partial(http.serve, listener=listener)
        if options["as_json"]:
            emit({"url": listener.url, "audit_only": options["audit_only"]})
    else:
        from kernos.gateway.mcp import stdio

        serve = partial(stdio.serve, remit_token=stdio.take_remit())

    async def stand_between(gate: Gate) -> None:
        async with connect(server, environment, options["timeout"]) if server else nullcontext() as link:
            catalogue = Catalogue(kernel, link, options["connector"])
            await catalogue.open()
            proxy = Proxy(gate, catalogue, link, options["wait"], options["run_id"], options["unattended"])
            await serve(proxy)

    with kernos.Kernel.from_config(config) as kernel:
        kernel.reloader.on_sighup()
        _run(stand_between(Gate(kernel, options["audit_only"])))


@click.command(context_settings=_SERVER_FOLLOWS)
@click.option(
    "--preset", metavar="NAME", help="filesystem, git, fetch, sqlite or none.  [default: by the server's name]"
)
@click.option("--connector", help="The first part of each tool id.  [default: the preset's, else the server's name]")
@click.option("--root", type=PATH, help="Where relative paths start; without it they are refused.")
@_env_option
@json_option
@click.argument("server", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def scan(
    preset: str | None,
    connector: str | None,
    root: Path | None,
    env: tuple[str, ...],
    as_json: bool,
    server: tuple[str, ...],
) -> None:
    """Draft the `tools` section for the server that COMMAND starts, for a person to review. No tool is called."""
    _need_sdk()
    from kernos.gateway.mcp.link import STARTUP, connect, passed_environment
    from kernos.gateway.mcp.scan import Draft, draft

    async def look() -> Draft:
        async with connect(server, passed_environment(env), STARTUP) as link:
            return draft(link.name, await link.definitions(), preset, connector, root)

    drafted = _run(look())
    if as_json:
        emit({"tools": drafted.tools(), "preset": drafted.preset, "notes": drafted.notes})
    else:
        click.echo(drafted.text(), nl=False)


def _need_sdk() -> None:
    from importlib.util import find_spec

    if not all(map(find_spec, ("mcp", "mcp_types", "uvloop"))):
        raise missing_extra("`kernos mcp`", "mcp")


def _run(work: Coroutine[Any, Any, T]) -> T:
    """SIGTERM unwinds the work, so that the server and OPA end with the proxy."""
    import asyncio
    import signal

    import uvloop

    async def until_terminated() -> T:
        task = asyncio.ensure_future(work)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await task

    try:
        return uvloop.run(until_terminated())
    except asyncio.CancelledError:
        raise click.exceptions.Exit(0) from None
