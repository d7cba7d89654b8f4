"""`kernos sandbox`."""

import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kernos
from kernos.cli.opening import holder, key_file, key_option
from kernos.cli.options import common_options
from kernos.cli.output import say
from kernos.errors import ConfigError, Refused

if TYPE_CHECKING:
    from kernos.remit.claims import Claims

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGWINCH)


@click.command("sandbox", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, required=True)
@click.option("--remit", envvar="KERNOS_REMIT", metavar="TOKEN", help="The remit.  [default: $KERNOS_REMIT]")
@click.option("--tool", metavar="ID", help="A tool with `run: shell`.  [default: the one that the remit names]")
@click.option("--run", "run_id", metavar="ID", help="The run.  [default: the one that the remit is bound to]")
@click.option("--cwd", metavar="FOLDER", help="Where the command starts.  [default: here, if the remit allows it]")
@click.option("--env", "variables", metavar="NAME", multiple=True, help="Pass on this environment variable.")
@key_option
@common_options
def command(
    argv: tuple[str, ...],
    remit: str | None,
    tool: str | None,
    run_id: str | None,
    cwd: str | None,
    variables: tuple[str, ...],
    config: Path,
    as_json: bool,
) -> None:
    """Run an agent, an MCP server or any program confined to a remit's folders and hosts.

    The command has the standard streams and gives the exit code. It is ended when its remit expires or is revoked.
    With --json, the decision and the receipt are written to standard error.
    """
    from kernos.api import Done, Intent
    from kernos.executors import Invocation
    from kernos.executors.dispatch import carried_out
    from kernos.masking import mask_text
    from kernos.tools.shell.deriver import shell_deriver
    from kernos.tools.shell.executor import confined
    from kernos.tools.shell.settings import ShellRun

    if not remit:
        raise ConfigError("no remit is given; set KERNOS_REMIT, or use --remit")
    if unset := [name.partition("=")[0] for name in variables if name not in os.environ]:
        raise ConfigError(f"--env takes the name of a variable that is set, which {mask_text(unset[0])} is not")
    env = {name: os.environ[name] for name in (*variables, "TERM") if name in os.environ}

    token = remit.strip()
    with kernos.Kernel.from_config(config) as kernel, kernos.acting(token, holder=holder()):
        if key := key_file():
            kernel.protect(key.absolute())
        tool = tool or _only_shell_tool(kernel, token)
        run = kernel.tools[tool].spec.run if tool in kernel.tools else None
        if not isinstance(run, ShellRun):
            raise ConfigError(f"--tool: {tool} is not a tool with `run: shell`")
        name = shell_deriver(kernel.tools[tool].spec.scopes).arg or "argv"
        try:
            claims = kernel.verify(token).claims
        except Refused:
            claims = None  # The decision says why.
        args: dict[str, Any] = {name: list(argv), **_start(claims, cwd)}
        decision = kernel.decide(token, tool, args, run_id=run_id or (claims.run if claims else None))

        def attend(intent: Intent) -> Done:
            with confined(kernel, intent, run, env, None) as running:
                for number in _PASSED_ON:
                    signal.signal(number, lambda number, _: running.signal(number))
                return running.done(running.wait(run.timeout if "timeout" in run.model_fields_set else None))

        invocation = Invocation.of(kernel, decision, lambda held: carried_out(kernel, held, tool, args, attend))

    if as_json:
        from kernos.documents import to_json

        click.echo(to_json(invocation.to_dict()), err=True)
    elif not invocation.succeeded:
        approval = f" ({decision.approval_id})" if decision.approval_id else ""
        say(f"kernos: {invocation.error or f'{decision.reason}: {decision.detail}{approval}'}", err=True)
    else:
        for attempt in invocation.result.get("blocked", ()):
            say(f"kernos: blocked: {attempt}", err=True)
    raise SystemExit(invocation.result["exit_code"] if invocation.succeeded else 1)


def _only_shell_tool(kernel: "kernos.Kernel", token: str) -> str:
    tools = [id for id, tool in kernel.tools.items() if tool.spec.run and tool.spec.run.run == "shell"]
    if not tools:
        raise ConfigError("no tool has `run: shell`; under `tools`, add `shell.run: {run: shell, writes: true}`")
    try:
        # If the remit names none, the decision says so.
        tools = sorted(set(tools) & set(kernel.offer(token))) or tools[:1]
    except Refused:
        return tools[0]
    if len(tools) > 1:
        raise ConfigError(f"the remit names several shell tools ({', '.join(tools)}); choose one with --tool")
    return tools[0]


def _start(claims: "Claims | None", cwd: str | None) -> dict[str, str]:
    """Only a default is chosen here. Whether the remit covers the folder is decided with the call."""
    from kernos.tools.files.mounts import within
    from kernos.tools.shell.deriver import folders_of

    if cwd is not None:
        return {"cwd": str(Path(cwd).absolute())}
    here, folders = str(Path.cwd()), folders_of(claims) if claims else ()
    return {"cwd": here} if any(within(here, path) if tree else here == path for path, tree in folders) else {}
