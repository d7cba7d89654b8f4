"""Checking arguments against a tool's JSON Schema."""

from collections.abc import Callable
from typing import Any

from kernos.errors import Refused


def _refusal(where: str, why: str) -> Exception:
    subject = f"the argument {where!r} does" if where else "the arguments do"
    return Refused("args_invalid", f"{subject} not fit the tool's schema: {why}")


def compile_schema(schema: dict[str, Any], fault: Callable[[str, str], Exception] = _refusal) -> Callable[[Any], None]:
    """A function that raises `fault(where, why)` for a misfit. A schema that is not valid is a `ValueError`."""
    import jsonschema_rs

    try:
        # `mask` keeps values out of messages; `offline` keeps a `$ref` from being fetched.
        validator = jsonschema_rs.validator_for(schema, mask="the value", offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def check(args: Any) -> None:
        try:
            validator.validate(args)
        except jsonschema_rs.ValidationError as error:
            raise fault(".".join(map(str, error.instance_path))[:200], error.message[:500]) from None

    return check
