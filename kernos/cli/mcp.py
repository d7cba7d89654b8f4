"""`kernos mcp`, with `scan` and `import`."""

from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

import kernos
from kernos.cli.opening import holder, key_file, key_option, require_extra, url_option
from kernos.cli.options import PATH, NamedPath, config_option, json_option
from kernos.cli.output import emit
from kernos.errors import ConfigError

if TYPE_CHECKING:
    from kernos.config import Config
    from kernos.gateway.mcp.requesters import Requesters
    from kernos.gateway.mcp.upstream import Server
    from kernos.interface import Api

T = TypeVar("T")

_SDK = ("mcp", "mcp_types", "uvloop")
_SERVER_FOLLOWS = {"allow_interspersed_args": False}
_file = NamedPath(exists=True, dir_okay=False)
_env_option = click.option(
    "--env", "-e", multiple=True, metavar="NAME[=VALUE]", help="Give COMMAND this variable. Repeat for more."
)


class _GatewayOrOther(click.Command):
    """A click group would take the server's command for a subcommand."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args and (other := {"scan": scan, "import": import_}.get(args[0])):
            return other.make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command("mcp", cls=_GatewayOrOther, context_settings=_SERVER_FOLLOWS)
@config_option
@url_option
@key_option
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
@click.option("--allow-host", multiple=True, metavar="NAME", help="A further name that clients reach the gateway by.")
@click.option("--shared", is_flag=True, help="Let all requesters share one process of COMMAND, and what it stores.")
@click.option("--tls-cert", type=_file, help="The certificate chain, in PEM.")
@click.option("--tls-key", type=_file, help="Its private key.")
@json_option
@click.argument("server", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def command(config: Path, server: tuple[str, ...], **options: Any) -> None:
    """Stand between an MCP client and the `servers` of the configuration, or the one that COMMAND starts.

    Tools that have `run:` are served too. On stdio the remit comes from a template or KERNOS_REMIT; with --listen,
    from each request's bearer token. With --url a service decides, and only `servers` and `mcp` are read here.

    `kernos mcp import FILE` drafts `servers` from a client's configuration, and `kernos mcp scan` drafts `tools`.
    """
    require_extra("mcp", *_SDK)
    from kernos.gateway.gate import Gate
    from kernos.gateway.mcp import credentials, stdio
    from kernos.gateway.mcp.callers import Bearers, Caller, at_the_keyboard
    from kernos.gateway.mcp.calls import Calls
    from kernos.gateway.mcp.catalogue import opened
    from kernos.gateway.mcp.gateway import Gateway, known_tools
    from kernos.gateway.mcp.servers import Servers
    from kernos.gateway.wording import tell

    (url, settings), listener = _settings(config), None
    named = _servers(settings, server, options["env"], options["connector"], options["timeout"], options["shared"])
    key, templates = holder(), options["remits"] or settings.mcp.remits
    token, credential, _ = map(credentials.take, ("KERNOS_REMIT", "KERNOS_CREDENTIAL", "KERNOS_KEY"))
    if url:
        _check_for_service(settings, bool(options["listen"]), bool(templates), token, credential)
    else:
        _check_templates(settings, templates, token)
    if options["listen"]:
        from kernos.gateway.mcp import http

        listener = http.Listener(options["listen"], options["allow_host"], options["tls_cert"], options["tls_key"])
        if key:
            tell("the key is not used: with --listen, each client makes its own proofs")
        if options["as_json"]:
            emit({"url": listener.url, "audit_only": options["audit_only"]})
    elif not token and not templates:
        raise ConfigError("KERNOS_REMIT is not set; pass --remit TEMPLATE, or set it to a token, or pass --listen")
    elif token and options["remits"]:
        raise ConfigError("both KERNOS_REMIT and --remit name a remit; drop one")

    async def stand_between(gate: Gate, only: Caller | None) -> None:
        servers, trusted = Servers(named, ends_idle=listener is not None), settings.mcp.trusted_clients
        calls = Calls(gate, servers, options["wait"], options["run_id"], options["unattended"], trusted)
        calls.unchecked_key = file.absolute() if url and not listener and (file := key_file()) else None
        async with servers.kept():
            catalogue = await opened(
                await known_tools(calls, only), servers, settings.state_folder, options["connector"]
            )
            gateway = Gateway(calls, catalogue, only)
            if listener:
                await http.serve(gateway, Bearers(kernel, _requesters(kernel, templates)), listener)
            elif only:
                await stdio.serve(gateway, only)

    with kernos.connect(url, credential=None if listener else credential) if url else _kernel(settings) as kernel:
        credentials.wipe_sources({secret for each in named for secret in each.secrets})
        # A Kernel shows its tools to anybody, and a service only to a remit.
        only = None if url else Caller(lambda: "")
        if not listener:
            only = at_the_keyboard(kernel, token, next(iter(templates), ""), key, options["run_id"])
        _run(stand_between(Gate(kernel, options["audit_only"]), only))


def _kernel(settings: "Config") -> "Api":
    kernel = kernos.Kernel(settings)
    kernel.reloader.at_start_only += ["servers", "mcp"]
    kernel.reloader.on_sighup()
    if file := key_file():
        kernel.protect(file.absolute())
    return kernel


def _requesters(kernel: "Api", templates: Sequence[str]) -> "Requesters | None":
    if not (templates and isinstance(kernel, kernos.Kernel)):
        return None
    from kernos.gateway.mcp.requesters import Requesters

    return Requesters(kernel, templates)


def _check_templates(settings: "Config", templates: Sequence[str], token: str) -> None:
    for template in set(templates) - settings.remits.keys():
        raise ConfigError(f"no template under `remits` is named {template!r:.80}")
    if templates and not (token or settings.signing_key):
        raise ConfigError("signing_key: not set, so no remit can be made from a template; name the .key file")


def _settings(config: Path) -> tuple[str | None, "Config"]:
    """The service to ask, if any. Beside one, the file is needed only for `servers` and `mcp`."""
    from kernos.config import Config, load
    from kernos.documents import digest

    context = click.get_current_context()
    if not (url := context.meta.get("kernos.url")):
        return None, load(config)
    url_source, config_source = map(context.get_parameter_source, ("url", "config"))
    if config_source is ParameterSource.DEFAULT and not config.exists():
        # The folder that a desktop client starts the gateway in may be any.
        return url, Config(state_folder=Path(click.get_app_dir(f"kernos-{digest(url.encode())[:12]}")))
    settings = load(config, unused=["keys", "store"])
    if settings.keys and config_source is ParameterSource.COMMANDLINE and url_source is not ParameterSource.COMMANDLINE:
        return None, load(config)
    return url, settings


def _check_for_service(settings: "Config", listens: bool, has_templates: bool, token: str, credential: str) -> None:
    if listens and has_templates:
        raise ConfigError("with --url and --listen, each client must bring a remit; drop --remit and mcp.remits")
    if listens or credential:
        return
    if has_templates and not token:
        raise ConfigError("KERNOS_CREDENTIAL is not set; a service gives a template's remit only to a person")
    if settings.mcp.trusted_clients:
        raise ConfigError("KERNOS_CREDENTIAL is not set; mcp.trusted_clients needs it, to give a person's answer")


def _servers(
    config: "Config | None",
    command: tuple[str, ...],
    env: tuple[str, ...],
    only: str | None,
    timeout: float,
    shared: bool = False,
) -> list["Server"]:
    from kernos.config.mcp import ServerSettings
    from kernos.gateway.mcp.credentials import configured, on_command_line

    if command or config is None:
        return [on_command_line(ServerSettings(command=command, shared=shared), env, timeout)]
    if config.servers and (env or shared):
        raise ConfigError("--env and --shared are for a server after --; one under `servers` has `env` and `shared`")
    return [
        configured(name, settings, config.file or Path(), timeout, config.proxy)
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
    require_extra("mcp", *_SDK)
    import asyncio

    from kernos.config import load
    from kernos.gateway.mcp.link import STARTUP, Link, connected
    from kernos.gateway.mcp.scan import Draft, draft, text
    from kernos.gateway.mcp.upstream import NoAnswer
    from kernos.gateway.wording import tell

    settings = None if server else load(config, unused=["keys", "signing_key", "store"])
    if not (named := _servers(settings, server, env, connector, STARTUP)):
        known = ", ".join(settings.servers if settings else ()) or "none"
        raise ConfigError(f"no such server is under `servers`, which has {known}; add it, or name its COMMAND after --")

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
        notes = [note for each in drafts for note in each.notes]
        scopes = [scope for each in drafts for scope in each.scopes()]
        preset = drafts[0].preset if len(drafts) == 1 else None
        emit({"tools": tools, "preset": preset, "notes": notes, "scopes": scopes})
    elif drafts:
        click.echo(text(drafts), nl=False)
    if len(drafts) < len(named):
        raise click.exceptions.Exit(2)


@click.command("import")
@json_option
@click.argument("file", type=_file)
def import_(file: Path, as_json: bool) -> None:
    """Draft the `servers` section from the configuration FILE of an MCP client. Secrets become variables."""
    require_extra("mcp", *_SDK)
    from kernos.gateway.mcp.importing import imported

    if as_json:
        emit(imported(file)._asdict())
    else:
        click.echo(imported(file).text(), nl=False)


def _run(work: Coroutine[Any, Any, T]) -> T:
    """SIGTERM unwinds the work, so that the server and OPA end with the gateway."""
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
