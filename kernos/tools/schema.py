"""Checking arguments against a tool's JSON Schema."""

from collections.abc import Callable
from typing import Any

from kernos.errors import Refused


def compile_schema(schema: dict[str, Any]) -> Callable[[dict[str, Any]], None]:
    """A function that refuses arguments which do not fit. A schema that is not valid is a `ValueError`."""
    import jsonschema_rs

    try:
        # `mask` keeps values out of messages; `offline` keeps a `$ref` from being fetched.
        validator = jsonschema_rs.validator_for(schema, mask="the value", offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def check(args: dict[str, Any]) -> None:
        try:
            validator.validate(args)
        except jsonschema_rs.ValidationError as error:
            where = ".".join(map(str, error.instance_path))[:200]
            subject = f"the argument {where!r} does" if where else "the arguments do"
            raise Refused("args_invalid", f"{subject} not fit the tool's schema: {error.message[:500]}") from None

    return check
