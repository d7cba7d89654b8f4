"""`kernos remit`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from time import time
from typing import Any

import click

import kernos
from kernos.cli import suggest
from kernos.cli.shell import PATH, common_options, emit, fields, say, when
from kernos.cli.store import opened_store
from kernos.errors import ConfigError, Refused

token_argument = click.argument("token", required=False)

_CLAIM_OPTIONS = [
    click.option("--file", "-f", type=PATH, help="Claims as YAML. Flags override them."),
    click.option("--tool", "tools", multiple=True, help="A tool id, or connector.*. Repeatable."),
    click.option("--scope", "scopes", multiple=True, help="A scope pattern. Repeatable."),
    click.option("--grant", "grants", multiple=True, help="A data class. Repeatable."),
    click.option("--policy", "policy_set", multiple=True, help="A policy that gates it. Repeatable."),
    click.option("--autonomy", type=click.Choice(["observe", "propose", "supervised", "autonomous"], False)),
    click.option("--run", help="The run that it is bound to."),
    click.option("--ttl", help="How long it lasts, such as 15m."),
    click.option("--max-calls", type=click.IntRange(min=0), help="A ceiling on allowed calls."),
    click.option("--max-tokens", type=click.IntRange(min=0), help="A ceiling on model tokens."),
    click.option("--max-usd", type=click.FloatRange(min=0), help="A ceiling on the run's own cost."),
]


def _claim_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_CLAIM_OPTIONS):
        function = option(function)
    return function


def read_token(given: str | None) -> str:
    """The argument, else KERNOS_REMIT, else standard input; `-` is standard input."""
    if given is None:
        given = os.environ.get("KERNOS_REMIT") or (None if sys.stdin.isatty() else "-")
    if given == "-":
        given = sys.stdin.buffer.read(128 * 1024).decode("utf-8-sig", errors="replace")
    if not given or not given.strip():
        raise click.UsageError("give the remit as an argument, on standard input or in KERNOS_REMIT")
    return given.strip()


def _claims(file: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    from kernos.documents import load_yaml

    claims = load_yaml(file) if file else {}
    if not isinstance(claims, dict) or not all(isinstance(name, str) for name in claims) or "via" in claims:
        raise ConfigError(f"{file}: expected claims as `name: value` lines, such as `tools: [ledger.query]`")
    nested = {
        "spend": {name: flags.pop(f"max_{name}") for name in ("calls", "tokens", "usd")},
        "requested_by": {name: flags.pop(f"by_{name}", None) for name in ("id", "role", "manager")},
    }
    for claim, members in nested.items():
        stated = {name: value for name, value in members.items() if value is not None}
        if stated and isinstance(claims.get(claim) or {}, dict):
            claims[claim] = (claims.get(claim) or {}) | stated
    if flags["ttl"]:
        claims.pop("exp", None)
    return claims | {name: value for name, value in flags.items() if value not in (None, ())}


def _print_token(sign: Callable[[], str], as_json: bool) -> None:
    try:
        token = sign()
    except Refused as refusal:
        if refusal.reason == "request_invalid":
            raise ConfigError(refusal.detail) from None
        raise
    emit({"token": token}) if as_json else click.echo(token)


@click.group("remit")
def command() -> None:
    """Remits. A TOKEN that is left out is read from KERNOS_REMIT or standard input."""


command.add_command(suggest.command, "suggest")


@command.command()
@_claim_options
@click.option("--requested-by", "by_id", help="The id of the person that the run acts for.")
@click.option("--role", "by_role", help="Their role.")
@click.option("--manager", "by_manager", help="The id of their manager, who approves writes.")
@common_options
def issue(file: Path | None, config: Path, as_json: bool, **flags: Any) -> None:
    """Print a new remit. Unless you say otherwise, it lasts an hour and can only observe."""
    claims = _claims(file, flags)
    # In a program None is how one says "not given". In a file it is a limit that somebody forgot to fill in.
    for name in ("spend", "ttl", "exp", "nbf", "run", "policy_set", "requested_by"):
        if claims.get(name, "") is None:
            raise ConfigError(f"{file}: `{name}` is empty; give it a value, or remove the line")
    with kernos.Kernel.from_config(config) as kernel:
        _print_token(lambda: kernel.issue(**claims), as_json)


@command.command()
@token_argument
@_claim_options
@common_options
def derive(token: str | None, file: Path | None, config: Path, as_json: bool, **flags: Any) -> None:
    """Print a narrower remit. What you leave out is inherited, and --policy adds to the parent's."""
    parent, added = read_token(token), flags.pop("policy_set")
    claims = _claims(file, flags)
    with kernos.Kernel.from_config(config) as kernel:
        if added:
            kept = claims.get("policy_set") or kernel.verify(parent).claims.policy_set
            claims["policy_set"] = list(dict.fromkeys([*kept, *added]))
        _print_token(lambda: kernel.derive(parent, **claims), as_json)


@command.command()
@token_argument
@common_options
def show(token: str | None, config: Path, as_json: bool) -> None:
    """Verify a remit and show its claims. Exits 1 if it does not hold now."""
    token = read_token(token)
    with kernos.Kernel.from_config(config) as kernel:
        claims, status = kernel.verify(token).claims.model_dump(exclude_none=True), "valid"
        try:
            kernel.offer(token)
        except Refused as refusal:
            status = refusal.reason
    if as_json:
        emit({"status": status, "claims": claims})
    else:
        times = {name: when(claims[name]) for name in ("iat", "nbf", "exp") if name in claims}
        fields({"status": status} | claims | times | {"ancestors": [link["rid"] for link in claims["ancestors"]]})
    raise SystemExit(status != "valid")


@command.command()
@click.argument("token_or_rid", required=False)
@click.option("--reason", default="", help="Why, for the ledger.")
@common_options
def revoke(token_or_rid: str | None, reason: str, config: Path, as_json: bool) -> None:
    """Stop a remit, its descendants and their unused capabilities, on every gateway that shares the store."""
    from kernos import delegation
    from kernos.remit.keyring import Keyring

    with opened_store(config) as (settings, database):
        rid, remit = delegation.identify(
            read_token(token_or_rid), lambda key_id: Keyring(settings.keys, settings.proxy).get(key_id)
        )
        known = delegation.revoke(database, rid, remit, reason, None, time())
    if as_json:
        emit({"rid": rid, "revoked": True, "known": known})
    else:
        say(f"Revoked {rid}." + ("" if known else " This store has never seen that remit: check the id."))


@command.command()
@click.argument("token_or_rid", required=False)
@common_options
def usage(token_or_rid: str | None, config: Path, as_json: bool) -> None:
    """Show what a remit and its descendants have used, beside its ceilings."""
    with kernos.Kernel.from_config(config) as kernel:
        used = kernel.usage(read_token(token_or_rid))
    if as_json:
        emit(used)
        return
    against = {
        name: f"{getattr(used, name)} of {used.spend.get(name, 'unlimited')}" for name in ("calls", "tokens", "usd")
    }
    fields({"rid": used.rid, "revoked": used.revoked, **against, "amounts": used.amounts})
