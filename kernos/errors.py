"""Every error that Kernos raises on purpose. Messages name the cause and never hold a token, key or secret."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

OUTAGES = ("service_unavailable", "store_unavailable", "gateway_busy", "deadline_exceeded")
"""Reasons for which the same request is worth sending again."""


class KernosError(Exception):
    """The base class. `str(error)` is written for a person."""


class ConfigError(KernosError):
    """A configuration, key, policy or program cannot be used as it is. The message gives the fix."""


class Refused(KernosError):
    """Kernos said no. `reason` is a stable code; `field` names the claim that a derived remit would widen."""

    def __init__(self, reason: str, detail: str, field: str | None = None) -> None:
        super().__init__(reason, detail, field)
        self.reason = reason
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


def describe(error: "ValidationError") -> str:
    """Each fault as `key: what is wrong`. Pydantic's own text quotes the input, which may be a secret."""
    wording = {"extra_forbidden": "unknown key; remove it or correct its spelling", "missing": "required; add it"}
    faults = []
    for fault in error.errors(include_input=False)[:10]:
        key = ".".join(str(part)[:80] for part in fault["loc"])
        message = wording.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        faults.append(f"{key}: {message}" if key else message)
    return "; ".join(faults)


def missing_extra(feature: str, extra: str) -> ConfigError:
    return ConfigError(f'{feature} needs the extra "{extra}"; in a clone of Kernos, run: pip install ".[{extra}]"')
