"""A request as it would stand now: with what its remit has used, and with its facts. Nothing is written."""

from msgspec.structs import replace

from kernos import deadline
from kernos.authoring.cases import Case
from kernos.authoring.judge import Judge
from kernos.decision import state as states
from kernos.decision.evaluate import established
from kernos.decision.facts.sources import Facts
from kernos.decision.facts.values import Unavailable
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
    unfetched = replace(case, situation=replace(known, unavailable="they have not been fetched yet"))
    if call.plan.facts and not (call.plan.is_live and judge.ask(unfetched).reason != "fact_unavailable"):
        try:
            with deadline.within(judge.config.decision_deadline):
                known.facts = established(call, state, facts)
        except Unavailable as fault:
            known.unavailable = str(fault)
    return replace(case, situation=known)
