"""`kernos approvals`."""

from pathlib import Path
from time import time

import click

import kernos
from kernos.api import ApprovalRequest, Need, approvers
from kernos.cli.shell import common_options, emit, fields, run_option, table, when
from kernos.cli.store import opened_store
from kernos.documents import to_json


@click.group("approvals")
def command() -> None:
    """Requests for approval. Whoever can run this is an operator, so their OS user is recorded with each answer."""


@command.command("list")
@click.option("--all", "everything", is_flag=True, help="Also those that are no longer pending.")
@run_option
@common_options
def list_requests(everything: bool, run: str | None, config: Path, as_json: bool) -> None:
    """List pending requests, oldest first."""
    from kernos.store import approvals

    with opened_store(config) as (_, database):
        requests = approvals.listed(database, time(), pending=not everything, run=run)
        if as_json:
            for request in requests:
                emit(request)
            return
        rows = (
            (r.id, r.state, r.run, r.tool, r.requested_by.get("id"), when(r.expires_at), _waiting(r)) for r in requests
        )
        table(["id", "state", "run", "tool", "requester", "expires", "waiting for"], rows, empty="Nothing is waiting.")


@command.command()
@click.argument("approval_id")
@common_options
def show(approval_id: str, config: Path, as_json: bool) -> None:
    """Show a request with its exact arguments."""
    from kernos.approvals import answers

    with opened_store(config) as (_, database):
        _print(answers.find(database.read, approval_id, time()), as_json)


def _answering(name: str, summary: str) -> None:
    @command.command(name, help=summary)
    @click.argument("approval_id")
    @click.option("--as", "actor", required=True, help="The approver's id.")
    @click.option("--role", "roles", multiple=True, help="A role that they hold. Repeatable.")
    @click.option("--reason", required=True, help="Why, for the receipt.")
    @common_options
    def answer(approval_id: str, actor: str, roles: tuple[str, ...], reason: str, config: Path, as_json: bool) -> None:
        with kernos.Kernel.from_config(config) as kernel:
            reply = kernel.approve if name == "approve" else kernel.reject
            _print(reply(approval_id, actor={"id": actor, "roles": roles}, reason=reason), as_json)


_answering("approve", "Give every approval of this request that the approver can.")
_answering("reject", "Say no. The call is then denied for as long as its remit lasts.")


def _print(request: ApprovalRequest, as_json: bool) -> None:
    if as_json:
        emit(request)
        return
    shown = {"id": request.id, "state": request.state, "run": request.run, "requested by": request.requested_by}
    shown |= {"tool": request.tool, "args": request.args}
    told: dict[str, object] = {**shown, "scopes": request.scopes, "targets": request.targets}
    told |= {f"facts.{name}": to_json(value).decode() for name, value in request.facts.items()}
    for number, need in enumerate(request.needs, 1):
        state = "given" if need.given else f"open{_so_far(need)}"
        later = f", or from halfway {approvers(need.escalate_to)}" if need.escalate_to else ""
        why = f": {need.detail}" if need.detail else ""
        told[f"need {number}"] = f"{need.reason}, from {approvers(need.approver, need.count)}{later} ({state}){why}"
    for number, reply in enumerate(request.replies, 1):
        told[f"answer {number}"] = (
            f"{'yes' if reply.approved else 'no'} from {reply.actor} ({reply.via}): {reply.reason}"
        )
    fields(told | {"expires": when(request.expires_at)})


def _waiting(request: ApprovalRequest) -> list[str]:
    needs = request.needs if request.state == "pending" else []
    return [
        f"{approvers(need.approver, need.count)} ({need.reason}{_so_far(need)})" for need in needs if not need.given
    ]


def _so_far(need: Need) -> str:
    return f"; so far {', '.join(need.given_by)}" if need.given_by and not need.given else ""
