"""Deciding many calls again under a candidate policy, and noting each that comes out otherwise."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import replace

from kernos.authoring.cases import Case, Unasked
from kernos.authoring.flips import Differences, Flip
from kernos.authoring.judge import Judge
from kernos.decision.call import NOT_READ
from kernos.decision.ruling import Ruling
from kernos.documents import to_json
from kernos.masking import mask_args, mask_text

_CONNECTIONS, _BATCH, _BATCH_BYTES, _LARGEST_EXAMPLE = 6, 64, 2**20, 1024
_NOT_THE_POLICY = ("policy_unavailable", "policy_stale", "idempotency_conflict")

Baseline = Callable[[Case], Judge | None]
"""The policy that the candidate is compared with on this case, or None for what was recorded."""


_Result = Flip | Unasked | None


def replay(
    cases: Iterable[Case | Unasked],
    candidate: Judge,
    baseline: Baseline,
    differences: Differences,
    progress: Callable[[int], None] = lambda _: None,
) -> None:
    """Results arrive in the order of the cases, of which only a few batches are held at a time."""

    def compare(batch: list[tuple[Case | Unasked, Judge | None]]) -> list[_Result]:
        return [case if isinstance(case, Unasked) else _compare(case, candidate, base) for case, base in batch]

    waiting: deque[Future[list[_Result]]] = deque()
    done = 0

    def collect(down_to: int) -> None:
        nonlocal done
        while len(waiting) > down_to:
            for result in waiting.popleft().result():
                _count(result, differences)
                done += 1
            progress(done)

    with ThreadPoolExecutor(_CONNECTIONS, "kernos-replay") as pool:
        for batch in _batches(cases):
            paired = [(case, baseline(case) if isinstance(case, Case) else None) for case in batch]
            waiting.append(pool.submit(compare, paired))
            collect(2 * _CONNECTIONS)
        collect(0)


def _batches(cases: Iterable[Case | Unasked]) -> Iterator[list[Case | Unasked]]:
    batch: list[Case | Unasked] = []
    size = 0
    for case in cases:
        batch.append(case)
        size += case.live.arguments.size if isinstance(case, Case) and case.live else 0
        if len(batch) >= _BATCH or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _compare(case: Case, candidate: Judge, base: Judge | None) -> _Result:
    if case.record and case.ruling:
        reason = case.ruling.reason
        failed = reason == "policy_error" and case.call.args != NOT_READ
        if reason in _NOT_THE_POLICY or (case.record.policy_revision is None and not failed):
            return Unasked(case.name, reason, case.record.detail)
    else:
        case = _within_lifetime(case)
    before, revision = case.ruling, case.record and case.record.policy_revision
    parts: set[str] = set()
    if base:
        answer, revision = base.ask(case), base.bundle.revision
        parts.update(base.masked(case, answer))
        before = Ruling.of(answer.verdict, answer.reason, answer.approvals, answer.warnings)
    assert before is not None
    answer = candidate.ask(case)
    after = Ruling.of(answer.verdict, answer.reason, answer.approvals, answer.warnings)
    parts.update(candidate.masked(case, answer))
    direction = before.turn_to(after)
    # Whatever was masked, a policy does not differ from itself.
    if parts and (direction or revision != candidate.bundle.revision):
        return Unasked(
            case.name, before.reason, "the rules read this, which is masked, cut or missing", ", ".join(sorted(parts))
        )
    if direction:
        args = mask_args(case.call.args) if len(to_json(case.call.args)) <= _LARGEST_EXAMPLE else None
        return Flip(case.name, direction, case.call.tool, before, after, mask_text(answer.detail), args)
    return None


def _within_lifetime(case: Case) -> Case:
    """Both policies would call an old token expired, and so hide every difference between them."""
    claims = case.claims
    if case.call.now < claims["exp"]:
        return case
    return replace(case, call=replace(case.call, now=int(claims["exp"]) - 1))


def _count(result: _Result, differences: Differences) -> None:
    if isinstance(result, Unasked):
        differences.note(result)
    else:
        differences.compared += 1
        if result:
            differences.add(result)
