"""Putting a call to Rego.

An engine that knows what its rules read is sent those parts of `input` alone. That one cut does three jobs: an
argument that no rule reads costs nothing, equal inputs can share an answer, and a decision rests on exactly the usage
that was sent.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from kernos.config import Config
from kernos.core.candidates import WORTHWHILE, Candidates
from kernos.core.facts import CallFacts, Situation
from kernos.core.reuse import Answers
from kernos.documents import to_json
from kernos.engine.interface import Answer, Engine
from kernos.errors import Refused
from kernos.policy.input import CONTRACT, InputPath, PlaceFact, Reads
from kernos.tools.deriver import Place

_NO_APPROVAL = msgspec.Raw(to_json({"given": [], "rejected": False, "queue_full": False}))

Keys = frozenset[str] | None
"""The members of an object that are read, or None for all."""


class Layout:
    """The shape of `input` for one bundle and one set of active policies."""

    def __init__(self, reads: Reads | None, policy_set: Iterable[str], config: Config) -> None:
        self.reads = reads
        by_policies: set[InputPath] = {()}
        if reads is not None:
            active = (*policy_set, *config.always, *reads.always)
            by_policies = {path for name in active for path in reads.policies.get(name, ())}
        self.needs_every_pattern = _read_below(by_policies, "remit", "scopes") != frozenset()
        paths = by_policies.union(reads.core if reads else ())
        self._claims = _read_below(paths, "remit")
        self._args = _read_below(paths, "call", "args")
        self._usage = _read_below(paths, "usage")
        self._targets = _read_below(paths, "targets") != frozenset()
        self._write_scopes = _read_below(paths, "write_scopes") != frozenset()
        self._amount = _read_below(paths, "call", "amount") != frozenset()
        self._always = msgspec.Raw(to_json(config.always))
        self._data_classes = msgspec.Raw(to_json(config.data_classes))

    def opening(self, claims: Mapping[str, Any]) -> bytes:
        """The start of the document, which is the same for every call under one remit."""
        return b'{"remit":%b,' % to_json(_only(claims, self._claims))

    def rest(self, call: CallFacts, situation: Situation) -> bytes:
        facts = {
            "now": call.now,
            "scopes": call.scopes,
            "call": {
                "tool": call.tool,
                "args": _only(call.args, self._args),
                "run_id": call.run_id,
                "kind": call.kind,
                "amount": call.amount if self._amount else None,
                "writes": call.writes,
                "system_of_record": call.system_of_record,
            },
            "core": {
                "contract": CONTRACT,
                "revoked": situation.revoked,
                "problem": call.problem,
                "read_only": call.read_only,
                "places": place_facts(call.places) if call.places else (),
                "own_files": call.own_files,
                "data_classes": self._data_classes,
                "always": self._always,
                "budgets": situation.budgets,
                "unattended": call.unattended,
                "approval": situation.approval or _NO_APPROVAL,
            },
            "usage": _only(situation.usage, self._usage),
        }
        if self._targets:
            facts["targets"] = call.targets
        if self._write_scopes:
            facts["write_scopes"] = call.write_scopes
        return to_json(facts)[1:]


class Openings:
    """`Layout.opening` for one remit, made once; or, if the remit is long, with the patterns that a call could use."""

    def __init__(self, layout: Layout, claims: Mapping[str, Any]) -> None:
        self.layout, self._claims = layout, claims
        long = len(claims["scopes"]) > WORTHWHILE and not layout.needs_every_pattern
        self._made = Candidates(claims["scopes"]) if long else layout.opening(claims)

    def for_scopes(self, scopes: Iterable[str]) -> bytes:
        if isinstance(self._made, bytes):
            return self._made
        return self.layout.opening({**self._claims, "scopes": self._made.for_scopes(scopes)})


def place_facts(places: Iterable[Place]) -> list[PlaceFact]:
    return [{"path": place.path, "tree": place.tree, "writes": place.writes} for place in places]


def _read_below(paths: set[InputPath], *prefix: str) -> Keys:
    depth = len(prefix)
    if any(path == prefix[: len(path)] for path in paths):
        return None
    return frozenset(path[depth] for path in paths if path[:depth] == prefix)


def _only(members: Mapping[str, Any], keys: Keys) -> Mapping[str, Any]:
    if keys is None:
        return members
    return {key: members[key] for key in keys if key in members} if keys else {}


class Question:
    """One call, as one engine is asked about it. Asking never raises: a failure is a deny."""

    __slots__ = ("_alike", "_answers", "call", "engine", "layout", "parts", "situation")

    def __init__(
        self,
        engine: Engine,
        layout: Layout,
        opening: bytes,
        call: CallFacts,
        situation: Situation,
        answers: Answers | None = None,
    ) -> None:
        self.engine, self.layout, self.call, self.situation = engine, layout, call, situation
        self._answers = answers
        self._alike = answers.alike(engine, call) if answers and call.places else call
        self.parts = (opening, layout.rest(self._alike, situation))
        """Questions whose parts are equal have one answer."""

    def about(self, call: CallFacts, situation: Situation) -> "Question":
        return Question(self.engine, self.layout, self.parts[0], call, situation, self._answers)

    def document(self) -> bytes:
        opening, rest = self.parts
        return opening + (rest if self._alike is self.call else self.layout.rest(self.call, self.situation))

    def recall(self) -> Answer | None:
        problem = self.call.problem
        if problem and problem["reason"] == "request_too_large":
            return failure(Refused(problem["reason"], problem["detail"]))
        return self._answers.get(self.parts) if self._answers else None

    def ask(self) -> Answer:
        try:
            return self.recall() or self._keep(self.engine.ask("call", self.document()))
        except Refused as refusal:
            return failure(refusal)

    def _keep(self, answer: Answer) -> Answer:
        # That refusal's detail names the very file.
        if self._answers and answer.reason != "protected_target":
            self._answers.put(self.parts, answer, self.call.now)
        return answer


def failure(refusal: Refused) -> Answer:
    """A refusal of Python's own, in the place of Rego's answer. It has no revision."""
    return Answer("deny", refusal.reason, refusal.detail, "")
