"""Judging a call on a state. This holds every step that can refuse, writes nothing, and raises no refusal."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from kernos import deadline
from kernos.config import Config
from kernos.decision.call import Call, CallFacts
from kernos.decision.facts.series import Series
from kernos.decision.facts.sources import Facts
from kernos.decision.facts.values import Unavailable
from kernos.decision.input import input_of, urls_of
from kernos.decision.labels import classes_touched
from kernos.decision.records import StateFacts
from kernos.decision.state import State
from kernos.decision.usage import state_facts
from kernos.documents import to_json
from kernos.engine.evaluator import Evaluator
from kernos.engine.interface import Answer, Engine
from kernos.engine.projection import Projection
from kernos.errors import Refused
from kernos.policy.input import LATER_CLAIMS, PROBLEMS, OfferInput
from kernos.store import counters, proofs
from kernos.tools.deriver import Underivable
from kernos.tools.files.floor import first_protected_within, place_facts
from kernos.tools.sql.classes import in_classes
from kernos.tools.tool import covers


class Outcome(msgspec.Struct):
    answer: Answer
    call: CallFacts
    """With any protected file that was found inside a tree."""
    state: StateFacts
    projection: Projection | None = None
    """What the rules could read, and so what the answer rests on. None if the call was not put to them."""
    policy_ends: int | None = None
    searched: CallFacts | None = None
    """`call`, if its trees have been walked."""
    repeats: bool = False
    """The allow under the call's idempotency key is to be given again."""


def evaluate(call: Call, state: State, evaluator: Evaluator, config: Config, sources: Facts) -> Outcome:
    facts = msgspec.structs.replace(call.searched or call.facts, now=int(state.now))
    if facts.columns:
        facts.columns = in_classes(facts.columns, config.data_classes)
    known, earlier = state_facts(call, state, config.approvals.max_pending), state.earlier
    try:
        deadline.check()
        if call.refusal:
            raise call.refusal
        if state.proof_is_used:
            raise proofs.replayed()
        if earlier and not earlier.is_same_call:
            raise Refused("idempotency_conflict", "this idempotency_key was used for a different call")
        if earlier and earlier.allow and not state.lapsed:
            # It is the same decision, and stands for as long as the remit does.
            answer = standing(evaluator.engine, call.claims, known.revoked, facts.now)
            return Outcome(answer, facts, known, repeats=answer.verdict == "allow")
        if call.claims["grants"] and not facts.problem:
            # Without the grant the core refuses the call, so no other class can matter.
            classes = classes_touched(evaluator.engine, facts, call.claims["grants"], config)
            facts.labels = tuple(dict.fromkeys([*facts.labels, *classes]))
        ask = partial(
            judge,
            call.claims,
            facts,
            evaluator=evaluator,
            config=config,
            audit_only=call.audit_only,
            on_disk=not call.searched,
        )
        if call.plan.is_live:
            # Nothing outside Kernos is asked on behalf of a call that the core refuses.
            by_the_core = ask(unfetched(known))
            if by_the_core.answer.reason != "fact_unavailable":
                return msgspec.structs.replace(by_the_core, state=known)
        if call.plan.facts:
            establish(known, call, state, sources)
        return ask(known)
    except Refused as refusal:
        return Outcome(failure(refusal), facts, known)


def unfetched(known: StateFacts) -> StateFacts:
    """On this, the answer is `fact_unavailable` exactly if the core allows the call."""
    return msgspec.structs.replace(known, unavailable="they have not been fetched yet")


def establish(known: StateFacts, call: Call, state: State, sources: Facts) -> None:
    """Give `known` the call's facts, or why there are none."""
    try:
        known.facts = _established(call, state, sources)
    except Unavailable as fault:
        known.unavailable = str(fault)


def _established(call: Call, state: State, sources: Facts) -> dict[str, Any]:
    """Slow facts would otherwise be fetched without end for a rule that reads the time."""

    def of_history(series: Series, key: str) -> Any:
        return series.value(state.windows[key], call.facts.currency, state.lapsed.id if state.lapsed else None)

    basis = (state.counters, [(window.head, window.count, window.kept) for window in state.windows.values()])
    if call.established is None or call.established[0] != basis:
        known = {"tool": call.facts.tool, "args": call.facts.args, "remit": call.claims}
        call.established = (basis, sources.establish(call.plan, of_history, known))
    return call.established[1]


def judge(
    claims: dict[str, Any],
    call: CallFacts,
    state: StateFacts,
    evaluator: Evaluator,
    config: Config,
    *,
    audit_only: bool = False,
    on_disk: bool = True,
) -> Outcome:
    """Rego's answer to these facts, or `Refused`. `on_disk` is false where trees have been looked into already."""
    if call.problem and call.problem["reason"] not in PROBLEMS:
        raise Refused(call.problem["reason"], call.problem["detail"])
    whole = input_of(claims, call, state, config, with_http=False)
    projection = evaluator.projection(whole)
    if projection.reads_http:
        if len(urls_of(call)) > 1 and evaluator.revision:
            raise Underivable("a policy judges one URL at a time; make a call for each")
        whole = input_of(claims, call, state, config)
    if config.facts and not state.unavailable and (missing := _missing(call.tool, state, projection, config)):
        whole["core"]["unavailable"] = f"the fact {missing[0]} was not established when this call was decided"
    outcome = Outcome(evaluator.answer(whole, projection), call, state, projection, evaluator.expires_at)
    require_enforced(claims, outcome.answer)
    # A call that is refused anyway is not worth the walk.
    could_run = outcome.answer.verdict != "deny" or outcome.answer.approvals or (audit_only and outcome.answer.waivable)
    if call.places and on_disk and could_run:
        outcome.call = outcome.searched = with_trees_searched(call, evaluator.engine)
        if outcome.call is not call:
            whole["core"]["places"] = place_facts(outcome.call.places)
            outcome.answer = evaluator.answer(whole, projection)
    return outcome


def _missing(tool: str, state: StateFacts, projection: Projection, config: Config) -> list[str]:
    """A record may be older than a fact that the rules read now. A rule would skip what is not there."""
    lacking = (config.facts.keys() if projection.facts is None else projection.facts) - state.facts.keys()
    return sorted(name for name in lacking if name in config.facts and covers(config.facts[name].before, tool))


def with_trees_searched(call: CallFacts, engine: Engine) -> CallFacts:
    """The same facts, unless one of the call's trees holds something protected. Then that is among its places."""
    found = first_protected_within(engine, [place for place in call.places if place.tree and place.local], call.now)
    return msgspec.structs.replace(call, places=(*call.places, *found)) if found else call


def standing(
    engine: Engine,
    claims: dict[str, Any],
    revoked: bool,
    now: int,
    tools: Sequence[str] = (),
    scopes: Sequence[str] = (),
) -> Answer:
    """Whether the remit holds, and which of these tools and scopes it has."""
    answer = engine.ask(
        "offer", to_json(OfferInput(now=now, remit=claims, revoked=revoked, tools=list(tools), scopes=list(scopes)))
    )
    require_enforced(claims, answer)
    return answer


def naming_fence(answer: Answer, seen: counters.Counters) -> Answer:
    """To Rego a fenced remit is revoked. Its holder would look for a revocation that nobody made."""
    detail = counters.fence_detail(seen) if answer.reason == "remit_revoked" else None
    return msgspec.structs.replace(answer, detail=detail) if detail else answer


def require_enforced(claims: dict[str, Any], answer: Answer) -> None:
    """A bundle carries the core rules that it was built with, and those would pass over a claim that came later."""
    for claim in LATER_CLAIMS:
        if claim in claims and claim not in answer.enforces:
            detail = f"the core rules of bundle {answer.revision} do not know the claim `{claim}`; build it again"
            raise Refused("claim_not_enforced", detail, claim)


def failure(refusal: Refused) -> Answer:
    """A refusal of Python's own, in the place of Rego's answer. It has no revision."""
    return Answer("deny", refusal.reason, refusal.detail, "")
