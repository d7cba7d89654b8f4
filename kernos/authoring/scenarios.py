"""Scenarios: a remit, calls and their expected reasons, in YAML, decided by a real Kernel."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import yaml
from pydantic import AwareDatetime, Field, model_validator

from kernos.api import Decision, Verdict
from kernos.authoring.cases import Case, Recorded
from kernos.authoring.evaluation import whole_input
from kernos.authoring.results import TestResult
from kernos.authoring.subject import Subject
from kernos.authoring.throwaway import throwaway_kernel
from kernos.decision.request import read_arguments
from kernos.decision.ruling import Ruling
from kernos.documents import read_yaml, to_sorted_json
from kernos.errors import Refused
from kernos.kernel import Kernel
from kernos.policy.sources import files_under
from kernos.settings import Duration, Settings


class ScriptedCall(Settings):
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)
    run_id: str | None = None
    unattended: bool = False
    after: Duration | None = None
    approved_by: list[dict[str, Any]] = Field(default_factory=list)
    expect: str
    verdict: Verdict | None = None
    approvers: list[dict[str, str]] | None = None


class Scenario(Settings):
    name: str
    remit: dict[str, Any] = Field(default_factory=dict)
    at: AwareDatetime | None = None
    calls: Annotated[list[ScriptedCall], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _one_call_needs_no_list(cls, document: Any) -> Any:
        if not isinstance(document, dict) or "calls" in document:
            return document
        call = {key: value for key, value in document.items() if key not in cls.model_fields}
        return {**{key: value for key, value in document.items() if key not in call}, "calls": [call]}


class ScenarioFile(Settings):
    remit: dict[str, Any] = Field(default_factory=dict)
    scenarios: Annotated[list[Scenario], Field(min_length=1)]


class Written(NamedTuple):
    file: str
    line: int
    scenario: Scenario
    claims: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> Iterator[Self]:
        document = read_yaml(file, ScenarioFile)
        top: Any = yaml.compose(file.read_bytes(), yaml.CSafeLoader)
        nodes: list[yaml.Node] = next((value.value for key, value in top.value if key.value == "scenarios"), [])
        lines = [node.start_mark.line + 1 for node in nodes] or [1] * len(document.scenarios)
        for line, scenario in zip(lines, document.scenarios, strict=True):
            yield cls(str(file), line, scenario, document.remit | scenario.remit)


def read_scenarios(folders: Iterable[Path]) -> list[Written]:
    """Those in every `*_test.yaml`."""
    files = {file.resolve(): file for folder in folders for file, _ in files_under(folder)}
    named = [file for file in files.values() if re.search(r"_test\.ya?ml$", file.name, re.IGNORECASE)]
    return [written for file in named for written in Written.read(file)]


@dataclass
class _Clock:
    """It stands still unless a scenario moves it, so no result depends on the machine's speed."""

    now: float = 0

    def __call__(self) -> float:
        return self.now


def run_scenarios(subject: Subject, scenarios: Sequence[Written]) -> tuple[list[TestResult], list[bytes]]:
    """The outcomes, and the input of each decision that Rego made."""
    clock, started = _Clock(), time.time()
    outcomes, inputs = [], []
    with throwaway_kernel(subject.config, clock, always=subject.always, engine=subject.engine) as kernel:
        for file, line, scenario, claims in scenarios:
            clock.now = scenario.at.timestamp() if scenario.at else started
            play = _Play(kernel, clock)
            try:
                failure = play.through(claims, scenario.calls)
            except Refused as refusal:
                failure = str(refusal)
            outcomes.append(TestResult(file, line, scenario.name, failure))
            inputs += play.inputs
    return outcomes, inputs


class _Play:
    def __init__(self, kernel: Kernel, clock: _Clock) -> None:
        self._kernel, self._clock = kernel, clock
        self.inputs: list[bytes] = []

    def through(self, claims: dict[str, Any], calls: Sequence[ScriptedCall]) -> str | None:
        """What went otherwise than expected, if anything did."""
        if "rid" in claims:
            return "leave out `rid`: remits with the same one would share their usage"
        token = self._kernel.issue(**claims)
        for number, call in enumerate(calls, 1):
            self._clock.now += call.after or 0
            run = call.run_id or claims.get("run")
            decision = self._decide(token, call, run)
            if call.approved_by:
                if decision.approval_id is None:
                    return f"call {number} waits for no approval: it got {_told(decision)}"
                for actor in call.approved_by:
                    self._kernel.approve(decision.approval_id, actor=actor, reason="scenario")
                decision = self._decide(token, call, run)
            if expected := _unmet(call, decision):
                return f"{f'call {number}: ' if len(calls) > 1 else ''}expected {expected}, got {_told(decision)}"
        return None

    def _decide(self, token: str, call: ScriptedCall, run: str | None) -> Decision:
        decision = self._kernel.decide(token, call.tool, call.args, run_id=run, unattended=call.unattended)
        if decision.policy_revision:
            case = Recorded(self._kernel.database).named(decision.decision_id)
            if isinstance(case, Case):
                case.call = msgspec.structs.replace(case.call, args=read_arguments(call.args).value)
                self.inputs.append(whole_input(case, self._kernel.config))
        return decision


def _unmet(call: ScriptedCall, decision: Decision) -> str | None:
    if call.expect != decision.reason:
        return call.expect
    if call.verdict not in (None, decision.verdict):
        return f"the verdict {call.verdict}"
    asked = {to_sorted_json(need.approver) for need in decision.approvals}
    if call.approvers is not None and set(map(to_sorted_json, call.approvers)) != asked:
        named = [f"{kind}:{name}" for approver in call.approvers for kind, name in approver.items()]
        return f"approval by {' and '.join(named) or 'nobody'}"
    return None


def _told(decision: Decision) -> str:
    return f"{Ruling.of(decision.verdict, decision.reason, tuple(decision.approvals))}: {decision.detail}"
