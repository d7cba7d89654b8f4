"""Reusing one engine's answers. Rules are pure, and `input` holds the time, so an answer lasts a second."""

from contextlib import suppress

import msgspec

from kernos.core.facts import CallFacts
from kernos.documents import to_json
from kernos.engine.interface import Answer, Engine
from kernos.errors import Refused
from kernos.policy.input import FloorInput
from kernos.tools.deriver import Place

_MAX_ANSWERS, _MAX_INPUT = 4096, 4096

Key = tuple[bytes, bytes]


class Answers:
    def __init__(self) -> None:
        self._now = 0
        self._by_input: dict[Key, Answer] = {}
        self._telling: tuple[str, ...] | None = None

    def get(self, key: Key) -> Answer | None:
        return self._by_input.get(key)

    def put(self, key: Key, answer: Answer, now: int) -> None:
        if now != self._now or len(self._by_input) >= _MAX_ANSWERS:
            self._now, self._by_input = now, {}
        if len(key[1]) <= _MAX_INPUT:
            self._by_input[key] = answer

    def alike(self, engine: Engine, call: CallFacts) -> CallFacts:
        """The call without those file names that the floor, their only reader, says it has no use for."""
        if self._telling is None:
            # If the engine fails here, it will also fail the question itself, which is where that is reported.
            with suppress(Refused):
                self._telling = engine.ask("floor_check", to_json(FloorInput(now=call.now, places=[]))).telling
        if (telling := self._telling) is None:
            return call
        return msgspec.structs.replace(call, places=tuple([_nameless(place, telling) for place in call.places]))


def _nameless(place: Place, telling: tuple[str, ...]) -> Place:
    folder, _, name = place.path.rpartition("/")
    plain = name.isascii() and name.isprintable() and not name.lower().startswith(telling)
    # No real name holds a NUL.
    return Place(f"{folder}/\0", False, place.writes) if plain and not place.tree and folder.count("/") > 1 else place
