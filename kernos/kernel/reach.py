"""A Kernel's answers about what a remit can reach, outside a decision: for lists of tools, and for executors."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from kernos.api import (
    Intent,
    Reach,
    SqlColumns,
)
from kernos.deadline import Deadline
from kernos.decision import labels
from kernos.decision.call import CallFacts
from kernos.decision.evaluate import naming_fence, standing
from kernos.decision.facts.lookups import NO_DECISION
from kernos.effects import capabilities
from kernos.errors import Refused
from kernos.kernel.parts import Parts
from kernos.pinning import pinned
from kernos.remit.token import Remit
from kernos.store import counters
from kernos.tools.files.anchoring import anchor
from kernos.tools.files.floor import Floor
from kernos.tools.tool import covers


class Reaching(Parts):
    @pinned
    def offer(self, remit_token: str) -> list[str]:
        return self._offer(self.verify(remit_token), list(self.tools))

    def covered(self, remit_token: str, scopes: Collection[str]) -> list[str]:
        claims = self.verify(remit_token).document
        return list(standing(self.policy.engine, claims, False, int(self.clock()), scopes=sorted(scopes)).scopes)

    @pinned
    def reachable(self, remit_token: str, tool: str, calls: Sequence[dict[str, Any]]) -> list[bool]:
        remit, found, wanted = self.verify(remit_token), self.tools.get(tool), dict[int, tuple[str, ...]]()
        claims = remit.claims
        for at, args in enumerate(calls):
            with suppress(Refused):
                wanted |= {at: found.reach(args, claims).scopes} if found else {}
        held = self._within(remit, tool, {scope for scopes in wanted.values() for scope in scopes})
        return [at in wanted and held.issuperset(wanted[at]) for at in range(len(calls))]

    def _within(self, remit: Remit, tool: str, scopes: Collection[str]) -> set[str]:
        """Those of these scopes that the remit covers, and each of its limits on this tool too."""
        claims, now = remit.document, int(self.clock())
        for each in (claims, *(limit for limit in claims.get("limits", ()) if covers(limit["tools"], tool))):
            if "scopes" in each:
                narrowed = claims | {"scopes": each["scopes"]}
                scopes = standing(self.policy.engine, narrowed, False, now, scopes=sorted(scopes)).scopes
        return set(scopes)

    def _offer(self, remit: Remit, tools: Sequence[str]) -> list[str]:
        seen = counters.read(self.database.read, remit.rids, remit.issued_at)
        answer = standing(self.policy.engine, remit.document, counters.any_revoked(seen), int(self.clock()), tools)
        if answer.verdict != "allow":
            raise Refused(answer.reason, naming_fence(answer, seen).detail)
        return sorted(answer.tools)

    def anchor(self, remit_token: str, tool: str, args: dict[str, Any], *, audit_only: bool = False) -> dict[str, Any]:
        def has(scopes: Collection[str]) -> bool:
            return self._within(self.verify(remit_token), tool, scopes).issuperset(scopes)

        found = self.tools.get(tool)
        return anchor(self.floor, has, found.spec.scopes, found.spec.writes, args) if found else args

    @pinned
    def floor(self) -> Floor:
        """The protected paths as they are now, for an executor to keep to."""
        return Floor(self.policy.engine, self.own_files, self._reserved, self._links, int(self.clock()))

    @pinned
    def classes_of(self, scopes: Collection[str], columns: tuple[SqlColumns, ...] = ()) -> tuple[str, ...]:
        """The data classes that these overlap."""
        call = CallFacts(int(self.clock()), "kernos.read", {}, scopes=tuple(sorted(scopes)), columns=columns)
        with Deadline(time.monotonic() + self.config.decision_deadline):
            return labels.classes_touched(self.policy.engine, call, self.config.data_classes, self.config)

    @pinned
    def reaches(self, intent: Intent, scopes: Collection[str], columns: tuple[SqlColumns, ...] = ()) -> None:
        """For an executor whose call turns out to reach these too. `Refused` unless the remit has their classes."""
        if classes := self.classes_of(scopes, columns):
            call = CallFacts(int(self.clock()), intent.tool, {}, scopes=tuple(sorted(scopes)), columns=columns)
            with Deadline(time.monotonic() + self.config.decision_deadline):
                labels.require_grants(self.policy.engine, call, intent.remit.grants, self.config)
                # What a look-up reads goes to the rules, and not to the agent.
                if intent.decision_id != NO_DECISION:
                    capabilities.with_labels(self.database, intent, classes, self.policy.evaluator, self.config)
                    labels.add_to_tree(self.database, intent.remit.lineage()[0].rid, classes)

    @pinned
    def may_read(self, intent: Intent, reach: Reach) -> bool:
        """For an executor that shows only what the remit's scopes and grants cover."""
        with Deadline(time.monotonic() + self.config.decision_deadline):
            return labels.may_read(self.policy.engine, intent, reach, int(self.clock()), self.config)
