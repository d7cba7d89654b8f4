"""A request as it would stand now: with what its remit has used, and with its facts. Nothing is written."""

from msgspec.structs import replace

from kernos import deadline
from kernos.authoring.cases import Case
from kernos.authoring.judge import Judge
from kernos.decision import state as states
from kernos.decision.evaluate import establish, unfetched
from kernos.decision.facts.sources import Facts
from kernos.decision.usage import state_facts
from kernos.store.database import Database


def as_of_now(case: Case, judge: Judge, database: Database, facts: Facts) -> Case:
    call = case.live
    assert call is not None
    if not call.facts.problem:
        call.plan = facts.plan(call.facts.tool, call.facts.args, call.claims, call.remit.rids[0])
    state = states.load(database.read, call, lambda: case.call.now)
    # A request is judged before any approval.
    known = replace(state_facts(call, state, max_pending=1), approval=None)
    before = replace(case, situation=unfetched(known))
    if call.plan.facts and not (call.plan.is_live and judge.ask(before).reason != "fact_unavailable"):
        with deadline.within(judge.config.decision_deadline):
            establish(known, call, state, facts)
    return replace(case, situation=known)
