"""Getting the newest archive from a file or a web server. Nothing here is trusted.

A feed's `fetch` gives the archive, or None if it is known to be unchanged; a failure is `OSError`. Its `place` is fit
to be shown, and its `pause` is the seconds to wait before asking again.
"""

from pathlib import Path
from time import monotonic

from kernos.network import shown
from kernos.policy.bundle.archive import LARGEST
from kernos.policy.settings import Access, BundleSource

LONG_POLLING = "application/vnd.openpolicyagent.bundles"
"""The content type by which a server says that it holds a request until the bundle changes."""
HOLD = 30
_SILENCE_LIMIT = 5.0
_DOWNLOAD_LIMIT = 60.0


def read_archive(file: Path) -> bytes:
    """Reads one byte too many at most, so that `unpack` refuses what is too large."""
    with file.open("rb") as handle:
        return handle.read(min(file.stat().st_size or LARGEST, LARGEST) + 1)


class FileFeed:
    def __init__(self, file: Path, poll: float | None) -> None:
        self.place = str(file)
        self.pause = poll or 1.0
        self._file = file
        self._seen: object = None

    def fetch(self) -> bytes | None:
        stat = self._file.stat()
        seen = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if seen == self._seen:
            return None
        archive = read_archive(self._file)
        self._seen = seen
        return archive


class UrlFeed:
    """OPA's bundle protocol, of which a static file server's plain GET is a part."""

    def __init__(self, url: str, access: Access, poll: float | None = None) -> None:
        from kernos.policy.web import open_session

        self.place = shown(url)
        self.pause = self._poll = poll or 10.0
        self._url = url
        self._session = open_session(url, access)
        self._etag: str | None = None
        self._holds = False

    def fetch(self) -> bytes | None:
        from urllib3.exceptions import HTTPError

        from kernos.policy.web import cause_of

        started, etag, held = monotonic(), self._etag, self._holds
        self.pause, self._holds = self._poll, False
        try:
            # Closing keeps no connection for a forked child to share.
            with self._session:
                archive = self._get(started, HOLD if held else 0)
        except (OSError, HTTPError, ValueError) as error:
            raise OSError(cause_of(error)) from None
        # A server that only claims to hold requests must not be asked without a break.
        if self._holds and (self._etag != etag or monotonic() - started > HOLD / 2):
            self.pause = min(self._poll, 0.1)
        return archive

    def _get(self, started: float, hold: int) -> bytes | None:
        headers = {"Accept-Encoding": "identity", "Prefer": "modes=snapshot" + (f";wait={hold}" if hold else "")}
        if self._etag:
            headers["If-None-Match"] = self._etag
        timeout = (_SILENCE_LIMIT, _SILENCE_LIMIT + hold)
        with self._session.get(self._url, headers=headers, timeout=timeout, stream=True) as response:
            if response.status_code == 304 and self._etag:
                self._holds = bool(hold) or response.headers.get("Content-Type") == LONG_POLLING
                return None
            if response.status_code != 200:
                raise OSError(f"HTTP {response.status_code}")
            archive = bytearray()
            while len(archive) <= LARGEST and (chunk := response.raw.read1(2**20, decode_content=False)):
                archive += chunk
                if monotonic() > started + hold + _DOWNLOAD_LIMIT:
                    raise OSError(f"the download took more than {_DOWNLOAD_LIMIT:g} s")
            self._etag = response.headers.get("ETag")
            self._holds = bool(self._etag) and response.headers.get("Content-Type") == LONG_POLLING
            return bytes(archive)


def open_feed(source: BundleSource) -> FileFeed | UrlFeed:
    return FileFeed(source.file, source.poll) if source.file else UrlFeed(str(source.url), source, source.poll)
