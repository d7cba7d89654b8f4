"""The `kernos` command. Each subcommand is a module here, imported only when it runs."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from kernos.errors import ConfigError, KernosError, Refused

_COMMANDS = {
    "Start": {
        "demo": "Watch an agent be allowed, refused and held for approval",
        "init": "Make a folder with keys, a configuration and a policy",
        "doctor": "Check the keys, OPA, the policies and the store",
        "keys": "Make a key for an issuer or a holder",
    },
    "Runs": {
        "remit": "Issue, narrow, renew, show, revoke or suggest a remit",
        "decide": "Decide requests, given as JSON Lines",
        "invoke": "Decide requests, and carry out those that are allowed",
        "approvals": "List, show, approve or reject requests for approval",
        "events": "Read, export or verify the ledger",
        "store": "Prune old runs, or fence the store after a restore",
    },
    "Policy": {
        "policy": "Write, check, test or compare policies",
        "explain": "Say why a call was decided as it was",
        "bundle": "Build, sign, verify and serve bundles",
    },
    "Gateways": {
        "serve": "Run the HTTP service and the approval console",
        "users": "Give people credentials for the service",
        "mcp": "Stand between an MCP client and its servers",
        "hook": "Gate a coding agent in a repository",
        "sandbox": "Run a program confined to a remit",
    },
}


class _Kernos(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in _COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = cmd_name in self.list_commands(ctx)
        return import_module(f"kernos.cli.{cmd_name}").command if known else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(9), summary) for name, summary in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        # Imports make many objects and no garbage; the default has the collector go through them all, many times.
        gc.set_threshold(50_000)
        # The same goes for its last pass, just before the process ends.
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except KernosError as error:
            _report(error, as_json)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)
        except click.UsageError as error:
            from kernos.masking import mask_text

            # click quotes the word that it cannot place, and that may be a key or a token.
            told, is_help = error.format_message(), isinstance(error, click.exceptions.NoArgsIsHelpError)
            if not is_help and (masked := mask_text(told)) != told:
                raise click.UsageError(masked, error.ctx) from None
            raise
        except UnicodeEncodeError:
            _report(ConfigError("an argument is not UTF-8 text"), as_json)
            ctx.exit(2)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)
        except OSError as error:
            _report(ConfigError(f"{error.filename}: {error.strerror}" if error.filename else str(error)), as_json)
            ctx.exit(2)


def _report(error: KernosError, as_json: bool) -> None:
    from kernos.cli.output import emit, say

    say(f"kernos: {error}", err=True)
    if as_json and isinstance(error, Refused):
        emit({"reason": error.reason, "detail": error.detail, "field": error.field})


@click.group(cls=_Kernos, name="kernos", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kernos")
def main() -> None:
    """The permission layer between an AI agent and its tools."""
