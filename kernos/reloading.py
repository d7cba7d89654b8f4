"""Putting an edited configuration in force while a Kernel serves.

All that a Kernel makes from its configuration is in its attributes. A reload makes a second set of them on a copy,
which no call can see, and then gives the Kernel that set in one assignment. So:

- an edit is in force whole, or not at all, except that a key is trusted only while the files list it;
- a `pinned` method works on the set that was in force when it began, to its end;
- the old engine is closed only when no such method is left.
"""

import logging
import os
import signal
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic, time
from typing import TYPE_CHECKING, Literal, NamedTuple

from kernos.config import Config, assemble
from kernos.config.includes import Files, Include
from kernos.config.trust import Documents, listed_keys, read_leniently
from kernos.config.watching import Snapshot, snapshot
from kernos.errors import ConfigError, KernosError
from kernos.forks import watch_forks
from kernos.masking import mask_text
from kernos.pinning import pinned_view
from kernos.policy.sources import DATA_FILES
from kernos.remit.keyring import Keyring
from kernos.store import ledger
from kernos.tools import registry
from kernos.tools.tool import Tool

if TYPE_CHECKING:
    from kernos.kernel import Kernel

State = Literal["ok", "refused", "needs_restart"]

AT_START_ONLY = ("store", "state_folder", "service")
"""Sections that keep their running values until a restart."""
LOOK = 1.0
"""Seconds between looks at the files. An edit is taken once two looks agree, so that a save has ended."""
RETRY = 15.0
"""The cause of a refusal may pass without an edit: an issuer that was down, a bundle not yet signed by the new key."""
GRACE = 5.0
"""For how long an engine outlives its replacement, for whoever took it without being pinned."""

log = logging.getLogger("kernos")


class _Retired(NamedTuple):
    in_use: "weakref.ref[Kernel]"
    kernel: "Kernel"
    due: float


class Reloader:
    def __init__(self, kernel: "Kernel", config: Config) -> None:
        self.state: State = "ok"
        self.loaded_at = time()
        self.at_start_only = [*AT_START_ONLY]
        """A program adds the sections that it reads only once itself."""
        self.lock = threading.RLock()
        """Held by whoever changes the Kernel's attributes."""
        self._kernel, self._current = kernel, pinned_view(kernel)
        self._retired: list[_Retired] = []
        self._seen = _look(_sources(config))
        self._documents: Documents = config.documents
        self._refusal: tuple[str, float] | None = None
        self._wishes: SimpleQueue[None] = SimpleQueue()
        self._follows = self._closed = self._has_thread = self._lost_thread = False
        watch_forks(self)

    def pin(self, kernel: "Kernel") -> "Kernel":
        if self._lost_thread:
            self._start()
        return self._current if kernel is self._kernel else kernel

    # What the Kernel keeps from one configuration to the next

    def keyring_for(self, config: Config) -> Keyring:
        """The same one if it can be: it follows its own files, and an issuer that is down should block no edit."""
        old = vars(self._current).get("config")
        is_same = old and (old.keys, old.proxy) == (config.keys, config.proxy)
        return self._current.keyring if is_same else Keyring(config.keys, config.proxy)

    def tools_for(self, config: Config) -> dict[str, Tool]:
        """A tool that has not changed stays the same object, and so keeps the `root` that it resolved at first."""
        tools = registry.configured_tools(config)
        old: dict[str, Tool] = vars(self._current).get("tools", {})
        for id in (id for id in old if id not in self._current.config.tools):
            tools = registry.with_tool(tools, id, old[id].spec, config)
        return {id: old[id] if id in old and old[id].spec == tool.spec else tool for id, tool in tools.items()}

    # Reloading

    def reload(self) -> None:
        """Put the files in force as they are now, or raise `ConfigError` and only withdraw keys."""
        with self.lock:
            file = self._current.config.file
            if file is None or self._closed:
                raise ConfigError("only an open Kernel that was made from a file can reload")
            try:
                fresh, waiting = self._prepare(file)
            except Exception as error:
                self._withdraw_keys(file)
                why = (
                    mask_text(str(error))
                    if isinstance(error, KernosError)
                    else f"it failed with {type(error).__name__}"
                )
                if not self._refusal or self._refusal[0] != why:
                    log.error("the configuration was not reloaded, and the last good one serves on: %s", why)
                    self._report("config.refused", why=why)
                self.state, self._refusal = "refused", (why, monotonic() + RETRY)
                raise ConfigError(why) from error
            self._documents = fresh.config.documents
            fresh.keyring.keep_to(None)
            old, self._current = self._current, pinned_view(fresh)
            self._kernel.__dict__ = vars(fresh)
            self.state, self.loaded_at, self._refusal = "needs_restart" if waiting else "ok", time(), None
            self._retired.append(_Retired(weakref.ref(old), pinned_view(old), monotonic() + GRACE))
            for policy in filter(None, (old.policy, old.shadow.policy if old.shadow else None)):
                policy.stop_following()
            # A new history has missed the calls that were allowed while it was being counted.
            fresh.facts.start()
            if waiting:
                log.warning("the configuration was reloaded, but a change to %s needs a restart", ", ".join(waiting))
            self._report("config.reloaded", needs_restart=waiting)
            self._start()

    def catch_up(self) -> None:
        """For a caller that must not decide by files that have been edited since: `reload` if they have."""
        with self.lock:
            if self._refusal or _look(self._seen) != self._seen:
                self.reload()

    def _prepare(self, file: Path) -> tuple["Kernel", list[str]]:
        """The Kernel as the files describe it, and the sections in which it cannot follow them."""
        running, files = self._current, Files(file)
        places = [*_sources(running.config), *running.facts.files]
        try:
            # This first reading only tells which files there are.
            places += _sources(assemble(files))
        finally:
            self._seen = _look([*places, *files.includes])
        stated = assemble(Files(file))
        waiting = [name for name in self.at_start_only if getattr(stated, name) != getattr(running.config, name)]
        fresh = pinned_view(running, dict(vars(running)))
        try:
            fresh.configure(stated.with_sections({name: getattr(running.config, name) for name in waiting}))
            fresh.protect(*stated.own_files() if waiting else ())
            if _look(self._seen) != self._seen:
                raise ConfigError("its files changed while they were read")
        except BaseException:
            for part in set(fresh.parts()) - set(running.parts()):
                part.close()
            raise
        self._seen = _look(fresh.facts.files) | self._seen
        return fresh, waiting

    def _withdraw_keys(self, file: Path) -> None:
        self._documents = read_leniently(file, self._documents)
        if (remit_keys := listed_keys(self._documents)) is not None:
            self._current.keyring.keep_to(remit_keys)
        if (bundle_keys := listed_keys(self._documents, "bundle")) is not None:
            self._current.policy.keep_to(map(Path, bundle_keys))

    def _report(self, kind: str, **body: object) -> None:
        kernel = self._current
        with suppress(KernosError):
            ledger.report(kernel.database, kind, {"file": str(kernel.config.file), "pid": os.getpid(), **body})

    # In the background

    def follow(self) -> None:
        """From now on, reload whenever a file of the configuration changes."""
        self._seen, self._follows = _look(self._current.facts.files) | self._seen, True
        self._start()

    def on_sighup(self) -> None:
        """For a program's main thread: reload on that signal too."""
        self.follow()
        signal.signal(signal.SIGHUP, lambda *_: self._wishes.put(None))

    def _start(self) -> None:
        with self.lock:
            if not (self._has_thread or self._closed):
                threading.Thread(
                    target=_run, args=(weakref.ref(self), self._wishes), name="kernos-reload", daemon=True
                ).start()
            self._has_thread, self._lost_thread = True, False

    def tick(self, is_asked: bool, before: Snapshot) -> Snapshot | None:
        """Returns the files as they are, for the next tick; or None once the Kernel is closed."""
        now = _look(self._seen) if self._follows else {}
        is_due = now != self._seen or (self._refusal and monotonic() > self._refusal[1])
        if is_asked or (self._follows and now == before and is_due):
            with suppress(ConfigError):
                self.reload()
        with self.lock:
            for retired in [each for each in self._retired if each.in_use() is None and monotonic() > each.due]:
                self._retire(retired)
                # By now the other workers count a new history too.
                self._current.facts.start()
        return None if self._closed else now

    def _retire(self, retired: _Retired) -> None:
        self._retired = [each for each in self._retired if each is not retired]
        for part in retired.kernel.parts():
            part.close()

    def after_fork(self) -> None:
        """Threads do not survive a fork, and a child that never decides should not follow the files."""
        if not self.lock.acquire(blocking=False):
            # The parent was in the middle of a reload, which the child must do for itself.
            self._seen = {place: {} for place in self._seen}
        self.lock, self._wishes = threading.RLock(), SimpleQueue()
        self._lost_thread, self._has_thread = self._lost_thread or self._has_thread, False

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._wishes.put(None)
            for retired in self._retired:
                self._retire(retired)


def _run(reloader: "weakref.ref[Reloader]", wishes: SimpleQueue[None]) -> None:
    """It holds the Kernel only for a tick, so one that was dropped without `close` can still be collected."""
    seen: Snapshot | None = {}
    while seen is not None:
        is_asked = False
        with suppress(Empty):
            wishes.get(timeout=LOOK)
            is_asked = True
        try:
            seen = alive.tick(is_asked, seen) if (alive := reloader()) else None
        except Exception as error:  # noqa: BLE001 - later edits must still arrive
            log.error("following the configuration failed with %s", type(error).__name__)
        alive = None


def _sources(config: Config) -> list[Path | Include]:
    """All that a reload reads. A bundle is followed by its subscription."""
    policies = [config, *filter(None, [config.shadow])]
    others = {
        config.state_folder,
        *config.service.own_files(),
        *(each.bundle and each.bundle.file for each in policies),
    }
    return [*(file for file in config.own_files() if file not in others), *config.includes]


def _look(places: Iterable[Path | Include]) -> Snapshot:
    return snapshot(places, lambda file: file.suffix.lower() == ".rego" or file.name.lower() in DATA_FILES)
