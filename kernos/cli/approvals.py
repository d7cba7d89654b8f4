"""`kernos approvals`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import time

import click

from kernos.api import ApprovalRequest, Need, approvers
from kernos.cli.opening import kernel_options, opened, opened_store, service_url
from kernos.cli.options import DURATION, run_option
from kernos.cli.output import emit, fields, table, when
from kernos.cli.reading import read_token
from kernos.documents import to_json


@click.group("approvals")
def command() -> None:
    """Requests for approval. Whoever can run this is an operator, so their OS user is recorded with each answer."""


@command.command("list")
@click.option("--all", "everything", is_flag=True, help="Also those that are no longer pending.")
@run_option
@kernel_options
def list_requests(everything: bool, run: str | None, config: Path, as_json: bool) -> None:
    """List pending requests, oldest first."""
    with _listed(config, not everything, run) as requests:
        if as_json:
            for request in requests:
                emit(request)
            return
        rows = (
            (r.id, r.state, r.run, r.tool, r.requested_by.get("id"), when(r.expires_at), _waiting(r)) for r in requests
        )
        table(["id", "state", "run", "tool", "requester", "expires", "waiting for"], rows, empty="Nothing is waiting.")


@contextmanager
def _listed(config: Path, pending: bool, run: str | None) -> Iterator[Iterator[ApprovalRequest]]:
    """The store is read without a Kernel, so that this works while the policy does not."""
    if service_url():
        with opened(config) as kernel:
            yield kernel.approvals(pending=pending, run=run)
        return
    from kernos.store import approvals

    with opened_store(config, to_read=True) as (_, database):
        yield approvals.listed(database, time(), pending=pending, run=run)


@command.command()
@click.argument("approval_id")
@click.option("--timeout", type=DURATION, help="Stop waiting after this long, such as 10m.")
@kernel_options
def wait(approval_id: str, timeout: float | None, config: Path, as_json: bool) -> None:
    """Wait for the answer to a request of the remit in KERNOS_REMIT. Exits 0 if it was approved."""
    with opened(config) as kernel:
        request = kernel.wait(read_token(None), approval_id, timeout=timeout)
    _print(request, as_json)
    raise SystemExit(request.state != "approved")


@command.command()
@click.argument("approval_id")
@kernel_options
def show(approval_id: str, config: Path, as_json: bool) -> None:
    """Show a request with its exact arguments."""
    if service_url():
        with opened(config) as kernel:
            _print(kernel.approval(approval_id), as_json)
        return
    from kernos.approvals import answers

    with opened_store(config, to_read=True) as (_, database):
        _print(answers.find(database.read, approval_id, time()), as_json)


def _answering(name: str, summary: str) -> None:
    @command.command(name, help=summary)
    @click.argument("approval_id")
    @click.option("--as", "actor", help="The approver's id. With --url it is the person in KERNOS_CREDENTIAL.")
    @click.option("--role", "roles", multiple=True, help="A role that they hold. Repeatable.")
    @click.option("--reason", required=True, help="Why, for the receipt.")
    @kernel_options
    def answer(
        approval_id: str, actor: str | None, roles: tuple[str, ...], reason: str, config: Path, as_json: bool
    ) -> None:
        if actor is None and not service_url():
            raise click.UsageError("Missing option '--as'.")
        person = None if actor is None else {"id": actor, "roles": roles}
        with opened(config) as kernel:
            _print(getattr(kernel, name)(approval_id, actor=person, reason=reason), as_json)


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
            f"{'yes' if reply.approved else 'no'} from {reply.actor}{reply.via and f' ({reply.via})'}: {reply.reason}"
        )
    fields(told | {"expires": None if request.state == "rejected" else when(request.expires_at)})


def _waiting(request: ApprovalRequest) -> list[str]:
    needs = request.needs if request.state == "pending" else []
    return [
        f"{approvers(need.approver, need.count)} ({need.reason}{_so_far(need)})" for need in needs if not need.given
    ]


def _so_far(need: Need) -> str:
    return f"; so far {', '.join(need.given_by)}" if need.given_by and not need.given else ""
