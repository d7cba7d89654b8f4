"""Scenarios: a remit, calls and their expected reasons, in YAML, decided by a real Kernel."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import yaml
from pydantic import AwareDatetime, Field, model_validator

from kernos.api import Decision, Ending, Verdict
from kernos.authoring import fixtures
from kernos.authoring.cases import Case, Recorded
from kernos.authoring.results import TestResult
from kernos.authoring.stage import Stage
from kernos.authoring.subject import Subject
from kernos.authoring.workbench import whole_input
from kernos.config.facts import Fact, established_for
from kernos.decision.ruling import Ruling
from kernos.documents import read_yaml, to_sorted_json
from kernos.errors import ConfigError, Refused
from kernos.kernel import Kernel
from kernos.policy.sources import files_under
from kernos.request import read_arguments
from kernos.settings import Duration, Settings


class ScriptedCall(Settings):
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)
    run_id: str | None = None
    unattended: bool = False
    after: Duration | None = None
    approved_by: list[dict[str, Any]] = Field(default_factory=list)
    facts: dict[str, Any] = Field(default_factory=dict)
    result: Any = None
    outcome: Ending | None = None
    expect: str
    verdict: Verdict | None = None
    approvers: list[dict[str, Any]] | None = None
    warnings: list[str] | None = None


class Setting(Settings):
    """What a file gives all its scenarios, and a scenario all its calls."""

    remit: dict[str, Any] = Field(default_factory=dict)
    facts: dict[str, Any] = Field(default_factory=dict)
    live: tuple[str, ...] = ()
    data: dict[str, Any] = Field(default_factory=dict)


class Scenario(Setting):
    name: str
    at: AwareDatetime | None = None
    calls: Annotated[list[ScriptedCall], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _one_call_needs_no_list(cls, document: Any) -> Any:
        if not isinstance(document, dict) or "calls" in document:
            return document
        call = {key: value for key, value in document.items() if key not in cls.model_fields}
        return {**{key: value for key, value in document.items() if key not in call}, "calls": [call]}

    def within(self, file: Setting) -> Self:
        own = {"remit": file.remit | self.remit, "facts": file.facts | self.facts, "live": file.live + self.live}
        return self.model_copy(update={**own, "data": fixtures.overlaid(file.data, self.data)})

    def barred(self, declared: Mapping[str, Fact]) -> frozenset[str]:
        """Whoever stands in for one look-up or function does not expect another to reach the real world."""
        given = {*self.facts, *(name for call in self.calls for name in call.facts)}
        fixtures.require_declared(sorted(given), declared, "facts")
        fixtures.require_declared(self.live, declared, "live")
        outside = frozenset(name for name, fact in declared.items() if not fact.history)
        return outside - set(self.live) if outside & given else frozenset()


class ScenarioFile(Setting):
    scenarios: Annotated[list[Scenario], Field(min_length=1)]


class Written(NamedTuple):
    file: str
    line: int
    scenario: Scenario

    @classmethod
    def read(cls, file: Path) -> Iterator[Self]:
        document = read_yaml(file, ScenarioFile)
        top: Any = yaml.compose(file.read_bytes(), yaml.CSafeLoader)
        nodes: list[yaml.Node] = next((value.value for key, value in top.value if key.value == "scenarios"), [])
        lines = [node.start_mark.line + 1 for node in nodes] or [1] * len(document.scenarios)
        for line, scenario in zip(lines, document.scenarios, strict=True):
            yield cls(str(file), line, scenario.within(document))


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


def run_scenarios(subject: Subject, scenarios: Sequence[Written]) -> tuple[list[TestResult], list[tuple[bytes, bytes]]]:
    """The outcomes, and the input of each decision that Rego made, with the data that it was made on."""
    clock, started = _Clock(), time.time()
    outcomes, inputs = [], []
    subject.bundle.admit(subject.tools)
    with closing(Stage(subject, clock)) as stage:
        for file, line, scenario in scenarios:
            clock.now = scenario.at.timestamp() if scenario.at else started
            try:
                barred = scenario.barred(subject.config.facts)
                play = _Play(stage.kernel_for(scenario.data, barred), clock, barred)
                try:
                    failure = play.through(scenario)
                finally:
                    inputs += [(stage.data, each) for each in play.inputs]
            except (Refused, ConfigError) as fault:
                failure = str(fault)
            outcomes.append(TestResult(file, line, scenario.name, failure))
    return outcomes, inputs


class _Play:
    def __init__(self, kernel: Kernel, clock: _Clock, barred: frozenset[str]) -> None:
        self._kernel, self._clock, self._barred = kernel, clock, barred
        self.inputs: list[bytes] = []

    def through(self, scenario: Scenario) -> str | None:
        """What went otherwise than expected, if anything did."""
        claims, calls = scenario.remit, scenario.calls
        if "rid" in claims:
            return "leave out `rid`: remits with the same one would share their usage"
        token = self._kernel.issue(**claims)
        for number, call in enumerate(calls, 1):
            self._clock.now += call.after or 0
            self._give(scenario.facts | call.facts, call)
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
            if call.model_fields_set & {"result", "outcome"} and decision.capability:
                self._kernel.consume(decision.capability, call.tool, call.args)
                self._kernel.complete(decision.capability, call.result, outcome=call.outcome)
        return None

    def _give(self, facts: dict[str, Any], call: ScriptedCall) -> None:
        kernel, declared = self._kernel, self._kernel.config.facts
        for name in call.facts.keys() - established_for(declared, call.tool).keys():
            raise ConfigError(f"facts.{name}: this fact is not established for {call.tool}; see its `before`")
        fixtures.check_result(call.result, call.tool, declared)
        values = {
            name: fixtures.fact_value(name, value, declared[name], kernel.tools, int(self._clock.now))
            for name, value in facts.items()
        }
        kernel.facts.given = fixtures.Given(values, self._barred)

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
    if call.approvers is not None and not _asks(call.approvers, decision):
        named = [f"{kind}:{name}" for approver in call.approvers for kind, name in approver.items()]
        return f"approval by {' and '.join(named) or 'nobody'}"
    if call.warnings is not None and set(call.warnings) != {each.reason for each in decision.warnings}:
        return f"the warnings {', '.join(call.warnings)}" if call.warnings else "no warning"
    return None


def _asks(approvers: list[dict[str, Any]], decision: Decision) -> bool:
    asked = {to_sorted_json({**need.approver, "count": need.count}) for need in decision.approvals}
    return {to_sorted_json({"count": 1, **approver}) for approver in approvers} == asked


def _told(decision: Decision) -> str:
    warned = f"; warnings: {', '.join(each.reason for each in decision.warnings)}" if decision.warnings else ""
    return f"{Ruling.of(decision.verdict, decision.reason, tuple(decision.approvals))}: {decision.detail}{warned}"
