"""The Kernel that a scenario runs on. Scenarios share one for as long as none could tell."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kernos.authoring import fixtures
from kernos.authoring.subject import Subject
from kernos.authoring.throwaway import throwaway_kernel
from kernos.documents import to_sorted_json
from kernos.kernel import Kernel
from kernos.policy.bundle.data import as_json
from kernos.policy.check import analyse

_NOT_CALLED = {"function": f"{fixtures.__name__}:{fixtures.not_called.__name__}"}


class Stage:
    def __init__(self, subject: Subject, clock: Callable[[], float]) -> None:
        self._subject, self._clock, self._stack = subject, clock, ExitStack()
        self._open: tuple[object, Kernel] | None = None
        self.data = b"{}"
        """The fixture that the present Kernel has."""

    def close(self) -> None:
        self._open = None
        self._stack.close()

    def kernel_for(self, data: Mapping[str, Any], barred: frozenset[str]) -> Kernel:
        """One that has this fixture over its data, and has not loaded the functions of the `barred` facts."""
        config, self.data = self._subject.config, to_sorted_json(as_json(data, "data"))
        stubs = {name: fact for name, fact in config.facts.items() if fact.function and name in barred}
        key = (self.data, list(stubs))
        if self._open and self._open[0] == key and not _remembers(self._open[1]):
            return self._open[1]
        self.close()
        facts = config.facts | {name: fact.model_copy(update=_NOT_CALLED) for name, fact in stubs.items()}
        changes = {"always": self._subject.always, "engine": self._subject.engine, "facts": facts}
        changes |= self._with_data(data) if data else {}
        kernel = self._stack.enter_context(throwaway_kernel(config, self._clock, **changes))
        self._open = (key, kernel)
        return kernel

    def _with_data(self, fixture: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the Rego alone, since nothing may replace what a data file sets."""
        bundle = self._subject.bundle
        data = fixtures.with_data(bundle, fixture)
        # Here a fault is still told by the name of the author's file.
        analyse(bundle.sources, data).admit(self._subject.tools)
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="kernos-")))
        for number, source in enumerate(bundle.sources):
            if not source.builtin:
                (folder / f"{number}.rego").write_bytes(source.text.encode())
        return {"policies": (folder,), "data": data}


def _remembers(kernel: Kernel) -> bool:
    """Whether it has counted a call in a history that a new remit would see."""
    shared = {series.id for series in kernel.facts.series.values() if series.settings.per != "tree"}
    return any(kernel.database.read("SELECT 1 FROM history WHERE series = ? LIMIT 1", (id,)) for id in shared)
