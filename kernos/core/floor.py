"""Looking inside trees for files that the floor protects. Which files those are is Rego's to say."""

import os
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from kernos.core.question import failure, place_facts
from kernos.core.trial import Trial
from kernos.documents import to_json
from kernos.engine.interface import Answer, Engine
from kernos.errors import Refused
from kernos.policy.input import FloorInput
from kernos.tools.deriver import Place, Underivable
from kernos.tools.files.deriver import with_aliases
from kernos.tools.files.mounts import points_below
from kernos.tools.files.own import OwnFiles

MAX_ENTRIES = 500_000
_BATCH = 1000


def look_inside_trees(trial: Trial, answer: Answer) -> Answer:
    """Ask again if a tree holds something protected. A call that is refused anyway is not worth the walk."""
    question = trial.question
    trees = [place for place in question.call.places if place.tree and place.local]
    if not trees or (answer.verdict == "deny" and not answer.approvals and not (trial.audit_only and answer.waivable)):
        return answer
    try:
        found = protected_within(question.engine, trees, question.call.now)
    except Refused as refusal:
        return failure(refusal)
    if not found:
        return answer
    call = msgspec.structs.replace(
        question.call, places=(*question.call.places, *map(_readable, with_aliases(found[0])))
    )
    trial.question = question.about(call, question.situation)
    return trial.question.ask()


def protected_among(engine: Engine, places: Sequence[Place], now: int) -> list[Place]:
    """Those that are protected, under their own name or one that a mount gives them."""
    named = [(place, name) for place in places for name in with_aliases(place)]
    found = []
    for start in range(0, len(named), _BATCH):
        batch = named[start : start + _BATCH]
        found += [batch[position][0] for position in _ask(engine, [name for _, name in batch], now).protected]
    return list(dict.fromkeys(found))


def names_worth_asking(engine: Engine, now: int) -> tuple[str, ...]:
    """Inside a tree that is clear, all that is protected has a name whose `casefold` starts with one of these."""
    return tuple(name.casefold() for name in _ask(engine, [], now).names)


def protected_within(engine: Engine, trees: Iterable[Place], now: int) -> list[Place]:
    """The protected files and folders below these places. Symlinks are not followed."""
    starts, candidates = names_worth_asking(engine, now), []
    for tree in trees:
        candidates += _mounted_below(tree)
        for entry in _walk(tree.path):
            if entry.name.casefold().startswith(starts):
                candidates.append(Place(entry.path, False, tree.writes))
    return protected_among(engine, candidates, now)


def is_protected(engine: Engine, own_files: OwnFiles, place: Place, now: int) -> bool:
    """By the floor or as Kernos's own. A tree is not walked, but one with a mount inside is never clear as a whole."""
    if own_files.reached_by(with_aliases(place)) or (place.tree and _mounted_below(place)):
        return True
    return bool(protected_among(engine, [place], now))


def _mounted_below(tree: Place) -> list[Place]:
    return [Place(point, True, tree.writes) for point in points_below(tree.path)]


def _ask(engine: Engine, places: Sequence[Place], now: int) -> Answer:
    answer = engine.ask("floor_check", to_json(FloorInput(now=now, places=place_facts(map(_readable, places)))))
    if answer.verdict != "allow":
        raise Refused(answer.reason, answer.detail)
    return answer


def _readable(place: Place) -> Place:
    """A name on disk need not be UTF-8, and JSON must be."""
    return place._replace(path=os.fsencode(place.path).decode(errors="replace"))


def _walk(top: str) -> Iterator[os.DirEntry[str]]:
    folders, seen = [top], 0
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if (seen := seen + 1) > MAX_ENTRIES:
                        raise Underivable(f"the tree has over {MAX_ENTRIES} entries to check; name a smaller one")
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    yield entry
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise Underivable(f"a folder in the tree cannot be checked: {error.strerror}") from None
