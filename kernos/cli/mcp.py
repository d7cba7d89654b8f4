"""`kernos mcp`, with `scan` and `import`."""

from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import kernos
from kernos.cli.shell import PATH, NamedPath, config_option, emit, json_option
from kernos.errors import ConfigError, missing_extra

if TYPE_CHECKING:
    from kernos.config import Config
    from kernos.gateway.mcp.upstream import Server

T = TypeVar("T")

_SERVER_FOLLOWS = {"allow_interspersed_args": False}
_file = NamedPath(exists=True, dir_okay=False)
_env_option = click.option(
    "--env", "-e", multiple=True, metavar="NAME[=VALUE]", help="Give COMMAND this variable. Repeat for more."
)


class _ProxyOrOther(click.Command):
    """A click group would take the server's command for a subcommand."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args and (other := {"scan": scan, "import": import_}.get(args[0])):
            return other.make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command("mcp", cls=_ProxyOrOther, context_settings=_SERVER_FOLLOWS)
@config_option
@click.option("--connector", help="Serve only this connector's entries, or this one of `servers`.")
@click.option("--remit", "remits", multiple=True, metavar="TEMPLATE",
              help="Take remits from this template.  [default: mcp.remits]")  # fmt: skip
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
@click.option("--shared", is_flag=True, help="Let all requesters share one process of COMMAND, and what it stores.")
@click.option("--tls-cert", type=_file, help="The certificate chain, in PEM.")
@click.option("--tls-key", type=_file, help="Its private key.")
@json_option
@click.argument("server", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def command(config: Path, server: tuple[str, ...], **options: Any) -> None:
    """Stand between an MCP client and the `servers` of the configuration, or the one that COMMAND starts.

    Tools that have `run:` are served too. On stdio the remit comes from a template or KERNOS_REMIT; with --listen,
    from each request's bearer token.

    `kernos mcp import FILE` drafts `servers` from a client's configuration, and `kernos mcp scan` drafts `tools`.
    """
    _need_sdk()
    from kernos.config import load
    from kernos.gateway.gate import Gate
    from kernos.gateway.mcp import credentials, stdio
    from kernos.gateway.mcp.callers import Bearers, at_the_keyboard
    from kernos.gateway.mcp.calls import Calls
    from kernos.gateway.mcp.catalogue import opened
    from kernos.gateway.mcp.proxy import Proxy
    from kernos.gateway.mcp.servers import Servers
    from kernos.remit.lease import Lease

    settings, listener = load(config), None
    named = _servers(settings, server, options["env"], options["connector"], options["timeout"], options["shared"])
    token, templates = stdio.take_remit(), options["remits"] or settings.mcp.remits
    for template in set(templates) - settings.remits.keys():
        raise ConfigError(f"no template under `remits` is named {template!r:.80}")
    if templates and not (token or settings.signing_key):
        raise ConfigError("signing_key: not set, so no remit can be made from a template; name the .key file")
    if options["listen"]:
        from kernos.gateway.http.people import People
        from kernos.gateway.mcp import http

        listener = http.Listener(options["listen"], options["allow_host"], options["tls_cert"], options["tls_key"])
        if options["as_json"]:
            emit({"url": listener.url, "audit_only": options["audit_only"]})
    elif not token and not templates:
        raise ConfigError("KERNOS_REMIT is not set; pass --remit TEMPLATE, or set it to a token, or pass --listen")
    elif token and options["remits"]:
        raise ConfigError("both KERNOS_REMIT and --remit name a remit; drop one")

    async def stand_between(gate: Gate) -> None:
        servers = Servers(named, ends_idle=listener is not None)
        async with servers.kept():
            catalogue = await opened(kernel.tools, servers, settings.state_folder, options["connector"])
            trusted = settings.mcp.trusted_clients
            proxy = Proxy(
                Calls(gate, servers, options["wait"], options["run_id"], options["unattended"], trusted), catalogue
            )
            if listener:
                await http.serve(proxy, Bearers(kernel, settings, templates, People(kernel).identify), listener)
            else:
                lease = None if token else Lease(kernel, templates[0], run=options["run_id"])
                await stdio.serve(proxy, at_the_keyboard(kernel, lambda: lease.token if lease else token))

    with kernos.Kernel(settings) as kernel:
        kernel.reloader.at_start_only += ["servers", "mcp"]
        kernel.reloader.on_sighup()
        credentials.wipe_sources([each.credentials for each in named])
        _run(stand_between(Gate(kernel, options["audit_only"])))


def _servers(
    config: "Config | None",
    command: tuple[str, ...],
    env: tuple[str, ...],
    only: str | None,
    timeout: float,
    shared: bool = False,
) -> list["Server"]:
    from kernos.config.mcp import ServerSettings
    from kernos.gateway.mcp.credentials import configured, passed_environment
    from kernos.gateway.mcp.upstream import Server

    if command or config is None:
        return [Server("", ServerSettings(command=command, shared=shared), passed_environment(env), timeout)]
    if config.servers and (env or shared):
        raise ConfigError("--env and --shared are for a server after --; one under `servers` has `env` and `shared`")
    return [
        Server(
            name, settings, configured(name, settings, config.file or Path()), settings.timeout or timeout, config.proxy
        )
        for name, settings in config.servers.items()
        if only in (None, name)
    ]


@click.command(context_settings=_SERVER_FOLLOWS)
@config_option
@click.option(
    "--preset", metavar="NAME", help="filesystem, git, fetch, sqlite or none.  [default: by the server's name]"
)
@click.option("--connector", help="The first part of each tool id, or which of `servers` to scan.")
@click.option("--root", type=PATH, help="Where relative paths start; without it they are refused.")
@_env_option
@json_option
@click.argument("server", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def scan(
    config: Path,
    preset: str | None,
    connector: str | None,
    root: Path | None,
    env: tuple[str, ...],
    as_json: bool,
    server: tuple[str, ...],
) -> None:
    """Draft the `tools` section for the configuration's `servers`, or for COMMAND, to review. No tool is called."""
    _need_sdk()
    import asyncio

    from kernos.config import load
    from kernos.gateway.gate import tell
    from kernos.gateway.mcp.link import STARTUP, Link, connected
    from kernos.gateway.mcp.scan import Draft, draft, text
    from kernos.gateway.mcp.upstream import NoAnswer

    if not (named := _servers(None if server else load(config), server, env, connector, STARTUP)):
        raise ConfigError("there is no such server under `servers`; add one, or name its COMMAND after --")

    async def look(server: "Server") -> Draft | None:
        try:
            async with connected(Link(server)) as link:
                tools, is_local = await link.listed("tools/list"), not server.settings.url
                return draft(link.name, tools, preset, server.name or connector, root, link.capabilities, is_local)
        except NoAnswer as fault:
            tell(server.failed_start(fault))
            return None

    async def look_at_all() -> list[Draft]:
        return [found for found in await asyncio.gather(*map(look, named)) if found]

    if (drafts := _run(look_at_all())) and as_json:
        tools = {id: spec for each in drafts for id, spec in each.tools().items()}
        notes, scopes = (
            [note for each in drafts for note in each.notes],
            [it for each in drafts for it in each.scopes()],
        )
        emit(
            {"tools": tools, "preset": drafts[0].preset if len(drafts) == 1 else None, "notes": notes, "scopes": scopes}
        )
    elif drafts:
        click.echo(text(drafts), nl=False)
    if len(drafts) < len(named):
        raise click.exceptions.Exit(2)


@click.command("import")
@json_option
@click.argument("file", type=_file)
def import_(file: Path, as_json: bool) -> None:
    """Draft the `servers` section from the configuration FILE of an MCP client. Secrets become variables."""
    _need_sdk()
    from kernos.gateway.mcp.importing import imported

    if as_json:
        emit(imported(file)._asdict())
    else:
        click.echo(imported(file).text(), nl=False)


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
