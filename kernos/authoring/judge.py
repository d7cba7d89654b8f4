"""Putting a case to one policy, on an engine of its own."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache

import msgspec

from kernos.authoring.cases import Case
from kernos.authoring.exact_reads import exact_reads
from kernos.authoring.subject import Subject
from kernos.config.facts import established_for
from kernos.decision.call import CallFacts
from kernos.decision.evaluate import failure, judge, with_trees_searched
from kernos.decision.labels import classes_touched
from kernos.decision.limits import limited_arguments
from kernos.documents import to_json
from kernos.engine.active import start_engine
from kernos.engine.evaluator import Evaluator
from kernos.engine.interface import Answer
from kernos.errors import Refused
from kernos.masking import MASK
from kernos.policy.input import InputPath, Reads

_MASKED_PARTS: dict[str, list[InputPath]] = {
    "places": [("core", "places")],
    "labels": [("call", "labels"), ("usage", "labels")],
    "tools_used": [("usage", "tools")],
    "sql": [("call", "sql")],
    "commands": [("call", "commands")],
    "targets": [("targets",), ("call", "http")],
}
_MARKS = (MASK.encode(), b"[cut: ")


class Judge:
    """Safe to share between threads. Close it to end its engine."""

    def __init__(self, subject: Subject) -> None:
        subject.bundle.admit(subject.tools)
        self.expires_at = subject.bundle.label.expires_at
        # What a policy says does not depend on how long its bundle was meant to last.
        self.bundle = replace(subject.bundle, label=msgspec.structs.replace(subject.bundle.label, expires_at=None))
        self.config = subject.config.model_copy(update={"always": subject.always})
        engine = start_engine(self.bundle, subject.engine, max(30.0, subject.config.decision_deadline))
        self._evaluator = Evaluator(engine, self.bundle)
        self._paths = lru_cache(256)(self._paths_read)

    def close(self) -> None:
        self._evaluator.engine.close()

    def ask(self, case: Case) -> Answer:
        """An engine that is down is `Refused`, as that says nothing about the policy."""
        try:
            call = self._labelled(case)
            return judge(
                case.claims, call, case.situation, self._evaluator, self.config, on_disk=bool(case.live)
            ).answer
        except Refused as refusal:
            if refusal.reason == "policy_unavailable":
                raise
            return failure(refusal)

    def _labelled(self, case: Case) -> CallFacts:
        """A record has the data classes that its call touched and its remit granted. A request has none yet."""
        grants = case.claims["grants"] if case.live else case.granted
        if case.call.problem or not grants:
            return case.call
        classes = classes_touched(self._evaluator.engine, case.call, grants, self.config)
        return msgspec.structs.replace(case.call, labels=tuple(dict.fromkeys([*case.call.labels, *classes])))

    def with_trees_searched(self, case: Case) -> Case:
        """A Kernel looks for protected files only if the call would otherwise pass. This looks regardless."""
        if case.live:
            with suppress(Refused):
                return msgspec.structs.replace(
                    case, call=with_trees_searched(self._labelled(case), self._evaluator.engine), live=None
                )
        return case

    def masked(self, case: Case, answer: Answer | None = None) -> list[str]:
        """The parts of a record that are masked, cut or missing, and that the rules can read on the way to `answer`."""
        changed, lacking = (*case.record.masked, *self._outdated(case)) if case.record else (), self.lacking(case)
        if not (changed or lacking):
            return []
        call, paths = case.call, self.bundle.reads.core
        if "limits" in case.claims:
            limited = limited_arguments(case.claims, call.tool, {})
            paths |= {("call", "args", *way) for name in limited for way in ((name,), name.split("."))}
        if answer is None or not self._is_cores(case, answer):
            paths |= self._paths(tuple(case.claims["policy_set"]), call.tool, call.kind, call.writes)
        read = [name for name in lacking if any(_overlap(path, ("facts", name)) for path in paths)]
        # An engine is told less finely what the rules read, and so may miss a fact that they do not.
        if answer and answer.reason == "fact_unavailable":
            read = read or lacking
        shown = [part for part in dict.fromkeys(changed) if any(_shows(path, part, case) for path in paths)]
        return [*shown, *(f"facts.{name}" for name in read)]

    def _outdated(self, case: Case) -> list[str]:
        """The parts that a record lacks because it is older than they are, or than a tool's label."""
        usage, tools = case.situation.usage, self.config.tools
        if "tools" not in usage:
            return ["labels", "sql", "commands", "tools_used"]
        had = [(case.call.tool, case.call.labels), *((tool, usage.get("labels", ())) for tool in usage["tools"])]
        return ["labels" for tool, labels in had if tool in tools and not set(tools[tool].labels) <= set(labels)]

    def lacking(self, case: Case) -> list[str]:
        """The facts that this call would have today, and that nobody tried to establish for it."""
        declared = () if case.situation.unavailable else established_for(self.config.facts, case.call.tool)
        return [name for name in declared if name not in case.situation.facts]

    def _is_cores(self, case: Case, answer: Answer) -> bool:
        """Whether a core check refused the call, so that no policy was asked. A policy may give the same reason."""
        if answer.verdict != "deny" or answer.approvals or answer.reason.startswith("policy_"):
            return False
        # The last core check is for a policy that does not exist.
        claims = {**case.claims, "policy_set": [""]}
        return self.ask(msgspec.structs.replace(case, claims=claims)).reason == answer.reason

    @cached_property
    def _reads(self) -> Reads:
        return exact_reads(self.bundle)

    def _paths_read(
        self, policy_set: tuple[str, ...], tool: str, kind: str | None, writes: bool
    ) -> frozenset[InputPath]:
        known: dict[InputPath, object] = {("call", "tool"): tool, ("call", "kind"): kind, ("call", "writes"): writes}
        return self._reads.of((*policy_set, *self.config.always), known)


def _shows(path: InputPath, part: str, case: Case) -> bool:
    """Whether reading `path` meets what masking did to `part`."""
    kind, dot, name = part.partition(".")
    if not dot:
        return any(_overlap(path, other) for other in _MASKED_PARTS.get(part, [(part,)]))
    root, values = (("call", "args"), case.call.args) if kind == "args" else (("facts",), case.situation.facts)
    if name == "*":
        return _overlap(path, root)
    if not _overlap(path, (*root, name)):
        return False
    value = values.get(name)
    for key in path[len(root) + 1 :]:
        if not isinstance(value, dict):
            break
        value = value.get(key)
    return any(mark in to_json((name, value)) for mark in _MARKS)


def _overlap(one: InputPath, other: InputPath) -> bool:
    return one[: len(other)] == other[: len(one)]
