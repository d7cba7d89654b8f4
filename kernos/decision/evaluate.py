"""Judging a call on a state. This holds every step that can refuse, writes nothing, and raises no refusal."""

from collections.abc import Sequence
from typing import Any

import msgspec

from kernos import deadline
from kernos.config import Config
from kernos.decision.call import Call, CallFacts
from kernos.decision.usage import state_facts
from kernos.decision.input import input_of
from kernos.decision.records import StateFacts
from kernos.decision.state import State
from kernos.documents import to_json
from kernos.engine.evaluator import Evaluator
from kernos.engine.interface import Answer, Engine
from kernos.engine.projection import Projection
from kernos.errors import Refused
from kernos.policy.input import PROBLEMS, OfferInput
from kernos.tools.files.floor import first_protected_within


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


def evaluate(call: Call, state: State, evaluator: Evaluator, config: Config) -> Outcome:
    facts = msgspec.structs.replace(call.searched or call.facts, now=int(state.now))
    known, earlier = state_facts(call, state, config.approvals.max_pending), state.earlier
    try:
        deadline.check()
        if call.refusal:
            raise call.refusal
        if earlier and not earlier.is_same_call:
            raise Refused("idempotency_conflict", "this idempotency_key was used for a different call")
        if earlier and earlier.allow and not state.lapsed:
            # It is the same decision, and stands for as long as the remit does.
            answer = standing(evaluator.engine, call.claims, known.revoked, facts.now)
            return Outcome(answer, facts, known, repeats=answer.verdict == "allow")
        return judge(
            call.claims, facts, known, evaluator, config, audit_only=call.audit_only, on_disk=not call.searched
        )
    except Refused as refusal:
        return Outcome(failure(refusal), facts, known)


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
    whole = input_of(claims, call, state, config)
    projection = evaluator.projection(whole)
    outcome = Outcome(evaluator.answer(whole, projection), call, state, projection, evaluator.expires_at)
    # A call that is refused anyway is not worth the walk.
    could_run = outcome.answer.verdict != "deny" or outcome.answer.approvals or (audit_only and outcome.answer.waivable)
    if call.places and on_disk and could_run:
        outcome.call = outcome.searched = with_trees_searched(call, evaluator.engine)
        if outcome.call is not call:
            outcome.answer = evaluator.answer(input_of(claims, outcome.call, state, config), projection)
    return outcome


def with_trees_searched(call: CallFacts, engine: Engine) -> CallFacts:
    """The same facts, unless one of the call's trees holds something protected. Then that is among its places."""
    found = first_protected_within(engine, [place for place in call.places if place.tree and place.local], call.now)
    return msgspec.structs.replace(call, places=(*call.places, *found)) if found else call


def standing(engine: Engine, claims: dict[str, Any], revoked: bool, now: int, tools: Sequence[str] = ()) -> Answer:
    """Whether the remit holds, and which of these tools it names."""
    return engine.ask("offer", to_json(OfferInput(now=now, remit=claims, revoked=revoked, tools=list(tools))))


def failure(refusal: Refused) -> Answer:
    """A refusal of Python's own, in the place of Rego's answer. It has no revision."""
    return Answer("deny", refusal.reason, refusal.detail, "")
