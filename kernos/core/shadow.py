"""Shadow mode: a candidate policy is asked what the enforced one was, off the request's path, and only watched."""

from collections import Counter
from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

from kernos.config import Config
from kernos.core.background import Background
from kernos.core.facts import CallFacts, Situation
from kernos.core.question import Layout, Question
from kernos.errors import KernosError
from kernos.masking import mask_text
from kernos.policy.active import ActivePolicy
from kernos.policy.engine import Answer
from kernos.policy.facts import ToolShape
from kernos.policy.settings import PolicySettings
from kernos.remit.token import Remit
from kernos.store import ledger
from kernos.store.database import Database

MAX_WAITING, MAX_ARGS = 2048, 64 * 1024
"""Past these a decision is counted as skipped, so that a slow candidate cannot fill memory."""
_SUMMARY_EVERY = 60.0


class Case(NamedTuple):
    decision_id: str
    run: str
    remit: Remit
    call: CallFacts
    situation: Situation
    enforced: Answer


class Shadow:
    def __init__(
        self, settings: PolicySettings, config: Config, tools: Mapping[str, ToolShape], database: Database
    ) -> None:
        self.counts: Counter[str] = Counter(compared=0, differed=0, skipped=0)
        self.fault: str | None = None
        """Why the candidate did not load. That stops the shadow, and nothing else."""
        self._database, self._reported, self._reported_at = database, self.counts.copy(), monotonic()
        if "always" not in settings.model_fields_set:
            settings = settings.model_copy(update={"always": config.always})
        self._config = config.model_copy(update={"always": settings.always})
        self._background = Background("kernos-shadow", self._compare, MAX_WAITING)
        self.policy: ActivePolicy | None = None
        try:
            self.policy = ActivePolicy(settings, tools, config.state_folder / "shadow", self._report)
        except KernosError as error:
            self.fault = str(error)
            self._report("failed", {"detail": self.fault})

    def submit(self, case: Case, args_size: int) -> None:
        if self.policy is None or args_size > MAX_ARGS or not self._background.submit(case):
            self.counts["skipped"] += 1

    def close(self) -> None:
        self._background.finish(10)
        self._summarise()
        if self.policy:
            self.policy.close()

    def _compare(self, case: Case) -> None:
        assert self.policy is not None
        engine = self.policy.engine
        layout = Layout(engine.reads, case.remit.claims.policy_set, self._config)
        candidate = Question(engine, layout, layout.opening(case.remit.document), case.call, case.situation).ask()
        self.counts["compared"] += 1
        if (theirs := _gist(candidate)) != (ours := _gist(case.enforced)):
            self.counts["differed"] += 1
            theirs |= {"detail": mask_text(candidate.detail), "policy_revision": candidate.revision}
            body = {"decision_id": case.decision_id, "tool": case.call.tool, "enforced": ours, "candidate": theirs}
            ledger.record(self._database, case.run, "shadow.differed", body, candidate.reason, case.remit.rids[0])
        if monotonic() - self._reported_at > _SUMMARY_EVERY:
            self._summarise()

    def _summarise(self) -> None:
        counts = self.counts.copy()
        if since := counts - self._reported:
            self._report("counted", {name: since[name] for name in counts})
        self._reported, self._reported_at = counts, monotonic()

    def _report(self, kind: str, body: dict[str, Any]) -> None:
        ledger.report(self._database, f"shadow.{kind}", body)


def _gist(answer: Answer) -> dict[str, Any]:
    return {"verdict": answer.verdict, "reason": answer.reason, "approvers": [a.approver for a in answer.approvals]}
