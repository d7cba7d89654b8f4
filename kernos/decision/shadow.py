"""Shadow mode: a candidate policy is asked what the enforced one was, off the request's path, and only watched."""

import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from kernos.background import Background
from kernos.config import Config
from kernos.decision.call import Call
from kernos.decision.evaluate import Outcome, failure, judge
from kernos.decision.ruling import Direction, Ruling
from kernos.engine.active import ActivePolicy
from kernos.errors import KernosError, Refused
from kernos.forks import watch_forks
from kernos.masking import mask_text
from kernos.policy.input import ToolShape
from kernos.policy.settings import PolicySettings
from kernos.store import ledger
from kernos.store.database import Database

COUNTED, DIFFERED, FAILED = "shadow.counted", "shadow.differed", "shadow.failed"

MAX_WAITING, MAX_ARGS = 2048, 64 * 1024
"""Past these a decision is counted as skipped, so that a slow candidate cannot fill memory."""
COUNTS_AFTER, _PATIENCE = 10.0, 10.0
_COUNTS = ("compared", "differed", "skipped")


class _Decided(NamedTuple):
    decision_id: str
    call: Call
    outcome: Outcome


class Difference(msgspec.Struct):
    """The body of a `shadow.differed` event. `detail` and `policy_revision` are the candidate's."""

    decision_id: str
    direction: Direction
    tool: str
    enforced: Ruling
    candidate: Ruling
    detail: str
    policy_revision: str | None


class Shadow:
    def __init__(
        self, settings: PolicySettings, config: Config, tools: Mapping[str, ToolShape], database: Database
    ) -> None:
        self.fault: str | None = None
        """Why the candidate did not load. That stops the shadow, and nothing else."""
        inherited = {"always", *(["data"] if settings.policies else [])} - settings.model_fields_set
        settings = settings.model_copy(update={name: getattr(config, name) for name in inherited})
        self._database, self._config = database, config.model_copy(update={"always": settings.always})
        self._background = Background("kernos-shadow", self._compare, MAX_WAITING)
        self._closed = False
        self.after_fork()
        watch_forks(self)
        self.policy: ActivePolicy | None = None
        try:
            self.policy = ActivePolicy(settings, tools, config.state_folder / "shadow", self._report)
        except KernosError as error:
            self.fault = str(error)
            ledger.report(database, FAILED, {"detail": self.fault})

    def after_fork(self) -> None:
        """What the parent has counted is the parent's to record."""
        self.counts: Counter[str] = Counter(dict.fromkeys(_COUNTS, 0))
        self._unrecorded: dict[str | None, Counter[str]] = {}
        self._timer: threading.Timer | None = None
        self._counting, self._recording = threading.Lock(), threading.Lock()

    def submit(self, decision_id: str, call: Call, outcome: Outcome) -> None:
        if outcome.projection is None:
            return
        is_wanted = self.policy is not None and call.arguments.size <= MAX_ARGS
        if not (is_wanted and self._background.submit(_Decided(decision_id, call, outcome))):
            self._count(self._revision(), "skipped")

    def close(self) -> None:
        self._background.finish(_PATIENCE)
        self._closed = True
        if self.policy:
            self.policy.close()
        self._record_counts()

    def _revision(self) -> str | None:
        return self.policy.bundle.revision if self.policy and self.policy.bundle else None

    def _compare(self, decided: _Decided) -> None:
        assert self.policy is not None
        decision_id, call, enforced = decided
        try:
            answer = judge(
                call.claims, enforced.call, enforced.state, self.policy.evaluator, self._config, on_disk=False
            ).answer
        except Refused as refusal:
            answer = failure(refusal)
        revision = answer.revision or self._revision()
        if self._closed:
            return
        if answer.reason == "policy_unavailable":
            self._count(revision, "skipped")
            return
        ours, theirs = (
            Ruling.of(each.verdict, each.reason, each.approvals, each.warnings) for each in (enforced.answer, answer)
        )
        if (direction := ours.turn_to(theirs)) is None:
            self._count(revision, "compared")
            return
        self._count(revision, "compared", "differed")
        body = Difference(decision_id, direction, call.facts.tool, ours, theirs, mask_text(answer.detail), revision)
        ledger.record(self._database, call.run, DIFFERED, body, answer.reason, call.remit.rids[0])

    def _count(self, revision: str | None, *names: str) -> None:
        with self._counting:
            self.counts.update(names)
            self._unrecorded.setdefault(revision, Counter()).update(names)
            if self._timer is None and not self._closed:
                self._timer = threading.Timer(COUNTS_AFTER, self._record_counts)
                self._timer.daemon = True
                self._timer.start()

    def _record_counts(self) -> None:
        # Two locks, so that `close` waits for a write in progress and a decision never does.
        with self._recording:
            with self._counting:
                unrecorded, self._unrecorded = self._unrecorded, {}
                if self._timer:
                    self._timer.cancel()
                self._timer = None
            for revision, counts in unrecorded.items():
                body = {"policy_revision": revision, **{name: counts[name] for name in _COUNTS}}
                ledger.report(self._database, COUNTED, body)

    def _report(self, kind: str, body: dict[str, Any]) -> None:
        ledger.report(self._database, f"shadow.{kind}", body)
