"""`kernos.connect`: the Kernel's interface over HTTP, for an agent that has no issuer's key, no store and no engine.

It decides nothing. A service that is out of reach, or whose answer is not whole, is a deny or a `Refused`.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from secrets import token_hex
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace

from kernos.api import (
    PROOF_HEADER,
    ApprovalRequest,
    Begun,
    Called,
    Decision,
    Done,
    EffectFailed,
    Ending,
    Intent,
    Note,
    Performed,
    RawRequest,
    Receipt,
    Request,
    ToolView,
    Usage,
)
from kernos.client.effects import Receipts, RemoteEffect
from kernos.client.link import Link, Sent, header_text, segment
from kernos.errors import ConfigError, Refused
from kernos.holder import Holder, acting_as, checked, holding, unverified
from kernos.interface import Api, charged
from kernos.recent import Recent
from kernos.remit.drafting import plain
from kernos.remit.token import Remit
from kernos.request import read_arguments, read_request

if TYPE_CHECKING:
    from kernos.async_kernel import AsyncKernel

Shape = TypeVar("Shape")

_LONGEST_TOOL = 3600.0
_VIEWS_KEPT = 10.0


class _Signed(msgspec.Struct):
    remit_token: str


class _Revoked(msgspec.Struct):
    known: bool


class _Page(msgspec.Struct):
    approvals: list[dict[str, Any]]
    next: str | None


def connect(
    url: str,
    *,
    holder: Holder | None = None,
    credential: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    timeout: float = 15.0,
) -> "Client":
    """A client of `kernos serve`, for `with` or `async with`. Nothing is sent until it is used.

    `holder` signs the proofs wherever `kernos.acting` names none. `credential` is a person's, for what only a person
    may do. `ca_file` names a private certificate authority.
    """
    return Client(Link(url, ca_file, timeout), checked(holder), credential)


class Client(Api):
    is_remote = True

    def __init__(self, link: Link, holder: Holder | None, credential: str | None) -> None:
        self._link, self._holder, self._receipts = link, holder, Receipts(link)
        self._credential = credential and header_text(credential, "the credential")
        self._views = Recent[tuple[float, dict[str, ToolView]]](20_000, lambda kept: 20 + len(kept[1]))

    def close(self) -> None:
        self._receipts.close()
        self._link.close()

    async def __aenter__(self) -> "AsyncKernel":
        from kernos.async_kernel import AsyncKernel

        return AsyncKernel(self)

    async def __aexit__(self, *_: object) -> None:
        await (await self.__aenter__()).close()

    # Deciding

    def decide_request(self, raw: RawRequest, /, *, audit_only: bool = False) -> Decision:
        return self._put(raw, "/v1/decide/audit" if audit_only else "/v1/decide", Decision)

    def call(self, raw: RawRequest) -> Called:
        """Have the service decide a call and carry it out. `kernos.executors.invoke` is the way to this."""
        return self._put(raw, "/v1/tools/call", Called, also=(403, 422), timeout=_LONGEST_TOOL)

    def _put(self, raw: RawRequest, path: str, shape: type[Shape], **options: Any) -> Shape:
        try:
            try:
                request = read_request(raw)
                arguments = read_arguments(request.args)
            except Refused:
                if not isinstance(raw, bytes):
                    raise
                # The service will find the same fault, and record it.
                return self._link.ask("POST", path, lambda: Sent(raw), shape, repeatable=False, **options)
            what = (request.remit_token, request.tool, arguments.digest, request.run_id)

            def make() -> Sent:
                return Sent(replace(request, args=arguments.value, proof=request.proof or self._prove(*what)))

            is_harmless = request.idempotency_key is not None or bool(request.dry_run)
            return self._link.ask("POST", path, make, shape, repeatable=is_harmless and not request.proof, **options)
        except Refused as refusal:
            return shape.refusing(refusal, f"unrecorded_{token_hex(8)}")  # type: ignore[attr-defined,no-any-return]

    def withdraw(self, decision: Decision) -> None:
        if decision.capability:
            body = {"capability": decision.capability}
            self._receipts.postpone(partial(self._post, "/v1/capabilities/withdraw", body, dict, repeatable=False))

    def offer(self, remit_token: str) -> list[str]:
        return self.as_holder("/v1/tools/offer", remit_token, "kernos:offer", {}, list[str], repeatable=True)

    def covered(self, remit_token: str, scopes: Collection[str]) -> list[str]:
        args = {"scopes": sorted(scopes)}
        return self.as_holder("/v1/scopes/covered", remit_token, "kernos:covered", args, list[str], repeatable=True)

    def reachable(self, remit_token: str, tool: str, calls: Sequence[dict[str, Any]]) -> list[bool]:
        args = {"tool": tool, "calls": calls}
        return self.as_holder("/v1/tools/reachable", remit_token, "kernos:reachable", args, list[bool], repeatable=True)

    # Effects

    def begin(
        self, capability: str, tool: str, args: dict[str, Any], *, audience: str | None = None
    ) -> RemoteEffect | Performed:
        args = read_arguments(args).value
        body = {"capability": capability or "", "tool": tool, "args": args, "audience": audience}
        begun = self._post("/v1/capabilities/begin", body, Begun, repeatable=False)
        if begun.receipt is None:
            return RemoteEffect(self._receipts, capability, args, begun)
        if begun.receipt.status != "succeeded":
            raise EffectFailed.before(begun.receipt)
        return Performed(begun.result, begun.receipt, repeated=True)

    def consume(
        self, capability: str | None, tool: str, args: dict[str, Any], *, audience: str | None = None
    ) -> Intent:
        try:
            if isinstance(effect := self.begin(capability or "", tool, args, audience=audience), RemoteEffect):
                return effect.intent
        except EffectFailed:
            pass
        raise Refused("capability_used", "a capability is good once, and this one has been used")

    def complete(
        self,
        capability: str | None,
        result: Any = None,
        *,
        outcome: Ending | None = None,
        error: str | None = None,
        rollback: str | None = None,
    ) -> Receipt:
        return self._receipts.send(capability or "", Done(result, rollback), outcome, error, whole=True)

    def receipt(self, decision_id: str) -> Receipt | None:
        try:
            return self._as_person("GET", f"/v1/receipts/{segment(decision_id)}", None, Receipt)
        except Refused as refusal:
            if refusal.reason != "not_found":
                raise
        return None

    def note(self, context: Request, call_id: str, change: Callable[[Note], Note] | None = None) -> Note:
        ask = partial(self.as_holder, "/v1/notes", context.remit_token, "kernos:note", {"call_id": call_id}, Note)
        # Most notes are new when they are changed. If this one is not, the answer says what it is.
        note = Note() if change else ask(repeatable=True, more={"run_id": context.run_id})
        while change:
            wanted = change(note)
            found = ask(repeatable=True, more={"run_id": context.run_id, "was": note, "note": wanted})
            note, change = found, None if found == wanted else change
        return note

    # Tools

    def tool_views(self, remit_token: str, *, audit_only: bool = False) -> Mapping[str, ToolView]:
        if (views := self._kept_views(remit_token, audit_only)) is None:
            asked = {"audit_only": audit_only}
            found = self.as_holder(
                "/v1/tools/views", remit_token, "kernos:tools", asked, list[ToolView], repeatable=True
            )
            views = {view.id: view for view in found}
            self._views.put(_views_key(remit_token, audit_only), (monotonic() + _VIEWS_KEPT, views))
        return views

    def _kept_views(self, remit_token: str, audit_only: bool) -> dict[str, ToolView] | None:
        kept = self._views.get(_views_key(remit_token, audit_only))
        return kept[1] if kept and monotonic() < kept[0] else None

    def anchor(self, remit_token: str, tool: str, args: dict[str, Any], *, audit_only: bool = False) -> dict[str, Any]:
        view = self.tool_views(remit_token, audit_only=audit_only).get(tool)
        if view is None or not view.paths:
            return args
        asked = {
            "tool": tool,
            "args": {name: args[name] for name in view.paths if name in args},
            "audit_only": audit_only,
        }
        return args | self.as_holder("/v1/tools/anchor", remit_token, "kernos:anchor", asked, dict, repeatable=True)

    def register(self, tool: str, **description: Any) -> None:
        raise ConfigError(
            f"an agent cannot describe {tool} to a service; put it under `tools` in the service's kernos.yaml"
        )

    # Remits

    def verify(self, remit_token: str) -> Remit:
        # The service verified the token when it gave the views.
        if self._kept_views(remit_token, False) is None:
            self._post("/v1/remits/verify", {"remit_token": remit_token}, dict, repeatable=True)
        return unverified(remit_token)

    def issue(self, /, *, via: str | None = None, **claims: Any) -> str:
        return self._as_person("POST", "/v1/remits", plain(claims), _Signed).remit_token

    def obtain(
        self,
        template: str,
        *,
        person: Mapping[str, Any] | None = None,
        run: str | None = None,
        holder: str | None = None,
        via: str | None = None,
    ) -> str:
        """The person is the credential's. The remit is bound to this client's holder, unless another is named."""
        self._require_to_be(person)
        own = holding.get() or self._holder
        body = {"template": template, "run": run, "holder": holder or (own and own.public_key)}
        return self._as_person("POST", "/v1/remits/obtain", body, _Signed).remit_token

    def derive(self, remit_token: str, /, *, proof: str | None = None, **claims: Any) -> str:
        return self.as_holder(
            "/v1/remits/derive", remit_token, "kernos:derive", plain(claims), _Signed, proof
        ).remit_token

    def renew(
        self,
        remit_token: str,
        *,
        ttl: Any = None,
        trusted: bool = True,
        proof: str | None = None,
        via: str | None = None,
    ) -> str:
        """With the credential if it is an operator's or the holder may not renew, and else as the holder."""
        asked = plain({"ttl": ttl})
        if trusted and (self._is_operator or (self._credential and not _is_renewable(remit_token))):
            return self._as_person(
                "POST", "/v1/remits/reissue", {"remit_token": remit_token, **asked}, _Signed
            ).remit_token
        return self.as_holder(
            "/v1/remits/renew", remit_token, "kernos:renew", asked, _Signed, proof, repeatable=True
        ).remit_token

    def revoke(
        self,
        token_or_rid: str,
        *,
        reason: str = "",
        via: str | None = None,
        by: str | None = None,
        proof: str | None = None,
    ) -> bool:
        """Without an operator's credential, `by` is the remit in `kernos.acting`, or else the token itself."""
        is_token = _is_token(token_or_rid)
        if by is None and not self._is_operator:
            acting = acting_as.get()
            by = acting.remit_token if acting and acting.remit_token else token_or_rid if is_token else None
        if by is None:
            body = {"remit_token" if is_token else "rid": token_or_rid, "reason": reason}
            return self._as_person("POST", "/v1/remits/revoke", body, _Revoked).known
        rid = unverified(token_or_rid).rids[-1] if is_token else token_or_rid
        more = {"child_token": token_or_rid if is_token else None, "reason": reason}
        return self.as_holder(
            "/v1/remits/surrender", by, "kernos:revoke", {"rid": rid}, _Revoked, proof, repeatable=True, more=more
        ).known

    def charge(
        self,
        remit_token: str,
        *,
        tokens: int = 0,
        usd: float | Decimal | str = 0,
        trusted: bool = True,
        idempotency_key: str | None = None,
        proof: str | None = None,
    ) -> Usage:
        """A service never takes the figure as `trusted`."""
        spent = charged(tokens, usd, proof)
        more = {} if idempotency_key is None else {"idempotency_key": idempotency_key}
        return self.as_holder(
            "/v1/usage", remit_token, "kernos:charge", spent, Usage, proof, repeatable=bool(more), more=more
        )

    def usage(self, token_or_rid: str, *, proof: str | None = None) -> Usage:
        if not _is_token(token_or_rid):
            return self._as_person("GET", f"/v1/remits/{segment(token_or_rid)}/usage", None, Usage)

        def make() -> Sent:
            made = proof or self._prove(token_or_rid, "kernos:usage", read_arguments({}).digest, None) or ""
            headers = {"authorization": f"Bearer {header_text(token_or_rid, 'the token')}"}
            return Sent(None, headers | {PROOF_HEADER: header_text(made, "the proof")} if made else headers)

        return self._link.ask("GET", "/v1/usage", make, Usage, repeatable=not proof)

    # Approvals

    def approve(
        self, approval_id: str, *, actor: Mapping[str, Any] | None = None, reason: str, via: str | None = None
    ) -> ApprovalRequest:
        """It is the credential's person who answers, with the roles that the service knows them by."""
        return self._answer(approval_id, "approve", actor, reason)

    def reject(
        self, approval_id: str, *, actor: Mapping[str, Any] | None = None, reason: str, via: str | None = None
    ) -> ApprovalRequest:
        return self._answer(approval_id, "reject", actor, reason)

    def _answer(self, approval_id: str, verb: str, actor: Mapping[str, Any] | None, reason: str) -> ApprovalRequest:
        self._require_to_be(actor)
        return self._as_person(
            "POST", f"/v1/approvals/{segment(approval_id)}/{verb}", {"reason": reason}, ApprovalRequest
        )

    def approval(self, approval_id: str) -> ApprovalRequest:
        """Without a credential, as the remit in `kernos.acting` may see it."""
        if not self._credential and (acting := acting_as.get()):
            return self.own_approval(acting.remit_token, approval_id)
        return self._as_person("GET", f"/v1/approvals/{segment(approval_id)}", None, ApprovalRequest)

    def approvals(self, *, pending: bool = True, run: str | None = None) -> Iterator[ApprovalRequest]:
        query = {"state": "pending" if pending else "all", **({"run": run} if run else {})}
        while True:
            page = self._as_person("GET", f"/v1/approvals?{urlencode(query)}", None, _Page)
            for each in page.approvals:
                yield self.approval(each["id"]) if each["args"] is None else msgspec.convert(each, ApprovalRequest)
            if page.next is None:
                return
            query["after"] = page.next

    def own_approval(self, remit_token: str, approval_id: str, *, proof: str | None = None) -> ApprovalRequest:
        asked = {"approval_id": approval_id}
        return self.as_holder(
            "/v1/own-approval", remit_token, "kernos:approval", asked, ApprovalRequest, proof, repeatable=True
        )

    # Saying who asks

    def _prove(self, remit_token: str, action: str, args_digest: str, run_id: str | None) -> str | None:
        holder = holding.get() or self._holder
        return holder.prove_digest(remit_token, action, args_digest, run_id) if holder else None

    def _post(self, path: str, body: object, shape: type[Shape], *, repeatable: bool) -> Shape:
        return self._link.ask("POST", path, lambda: Sent(body), shape, repeatable=repeatable)

    def as_holder(
        self,
        path: str,
        remit_token: str,
        action: str,
        args: Mapping[str, Any],
        shape: type[Shape],
        proof: str | None = None,
        *,
        repeatable: bool = False,
        more: Mapping[str, Any] = {},
    ) -> Shape:
        """Post `args` under a proof of this action. `more` goes with them, outside the proof."""
        arguments = read_arguments(args)

        def make() -> Sent:
            made = proof or self._prove(remit_token, action, arguments.digest, None)
            return Sent({**arguments.value, **more, "remit_token": remit_token, "proof": made})

        return self._link.ask("POST", path, make, shape, repeatable=repeatable and not proof)

    def _as_person(self, method: str, path: str, body: object, shape: type[Shape]) -> Shape:
        if not self._credential:
            raise Refused(
                "credential_missing",
                "this needs a person's token: `credential=`, or KERNOS_CREDENTIAL for the command line",
            )
        sent = Sent(body, {"authorization": f"Bearer {self._credential}"})
        return self._link.ask(method, path, lambda: sent, shape, repeatable=method == "GET")

    @property
    def _person(self) -> dict[str, Any]:
        return self._as_person("GET", "/v1/me", None, dict[str, Any])

    @property
    def _is_operator(self) -> bool:
        try:
            return bool(self._credential and self._person["operator"])
        except Refused as refusal:
            # A remit may outlast the sign-in that obtained it, and its holder needs only its key.
            if refusal.reason in ("credential_invalid", "identity_unavailable") and (holding.get() or self._holder):
                return False
            raise

    def _require_to_be(self, person: Mapping[str, Any] | None) -> None:
        if person is not None and person.get("id") != (own := self._person["id"]):
            raise Refused("credential_invalid", f"the credential is {own}'s, and can act for nobody else")


def _views_key(remit_token: str, audit_only: bool) -> bytes:
    return ascii((remit_token, audit_only)).encode()


def _is_token(token_or_rid: object) -> bool:
    if not isinstance(token_or_rid, str):
        raise Refused("request_invalid", "expected a remit's token or its rid")
    return "krt1." in token_or_rid


def _is_renewable(token: str) -> bool:
    return unverified(token).claims.renewable_until is not None
