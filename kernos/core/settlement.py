"""Committing a decision, with all that follows from it, in one transaction.

Rego was asked outside the transaction, on usage as last seen and with no approvals. If the store says otherwise in
anything that the rules read, Rego is asked again here, while nobody else can change it.
"""

import os
from collections.abc import Callable, Sequence

import msgspec

from kernos.config import ApprovalSettings
from kernos.core import approving
from kernos.core.capabilities import LIFETIME, capability_of, secret_for
from kernos.core.decision import Decision
from kernos.core.facts import Situation, call_digest, file_versions, situation_of
from kernos.core.question import failure
from kernos.core.records import KINDS, CapabilityRecord, DecisionRecord, masked_call
from kernos.core.trial import Trial, run_of
from kernos.documents import digest, to_json
from kernos.engine.interface import Answer
from kernos.errors import Refused
from kernos.masking import MAX_TEXT, mask_text
from kernos.store import approvals, ledger, remits, retries, usage
from kernos.store.approvals import ApprovalRequest
from kernos.store.database import Database, Sql, WouldWait

_CONFLICT = failure(Refused("idempotency_conflict", "this idempotency_key was used for a different call"))


class Settlement:
    def __init__(
        self, trial: Trial, answer: Answer, settings: ApprovalSettings, clock: Callable[[], float], wait: bool
    ) -> None:
        self.question, self.answer = trial.question, answer
        self.opened: ApprovalRequest | None = None
        """A request that approvers have yet to hear of."""
        self.trial, self._settings, self._clock, self._wait = trial, settings, clock, wait
        self.run = run_of(trial.remit, trial.request.run_id)
        self._rows = trial.rows
        self.locks = (*trial.remit.rids, self.run)
        self._request: ApprovalRequest | None = None
        self._versions: str | None = None
        call = trial.question.call
        self._call = call_digest(call.tool, trial.arguments.digest, call)
        self._kept, self._masked = (call, ()) if trial.arguments.harmless else masked_call(call)

    def write(self, sql: Sql) -> Decision:
        trial, remit = self.trial, self.trial.remit
        self._rows = usage.read(sql, remit.rids)
        if self._rows != trial.rows:
            self._reconsider(situation_of(remit.rids[0], trial.memo.ceilings, self._rows, trial.cost))
        if self.answer.approvals:
            self._consult_approvals(sql)
        if not trial.memo.recorded or not self._rows:
            remits.remember(sql, remit)
        if trial.request.idempotency_key is None or trial.request.dry_run:
            return self._record(sql, os.urandom(16))
        return self._record_once(sql)

    def remember(self) -> None:
        """Once it is committed."""
        self.trial.memo.rows, self.trial.memo.recorded = self._rows, True

    def _reconsider(self, situation: Situation) -> None:
        before, self.question = self.question, self.question.about(self.question.call, situation)
        if self.question.parts == before.parts or not self.answer.revision:
            return
        if not self._wait and self.question.recall() is None:
            raise WouldWait
        self.answer = self.question.ask()

    def _approval_key(self) -> str:
        return digest(to_json((self.trial.remit.digest, self.run, self._call, self._versions)))

    def _consult_approvals(self, sql: Sql) -> None:
        now, tree = self._clock(), self.trial.remit.rids[0]
        self._versions = file_versions(self.question.call.places)
        self._request = approvals.standing_for(sql, self._approval_key(), now)
        full = self._request is None and approvals.count_pending(sql, now, tree) >= self._settings.max_pending
        facts = approving.approval_facts(self._request, full)
        self._reconsider(msgspec.structs.replace(self.question.situation, approval=facts))

    def _record_once(self, sql: Sql) -> Decision:
        """An allow is given again while the remit holds. Any other decision is, while it would come out the same."""
        trial, answer = self.trial, self.answer
        key = digest(trial.remit.secret + to_json((trial.request.run_id, trial.request.idempotency_key)))
        call = digest(to_json((trial.request.tool, trial.arguments.digest)))
        if earlier := retries.read(sql, key):
            if earlier.call != call:
                self.answer, self._request = _CONFLICT, None
                return self._record(sql, b"")
            decision = msgspec.json.decode(earlier.decision, type=Decision)
            if decision.allowed and answer.reason in ("remit_expired", "remit_revoked"):
                return self._record(sql, b"")
            if decision.allowed:
                secret = secret_for(trial.remit, bytes.fromhex(earlier.nonce))
                return msgspec.structs.replace(decision, capability=capability_of(decision.decision_id, secret))
            now = (answer.reason, list(answer.approvals), self._request and self._request.id, self._waived())
            if (decision.reason, decision.approvals, decision.approval_id, decision.waived) == now:
                return decision
        nonce = os.urandom(16)
        decision = self._record(sql, nonce)
        kept = msgspec.structs.replace(decision, capability=None)
        retries.write(sql, key, self.run, retries.Earlier(call, nonce.hex(), to_json(kept).decode()))
        return decision

    def _waived(self) -> bool:
        return self.trial.audit_only and self.answer.waivable

    def _record(self, sql: Sql, nonce: bytes) -> Decision:
        trial, answer, call = self.trial, self.answer, self.question.call
        remit, dry_run, waived = trial.remit, bool(trial.request.dry_run), self._waived()
        secret = capability = None
        if answer.verdict == "allow" and not dry_run:
            secret = secret_for(remit, nonce)
            capability = self._allow(sql, secret)
        elif answer.verdict == "approval_required" and not dry_run and not waived:
            self._hold(sql)

        detail, needed = answer.detail, answer.approvals
        if not trial.arguments.harmless or len(detail) > MAX_TEXT:
            detail = mask_text(detail)
            needed = tuple(
                msgspec.structs.replace(need, detail=need.detail and mask_text(need.detail)) for need in needed
            )
        approval_id, revision = self._request.id if self._request else None, answer.revision or None
        record = DecisionRecord(
            answer.verdict, detail, remit.claims.rid, remit.digest, self._kept, trial.arguments.digest,
            self.question.situation, revision, self._masked, needed, approval_id, capability, dry_run, waived,
        )  # fmt: skip
        name = ledger.append(sql, self.run, KINDS[answer.verdict], record, answer.reason, remit.rids[0]).name
        scopes = [scope for scope in call.scopes if scope not in call.link_scopes]
        return Decision(
            answer.verdict, answer.reason, detail, scopes, call.writes, list(answer.approvals), revision,
            name, approval_id, capability_of(name, secret) if secret else None, waived,
        )  # fmt: skip

    def _allow(self, sql: Sql, secret: str) -> CapabilityRecord:
        trial = self.trial
        self._rows = usage.charge(sql, trial.remit.rids, self._rows, trial.cost)
        expires_at = min(self._clock() + LIFETIME, trial.remit.claims.exp)
        if self._request:
            expires_at = min(expires_at, self._request.expires_at)
            self._request.state = "used"
            approvals.update(sql, self._request)
        retryable = trial.request.idempotency_key is not None
        return CapabilityRecord(digest(secret.encode())[:32], self._call, expires_at, self._versions, retryable)

    def _hold(self, sql: Sql) -> None:
        now, call = self._clock(), self.question.call
        if self._request is None:
            self._request = approving.new_request(self.trial.remit, self.run, call, self.answer.approvals, now)
            approvals.insert(sql, self._approval_key(), self._request)
        elif approving.revise(self._request, self.answer.approvals, now):
            approvals.update(sql, self._request)
        else:
            return
        self.opened = msgspec.structs.replace(self._request, args=call.args)


def must_be_durable(trial: Trial, answer: Answer) -> bool:
    """Whatever could authorize a write survives power loss."""
    return not trial.request.dry_run and (trial.question.call.writes or bool(answer.approvals))


def commit(database: Database, settlements: Sequence[Settlement]) -> list[Decision]:
    """All or none of them, in one transaction."""
    locks = [lock for settlement in settlements for lock in settlement.locks]
    durable = any(must_be_durable(settlement.trial, settlement.answer) for settlement in settlements)
    decisions = database.write(lambda sql: [each.write(sql) for each in settlements], locks, durable=durable)
    for settlement in settlements:
        settlement.remember()
    return decisions
