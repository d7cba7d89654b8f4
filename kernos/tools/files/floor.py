"""The protected paths, and looking for them inside trees. Which files those are is Rego's to say."""

import os
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from time import monotonic
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kernos import deadline
from kernos.api import Place
from kernos.documents import to_json
from kernos.engine.interface import Answer, Engine
from kernos.errors import Refused
from kernos.policy.input import FloorInput, PlaceFact
from kernos.tools.deriver import Underivable
from kernos.tools.files.deriver import with_aliases
from kernos.tools.files.links import LOOK_AGAIN, Links
from kernos.tools.files.mounts import points_below
from kernos.tools.files.own import OwnFiles
from kernos.tools.files.way import readable

MAX_ENTRIES = 500_000
"""In all the trees of one call."""
_BATCH, _FEW, _MOST_ANSWERS = 1000, 8, 4096
_answers: WeakKeyDictionary[Engine, dict[tuple[Place, ...], tuple[int, ...]]] = WeakKeyDictionary()
"""Where the bundle is fixed. Each command asks about the same system folders, after a decision that found it fresh."""
_listed: WeakKeyDictionary[Engine, "_Listed"] = WeakKeyDictionary()


class _Listed(NamedTuple):
    until: float
    names: tuple[str, ...]
    by_name: tuple[str, ...]


class Floor(NamedTuple):
    """What no call may reach at one moment."""

    engine: Engine
    own_files: OwnFiles
    reserved: OwnFiles
    """`own_files`, and the SQLite files that only their own tools may open."""
    links: Links
    now: int

    def protects(self, place: Place) -> bool:
        """A tree is not walked, but one with a mount inside is never clear as a whole."""
        if self.reserved.reached_by(with_aliases(place)) or (place.tree and _mounted_below(place)):
            return True
        return bool(self.among([place]))

    def among(self, places: Sequence[Place]) -> list[Place]:
        """Those that the lists protect, under their own name or one that a mount or a symlink gives them."""
        return _among(self.engine, places, self.now, self.linked(places))

    def linked(self, places: Sequence[Place]) -> list[tuple[Place, Place]]:
        """Each place with a name that a symlink gives it, and that the lists might protect."""
        return self.links.names_for(places, _lists(self.engine, self.now).by_name)

    def names(self) -> tuple[str, ...]:
        """Inside a tree that is clear, all that is protected has a name whose `casefold` starts with one of these."""
        return _lists(self.engine, self.now).names


def first_protected_within(engine: Engine, trees: Sequence[Place], now: int) -> tuple[Place, ...]:
    """A protected file or folder below these places, under each of its names. Symlinks are not followed."""
    if not trees:
        return ()
    starts, candidates = _lists(engine, now).names, [mounted for tree in trees for mounted in _mounted_below(tree)]
    # Through a symlink a tree holds the same files again. Their names can differ in a way that counts: `.config/gh`.
    trees = [tree for tree in trees if os.path.realpath(tree.path) == tree.path or _has_name(tree.path, starts)]
    entries = ((tree, entry) for tree in trees for entry in _walk(tree.path))
    for seen, (tree, entry) in enumerate(entries):
        if seen >= MAX_ENTRIES:
            raise Underivable(f"the tree has over {MAX_ENTRIES} entries to check; name a smaller one")
        if entry.name.casefold().startswith(starts):
            candidates.append(Place(entry.path, False, tree.writes))
    return tuple(_readable(name) for found in _among(engine, candidates, now)[:1] for name in with_aliases(found))


def place_facts(places: Iterable[Place]) -> list[PlaceFact]:
    return [{"path": place.path, "tree": place.tree, "writes": place.writes} for place in places]


def _has_name(path: str, starts: tuple[str, ...]) -> bool:
    return any(name.startswith(starts) for name in path.casefold().split("/"))


def _among(
    engine: Engine, places: Sequence[Place], now: int, linked: Iterable[tuple[Place, Place]] = ()
) -> list[Place]:
    named = [*((place, name) for place in places for name in with_aliases(place)), *linked]
    found = []
    for start in range(0, len(named), _BATCH):
        batch = named[start : start + _BATCH]
        found += [batch[position][0] for position in _protected(engine, tuple(name for _, name in batch), now)]
    return list(dict.fromkeys(found))


def _protected(engine: Engine, places: tuple[Place, ...], now: int) -> tuple[int, ...]:
    kept = _answers.setdefault(engine, {}) if engine.reads is not None and len(places) <= _FEW else {}
    if (positions := kept.get(places)) is None:
        if len(kept) >= _MOST_ANSWERS:
            kept.clear()
        positions = kept[places] = tuple(_ask(engine, places, now).protected)
    return positions


def _lists(engine: Engine, now: int) -> _Listed:
    if (listed := _listed.get(engine)) is None or monotonic() >= listed.until:
        answer = _ask(engine, [], now)
        # A bundle that was built before `by_name` still gives the first name of each entry.
        names, by_name = (tuple(map(str.casefold, each)) for each in (answer.names, answer.by_name or answer.names))
        listed = _listed[engine] = _Listed(monotonic() + LOOK_AGAIN if engine.reads is None else inf, names, by_name)
    return listed


def _mounted_below(tree: Place) -> list[Place]:
    return [Place(point, True, tree.writes) for point in points_below(tree.path)]


def _ask(engine: Engine, places: Sequence[Place], now: int) -> Answer:
    answer = engine.ask("floor_check", to_json(FloorInput(now=now, places=place_facts(map(_readable, places)))))
    if answer.verdict != "allow":
        raise Refused(answer.reason, answer.detail)
    return answer


def _readable(place: Place) -> Place:
    return place._replace(path=readable(place.path))


def _walk(top: str) -> Iterator[os.DirEntry[str]]:
    folders = [top]
    while folders:
        deadline.check()
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    yield entry
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise Underivable(f"a folder in the tree cannot be checked: {error.strerror}") from None
