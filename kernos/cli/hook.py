"""`kernos hook`."""

import getpass
from pathlib import Path

import click

import kernos
from kernos.cli.shell import fields, say
from kernos.errors import ConfigError
from kernos.gateway.hooks.hosts import HOSTS

host_argument = click.argument("host", type=click.Choice(list(HOSTS), case_sensitive=False))


@click.group("hook")
def command() -> None:
    """Gate a coding agent in the repository that you are in."""


@command.command()
@host_argument
def install(host: str) -> None:
    """Have Kernos decide each tool call of this agent. Your other settings stay."""
    from kernos.gateway.hooks import installing

    repository = installing.repository_of(Path.cwd())
    notes = installing.install(host, repository)
    say(f"Added the hook to {repository / HOSTS[host].settings}\nIts rules and ledger are in {_config().parent}\n")
    say("It reads each command, but does not confine it: a script that the agent runs can do all that you can.")
    say("\n".join([*notes, HOSTS[host].next_step]))


@command.command()
@host_argument
def uninstall(host: str) -> None:
    """Take the hook out of this agent's settings. Its rules and ledger are kept."""
    from kernos.gateway.hooks import installing
    from kernos.gateway.hooks.home import Home

    repository = installing.repository_of(Path.cwd())
    file, home = repository / HOSTS[host].settings, Home.of(repository)
    say(f"Removed the hook from {file}" if installing.uninstall(host, repository) else f"{file} has no hook of Kernos")
    if home.config.exists():
        say(f"Its rules and ledger stay in {home.folder}")


@command.command()
def config() -> None:
    """Print the path of the hook's kernos.yaml, for the --config of other commands."""
    click.echo(_config())


@command.command()
@click.argument("approval_id")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def approve(approval_id: str, yes: bool) -> None:
    """Show a call that is held for you, and let it run once."""
    with kernos.Kernel.from_config(_config()) as kernel:
        request = kernel.approval(approval_id)
        fields({"tool": request.tool, **request.args, "why": [need.detail or need.reason for need in request.needs]})
        if yes or click.confirm("Let it run once?", abort=True):
            answered = kernel.approve(approval_id, actor={"id": getpass.getuser()}, reason="confirmed in a terminal")
            say("Approved. Tell the agent to try again." if answered.state == "approved" else "It needs others too.")


def _config() -> Path:
    from kernos.gateway.hooks.home import Home
    from kernos.gateway.hooks.installing import repository_of

    if not (file := Home.of(repository_of(Path.cwd())).config).exists():
        raise ConfigError("this repository has no hook; `kernos hook install` adds one")
    return file
