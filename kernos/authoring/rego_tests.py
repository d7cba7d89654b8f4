"""Running `*_test.rego` files, more strictly than `opa test` does."""

import base64
import re
from collections.abc import Sequence
from textwrap import dedent
from typing import Any

import msgspec

from kernos.authoring.results import TestResult
from kernos.authoring.typos import typos_in
from kernos.authoring.workbench import Evaluation, Workbench
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check.compiler import compile_or_raise, parse
from kernos.policy.check.rules import RuleBook
from kernos.policy.check.syntax import spell
from kernos.policy.program import complaint
from kernos.policy.sources import Source, fixture_sources

_MOST_DETAILED = 10


def run_rego_tests(bundle: Bundle, tests: Sequence[Source]) -> tuple[list[TestResult], Evaluation]:
    """The outcomes, and the lines that the tests ran. Tests that do not compile are a `ConfigError`."""
    more = [*fixture_sources(), *tests]
    sources = [*bundle.sources, *more]
    compile_or_raise(sources)
    bench = Workbench(bundle, more)
    done = bench.run("test", "--format=json", "--timeout=60s")
    if done.returncode and not done.stdout.startswith(b"["):
        return [TestResult("", 0, "opa test", complaint(done))], Evaluation(None, [], set(), set())
    results = (msgspec.json.decode(done.stdout) if done.stdout.strip() else None) or []
    values = _failed_values(bench, [result for result in results if result.get("fail")][:_MOST_DETAILED])
    outcomes = [_outcome(bench, result, values) for result in results]

    book = RuleBook(parse(sources))
    outcomes += typos_in(book, tests, bundle)
    # `opa test` takes a builtin's error for "undefined", where an engine denies the call. So evaluate them once more.
    names = {rule.name for rule in book.users if _is_test(rule.name[len(rule.module.package) :], rule.head)}
    query = ", ".join(f"[passed | passed := {spell('data', name)}]" for name in sorted(names))
    evaluation = bench.evaluate(f"[{query}]", coverage=True)
    if evaluation.value is not None or not any("error" in result for result in results):
        advice = "an engine would deny this call with policy_error"
        outcomes += [
            TestResult(at.file, at.line, "builtin_error", f"{at.message}; {advice}") for at in evaluation.faults
        ]
    return sorted(outcomes, key=lambda outcome: (outcome.file, outcome.line)), evaluation


def _is_test(name: Sequence[str], head: dict[str, Any]) -> bool:
    return any(step.startswith("test_") for step in name) and not head.get("args")


def _outcome(bench: Workbench, result: dict[str, Any], values: dict[str, str]) -> TestResult:
    failure = None
    if error := result.get("error"):
        fault = bench.fault(error if isinstance(error, dict) else {"message": str(error)})
        failure = f"{fault.message} at {fault.file}:{fault.line}" if fault.file else fault.message
    elif result.get("skip"):
        failure = "is marked todo; finish it or remove it"
    elif result.get("fail"):
        cases = [name for name, case in result.get("sub_results", {}).items() if case.get("fail")]
        printed = base64.b64decode(result.get("output", "")).decode(errors="replace").rstrip()
        parts = ["failed" + (f" for {', '.join(cases)}" if cases else ""), values.get(_full_name(result)), printed]
        failure = "\n".join(filter(None, parts))
    return TestResult(bench.origin(result["location"]["file"]), result["location"]["row"], result["name"], failure)


def _failed_values(bench: Workbench, failed: list[dict[str, Any]]) -> dict[str, str]:
    """For each test, the expression that failed and the values in it. Only opa's report for people has them."""
    if not failed:
        return {}
    wanted = "|".join(re.escape(_full_name(result)) for result in failed)
    report = bench.run("test", "--verbose", "--var-values", "--timeout=60s", f"--run=^(?:{wanted})$").stdout
    parts = re.split(r"(?m)^(data\.\S+): FAIL.*\n", report.decode(errors="replace").partition("\nFAILURES\n")[2])
    return {
        name: "\n".join(line[:400] for line in dedent(found[1].expandtabs(4)).rstrip().split("\n"))
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
        if (found := re.search(r"(?m)^ +\S[^\n|]*\.rego:\d+:\n((?:[ \t]+\S.*\n)+)", text))
    }


def _full_name(result: dict[str, Any]) -> str:
    return f"{result['package']}.{result['name']}"
