"""The facts that a Kernel declares, and establishing them for one call.

A fact is whole, valid and on time, or it is `Unavailable`. Nothing here runs inside a transaction.
"""

import inspect
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from copy import deepcopy
from functools import lru_cache, partial
from pathlib import Path
from time import monotonic
from typing import Any

from kernos import deadline
from kernos.config import Config
from kernos.config.facts import Fact, established_for
from kernos.decision.facts import backlog, functions, lookups
from kernos.decision.facts.plan import NO_FACTS, Plan
from kernos.decision.facts.series import Series
from kernos.decision.facts.values import MAX_BYTES, Unavailable
from kernos.errors import KernosError
from kernos.forks import watch_forks
from kernos.masking import mask_text
from kernos.request import read_value
from kernos.store import history
from kernos.store.database import Database, StoreUnavailable
from kernos.tools.runner import Runner
from kernos.tools.schema import compile_schema

MAX_HANGING = 64
"""Look-ups or function calls of one fact that were given up on, and still hold a thread."""


class Facts:
    def __init__(self, config: Config, kernel: Runner, database: Database) -> None:
        self._declared, self._kernel, self._database = config.facts, kernel, database
        self.series = {name: Series(fact.history) for name, fact in config.facts.items() if fact.history}
        self.given: dict[str, Any] = {}
        """Values that stand in for facts, as a scenario's fixtures do."""
        self.files: list[Path] = []
        """Those that hold a fact's function."""
        self._checks = {name: compile_schema(fact.shape, _misfit) for name, fact in config.facts.items() if fact.shape}
        self._live = {name: self._source(name, fact) for name, fact in config.facts.items() if not fact.history}
        self._counts_a_tool: set[str] = set()
        self._of_tool = lru_cache(1024)(self._for_tool)
        self._is_caught_up, self._next_upkeep = not self.series, 0.0
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._hanging = {name: set[Future[Any]]() for name in self._live}

    def _source(self, name: str, fact: Fact) -> Callable[[dict[str, Any], float], Any]:
        if fact.lookup:
            tool = lookups.tool_for(name, fact.lookup, self._kernel.tools)
            return partial(lookups.look_up, self._kernel, tool, fact.lookup)
        function, file = functions.load(name, fact.function or "", fact.folder)
        self.files += filter(None, [file])
        return lambda known, _: function(
            functions.FactCall(tool=known["tool"], args=known["args"], remit=known["remit"]), known["facts"]
        )

    # History

    def start(self) -> None:
        """Count what the ledger has that the histories lack. If the store is down, that is done when it is back."""
        try:
            self._keep_up()
        except StoreUnavailable:
            self._database.postpone(self._keep_up)

    def _keep_up(self) -> None:
        self._next_upkeep = monotonic() + backlog.UPKEEP
        backlog.catch_up(self._database, self._kernel.config, self._kernel.clock())
        self._is_caught_up = True
        if self.series:
            history.sweep(self._database, self._kernel.clock())

    def recording(self, tool: str) -> list[Series]:
        return self._of_tool(tool)[1]

    def _for_tool(self, tool: str) -> tuple[dict[str, Fact], list[Series], list[Series]]:
        """Its facts, the series that count its calls, and those together with the ones that it reads."""
        facts = established_for(self._declared, tool)
        recorded = {series.id: series for series in self.series.values() if series.settings.counts(tool)}
        read = {series.id: series for name, series in self.series.items() if name in facts}
        return facts, list(recorded.values()), list((recorded | read).values())

    def plan(self, tool: str, args: Mapping[str, Any], claims: Mapping[str, Any], tree: str) -> Plan:
        if self.series and self._is_caught_up and monotonic() > self._next_upkeep:
            self._next_upkeep = monotonic() + backlog.UPKEEP
            self._database.postpone(self._keep_up)
        facts, recorded, involved = self._of_tool(tool)
        if not (facts or recorded):
            return NO_FACTS
        keys = {series.id: series.key(args, claims, tree) for series in involved}
        entries = [series.entry(key, tool, args, tree) for series in recorded if (key := keys[series.id])]
        windows = {name: (series, keys[series.id]) for name in facts if (series := self.series.get(name))}
        return Plan(facts, windows, entries, sorted(filter(None, keys.values())))

    # Establishing

    def establish(self, plan: Plan, of_history: Callable[[Series, str], Any], known: dict[str, Any]) -> dict[str, Any]:
        """`known` has `tool`, `args` and `remit`."""
        values: dict[str, Any] = {}
        for name in plan.facts:
            try:
                if name in self.given:
                    value = self.given[name]
                elif name in plan.windows:
                    value = self._history(*plan.windows[name], of_history, known)
                else:
                    value = self._fetch(name, deepcopy({**known, "facts": values}))
                if check := self._checks.get(name):
                    check(value)
                values[name] = value
            except Unavailable as fault:
                raise Unavailable(f"the fact {name} cannot be established: {fault}") from None
        return values

    def _history(
        self, series: Series, key: str | None, of_history: Callable[[Series, str], Any], known: dict[str, Any]
    ) -> Any:
        for name in (path[0] for path in series.same if path[0] not in known["args"]):
            # A misspelt name would be missing from every call, which would make them all the same.
            if name not in self._kernel.tools[known["tool"]].named_arguments():
                raise Unavailable(f"the call has no argument {name}, and the tool's `args` describe none")
        if series.id not in self._counts_a_tool:
            if not any(map(series.settings.counts, list(self._kernel.tools))):
                raise Unavailable(f"it counts {', '.join(series.settings.tools)}, and there is no such tool")
            self._counts_a_tool.add(series.id)
        if not self._is_caught_up:
            raise Unavailable("the ledger's earlier calls are still being counted")
        if key is None:
            raise Unavailable("it is kept per requester, and the remit has no requested_by.id")
        return of_history(series, key)

    def _fetch(self, name: str, known: dict[str, Any]) -> Any:
        """In a thread that can be left behind."""
        seconds, loop, hanging = deadline.ends(3600) - monotonic(), deadline.origin(), self._hanging[name]
        # Rego still has to be asked afterwards.
        seconds -= min(0.25, seconds / 5)
        if len(hanging) >= MAX_HANGING:
            raise Unavailable(f"{len(hanging)} earlier tries still hang")

        def fetch() -> Any:
            value = self._live[name](known, seconds)
            return read_value(
                functions.awaited(value, loop, seconds) if inspect.isawaitable(value) else value, MAX_BYTES
            )

        fetching = deadline.in_thread("kernos-fact", fetch)
        try:
            fault = fetching.exception(max(0.0, seconds))
        except TimeoutError as late:
            fault = late
            hanging.add(fetching)
            fetching.add_done_callback(hanging.discard)
        if fault is None:
            return fetching.result()
        raise Unavailable("it did not come in time" if isinstance(fault, TimeoutError) else _failure(fault))


def _misfit(where: str, why: str) -> Exception:
    return Unavailable(mask_text(f"{where or 'it'} does not fit its `schema`: {why}"))


def _failure(fault: BaseException) -> str:
    """Another error's text may hold a credential, and this is shown to the agent."""
    if isinstance(fault, Unavailable | KernosError):
        return mask_text(getattr(fault, "detail", str(fault)))
    frames = traceback.extract_tb(fault.__traceback__)
    return f"it failed with {type(fault).__name__} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"
