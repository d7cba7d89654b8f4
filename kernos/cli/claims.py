"""Claims, as the commands that make a remit take them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kernos.cli.options import PATH
from kernos.errors import ConfigError


def _public_key(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    from kernos.remit.keys import encode, read_public_keys

    is_file = given is not None and ("." in given or "/" in given)
    return encode(read_public_keys(PATH.convert(given, None, None))[0].raw) if is_file else given


def _limits(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[Any, ...]:
    from kernos.documents import parse_yaml

    return tuple(parse_yaml(text.encode(), "--limit") for text in given)


holder_option = click.option("--holder", callback=_public_key, help="The holder's .pub file, or its public key.")
ttl_option = click.option("--ttl", help="How long it lasts, such as 15m.")

_CLAIM_OPTIONS = [
    click.option("--file", "-f", type=PATH, help="Claims as YAML. Flags override them."),
    click.option("--tool", "tools", multiple=True, help="A tool id, or connector.*. Repeatable."),
    click.option("--scope", "scopes", multiple=True, help="A scope pattern. Repeatable."),
    click.option("--grant", "grants", multiple=True, help="A data class. Repeatable."),
    click.option("--policy", "policy_set", multiple=True, help="A policy that gates it. Repeatable."),
    click.option(
        "--limit",
        "limits",
        multiple=True,
        callback=_limits,
        help="A further entry of `limits`, such as '{tools: [orders.refund], calls: 2}'. Repeatable.",
    ),
    click.option("--autonomy", type=click.Choice(["observe", "propose", "supervised", "autonomous"], False)),
    click.option("--run", help="The run that it is bound to."),
    holder_option,
    ttl_option,
    click.option("--max-calls", type=click.IntRange(min=0), help="A ceiling on allowed calls."),
    click.option("--max-tokens", type=click.IntRange(min=0), help="A ceiling on model tokens."),
    click.option("--max-usd", type=click.FloatRange(min=0), help="A ceiling on the run's own cost."),
]


def claim_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_CLAIM_OPTIONS):
        function = option(function)
    return function


def stated_claims(file: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    from kernos.documents import load_yaml

    claims = load_yaml(file) if file else {}
    if (
        not isinstance(claims, dict)
        or not all(isinstance(name, str) for name in claims)
        or {"via", "proof"} & {*claims}
    ):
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
    if flags["limits"] and isinstance(listed := claims.get("limits"), list):
        flags["limits"] = (*listed, *flags["limits"])
    return claims | {name: value for name, value in flags.items() if value not in (None, ())}


def refuse_empty(claims: dict[str, Any], file: Path | None, *names: str) -> None:
    """In a program None is how one says "not given". In a file it is a limit that somebody forgot to fill in."""
    for name in names:
        if claims.get(name, "") is None:
            raise ConfigError(f"{file}: `{name}` is empty; give it a value, or remove the line")
