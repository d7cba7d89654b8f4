"""Putting a case to one policy, on an engine of its own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from kernos.authoring.cases import Case
from kernos.authoring.subject import Subject
from kernos.core.floor import look_inside_trees
from kernos.core.question import Layout, Question
from kernos.documents import to_json
from kernos.engine.active import start_engine
from kernos.engine.interface import Answer
from kernos.errors import Refused
from kernos.masking import MASK
from kernos.policy.input import InputPath

_ANSWERS_KEPT, _LARGEST_KEPT = 4096, 4096
_MASKED_PARTS = {"places": ("core", "places")}
_AS_IF_ALLOWED = Answer("allow", "within_remit", "never shown", "none")
_MARKS = (MASK.encode(), b"[cut: ")


class Judge:
    """Safe to share between threads. Close it to end its engine."""

    def __init__(self, subject: Subject) -> None:
        subject.bundle.admit(subject.tools)
        self.expires_at = subject.bundle.label.expires_at
        # What a policy says does not depend on how long its bundle was meant to last.
        self.bundle = replace(subject.bundle, label=msgspec.structs.replace(subject.bundle.label, expires_at=None))
        self.config = subject.config.model_copy(update={"always": subject.always})
        self._engine = start_engine(self.bundle, subject.engine, max(30.0, subject.config.decision_deadline))
        self._layout = lru_cache(256)(lambda names: Layout(self._engine.reads, names, self.config))
        self._paths = lru_cache(256)(self._paths_read)
        self._answers: dict[tuple[bytes, bytes], Answer] = {}

    def close(self) -> None:
        self._engine.close()

    def ask(self, case: Case) -> Answer:
        """An engine that is down is `Refused`, as that says nothing about the policy."""
        question = self._question(case)
        answer = self._answers.get(question.parts) or self._keep(question.parts, question.ask())
        if case.trial and case.call.places:
            answer = look_inside_trees(msgspec.structs.replace(case.trial, question=question), answer)
        if answer.reason == "policy_unavailable":
            raise Refused(answer.reason, answer.detail)
        return answer

    def with_trees_searched(self, case: Case) -> Case:
        """A Kernel looks for protected files only if the call would otherwise pass. This looks regardless."""
        if case.trial is None:
            return case
        trial = msgspec.structs.replace(case.trial, question=self._question(case))
        clean = look_inside_trees(trial, _AS_IF_ALLOWED) is _AS_IF_ALLOWED
        return msgspec.structs.replace(case, call=trial.question.call, trial=None if clean else trial)

    def _question(self, case: Case) -> Question:
        layout = self._layout(tuple(case.claims["policy_set"]))
        return Question(self._engine, layout, layout.opening(case.claims), case.call, case.situation)

    def _keep(self, parts: tuple[bytes, bytes], answer: Answer) -> Answer:
        if len(self._answers) >= _ANSWERS_KEPT:
            self._answers = {}
        if len(parts[0]) + len(parts[1]) <= _LARGEST_KEPT:
            self._answers[parts] = answer
        return answer

    def masked(self, case: Case) -> list[str]:
        """The parts of a record that are not as they were, and that these rules can read."""
        if case.record is None or not case.record.masked:
            return []
        paths = self._paths(tuple(case.claims["policy_set"]))
        return [part for part in case.record.masked if any(_shows(path, part, case.call.args) for path in paths)]

    def _paths_read(self, policy_set: tuple[str, ...]) -> frozenset[InputPath]:
        reads = self.bundle.reads
        return reads.core.union(*(reads.policies.get(name, ()) for name in (*policy_set, *self.config.always)))


def _shows(path: InputPath, part: str, args: Mapping[str, Any]) -> bool:
    """Whether reading `path` meets what masking did to `part`."""
    if not part.startswith("args."):
        return _overlap(path, _MASKED_PARTS.get(part, (part,)))
    name = part.removeprefix("args.")
    if name == "*":
        return _overlap(path, ("call", "args"))
    if not _overlap(path, ("call", "args", name)):
        return False
    value = args.get(name)
    for key in path[3:]:
        if not isinstance(value, dict):
            break
        value = value.get(key)
    return any(mark in to_json((name, value)) for mark in _MARKS)


def _overlap(one: InputPath, other: InputPath) -> bool:
    return one[: len(other)] == other[: len(one)]
