"""Why a call was decided as it was, step by step, and what would change that."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from kernos.api import Caution, approvers
from kernos.authoring.attribution import RuleResult, attribute_results
from kernos.authoring.cases import Case, Unasked
from kernos.authoring.judge import Judge
from kernos.authoring.reasons import PYTHON_REASONS, Reason, declared_reasons
from kernos.authoring.remedy import Change, Goal, admitted, allowed, smallest
from kernos.authoring.workbench import Workbench, whole_input
from kernos.decision.ruling import Ruling
from kernos.engine.interface import Answer
from kernos.errors import ConfigError
from kernos.masking import mask_secrets, mask_text
from kernos.policy.check.syntax import POLICIES

Result = Literal["passed", "failed", "needs approval", "approved", "warned", "not reached"]


class Step(msgspec.Struct):
    step: str
    """The reason that it gives when it does not pass, or `policy NAME`."""
    result: Result
    detail: str
    file: str | None = None
    line: int | None = None


class Remedy(msgspec.Struct):
    changes: list[Change]
    then: Ruling | None
    """What Rego decides with the changes made. None if that turns on facts that were never established."""


class Explanation(msgspec.Struct):
    verdict: str
    reason: str
    detail: str
    decision_id: str | None = None
    tool: str | None = None
    scopes: tuple[str, ...] = ()
    facts: dict[str, Any] = {}
    warnings: tuple[Caution, ...] = ()
    controls: tuple[str, ...] = ()
    policy_revision: str | None = None
    """Of the policy that the steps and remedies come from."""
    recorded_revision: str | None = None
    steps: list[Step] = []
    remedies: list[Remedy] = []
    """The smallest change that admits the call; then, if it still needs approval, the smallest that spares that."""
    obstacle: str | None = None
    """What no change to the remit gets past."""
    notes: list[str] = []


def explain_unasked(case: Unasked, decision_id: str | None) -> Explanation:
    if case.reason == "claims_missing":
        raise ConfigError(f"{case.name} cannot be explained: {case.detail}")
    known = PYTHON_REASONS.get(case.reason)
    obstacle = f"{case.reason}: no policy was asked." + (f" {known.title}. {known.description}" if known else "")
    steps = [Step(case.reason, "failed", case.detail)]
    return Explanation("deny", case.reason, case.detail, decision_id, steps=steps, obstacle=obstacle)


def explain(judge: Judge, case: Case) -> Explanation:
    case = judge.with_trees_searched(case)
    answer = judge.ask(case)
    told = Explanation(answer.verdict, answer.reason, mask_text(answer.detail), policy_revision=judge.bundle.revision)
    told.tool, told.scopes = case.call.tool, tuple(map(mask_text, case.call.scopes))
    told.facts, told.controls = mask_secrets(case.situation.facts), answer.controls
    told.warnings = tuple(msgspec.structs.replace(each, detail=mask_text(each.detail)) for each in answer.warnings)
    if case.record and case.ruling:
        told.warnings, told.controls = case.record.warnings, case.record.controls
        told.verdict, told.reason, told.detail = case.record.verdict, case.ruling.reason, case.record.detail
        told.decision_id, told.recorded_revision = case.name, case.record.policy_revision
        told.notes += _caveats(judge, case, answer)
    elif judge.expires_at is not None and case.call.now >= judge.expires_at:
        told.notes.append("The bundle is past its lifetime: until a new one arrives, a Kernel answers policy_stale.")
    told.steps = list(_steps(judge, case, answer))

    if answer.reason == "policy_error":
        told.notes.append("A policy is at fault, so mend it before you change the remit; see `kernos policy check`.")
    lacking = judge.lacking(case)

    def is_unknown(answer: Answer) -> bool:
        return bool(lacking) and answer.reason == "fact_unavailable"

    def or_unknown(goal: Goal) -> Goal:
        return lambda answer: goal(answer) or is_unknown(answer)

    for goal in (admitted, allowed):
        if goal(answer):
            continue
        changes, answer = smallest(judge, case, or_unknown(goal))
        if is_unknown(answer):
            told.remedies += [Remedy(changes, None)] if changes else []
            told.notes.append(f"What the policies say turns on facts that this call never got: {', '.join(lacking)}.")
            break
        if not goal(answer):
            told.obstacle = _obstacle(judge, answer)
            break
        told.remedies.append(Remedy(changes, Ruling.of(answer.verdict, answer.reason, answer.approvals)))
    if told.remedies and (case.claims.get("parent") or case.claims["ancestors"]):
        told.notes.append("The remit is derived, so its ancestors have to allow as much.")
    return told


def _caveats(judge: Judge, case: Case, answer: Answer) -> Iterator[str]:
    assert case.record is not None
    then, now = case.record.policy_revision, judge.bundle.revision
    if then not in (None, now):
        yield f"The call was decided by policy {then}, and these steps follow {now}. --policy names another."
    if (ruling := Ruling.of(answer.verdict, answer.reason, answer.approvals, answer.warnings)) != case.ruling:
        warnings = f", with the warnings {', '.join(ruling.warnings)}" if ruling.warnings else ""
        yield f"Decided again, it comes out as {ruling}{warnings}."
    if parts := [part for part in judge.masked(case) if part in case.record.masked]:
        yield f"The rules read {', '.join(parts)}, which was masked in the record, so the steps may differ from then."
    if answer.verdict == "deny" and answer.waivable and any(place.tree for place in case.call.places):
        yield "The tree of a refused call is not searched, so it may yet hold a protected file."
    if case.record.waived:
        yield "An audit-only rollout let the call through."


def _steps(judge: Judge, case: Case, answer: Answer) -> Iterator[Step]:
    document = whole_input(case, judge.config)
    reasons = declared_reasons(judge.bundle.analysis.modules)
    yield Step("request_invalid", "passed", "the request is well formed")
    yield Step("signature_invalid", "passed", "a trusted key signed the remit")
    checks = Workbench(judge.bundle).evaluate("data.kernos.call.steps", document).value or []
    for check in checks:
        yield _core_step(reasons, check["reason"], "passed" if check["passed"] else "failed", check["detail"])

    gates = dict.fromkeys(case.claims["policy_set"], "named by the remit")
    gates |= dict.fromkeys(judge.config.always, "always on")
    policies = [name for name in gates if name in judge.bundle.label.policies]
    reached = all(check["passed"] for check in checks)
    if answer.reason == "fact_unavailable":
        reached = False
        yield _core_step(reasons, answer.reason, "failed", answer.detail)
    results = attribute_results(judge.bundle, policies, document) if reached else []
    given = [
        (need["reason"], need["approver"], count)
        for need in (case.situation.approval or {}).get("given", [])
        for count in range(1, need.get("count", 1) + 1)
    ]
    for name in policies:
        steps = [_policy_step(each, gates[name], given) for each in results if each.policy == name]
        packages = ((*POLICIES, *name.split(".")), (*POLICIES, name))
        module = next(each for package in packages for each in judge.bundle.analysis.modules if each.package == package)
        result: Result = "passed" if reached and answer.revision else "not reached"
        said = f"{gates[name]}; no rule fired" if result == "passed" else gates[name]
        yield from steps or [Step(f"policy {name}", result, said, module.source.origin, module.line)]

    for need in answer.approvals:
        if need.reason == "system_of_record_write":
            result = "approved" if (need.reason, need.approver, 1) in given else "needs approval"
            yield _core_step(reasons, need.reason, result, f"{need.detail}; approver {approvers(need.approver)}")
    if answer.reason in ("policy_error", "approval_rejected", "approval_unavailable", "request_too_large"):
        yield _core_step(reasons if answer.revision else {}, answer.reason, "failed", answer.detail)


def _core_step(reasons: dict[str, Reason], code: str, result: Result, detail: str) -> Step:
    rule = reasons.get(code)
    return Step(code, result, mask_text(detail), rule.file if rule else None, rule.line if rule else None)


def _policy_step(found: RuleResult, gate: str, given: list[tuple[str, dict[str, Any], int]]) -> Step:
    said = found.result if isinstance(found.result, dict) else {}
    result: Result = "warned" if found.kind == "warn" else "failed"
    words = [gate, ": ".join(str(said[key]) for key in ("reason", "detail") if key in said) or "a malformed result"]
    if found.kind == "require_approval" and isinstance(said.get("approver"), dict):
        count = said.get("count", 1)
        result = "approved" if (said.get("reason"), said["approver"], count) in given else "needs approval"
        words.append(f"approver {approvers(said['approver'], count)}")
    if "control" in said:
        words.append(f"control {said['control']}")
    detail = mask_text("; ".join(words))
    return Step(f"policy {found.policy}", result, detail, found.rule.module.source.origin, found.rule.line)


def _obstacle(judge: Judge, answer: Answer) -> str:
    cause = f"{answer.reason}: {mask_text(answer.detail)}"
    declared = declared_reasons(judge.bundle.analysis.modules)
    core = answer.reason in PYTHON_REASONS or (answer.reason in declared and not answer.approvals)
    return cause if core else f"{cause}; that comes from a policy that is always on"
