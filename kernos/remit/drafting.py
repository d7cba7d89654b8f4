"""Filling in the claims of a new remit. Whether a child is narrow enough is Rego's to say."""

import json
from collections.abc import Mapping
from datetime import date, datetime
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
    claims = _claims({**defaults, **_stamp(key_id, now), **stated})
    for name, ceiling in stated.get("spend", {}).items():
        if ceiling is None:
            raise Refused("request_invalid", f"spend.{name} is empty; give a number, or leave it out for no ceiling")
    return claims


def draft_child(parent: Claims, asked: Mapping[str, Any], key_id: str, now: int) -> Claims:
    """What is omitted or null is inherited, each ceiling on its own."""
    if len(parent.ancestors) >= MAX_DEPTH:
        raise Refused("request_too_large", f"a remit can be delegated {MAX_DEPTH} times in a row, and no further")
    inherited = parent.model_dump(exclude_none=True)
    stated = _stated(asked, now, ("rid", *_SET_BY_KERNOS))
    if isinstance(spend := stated.get("spend"), dict):
        stated["spend"] = spend | inherited.get("spend", {}) | _without_nulls(spend)
    ancestry = {"parent": parent.rid, "ancestors": parent.lineage()}
    return _claims({**inherited, **stated, **_stamp(key_id, now), **ancestry})


def _stamp(key_id: str, now: int) -> dict[str, Any]:
    return {"rid": f"rem_{token_hex(12)}", "iss": key_id, "iat": now}


def _stated(asked: Mapping[str, Any], now: int, fixed: tuple[str, ...]) -> dict[str, Any]:
    for name in asked:
        if name in fixed or (name != "ttl" and name not in Claims.model_fields):
            raise Refused("request_invalid", f"{str(name)[:80]!r} is not a claim that can be set")
    stated = _without_nulls(asked)
    try:
        if "ttl" in stated:
            if "exp" in stated:
                raise ValueError("give ttl or exp, not both")
            stated["exp"] = now + max(1, int(seconds(stated.pop("ttl"))))
        if isinstance(stated.get("autonomy"), str):
            stated["autonomy"] = stated["autonomy"].lower()
        # Read as a token's payload is, so that nothing is signed that could not be verified.
        return dict(from_json(json.dumps(stated, allow_nan=False, ensure_ascii=False, default=_plain).encode()))
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused("request_invalid", f"the claims cannot be used: {error}") from None


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    if isinstance(value, datetime) and value.tzinfo:
        return int(value.timestamp())
    if isinstance(value, date):
        raise TypeError("a time needs its zone, as in 2030-01-31T17:00:00Z")
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _without_nulls(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if value is not None}


def _claims(document: dict[str, Any]) -> Claims:
    try:
        return Claims.model_validate(document)
    except ValidationError as error:
        raise Refused("request_invalid", f"the claims cannot be used: {describe(error)}") from None
