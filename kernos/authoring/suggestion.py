"""The least remit that covers what a run did."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from kernos.authoring.cases import Case, Unasked
from kernos.authoring.judge import Judge
from kernos.authoring.remedy import Goal, admitted, allowed, changed, smallest
from kernos.authoring.task_limits import kept_limits, limits_for
from kernos.documents import to_json
from kernos.errors import Refused
from kernos.masking import mask_text
from kernos.remit.claims import Autonomy
from kernos.remit.token import MAX_TOKEN

_LARGEST_CLAIMS = MAX_TOKEN * 3 // 4 - 512
"""What is left of a token after base64, the signature and the claims that issuing adds."""
_LACKING = ("masked", "claims_missing", "record_unreadable")


class LeftOut(msgspec.Struct):
    """Calls to one tool that the remit is not shown to cover, for one reason."""

    tool: str
    reason: str
    detail: str
    example: str
    calls: int = 0


class Suggestion(msgspec.Struct):
    claims: dict[str, Any]
    covered: int
    left_out: list[LeftOut]
    notes: list[str]
    unconfirmed: list[LeftOut]
    """Covered, though a policy reads what was masked in their records and so cannot be asked."""
    complete: bool
    """No call that went ahead is left out for what its record lacks."""


def suggest(
    judge: Judge, decisions: Callable[[], Iterable[Case | Unasked]], *, for_one_task: bool = False
) -> Suggestion:
    """`decisions` is read several times, so that a long run need not fit in memory.

    The run's own limits are kept. `for_one_task` adds limits that fit its writes exactly.
    """
    left_out, unconfirmed = _LeftOut(), _LeftOut()
    claims = _gating(decisions(), left_out)
    tools: set[str] = set()
    scopes: set[str] = set()
    goals: dict[str, Goal] = {}
    for case in _done(decisions()):
        parts = judge.masked(case)
        lacking = f"the record's {', '.join(parts)} is not kept as it was"
        if "scopes" in parts:
            left_out.add(case, "masked", lacking)
            continue
        alone = _under(case, {**claims, "tools": [case.call.tool], "scopes": list(case.call.scopes)})
        for goal in (allowed, admitted) if _needed_nobody(case) else (admitted,):
            changes, answer = smallest(judge, alone, goal, keep_policies=True)
            if goal(answer):
                needed = changed(alone, changes).claims
                break
        else:
            if not (parts and case.record and case.record.verdict == "allow"):
                left_out.add(case, *(("masked", lacking) if parts else (answer.reason, answer.detail)))
                continue
            # A policy may object to the mask itself. What the run's own remit had is known to be enough.
            needed = case.claims
        claims["grants"] = sorted({*claims["grants"], *needed["grants"]})
        claims["autonomy"] = max(claims["autonomy"], needed["autonomy"], key=get_args(Autonomy).index)
        tools.add(case.call.tool)
        scopes.update(case.call.scopes)
        if parts:
            unconfirmed.add(case, "masked", lacking)
        else:
            goals[case.name] = goal

    claims = {"tools": sorted(tools), "scopes": sorted(scopes), **claims}
    if limits := kept_limits(_done(decisions())) + (limits_for(_done(decisions())) if for_one_task else []):
        claims["limits"] = limits
    notes = []
    if len(to_json(claims)) > _LARGEST_CLAIMS:
        notes.append("These scopes are too many for one token: put patterns that end in * in the place of most.")
    else:
        # What a later call needed may be just what a policy refuses an earlier one for.
        for case in _done(decisions()):
            if case.name in goals and not goals[case.name](answer := judge.ask(_under(case, claims))):
                left_out.add(case, answer.reason, answer.detail)
                del goals[case.name]
    stated = {name: value for name, value in claims.items() if value}
    left, unsure = list(left_out.groups.values()), list(unconfirmed.groups.values())
    complete = not any(group.reason in _LACKING for group in left)
    return Suggestion(stated, len(goals) + sum(group.calls for group in unsure), left, notes, unsure, complete)


class _LeftOut:
    def __init__(self) -> None:
        self.groups: dict[tuple[str, str], LeftOut] = {}

    def add(self, case: Case | Unasked, reason: str, detail: str) -> None:
        tool = case.call.tool if isinstance(case, Case) else "unknown"
        self.groups.setdefault((tool, reason), LeftOut(tool, reason, mask_text(detail), case.name)).calls += 1


def _gating(decisions: Iterable[Case | Unasked], left_out: _LeftOut) -> dict[str, Any]:
    """The claims to start from: no rights, under the policies and for the person that the run had."""
    policies: set[str] = set()
    requesters: set[bytes] = set()
    seen: Counter[bool] = Counter()
    for case in decisions:
        done = isinstance(case, Case) and _went_ahead(case)
        seen[done] += 1
        if isinstance(case, Unasked):
            left_out.add(case, case.lost or case.reason, case.detail)
        elif done:
            policies.update(case.claims["policy_set"])
            requesters.add(to_json(case.claims.get("requested_by")))
        elif case.record and case.ruling and case.ruling.final and not case.record.dry_run:
            left_out.add(case, case.ruling.reason, f"the run was refused this: {case.record.detail}")
    if not seen[True]:
        what = "no call of this run went ahead" if seen else "no decision is recorded for this run"
        raise Refused("decision_not_found", f"{what}; `kernos events` lists what is recorded")
    requester = msgspec.json.decode(requesters.pop()) if len(requesters) == 1 else None
    claims = {"grants": [], "autonomy": "observe", "policy_set": sorted(policies)}
    return {**claims, "requested_by": requester} if requester else claims


def _done(decisions: Iterable[Case | Unasked]) -> Iterator[Case]:
    return (case for case in decisions if isinstance(case, Case) and _went_ahead(case))


def _went_ahead(case: Case) -> bool:
    record = case.record
    return record is not None and not record.dry_run and (record.verdict == "allow" or record.waived)


def _needed_nobody(case: Case) -> bool:
    return case.ruling is not None and case.ruling.reason == "within_remit"


def _under(case: Case, claims: dict[str, Any]) -> Case:
    """The same call under a fresh remit, which has no ceilings and has asked nobody yet."""
    fresh = {"rid": "suggested", "ancestors": [], "exp": case.call.now + 1, **claims}
    granted = tuple(name for name in claims["grants"] if name not in case.claims["grants"])
    if "limits" in claims:
        # The run kept within the counts, which is how they were chosen.
        bounds = ("tools", "args", "scopes")
        fresh["limits"] = [{name: entry[name] for name in bounds if name in entry} for entry in claims["limits"]]
    situation = replace(case.situation, budgets=[], tallies=[], approval=None)
    return replace(case, claims=fresh, situation=situation, granted=granted)
