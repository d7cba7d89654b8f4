"""A Kernel's methods on remits and their approvals. They find out who asks, and leave the rest to other packages."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from math import inf
from typing import Any

from kernos.account import os_user
from kernos.api import (
    ApprovalRequest,
    Note,
    Reply,
    Request,
    Usage,
)
from kernos.approvals import answers
from kernos.decision.proofs import spend
from kernos.delegation import charging, issuing, mistakes, renewal, revoking
from kernos.errors import ConfigError, Refused
from kernos.interface import charged
from kernos.kernel.parts import Parts
from kernos.pinning import pinned
from kernos.remit.drafting import plain
from kernos.remit.keys import PrivateKey
from kernos.remit.templates import unobtainable
from kernos.remit.token import Remit
from kernos.request import read_arguments
from kernos.store import approvals, notes


class Remits(Parts):
    def verify(self, remit_token: str) -> Remit:
        if not isinstance(remit_token, str):
            raise Refused("request_invalid", "remit_token must be a text")
        return self._verifier.verify(remit_token)

    def admit(self, chain: Sequence[Remit]) -> None:
        """For a `Verifier`, which has checked the chain's signatures."""
        issuing.admit(self.database, self.policy.engine, chain, int(self.clock()), self._known())

    def authenticate(
        self,
        remit_token: str,
        action: str,
        args: Mapping[str, Any],
        proof: str | None = None,
        run_id: str | None = None,
    ) -> Remit:
        """`verify`, for anything but a decision. If the remit has a holder, its proof of this action is used up."""
        remit = self.verify(remit_token)
        if remit.holder:
            request = Request(remit_token, action, {}, run_id, proof=proof)
            spend(self.database, remit, request, read_arguments(args).digest, self.clock)
        return remit

    @pinned
    def issue(self, /, *, via: str | None = None, **claims: Any) -> str:
        return issuing.issue(self.database, self._signer(), claims, int(self.clock()), via, self._known())

    @pinned
    def obtain(
        self,
        template: str,
        *,
        person: Mapping[str, Any] | None = None,
        run: str | None = None,
        holder: str | None = None,
        via: str | None = None,
    ) -> str:
        if (found := self.config.remits.get(template)) is None:
            if person is not None:
                raise unobtainable()
            raise ConfigError(
                f"remits: no template is named {template!r:.80}; there are: {', '.join(self.config.remits) or 'none'}"
            )
        claims = found.claims(int(self.clock()), person)
        return self.issue(via=via, **claims | {"run": run, "holder": claims.get("holder", holder)})

    @pinned
    def restate(self, template: str, remit_token: str) -> str:
        """For a remit that `obtain` gave without a person: the same, with the claims of its edited template."""
        if (found := self.config.remits.get(template)) is None:
            raise unobtainable()
        key, now = self._signer(), int(self.clock())
        first = renewal.restated(key, self.verify(remit_token).claims, found, now)
        if (left := (first.claims.renewable_until or inf) - now) <= 0:
            raise Refused("remit_expired", "the template's lifetime is over")
        return renewal.renew(self.database, self.policy.engine, key, first, min(found.ttl, left), now, os_user())

    @pinned
    def resume(self, template: str, person: Mapping[str, Any], via: str) -> str:
        """`obtain`, but a person who has a remit from this template gets that one again, with what it has used."""
        if (found := self.config.remits.get(template)) is None:
            raise unobtainable()
        return renewal.resume(
            self.database,
            self.policy.engine,
            self._signer(),
            (template, found),
            person,
            int(self.clock()),
            via,
            self.issue,
        )

    @pinned
    def derive(self, remit_token: str, /, *, proof: str | None = None, **claims: Any) -> str:
        key, parent = self._signer(), self.authenticate(remit_token, "kernos:derive", plain(claims), proof)
        return issuing.derive(self.database, self.policy.engine, key, parent, claims, int(self.clock()), self._known())

    @pinned
    def renew(
        self,
        remit_token: str,
        *,
        ttl: Any = None,
        trusted: bool = True,
        proof: str | None = None,
        via: str | None = None,
    ) -> str:
        key = self._signer()
        old = (
            self.verify(remit_token)
            if trusted
            else self.authenticate(remit_token, "kernos:renew", plain({"ttl": ttl}), proof)
        )
        operator = (via or os_user()) if trusted else None
        return renewal.renew(self.database, self.policy.engine, key, old, ttl, int(self.clock()), operator)

    def _known(self) -> mistakes.Known:
        return mistakes.Known(self.tools, self.policy.bundle, self.config)

    def revoke(
        self,
        token_or_rid: str,
        *,
        reason: str = "",
        via: str | None = None,
        by: str | None = None,
        proof: str | None = None,
    ) -> bool:
        rid, remit = revoking.identify(token_or_rid, self.keyring.get)
        if by is None:
            return revoking.revoke(self.database, rid, remit, reason, via, self.clock())
        holder = self.authenticate(by, "kernos:revoke", {"rid": rid}, proof)
        if remit is None and rid != token_or_rid:
            remit = self.verify(token_or_rid)
        revoking.revoke_as_holder(self.database, holder, rid, remit, reason, self.clock())
        return True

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
        remit = self.authenticate(remit_token, "kernos:charge", charged(tokens, usd, proof), proof)
        return charging.charge(self.database, remit, tokens, usd, trusted, idempotency_key)

    def usage(self, token_or_rid: str, *, proof: str | None = None) -> Usage:
        if isinstance(token_or_rid, str) and "krt1." in token_or_rid:
            remit = self.authenticate(token_or_rid, "kernos:usage", {}, proof)
            return charging.usage_of(self.database.read, remit.rids[-1], remit)
        return charging.usage_of(self.database.read, *revoking.identify(token_or_rid, self.keyring.get))

    def _signer(self) -> PrivateKey:
        if self.signing_key is None:
            raise ConfigError("signing_key: not set, so remits cannot be issued or derived here; name the .key file")
        return self.signing_key

    def note(self, context: Request, call_id: str, change: Callable[[Note], Note] | None = None) -> Note:
        remit = self.authenticate(context.remit_token, "kernos:note", {"call_id": call_id}, context.proof)
        return notes.revise(self.database, remit, context.run_id, call_id, change)

    # Approvals

    def approve(
        self, approval_id: str, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> ApprovalRequest:
        return self._answer(approval_id, answers.read_reply(actor, True, reason, via, self.clock()))

    def reject(
        self, approval_id: str, *, actor: Mapping[str, Any], reason: str, via: str | None = None
    ) -> ApprovalRequest:
        return self._answer(approval_id, answers.read_reply(actor, False, reason, via, self.clock()))

    @pinned
    def _answer(self, approval_id: str, reply: Reply) -> ApprovalRequest:
        unused_ttl = self.config.approvals.unused_ttl
        return answers.answer(self.database, self.policy.engine, approval_id, reply, unused_ttl, self.clock)

    def approval(self, approval_id: str) -> ApprovalRequest:
        return answers.find(self.database.read, approval_id, self.clock())

    def own_approval(self, remit_token: str, approval_id: str, *, proof: str | None = None) -> ApprovalRequest:
        remit = self.authenticate(remit_token, "kernos:approval", {"approval_id": approval_id}, proof)
        return answers.as_told_to(self.database.read, remit.rids, approval_id, self.clock())

    def approvals(self, *, pending: bool = True, run: str | None = None) -> Iterator[ApprovalRequest]:
        return approvals.listed(self.database, self.clock(), pending=pending, run=run)
