"""`kernos remit`."""

import os
from collections.abc import Callable
from pathlib import Path
from time import time
from typing import Any

import click

from kernos.cli import suggest
from kernos.cli.claims import claim_options, holder_option, refuse_empty, stated_claims, ttl_option
from kernos.cli.opening import holder, kernel_options, key_option, opened, opened_store, service_url
from kernos.cli.options import json_option
from kernos.cli.output import emit, fields, report, say, when
from kernos.cli.reading import read_token
from kernos.errors import ConfigError, Refused

token_argument = click.argument("token", required=False)


def _print_token(sign: Callable[[], str], as_json: bool) -> None:
    try:
        token = sign()
    except Refused as refusal:
        if refusal.reason == "request_invalid":
            raise ConfigError(refusal.detail) from None
        raise
    report(as_json, {"token": token}, token)


@click.group("remit")
def command() -> None:
    """Remits. A TOKEN that is left out is read from KERNOS_REMIT or standard input."""


command.add_command(suggest.command, "suggest")


@command.command()
@claim_options
@click.option("--requested-by", "by_id", help="The id of the person that the run acts for.")
@click.option("--role", "by_role", help="Their role.")
@click.option("--manager", "by_manager", help="The id of their manager, who approves writes.")
@kernel_options
def issue(file: Path | None, config: Path, as_json: bool, **flags: Any) -> None:
    """Print a new remit. Unless you say otherwise, it lasts an hour and can only observe."""
    claims = stated_claims(file, flags)
    refuse_empty(claims, file, "spend", "ttl", "exp", "nbf", "run", "policy_set", "requested_by", "limits", "holder")
    with opened(config) as kernel:
        _print_token(lambda: kernel.issue(**claims), as_json)


@command.command()
@click.argument("template")
@click.option("--run", help="The run that it is bound to.")
@holder_option
@click.option("--requested-by", "by_id", help="Without --url: the id of the person that the run acts for.")
@click.option("--role", "roles", multiple=True, help="A role that they hold. Repeatable.")
@kernel_options
def obtain(template: str, by_id: str | None, roles: tuple[str, ...], config: Path, as_json: bool, **bound: Any) -> None:
    """Print a remit from a template under `remits`. With --url it is for the person in KERNOS_CREDENTIAL."""
    person = None if by_id is None else {"id": by_id, "roles": roles}
    with opened(config) as kernel:
        _print_token(lambda: kernel.obtain(template, person=person, **bound), as_json)


@command.command()
@token_argument
@claim_options
@kernel_options
def derive(token: str | None, file: Path | None, config: Path, as_json: bool, **flags: Any) -> None:
    """Print a narrower remit. What you leave out is inherited, and --policy and --limit add to the parent's."""
    parent = read_token(token)
    claims = _of_child(parent, file, flags)
    with opened(config) as kernel:
        _print_token(lambda: kernel.derive(parent, **claims), as_json)


@command.command()
@token_argument
@claim_options
@key_option
@json_option
def delegate(token: str | None, file: Path | None, as_json: bool, **flags: Any) -> None:
    """As `derive`, but offline, signed with the holder's own key."""
    if (own := holder()) is None:
        raise click.UsageError("name the holder's .key file, with --key or in KERNOS_KEY")
    parent = read_token(token)
    claims = _of_child(parent, file, flags)
    _print_token(lambda: own.delegate(parent, **claims), as_json)


def _of_child(parent: str, file: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    from kernos.remit.token import verify

    added = flags.pop("policy_set")
    claims = stated_claims(file, flags)
    refuse_empty(claims, file, "limits", "holder")
    if added:
        kept = claims.get("policy_set") or verify(parent, None)[-1].claims.policy_set
        claims["policy_set"] = list(dict.fromkeys([*kept, *added]))
    return claims


@command.command()
@token_argument
@ttl_option
@kernel_options
def renew(token: str | None, ttl: str | None, config: Path, as_json: bool) -> None:
    """Print the same remit with a later end. It keeps its budget, history, children and approvals."""
    old = read_token(token)
    with opened(config) as kernel:
        _print_token(lambda: kernel.renew(old, ttl=ttl), as_json)


@command.command()
@token_argument
@kernel_options
def show(token: str | None, config: Path, as_json: bool) -> None:
    """Verify a remit and show its claims. Exits 1 if it does not hold now."""
    token = read_token(token)
    with opened(config) as kernel:
        claims, status = kernel.verify(token).claims.model_dump(exclude_none=True), "valid"
        try:
            kernel.offer(token)
        except Refused as refusal:
            status = refusal.reason
    if status.startswith("proof_"):
        say("The claims are genuine. Only the holder is told whether the remit holds now; use its --key.", err=True)
    if as_json:
        emit({"status": status, "claims": claims})
    else:
        times = {name: when(claims[name]) for name in ("iat", "nbf", "exp", "renewable_until") if name in claims}
        limits = {f"limits.{position}": entry for position, entry in enumerate(claims.pop("limits", ()))}
        fields(
            {"status": status} | claims | times | {"ancestors": [link["rid"] for link in claims["ancestors"]]} | limits
        )
    raise SystemExit(status != "valid")


@command.command()
@click.argument("token_or_rid", required=False)
@click.option("--reason", default="", help="Why, for the ledger.")
@kernel_options
def revoke(token_or_rid: str | None, reason: str, config: Path, as_json: bool) -> None:
    """Stop a remit, its descendants and their unused capabilities, on every gateway that shares the store.

    With --url and no operator's KERNOS_CREDENTIAL, the remit in KERNOS_REMIT revokes itself or a descendant.
    """
    from kernos.holder import acting
    from kernos.remit.token import verify

    named = read_token(token_or_rid)
    if service_url():
        with opened(config) as kernel, acting(os.environ.get("KERNOS_REMIT", "").strip()):
            known = kernel.revoke(named, reason=reason)
        rid = verify(named, None)[-1].rids[-1] if "krt1." in named else named
    else:
        from kernos.delegation import revoking
        from kernos.remit.keyring import Keyring

        with opened_store(config) as (settings, database):
            rid, remit = revoking.identify(named, lambda key_id: Keyring(settings.keys, settings.proxy).get(key_id))
            known = revoking.revoke(database, rid, remit, reason, None, time())
    doubt = "" if known else " This store has never seen that remit: check the id."
    report(as_json, {"rid": rid, "revoked": True, "known": known}, f"Revoked {rid}.{doubt}")


@command.command()
@click.argument("token_or_rid", required=False)
@kernel_options
def usage(token_or_rid: str | None, config: Path, as_json: bool) -> None:
    """Show what a remit and its descendants have used, beside its ceilings."""
    with opened(config) as kernel:
        used = kernel.usage(read_token(token_or_rid))
    if as_json:
        emit(used)
        return
    against = {
        name: f"{getattr(used, name)} of {used.spend.get(name, 'unlimited')}" for name in ("calls", "tokens", "usd")
    }
    fields({"rid": used.rid, "revoked": used.revoked, **against, "amounts": used.amounts})
    for each in used.limits:
        say(f"The {each['name']} of {', '.join(each['tools'])}: {each['used']} of {each['ceiling']}")
