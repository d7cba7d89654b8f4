"""All of a policy's tests, in Rego and as scenarios, and the lines of policy that they ran."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

import msgspec

from kernos.authoring.fixtures import with_data
from kernos.authoring.rego_tests import run_rego_tests
from kernos.authoring.results import TestResult
from kernos.authoring.scenarios import read_scenarios, run_scenarios
from kernos.authoring.subject import Subject
from kernos.authoring.workbench import Evaluation, Workbench
from kernos.documents import from_json
from kernos.errors import ConfigError, KernosError
from kernos.policy.sources import read_tests

_EACH_DECISION = "[decision | some facts in input; decision := data.kernos.call.decision with input as facts]"


class FileCoverage(msgspec.Struct):
    file: str
    lines: int
    uncovered: list[int]

    @property
    def spans(self) -> str:
        """The uncovered lines as `3-5, 9`."""
        runs = [[line for _, line in run] for _, run in groupby(enumerate(self.uncovered), lambda at: at[1] - at[0])]
        return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


class Results(msgspec.Struct):
    outcomes: list[TestResult]
    coverage: list[FileCoverage]

    @property
    def failed(self) -> list[TestResult]:
        return [outcome for outcome in self.outcomes if outcome.failure]

    @property
    def percent(self) -> float:
        lines = sum(file.lines for file in self.coverage)
        return 100 * (lines - sum(len(file.uncovered) for file in self.coverage)) / lines if lines else 100.0


def run_tests(subject: Subject) -> Results:
    """A policy or test that cannot be loaded is a `ConfigError`."""
    bundle, evaluations = subject.bundle, []
    outcomes: list[TestResult] = []
    tests, scenarios = read_tests(subject.folders), read_scenarios(subject.folders)
    if tests:
        outcomes, evaluation = run_rego_tests(bundle, tests)
        evaluations.append(evaluation)
    if scenarios:
        if subject.config.file is None:
            raise ConfigError(
                f"{scenarios[0].file}: scenarios need tools; name a kernos.yaml with --config, "
                "or as `config` in the bundle's definition"
            )
        played, inputs = run_scenarios(subject, scenarios)
        outcomes += played
        for data in dict.fromkeys(data for data, _ in inputs) or [b"{}"]:
            staged = replace(bundle, documents=with_data(bundle, from_json(data))) if data != b"{}" else bundle
            document = b"[%b]" % b",".join(each for its, each in inputs if its == data)
            evaluations.append(Workbench(staged).evaluate(_EACH_DECISION, document, coverage=True))
    return Results(outcomes, _coverage([each.origin for each in bundle.sources if not each.builtin], evaluations))


def require_passing(subject: Subject) -> int:
    """For a build: how many tests passed, or `KernosError` if any did not."""
    results = run_tests(subject)
    if results.failed:
        raise KernosError("\n  ".join(["nothing was built, as these tests did not pass:", *map(str, results.failed)]))
    return len(results.outcomes)


def _coverage(files: Iterable[str], evaluations: list[Evaluation]) -> list[FileCoverage]:
    ran = {line for evaluation in evaluations for line in evaluation.ran}
    known = sorted(ran.union(*(evaluation.missed for evaluation in evaluations)))
    by_file = {file: [line for _, line in lines] for file, lines in groupby(known, lambda place: place[0])}
    return [
        FileCoverage(file, len(by_file[file]), [line for line in by_file[file] if (file, line) not in ran])
        for file in files
        if file in by_file
    ]
