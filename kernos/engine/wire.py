"""OPA's HTTP API as bytes: writing a request, and reading a reply into an `Answer`. No I/O."""

import re
from collections.abc import Mapping

import msgspec

from kernos.engine.interface import Answer
from kernos.errors import Refused
from kernos.policy.input import ENTRIES, Entry
from kernos.policy.program import fault_of

_NO_BUNDLE = "OPA gave no decision: it has no Kernos bundle yet, or the URL is wrong"


def request_forms(
    host: str, prefix: str, headers: Mapping[str, str], *, with_version: bool = False
) -> dict[Entry, bytes]:
    """For each entry point, a whole request to fill with `% (len(document) + ENVELOPE, document)`."""
    lines = "".join(f"{name}: {value}\r\n" for name, value in {"Host": host, **headers}.items())
    # Without strict-builtin-errors, a builtin that fails drops the `deny` that it guards.
    query = "strict-builtin-errors=true" + ("&provenance=true" if with_version else "")
    forms = {}
    for entry in ENTRIES:
        head = f"POST {prefix}/v1/data/kernos/{entry}/decision?{query} HTTP/1.1\r\n{lines}"
        forms[entry] = head.replace("%", "%%").encode() + b'Content-Length: %d\r\n\r\n{"input":%b}'
    return forms


ENVELOPE = len(b'{"input":}')


class _Provenance(msgspec.Struct):
    version: str = ""


class _Result(msgspec.Struct):
    result: Answer | msgspec.UnsetType = msgspec.UNSET
    provenance: _Provenance | None = None


class _Location(msgspec.Struct):
    file: str = ""
    row: int = 0


class _Fault(msgspec.Struct):
    code: str = ""
    message: str = ""
    location: _Location | None = None
    errors: list["_Fault"] = []


_decode = msgspec.json.Decoder(_Result).decode


def read_answer(status: int, body: bytes) -> Answer:
    """Only a whole, well-formed decision is an answer."""
    if status != 200:
        raise _refusal(status, body)
    try:
        reply = _decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise Refused("policy_error", "OPA's answer is not a Kernos decision") from None
    if reply.provenance and (fault := fault_of(reply.provenance.version)):
        raise Refused("policy_unavailable", f"the engine is {fault}")
    if reply.result is msgspec.UNSET:
        raise Refused("policy_unavailable", _NO_BUNDLE)
    return reply.result


def _refusal(status: int, body: bytes) -> Refused:
    if status in (401, 403):
        return Refused(
            "policy_unavailable",
            f"OPA turned Kernos away (HTTP {status}); check `engine.token`, and that it has the right bundle",
        )
    if status not in (400, 500):
        return Refused("policy_unavailable", f"OPA's address answered HTTP {status}")
    try:
        fault = msgspec.json.decode(body, type=_Fault)
    except (ValueError, msgspec.DecodeError, RecursionError):
        fault = _Fault()
    if fault.message.startswith("authorization policy missing"):
        return Refused("policy_unavailable", _NO_BUNDLE)
    fault = fault.errors[0] if fault.errors else fault
    # OPA's message quotes the values that a builtin was given, so only the builtin's name is kept.
    cause = fault.code if re.fullmatch(r"[a-z_]{1,40}", fault.code) else f"HTTP {status}"
    builtin = re.match(r"([a-z][a-z0-9_.]{0,60}): ", fault.message)
    if builtin and fault.code in ("eval_builtin_error", "eval_type_error"):
        cause += f" in {builtin[1]}"
    if fault.location:
        cause += f" at {fault.location.file[-200:]}:{fault.location.row}"
    return Refused("policy_error", f"the policy could not be evaluated: {cause}")
