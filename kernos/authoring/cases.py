"""Calls that can be decided again: from the ledger, from its export, or from requests."""

import codecs
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from pydantic import ValidationError

from kernos.config import Config
from kernos.decision.call import Call, CallFacts, derive
from kernos.decision.records import KINDS, DecisionRecord, StateFacts, decision_in
from kernos.decision.ruling import Ruling
from kernos.decision.state import State
from kernos.decision.usage import state_facts
from kernos.documents import to_sorted_json
from kernos.errors import ConfigError, Refused, describe
from kernos.masking import mask_text
from kernos.remit.claims import Claims
from kernos.remit.drafting import draft_root
from kernos.remit.keyring import Keyring
from kernos.remit.token import Verifier, rego_claims, sign
from kernos.request import parse_json, read_arguments, read_request
from kernos.store import ledger, remits
from kernos.store.database import Database, open_database
from kernos.tools.registry import unknown

if TYPE_CHECKING:
    from kernos.kernel import Kernel

_REMITS_KEPT = 256
_PAST_QUOTA = "quota.exceeded"


class Case(msgspec.Struct):
    """All that Rego is told about one call."""

    name: str
    """The decision's id, or the request's line."""
    claims: dict[str, Any]
    call: CallFacts
    situation: StateFacts
    record: DecisionRecord | None = None
    ruling: Ruling | None = None
    """What was decided, where there is a record."""
    live: Call | None = None
    """Where there is none, so that trees on disk have yet to be looked into."""
    granted: tuple[str, ...] = ()
    """The grants that were added to `claims` afterwards, and that the call's labels so know nothing of."""


class Unasked(NamedTuple):
    """A call that no policy can be asked about."""

    name: str
    reason: str
    detail: str
    lost: str | None = None
    """What keeps it from being asked, where a policy decided it or would. Otherwise no policy has a say in it."""


@contextmanager
def existing_store(config: Config) -> Iterator[Database]:
    """The configured store, which looking at must not create."""
    if not has_store(config):
        raise ConfigError(f"{config.store} does not exist, so no decision is recorded; check `store` and --config")
    with closing(open_database(config.store_location())) as database:
        yield database


def has_store(config: Config) -> bool:
    return isinstance(location := config.store_location(), str) or location.exists()


class Recorded:
    """The decisions in a store."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._claims = lru_cache(_REMITS_KEPT)(self._read_claims)

    def all(self, run: str | None = None, since: float | None = None) -> Iterator[Case | Unasked]:
        kinds = [*KINDS.values(), _PAST_QUOTA]
        yield from map(self._case, ledger.events(self._database, run=run, since=since, kinds=kinds))
        if run not in (None, ledger.OVERFLOW_RUN):
            digests = ledger.events(self._database, run=ledger.OVERFLOW_RUN, since=since, kinds=kinds)
            yield from (self._case(event) for event in digests if event.details().get("claimed_run") == run)

    def named(self, decision_id: str) -> Case | Unasked:
        event = ledger.by_name(self._database.read, decision_id)
        if event is None or event.kind not in KINDS.values():
            raise Refused("decision_not_found", "no decision in the store has this id; `kernos events` lists them")
        return self._case(event)

    def _case(self, event: ledger.Event) -> Case | Unasked:
        record = decision_in(event)
        if record is None:
            unreadable = Unasked(event.name, event.reason, "its event cannot be read", "record_unreadable")
            return _without_record(event.name, event.kind, event.reason, event.details()) or unreadable
        return _recorded(event.name, event.reason, record, self._claims(record.remit))

    def _read_claims(self, digest: str) -> dict[str, Any] | None:
        claims = remits.by_digest(self._database.read, digest)
        return rego_claims(claims) if claims else None


def _without_record(name: str, kind: str, reason: str, body: Any) -> Unasked | None:
    """For an event that stands for a decision and holds none. Old digests are dropped, so their count matters too."""
    if kind == _PAST_QUOTA:
        return Unasked(name, reason, "its run has calls of which at most a digest is kept", "quota_exceeded")
    if not isinstance(body, dict) or "remit" in body:
        return None
    if "digest" in body:
        return Unasked(name, reason, str(body.get("detail", "")), "digest_only")
    return Unasked(name, reason, str(body.get("detail", ""))) if body.get("verdict") == "deny" else None


def _recorded(name: str, reason: str, record: DecisionRecord, claims: dict[str, Any] | None) -> Case | Unasked:
    if claims is None:
        return Unasked(name, "claims_missing", "the claims of its remit are no longer kept", "claims_missing")
    ruling = Ruling.of(record.verdict, reason, record.approvals, record.warnings)
    return Case(name, claims, record.call, record.situation, record, ruling)


class _Line(msgspec.Struct):
    """An exported event. A request has none of these keys."""

    id: str = ""
    kind: str | None = None
    reason: str = ""
    body: msgspec.Raw = msgspec.Raw(b"{}")
    claims: msgspec.Raw = msgspec.Raw(b"null")


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_record = msgspec.json.Decoder(DecisionRecord).decode


class Corpus(ExitStack):
    """Reads exported events and requests. A request has `remit_token`, or under `remit` the claims of a new remit."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, self._now = config, int(time.time())
        self._token = lru_cache(_REMITS_KEPT)(self._sign)
        self._claims = lru_cache(_REMITS_KEPT)(_exported_claims)

    def read(self, name: str, text: bytes) -> Case | Unasked | None:
        """None for an event that is no decision. What is neither event nor request is a `ConfigError`."""
        try:
            line = _decode_line(text.removeprefix(codecs.BOM_UTF8))
        except (ValueError, RecursionError, msgspec.DecodeError):
            line = _Line()
        if line.kind is None:
            return self.request(name, text)
        if line.kind not in (*KINDS.values(), _PAST_QUOTA):
            return None
        try:
            record = _decode_record(line.body)
            return _recorded(line.id or name, line.reason, record, self._claims(bytes(line.claims)))
        except ValidationError as error:
            raise ConfigError(f"{name}: the claims are not a remit's: {describe(error)}") from None
        except msgspec.ValidationError as error:
            if unasked := _without_record(line.id or name, line.kind, line.reason, msgspec.json.decode(line.body)):
                return unasked
            raise ConfigError(f"{name}: not a decision as `kernos events --json` exports it: {error}") from None

    def request(self, name: str, text: bytes) -> Case | Unasked:
        try:
            request = parse_json(text)
            has_claims = isinstance(request, dict) and "remit" in request and "remit_token" not in request
            if has_claims:
                request["remit_token"] = self._token(to_sorted_json(request.pop("remit")))
            request, kernel = read_request(request if isinstance(request, Mapping) else text), self.kernel
            arguments = read_arguments(request.args)
            remit = (kernel if has_claims else self._issuers).verify(request.remit_token)
        except Refused as refusal:
            return _turned_away(name, refusal)
        tool = kernel.tools.get(request.tool) or unknown(request.tool, to_execute=False)
        call = derive(request, arguments, remit, tool, kernel.floor)
        unused = state_facts(call, State(self._now), self._config.approvals.max_pending)
        return Case(name, call.claims, msgspec.structs.replace(call.facts, now=self._now), unused, live=call)

    def _sign(self, claims: bytes) -> str:
        asked, key = msgspec.json.decode(claims), self.kernel.signing_key
        if not isinstance(asked, dict):
            raise Refused("request_invalid", "`remit` holds claims; a token goes under `remit_token`")
        assert key is not None
        return sign(draft_root(asked, key.key_id, self._now), key)[0]

    @cached_property
    def kernel(self) -> "Kernel":
        """It only establishes facts, so it needs no policy."""
        from kernos.authoring.throwaway import throwaway_kernel

        return self.enter_context(throwaway_kernel(self._config, lambda: self._now, policies=(), data={}, always=()))

    @cached_property
    def _issuers(self) -> Verifier:
        """Only a token needs their keys, which a checkout in CI may lack."""
        keys = [key for key in self._config.keys if not isinstance(key, Path) or key.exists()]
        return Verifier(Keyring(keys, self._config.proxy).get, self.kernel.admit)


def _exported_claims(text: bytes) -> dict[str, Any] | None:
    return None if text == b"null" else rego_claims(Claims.model_validate_json(text))


def _turned_away(name: str, refusal: Refused) -> Unasked:
    if refusal.reason == "request_invalid":
        raise ConfigError(f"{name}: {mask_text(refusal.detail)}")
    # A gateway may trust a key that is not at hand here.
    lost = None if refusal.reason in ("token_malformed", "request_too_large") else refusal.reason
    return Unasked(name, refusal.reason, mask_text(refusal.detail), lost)
