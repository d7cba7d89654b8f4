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
_BATCH = 1000
_by_name: WeakKeyDictionary[Engine, tuple[float, tuple[str, ...]]] = WeakKeyDictionary()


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
        until, by_name = _by_name.get(self.engine, (0, ()))
        if monotonic() >= until:
            answer = _ask(self.engine, [], self.now)
            # A bundle that was built before `by_name` still gives the first name of each entry.
            by_name = tuple(entry.casefold() for entry in answer.by_name or answer.names)
            _by_name[self.engine] = (monotonic() + LOOK_AGAIN if self.engine.reads is None else inf, by_name)
        return self.links.names_for(places, by_name)

    def names(self) -> tuple[str, ...]:
        """Inside a tree that is clear, all that is protected has a name whose `casefold` starts with one of these."""
        return _names(self.engine, self.now)


def first_protected_within(engine: Engine, trees: Sequence[Place], now: int) -> tuple[Place, ...]:
    """A protected file or folder below these places, under each of its names. Symlinks are not followed."""
    if not trees:
        return ()
    starts, candidates = _names(engine, now), [mounted for tree in trees for mounted in _mounted_below(tree)]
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
        found += [batch[position][0] for position in _ask(engine, [name for _, name in batch], now).protected]
    return list(dict.fromkeys(found))


def _names(engine: Engine, now: int) -> tuple[str, ...]:
    return tuple(name.casefold() for name in _ask(engine, [], now).names)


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
