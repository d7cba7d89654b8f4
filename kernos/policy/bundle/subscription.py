"""Following a published bundle: each offer is verified, then takes over or is refused while the last good serves on."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic, time
from typing import Any

from kernos.errors import ConfigError, KernosError
from kernos.policy.bundle.archive import BadBundle
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.feeds import FileFeed, open_feed
from kernos.policy.bundle.last_good import LastGood, Mark
from kernos.policy.bundle.signing import read_public_keys, verify
from kernos.policy.settings import BundleSource

_log = logging.getLogger("kernos.bundle")
_RETRY = 15.0


class Subscription:
    """Puts the best bundle there is in force at once, through `activate`, or raises `ConfigError`."""

    def __init__(
        self,
        source: BundleSource,
        state: Path,
        activate: Callable[[Bundle, Callable[[], None]], None],
        report: Callable[[str, dict[str, Any]], None],
    ) -> None:
        self.refused: dict[str, Any] | None = None
        """When and why the bundle that is published now was refused."""
        self.unreachable: dict[str, Any] | None = None
        """Since when and why nothing can be fetched."""
        self._source = source
        self._activate = activate
        self._report = report
        self._keys = self._configured_keys = read_public_keys(source.keys)
        self._feed = open_feed(source)
        self._last_good = LastGood(state, source.name, self._keys)
        self._kept = FileFeed(self._last_good.archive, None)
        self._mark: Mark | None = None
        self._retry: tuple[float, bytes] | None = None
        self._stopped = threading.Event()
        self._following = False

        self._last_good.mark()
        self._take_published()
        fault = None if self._mark else self._take_kept()
        if self._mark is None:
            trouble: dict[str, Any] = self.refused or self.unreachable or {}
            raise ConfigError(
                f"bundle: {self._feed.place} {'is refused' if self.refused else 'cannot be read'}: {trouble['why']}; "
                + (f"the last good bundle is refused too: {fault}" if fault else "there is no last good bundle")
            )

    @property
    def accepted_at(self) -> float:
        return self._mark.accepted_at if self._mark else time()

    def follow(self) -> None:
        """Start following in this process."""
        pause = self._feed.pause
        if self._following:
            # A forked child: the parent's thread may have fetched an update and not applied it yet.
            self._feed, self._kept, pause = open_feed(self._source), FileFeed(self._last_good.archive, None), 0
            self._stopped = threading.Event()
        self._following = True
        threading.Thread(target=self._run, args=(pause,), name="kernos-bundle", daemon=True).start()

    def keep_to(self, listed: Iterable[Path]) -> None:
        """Accept further bundles only from those of its keys that these files have too."""
        ids: set[str] = set()
        for file in listed:
            with suppress(ConfigError):
                ids.update(read_public_keys([file]))
        self._keys = {id: key for id, key in self._configured_keys.items() if id in ids}
        self._last_good.trusted = self._keys

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, pause: float) -> None:
        while not self._stopped.wait(pause):
            try:
                self._take_published()
                # Another process of this gateway may have got a version that this one missed.
                self._take_kept()
            except Exception:  # noqa: BLE001 - whatever happens, later updates must still arrive
                _log.exception("following bundle %s failed", self._source.name)
            pause = self._feed.pause

    def _take_published(self) -> None:
        try:
            archive = self._feed.fetch()
        except OSError as error:
            self.unreachable = self._note("bundle.unreachable", self.unreachable, error.strerror or str(error))
            return
        self.unreachable = None
        if archive is None and self._retry and monotonic() >= self._retry[0]:
            archive = self._retry[1]
        if archive is None or self._stopped.is_set():
            return
        self._retry = None
        try:
            self._take(archive)
        except (KernosError, OSError) as error:
            if not isinstance(error, BadBundle):
                # The cause may pass: a full disk, an OPA that did not start, a tool not yet registered.
                self._retry = (monotonic() + _RETRY, archive)
            self.refused = self._note("bundle.refused", self.refused, str(error))
        else:
            self.refused = None

    def _take_kept(self) -> str | None:
        """Returns why the kept bundle is of no use, if there is one."""
        try:
            with suppress(FileNotFoundError):
                if (archive := self._kept.fetch()) is not None:
                    self._take(archive)
        except (KernosError, OSError) as error:
            return str(error)
        return None

    def _take(self, archive: bytes) -> None:
        verified = verify(archive, self._keys)
        label = verified.bundle.label
        if label.name != self._source.name:
            raise BadBundle(f"it is the bundle {label.name!r}, not {self._source.name!r}")
        if self._mark and (self._mark.revision, self._mark.key_id) == (label.revision, verified.key_id):
            return
        for mark in filter(None, (self._mark, self._last_good.mark())):
            if mark.key_id in self._keys:
                mark.refuse_if_behind(label)
        kept: list[tuple[Mark, bool]] = []
        self._activate(verified.bundle, lambda: kept.append(self._last_good.keep(verified)))
        self._mark, first = kept[0]
        if first:
            body = {"version": label.version, "revision": label.revision, "key_id": verified.key_id}
            self._tell("bundle.activated", body)

    def _note(self, kind: str, known: dict[str, Any] | None, why: str) -> dict[str, Any] | None:
        """Report a trouble once, however often it is met."""
        if self._stopped.is_set() or (known and known["why"] == why):
            return known
        _log.warning("%s: %s: %s", kind, self._feed.place, why)
        self._tell(kind, {"why": why, "serving": self._mark.revision if self._mark else None})
        return {"at": time(), "why": why}

    def _tell(self, kind: str, body: dict[str, Any]) -> None:
        try:
            self._report(kind, {"name": self._source.name, "source": self._feed.place, **body})
        except KernosError as error:
            _log.warning("%s was not recorded: %s", kind, error)
