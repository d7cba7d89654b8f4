"""Filling in the claims of a new remit. Whether a child is narrow enough is Rego's to say."""

import json
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from secrets import token_hex
from typing import Any

from pydantic import BaseModel, ValidationError

from kernos.documents import from_json
from kernos.errors import Refused, describe
from kernos.remit.claims import MAX_DEPTH, Claims
from kernos.settings import seconds

DEFAULT_TTL = 3600
_SET_BY_KERNOS = ("parent", "ancestors", "iss", "iat")


def draft_root(asked: Mapping[str, Any], key_id: str, now: int) -> Claims:
    defaults = {"nbf": now, "exp": now + DEFAULT_TTL, "autonomy": "observe"}
    stated = _stated(asked, now, _SET_BY_KERNOS)
    claims = _claims({**defaults, **stamp(key_id, now), **stated})
    for name, ceiling in stated.get("spend", {}).items():
        if ceiling is None:
            raise Refused("request_invalid", f"spend.{name} is empty; give a number, or leave it out for no ceiling")
    return claims


def draft_child(parent: Claims, asked: Mapping[str, Any], stamped: Mapping[str, Any], now: int) -> Claims:
    """What is omitted or null is inherited, each ceiling on its own. Limits are added to the parent's."""
    if len(parent.ancestors) >= MAX_DEPTH:
        raise Refused("request_too_large", f"a remit can be delegated {MAX_DEPTH} times in a row, and no further")
    inherited = parent.model_dump(exclude_none=True)
    stated = _stated(asked, now, ("rid", "renewable_until", *_SET_BY_KERNOS))
    if isinstance(spend := stated.get("spend"), dict):
        stated["spend"] = spend | inherited.get("spend", {}) | _without_nulls(spend)
    if isinstance(added := stated.get("limits", []), list):
        stated["limits"] = [{"set_by": parent.rid} | limit for limit in inherited.get("limits", ())] + added
    if "exp" in stated:
        # The end that its parent gave it is not its own to move.
        inherited.pop("renewable_until", None)
    ancestry = {"parent": parent.rid, "ancestors": parent.lineage()}
    return _claims({**inherited, **stated, **stamped, **ancestry})


def stamp(key_id: str, now: int) -> dict[str, Any]:
    return {"rid": f"rem_{token_hex(12)}", "iss": key_id, "iat": now}


def plain(asked: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON, without nulls. It is read as a token's payload is, so nothing is signed that could not be verified."""
    try:
        text = json.dumps(_without_nulls(asked), allow_nan=False, ensure_ascii=False, default=_plain)
        return dict(from_json(text.encode()))
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused("request_invalid", f"the claims cannot be used: {error}") from None


def lasting(ttl: object) -> int:
    try:
        return max(1, int(seconds(ttl)))
    except ValueError as error:
        raise Refused("request_invalid", f"the claims cannot be used: ttl: {error}") from None


def _stated(asked: Mapping[str, Any], now: int, fixed: tuple[str, ...]) -> dict[str, Any]:
    for name in asked:
        if name in fixed or (name != "ttl" and name not in Claims.model_fields):
            raise Refused("request_invalid", f"{str(name)[:80]!r} is not a claim that can be set")
    stated = plain(asked)
    if "ttl" in stated:
        if "exp" in stated:
            raise Refused("request_invalid", "the claims cannot be used: give ttl or exp, not both")
        stated["exp"] = now + lasting(stated.pop("ttl"))
    if isinstance(stated.get("autonomy"), str):
        stated["autonomy"] = stated["autonomy"].lower()
    limits = stated.get("limits")
    if isinstance(limits, list) and any(isinstance(limit, dict) and "set_by" in limit for limit in limits):
        raise Refused("request_invalid", "limits: set_by cannot be set; a child keeps its parent's entries by itself")
    return stated


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    if isinstance(value, datetime) and value.tzinfo:
        return int(value.timestamp())
    if isinstance(value, date):
        raise TypeError("a time needs its zone, as in 2030-01-31T17:00:00Z")
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    hint = "; give its `public_key`" * hasattr(value, "public_key")
    raise TypeError(f"a {type(value).__name__} is not JSON{hint}")


def _without_nulls(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if value is not None}


def _claims(document: dict[str, Any]) -> Claims:
    try:
        return Claims.model_validate(document)
    except ValidationError as error:
        raise Refused("request_invalid", f"the claims cannot be used: {describe(error)}") from None
