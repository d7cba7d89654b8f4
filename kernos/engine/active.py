"""The policy in force: which engine decides now, and how a new bundle takes over."""

import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakSet

from kernos.deadline import about_to_block
from kernos.engine.evaluator import Evaluator
from kernos.engine.interface import Engine
from kernos.errors import ConfigError
from kernos.forks import watch_forks
from kernos.policy.bundle.contents import Bundle
from kernos.policy.input import ToolShape
from kernos.policy.loading import bundle_from_folders
from kernos.policy.program import cache_folder
from kernos.policy.settings import PolicySettings, RemoteOpa
from kernos.policy.sources import CORE

if TYPE_CHECKING:
    from kernos.engine.remote import RemoteEngine
    from kernos.policy.bundle.subscription import Subscription


def start_engine(bundle: Bundle, kind: str = "sidecar", deadline: float = 5.0) -> Engine:
    """A new engine, `sidecar` or `wasm`, that holds this bundle until it is closed."""
    if kind == "wasm":
        from kernos.engine.wasm import WasmEngine

        return WasmEngine(bundle, deadline)
    from kernos.engine.sidecar import SidecarEngine

    return SidecarEngine(bundle, deadline)


class ActivePolicy:
    """Holds the engine that `settings` describe. Nothing is enforced before it is admitted for the tools.

    A swap never changes an engine; it puts a new one in its place. The old one closes when the last decision that
    holds it lets go, so read `evaluator` or `engine` once for each decision and do not keep it.
    """

    def __init__(
        self,
        settings: PolicySettings,
        tools: Mapping[str, ToolShape],
        state: Path,
        report: Callable[[str, dict[str, Any]], None],
    ) -> None:
        self._settings = settings
        self._tools = dict(tools)
        self._changing = threading.RLock()
        self._closed = False
        self._engines: WeakSet[Engine] = WeakSet()
        self._subscription: Subscription | None = None
        self._forked = False
        self._evaluator: Evaluator
        self.bundle: Bundle | None = None
        """The bundle in force, unless the team's own OPA holds it."""

        if isinstance(settings.engine, RemoteOpa):
            from kernos.engine.remote import RemoteEngine

            self._evaluator = Evaluator(RemoteEngine(settings.engine, settings.decision_deadline), None)
            self._engines.add(self._evaluator.engine)
        elif settings.bundle:
            from kernos.policy.bundle import subscription

            self._subscription = subscription.Subscription(settings.bundle, state, self._activate, report)
            self._subscription.follow()
        else:
            self._activate(bundle_from_folders(settings.policies, data=settings.data, always=settings.always))
        watch_forks(self)

        places = [*self._evaluator.engine.own_files, *([cache_folder(), CORE.resolve()] if self.bundle else []), state]
        self.own_files: tuple[str, ...] = tuple(map(str, places))

    @property
    def evaluator(self) -> Evaluator:
        if self._forked:
            self._follow_in_child()
        return self._evaluator

    @property
    def engine(self) -> Engine:
        return self.evaluator.engine

    def admit(self, tools: Mapping[str, ToolShape]) -> None:
        """Check the policy against a new set of tools, for which later bundles must then be safe too."""
        with self._changing:
            if self.bundle:
                self.bundle.admit(tools)
            self._tools = dict(tools)

    def _activate(self, bundle: Bundle, commit: Callable[[], None] = lambda: None) -> None:
        """Put `bundle` in force, or raise and change nothing. `commit` runs when only the swap is left."""
        with self._changing:
            if self._closed:
                raise ConfigError("the engine is closed")
            bundle.require(self._settings.always)
            bundle.admit(self._tools)
            engine = start_engine(bundle, str(self._settings.engine), self._settings.decision_deadline)
            try:
                commit()
            except BaseException:
                engine.close()
                raise
            self._engines.add(engine)
            self.bundle, self._evaluator = bundle, Evaluator(engine, bundle, self._settings.reuse_answers)

    def status(self) -> dict[str, Any]:
        """For `doctor`, health and metrics. Only with the team's own OPA does this wait for an answer."""
        engine, bundle, now = self.engine, self.bundle, time()
        status: dict[str, Any] = {"refused": None, "unreachable": None}
        if bundle is None:
            return {"engine": "remote", "bundle": None, **status, **cast("RemoteEngine", engine).status()}
        summary = {**bundle.summary(now), "signed": self._subscription is not None, "age": None}
        if self._subscription:
            summary["age"] = max(0.0, now - (bundle.built_at or self._subscription.accepted_at))
            status = {"refused": self._subscription.refused, "unreachable": self._subscription.unreachable}
        return {"engine": self._settings.engine, "revision": bundle.revision, "bundle": summary, **status}

    def after_fork(self) -> None:
        self._changing = threading.RLock()
        self._forked = self._subscription is not None

    def _follow_in_child(self) -> None:
        """Threads do not survive a fork, and a child that never decides should not follow bundles."""
        about_to_block()
        with self._changing:
            if self._forked and self._subscription and not self._closed:
                self._subscription.follow()
            self._forked = False

    def keep_to(self, keys: Iterable[Path]) -> None:
        """The bundle in force stays so, but no other is taken from a key that is not among these."""
        if self._subscription:
            self._subscription.keep_to(keys)

    def stop_following(self) -> None:
        """The bundle in force stays so."""
        if self._subscription:
            self._subscription.stop()

    def close(self) -> None:
        self.stop_following()
        with self._changing:
            self._closed = True
            for engine in list(self._engines):
                engine.close()
