"""`kernos hook`."""

from pathlib import Path

import click

import kernos
from kernos.cli.options import json_option
from kernos.cli.output import emit, fields, report, say
from kernos.errors import ConfigError
from kernos.gateway.hooks.hosts import HOSTS

host_argument = click.argument("host", type=click.Choice(list(HOSTS), case_sensitive=False))


@click.group("hook")
def command() -> None:
    """Gate a coding agent in the repository that you are in."""


@command.command()
@host_argument
@json_option
def install(host: str, as_json: bool) -> None:
    """Have Kernos decide each tool call of this agent. Your other settings stay."""
    from kernos.gateway.hooks import installing

    repository = installing.repository_of(Path.cwd())
    notes = installing.install(host, repository)
    if as_json:
        emit({"settings": str(repository / HOSTS[host].settings), "config": str(_config()), "notes": notes})
        return
    say(f"Added the hook to {repository / HOSTS[host].settings}\nIts rules and ledger are in {_config().parent}\n")
    say("It reads each command, but does not confine it: a script that the agent runs can do all that you can.")
    say("\n".join([*notes, HOSTS[host].next_step]))


@command.command()
@host_argument
@json_option
def uninstall(host: str, as_json: bool) -> None:
    """Take the hook out of this agent's settings. Its rules and ledger are kept."""
    from kernos.gateway.hooks import installing
    from kernos.gateway.hooks.home import Home

    repository = installing.repository_of(Path.cwd())
    file, home = repository / HOSTS[host].settings, Home.of(repository)
    removed = installing.uninstall(host, repository)
    done = f"Removed the hook from {file}" if removed else f"{file} has no hook of Kernos"
    kept = f"\nIts rules and ledger stay in {home.folder}" if home.config.exists() else ""
    report(as_json, {"settings": str(file), "removed": removed}, done + kept)


@command.command()
@json_option
def config(as_json: bool) -> None:
    """Print the path of the hook's kernos.yaml, for the --config of other commands."""
    emit({"config": str(_config())}) if as_json else click.echo(_config())


@command.command()
@click.argument("approval_id")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@json_option
def approve(approval_id: str, yes: bool, as_json: bool) -> None:
    """Show a call that is held for you, and let it run once."""
    from kernos.account import user

    if as_json and not yes:
        raise click.UsageError("--json shows no question, so it needs --yes")
    with kernos.Kernel.from_config(_config()) as kernel:
        request = kernel.approval(approval_id)
        if not as_json:
            args = {f"args.{name}": value for name, value in request.args.items()}
            fields({"tool": request.tool, **args, "why": [need.detail or need.reason for need in request.needs]})
        if not yes:
            click.confirm("Let it run once?", abort=True)
        answered = kernel.approve(approval_id, actor={"id": user()}, reason="confirmed in a terminal")
    done = "Approved. Tell the agent to try again." if answered.state == "approved" else "It needs others too."
    report(as_json, answered, done)


def _config() -> Path:
    from kernos.gateway.hooks.home import Home
    from kernos.gateway.hooks.installing import repository_of

    if not (file := Home.of(repository_of(Path.cwd())).config).exists():
        raise ConfigError("this repository has no hook; `kernos hook install` adds one")
    return file
