"""The public keys that are trusted right now.

Files are read again every second, so removing one withdraws its key. URLs are fetched again every minute, in the
background, and sooner for an unknown key id; their keys lapse when the issuer has been out of reach for 15 minutes.
"""

import logging
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from time import monotonic

from kernos.deadline import about_to_block, ends
from kernos.errors import ConfigError
from kernos.network import Proxy, session_to, shown
from kernos.remit.keys import PublicKey, public_keys, read_public_keys

REREAD, REFETCH, REFETCH_UNKNOWN, LAPSE, FETCH_TIMEOUT = 1.0, 60.0, 5.0, 900.0, 3.0

log = logging.getLogger("kernos")


class Keyring:
    def __init__(self, sources: Sequence[Path | str], proxy: Proxy | None = None) -> None:
        self._proxy = proxy
        self._files = [source for source in sources if isinstance(source, Path)]
        self._fetched = {source: (monotonic(), _fetch(source, proxy)) for source in sources if isinstance(source, str)}
        self._read_at = self._fetch_started_at = monotonic()
        self._issuers_answer = True
        self._listed: Sequence[Path | str] | None = None
        keys = [key for path in self._files for key in read_public_keys(path)] + self._fetched_keys(self._fetched)
        self._keys = _by_id(keys)
        for key in keys:
            if key.key_id not in self._keys:
                raise ConfigError(f"keys: two different keys have the id {key.key_id!r}; give each its own")

    def get(self, key_id: str) -> PublicKey | None:
        now = monotonic()
        if self._fetched and now - self._fetch_started_at > (REFETCH if key_id in self._keys else REFETCH_UNKNOWN):
            about_to_block()
            self._fetch_started_at = now
            worth_waiting = self._issuers_answer
            fetching = threading.Thread(target=self._refetch, name="kernos-keys", daemon=True)
            fetching.start()
            self._reread()
            # Waiting for an issuer that is down would let any caller hold up the rest.
            if key_id not in self._keys and worth_waiting:
                fetching.join(ends(FETCH_TIMEOUT) - monotonic())
        elif now - self._read_at > REREAD:
            self._reread()
        return self._keys.get(key_id)

    def keys(self) -> list[PublicKey]:
        self._reread()
        return list(self._keys.values())

    def keep_to(self, listed: Sequence[Path | str] | None) -> None:
        """Trust only those of its keys that these sources have too; with None, all of them again."""
        self._listed = listed
        self._reread()

    def _reread(self) -> None:
        about_to_block()
        keys = self._keys_of([*self._fetched, *self._files])
        if self._listed is not None:
            listed = self._keys_of(self._listed)
            keys = [key for key in keys if key in listed]
        self._keys, self._read_at = _by_id(keys), monotonic()

    def _keys_of(self, sources: Iterable[Path | str]) -> list[PublicKey]:
        keys: list[PublicKey] = []
        for source in sources:
            try:
                keys += read_public_keys(source) if isinstance(source, Path) else self._fetched_keys([source])
            except ConfigError as error:
                if source in self._files:
                    log.warning("not trusted until it is mended: %s", error)
        return keys

    def _refetch(self) -> None:
        self._issuers_answer, answered = False, True
        for url in self._fetched:
            try:
                self._fetched[url] = (monotonic(), _fetch(url, self._proxy))
            except ConfigError as error:
                answered = False
                log.warning("%s", error)
        self._issuers_answer = answered
        self._reread()

    def _fetched_keys(self, urls: Iterable[str]) -> list[PublicKey]:
        answers = filter(None, map(self._fetched.get, urls))
        return [key for at, keys in answers if monotonic() - at < LAPSE for key in keys]


def _by_id(keys: Iterable[PublicKey]) -> dict[str, PublicKey]:
    """An id that two different keys claim is trusted for neither."""
    claimed: dict[str, set[PublicKey]] = {}
    for key in keys:
        claimed.setdefault(key.key_id, set()).add(key)
    return {key_id: rivals.pop() for key_id, rivals in claimed.items() if len(rivals) == 1}


def _fetch(url: str, proxy: Proxy | None) -> list[PublicKey]:
    import requests

    try:
        with session_to(url, proxy) as session:
            response = session.get(url, timeout=FETCH_TIMEOUT, allow_redirects=False)
        if response.status_code != 200:
            raise ConfigError(f"keys: {shown(url)} answered {response.status_code}; name an issuer's /v1/keys")
        return public_keys(response.json(), shown(url))
    except requests.exceptions.SSLError:
        hint = "name a private authority in SSL_CERT_FILE, or in REQUESTS_CA_BUNDLE if that is set"
        raise ConfigError(f"keys: TLS failed with {shown(url)}; {hint}") from None
    except requests.RequestException as error:
        raise ConfigError(f"keys: no keys came from {shown(url)} ({type(error).__name__}); is the issuer up?") from None
