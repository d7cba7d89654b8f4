"""The smallest change to a remit that lets a call through.

Python only proposes changes. Rego says whether they help, and each one that it can do without is dropped.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from kernos.authoring.cases import Case
from kernos.authoring.judge import Judge
from kernos.engine.interface import Answer

Goal = Callable[[Answer], bool]

_CENT = Decimal("0.01")


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    action: Literal["add", "remove", "set"]
    claim: str
    value: Any
    ancestor: str | None = None
    """The remit to change, where it is not the call's own."""

    def __str__(self) -> str:
        value = ", ".join(self.value) if isinstance(self.value, tuple) else self.value
        claim = f"{self.claim} of its ancestor {self.ancestor}" if self.ancestor else self.claim
        if self.action == "set":
            return f"remove {claim}" if value is None else f"set {claim} to {value}"
        return f"add {value} to {claim}" if self.action == "add" else f"remove {value} from {claim}"


class Attempt(NamedTuple):
    changes: list[Change]
    answer: Answer
    """Rego's answer with the changes made. If it falls short of the goal, it is what no change got past."""


def admitted(answer: Answer) -> bool:
    return answer.verdict != "deny"


def allowed(answer: Answer) -> bool:
    return answer.verdict == "allow"


def smallest(judge: Judge, case: Case, goal: Goal, *, keep_policies: bool = False) -> Attempt:
    def ask(changes: Sequence[Change]) -> Answer:
        return judge.ask(changed(case, changes))

    changes: list[Change] = []
    while not goal(answer := ask(changes)):
        proposed = _for_core_check(judge, changed(case, changes), answer.reason)
        if keep_policies:
            proposed = [change for change in proposed if change.claim != "policy_set"]
        if fresh := [change for change in proposed if change not in changes]:
            changes += fresh
            continue
        tried = [changes + more for more in _for_policies(judge, case, keep_policies)]
        if (found := next((each for each in tried if goal(ask(each))), None)) is None:
            # With the remit's own policies out of the way, what is left is the true obstacle.
            return Attempt(changes, answer if keep_policies else ask(changes + _without_policies(case)))
        changes = found
    for position in reversed(range(len(changes))):
        fewer = changes[:position] + changes[position + 1 :]
        if goal(ask(fewer)):
            changes = fewer
    return Attempt(changes, ask(changes))


def changed(case: Case, changes: Sequence[Change]) -> Case:
    claims, budgets, tallies = dict(case.claims), case.situation.budgets, case.situation.tallies
    for change in changes:
        claim, _, ceiling = change.claim.partition(".")
        if claim == "limits":
            claims[claim], tallies = _relaxed(claims[claim], tallies, change)
        elif ceiling:
            budgets = [each | {"ceiling": change.value} if each["name"] == ceiling else each for each in budgets]
            if not change.ancestor:
                claims[claim] = claims.get(claim, {}) | {ceiling: change.value}
        elif change.action == "add":
            claims[claim] = [*claims[claim], *change.value]
        elif change.action == "remove":
            claims[claim] = [item for item in claims[claim] if item not in change.value]
        else:
            claims[claim] = change.value
    claims = {name: value for name, value in claims.items() if value is not None}
    granted = (*case.granted, *(name for name in claims["grants"] if name not in case.claims["grants"]))
    situation = replace(case.situation, budgets=budgets, tallies=tallies)
    return replace(case, claims=claims, situation=situation, granted=granted)


def _relaxed(
    limits: list[dict[str, Any]], tallies: list[dict[str, Any]], change: Change
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """For a change to `limits.<position>.<part>`, or to `limits.<position>.args.<name>`."""
    _, number, part, *argument = change.claim.split(".", 3)
    entry = dict(limits[position := int(number)])
    if argument:
        entry[part] = {name: bounds for name, bounds in entry[part].items() if name not in argument}
    elif change.value is None:
        del entry[part]
    else:
        entry[part] = [*entry[part], *change.value] if change.action == "add" else change.value
    tallies = [
        each | {"ceiling": change.value} if (each["position"], each["name"]) == (position, part) else each
        for each in tallies
    ]
    return [*limits[:position], entry, *limits[position + 1 :]], tallies


def _for_core_check(judge: Judge, case: Case, reason: str) -> list[Change]:
    call = case.call
    proposals: dict[str, Callable[[], list[Change]]] = {
        "remit_not_yet_valid": lambda: [Change("set", "nbf", call.now)],
        "remit_expired": lambda: [Change("set", "exp", call.now + 1)],
        "remit_run_mismatch": lambda: [Change("set", "run", call.run_id)],
        "tool_not_in_remit": lambda: [Change("add", "tools", (call.tool,))],
        "scope_not_granted": lambda: _for_scopes(judge, case),
        "argument_not_granted": lambda: [
            Change("set", f"limits.{position}.args.{name}", None, entry.get("set_by"))
            for position, entry in enumerate(case.claims["limits"])
            for name in entry.get("args", ())
        ],
        "limit_exceeded": lambda: [_room_under(tally, case.claims["rid"]) for tally in case.situation.tallies],
        "autonomy_too_low": lambda: [Change("set", "autonomy", "supervised")],
        "grant_missing": lambda: _every_grant(judge, case),
        "budget_exceeded": lambda: [_room_in(budget, case.claims["rid"]) for budget in case.situation.budgets],
        "policy_not_found": lambda: [
            change for change in _without_policies(case) if change.value[0] not in judge.bundle.label.policies
        ],
    }
    return proposals.get(reason, list)()


def _for_policies(judge: Judge, case: Case, keep_policies: bool) -> list[list[Change]]:
    """What may satisfy a policy or spare an approval, the mildest first."""
    grants, autonomous = _every_grant(judge, case), [Change("set", "autonomy", "autonomous")]
    dropped = [] if keep_policies else _without_policies(case)
    return [grants, autonomous, grants + autonomous, dropped, autonomous + dropped, grants + autonomous + dropped]


def _for_scopes(judge: Judge, case: Case) -> list[Change]:
    unlimited = {name: value for name, value in case.claims.items() if name != "limits"}
    lists = [("scopes", case.claims["scopes"], None)] + [
        (f"limits.{position}.scopes", entry["scopes"], entry.get("set_by"))
        for position, entry in enumerate(case.claims.get("limits", ()))
        if "scopes" in entry
    ]
    lacking = (
        (claim, _uncovered(judge, replace(case, claims=unlimited | {"scopes": held})), by) for claim, held, by in lists
    )
    return [Change("add", claim, scopes, by) for claim, scopes, by in lacking if scopes]


def _uncovered(judge: Judge, case: Case) -> tuple[str, ...]:
    bare = replace(case.call, args={}, write_scopes=(), targets=(), places=())
    return tuple(
        scope
        for scope in case.call.scopes
        if judge.ask(replace(case, call=replace(bare, scopes=(scope,)))).reason == "scope_not_granted"
    )


def _every_grant(judge: Judge, case: Case) -> list[Change]:
    return [Change("add", "grants", (name,)) for name in judge.config.data_classes if name not in case.claims["grants"]]


def _without_policies(case: Case) -> list[Change]:
    return [Change("remove", "policy_set", (name,)) for name in case.claims["policy_set"]]


def _room_in(budget: dict[str, Any], rid: str) -> Change:
    used, after, ceiling = (Decimal(str(budget[key])) for key in ("used", "after", "ceiling"))
    needed = max(ceiling, after if after > used else used + (_CENT if budget["name"] == "usd" else 1))
    ancestor = None if budget["rid"] == rid else budget["rid"]
    return Change("set", f"spend.{budget['name']}", float(needed) if needed % 1 else int(needed), ancestor)


def _room_under(tally: dict[str, Any], rid: str) -> Change:
    needed = None if tally["after"] is None else max(tally["ceiling"], tally["after"])
    return Change(
        "set", f"limits.{tally['position']}.{tally['name']}", needed, None if tally["rid"] == rid else tally["rid"]
    )
