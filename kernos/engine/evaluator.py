"""The one way to put a call to Rego, and the one place where that is made cheap.

Whatever it leaves out or remembers, its answer is the engine's answer to the whole input.
"""

from copy import deepcopy
from functools import cached_property, lru_cache, partial
from hashlib import sha256
from time import time

from kernos.documents import to_json
from kernos.engine.interface import Answer, Engine
from kernos.engine.projection import Projection
from kernos.errors import Refused
from kernos.policy.bundle.contents import Bundle
from kernos.policy.input import CallInput, FloorInput, InputPath, Reads
from kernos.recent import Recent

CACHE_BYTES = 16 * 2**20

_EVERYTHING = frozenset([()])


class Evaluator:
    """An engine with its bundle. Without one, as with a team's own OPA, every input is sent whole and every time."""

    def __init__(self, engine: Engine, bundle: Bundle | None, reuse: bool = True) -> None:
        self.engine = engine
        self.revision = bundle.revision if bundle else None
        self.expires_at = bundle.label.expires_at if bundle else None
        self.projection_for = lru_cache(1024)(partial(_projection, bundle.reads if bundle else None))
        self._answers = Recent[Answer](CACHE_BYTES, _size) if bundle and reuse else None

    def projection(self, whole: CallInput) -> Projection:
        """What the rules that are active for this call can read."""
        remit, call = whole["remit"], whole["call"]
        policies = (*remit["policy_set"], *whole["core"]["always"])
        return self.projection_for(policies, call["tool"], call["kind"], call["writes"], remit["autonomy"])

    def answer(self, whole: CallInput, projection: Projection) -> Answer:
        """Raises `Refused` if the engine fails."""
        if self._answers and projection.has_general:
            telling = self._telling if whole["core"]["places"] else ()
            try:
                answer = self._ask(projection.general(whole, self.expires_at, telling))
            except Refused as refusal:
                if refusal.reason != "policy_error":
                    raise
            else:
                # Any other answer may quote the input, and so takes its wording from the exact one.
                if answer.reason in ("within_remit", "fact_unavailable") and not answer.warnings:
                    return answer
        return self._ask(projection.exact(whole))

    def _ask(self, part: object) -> Answer:
        document = to_json(part)
        if self._answers is None:
            return self.engine.ask("call", document)
        key = sha256(document).digest()
        if (answer := self._answers.get(key)) is None:
            self._answers.put(key, answer := self.engine.ask("call", document))
        # Only an approver can be changed, and no caller may change another's.
        return deepcopy(answer) if answer.approvals else answer

    @cached_property
    def _telling(self) -> tuple[str, ...]:
        """If the protected paths cannot be read, every name counts."""
        return self.engine.ask("floor_check", to_json(FloorInput(now=int(time()), places=[]))).telling or ("",)


def _size(answer: Answer) -> int:
    return 2 * len(to_json(answer)) + 400


def _projection(
    reads: Reads | None, policies: tuple[str, ...], tool: str, kind: str | None, writes: bool, autonomy: str
) -> Projection:
    if reads is None:
        return Projection(_EVERYTHING, _EVERYTHING, {})
    known: dict[InputPath, object] = {
        ("call", "tool"): tool,
        ("call", "kind"): kind,
        ("call", "writes"): writes,
        ("remit", "autonomy"): autonomy,
    }
    return Projection(reads.core, reads.of(policies, known), reads.only_compared(policies, known))
