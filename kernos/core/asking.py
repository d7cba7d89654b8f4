"""What a Kernel keeps for each engine, so that the next question is cheap."""

from weakref import WeakKeyDictionary

from kernos.config import Config
from kernos.core.facts import CallFacts, Situation
from kernos.core.question import Layout, Openings, Question
from kernos.core.reuse import Answers
from kernos.core.trial import Memo
from kernos.engine.interface import Engine
from kernos.remit.token import Remit

_MAX_LAYOUTS = 256


class _Known:
    def __init__(self, answers: Answers | None) -> None:
        self.answers = answers
        self.layouts: dict[tuple[str, ...], Layout] = {}
        self.revision: str | None = None


class Asker:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._engines: WeakKeyDictionary[Engine, _Known] = WeakKeyDictionary()

    def question(self, engine: Engine, remit: Remit, memo: Memo, call: CallFacts, situation: Situation) -> Question:
        known, openings = self._known(engine), memo.openings
        if openings is None or openings.layout.reads is not engine.reads:
            policy_set = tuple(remit.claims.policy_set)
            if (layout := known.layouts.get(policy_set)) is None:
                if len(known.layouts) >= _MAX_LAYOUTS:
                    known.layouts = {}
                layout = known.layouts[policy_set] = Layout(engine.reads, policy_set, self._config)
            openings = memo.openings = Openings(layout, remit.document)
        return Question(engine, openings.layout, openings.for_scopes(call.scopes), call, situation, known.answers)

    def is_current(self, engine: Engine, revision: str | None) -> bool:
        """Whether the engine decides by this revision. One whose bundle can change has to be asked each time."""
        known = self._known(engine)
        if known.revision is None or engine.reads is None:
            known.revision = engine.check()
        return known.revision == revision

    def _known(self, engine: Engine) -> _Known:
        if (known := self._engines.get(engine)) is None:
            reuse = self._config.reuse_answers and engine.reads is not None
            known = self._engines[engine] = _Known(Answers() if reuse else None)
        return known
