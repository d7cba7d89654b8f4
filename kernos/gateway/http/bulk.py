"""Looking for a credential in a large body without parsing the rest, which takes many times the body's size."""

import codecs
from collections.abc import Iterator

import msgspec

from kernos.errors import Refused
from kernos.kernel import Kernel

_MOST_TRIED = 100


class _Bearer(msgspec.Struct):
    remit_token: str | None = None


class _Subject(msgspec.Struct):
    id: str | None = None
    properties: _Bearer | None = None


class _Evaluation(msgspec.Struct):
    subject: _Subject | None = None


class _Body(_Evaluation):
    remit_token: str | None = None
    capability: str | None = None
    evaluations: list[msgspec.Raw] | None = None


def require_credential(kernel: Kernel, raw: bytes) -> None:
    """Refuse a body that has no genuine remit or capability wherever an endpoint could take one."""
    refusal = Refused("request_invalid", "the request holds no remit_token or capability")
    try:
        body = msgspec.json.decode(raw.removeprefix(codecs.BOM_UTF8), type=_Body)
        if body.capability is not None:
            return kernel.operations.require_capability(body.capability)
        for token in filter(None, _tokens(body)):
            try:
                kernel.verify(token)
            except Refused as fault:
                refusal = fault
            else:
                return None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refused("request_invalid", f"the request does not fit this endpoint: {str(error)[:200]}") from None
    raise refusal


def _tokens(body: _Body) -> Iterator[str | None]:
    yield body.remit_token
    items = (msgspec.json.decode(item, type=_Evaluation) for item in (body.evaluations or ())[:_MOST_TRIED])
    for each in (body, *items):
        if subject := each.subject:
            yield (subject.properties and subject.properties.remit_token) or subject.id
