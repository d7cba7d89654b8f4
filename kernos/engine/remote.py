"""The team's own OPA as the engine."""

import socket
from functools import partial
from time import time
from typing import Any
from urllib.parse import urlsplit

from kernos.deadline import in_thread
from kernos.engine.client import Server, ServerEngine, time_left
from kernos.engine.wire import request_forms
from kernos.errors import Refused
from kernos.policy.settings import RemoteOpa


class _Remote(Server):
    def __init__(self, settings: RemoteOpa) -> None:
        url = urlsplit(settings.url)
        self.hostname = url.hostname
        self.port = url.port or (443 if url.scheme == "https" else 80)
        headers = {"Content-Type": "application/json", **settings.headers()}
        # Another version may stand behind the URL at any moment, so each answer must name its own.
        super().__init__(request_forms(url.netloc, url.path.rstrip("/"), headers, with_version=True))
        if url.scheme == "https":
            from kernos.policy.web import tls_context

            self.tls = tls_context(settings)

    def connect(self, ends: float) -> socket.socket:
        failure = OSError("its name has no address")
        addresses = self._resolve(ends)
        for tried, (family, kind, protocol, _, address) in enumerate(addresses):
            # An address that swallows packets must leave time for the others.
            share = time_left(ends) / (len(addresses) - tried)
            connection = None
            try:
                connection = socket.socket(family, kind, protocol)
                connection.settimeout(share)
                connection.connect(address)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            except OSError as error:
                failure = error
                if connection:
                    connection.close()
            else:
                return connection
        raise failure

    def _resolve(self, ends: float) -> list[Any]:
        lookup = partial(socket.getaddrinfo, self.hostname, self.port, type=socket.SOCK_STREAM)
        try:
            return in_thread("kernos-resolve", lookup).result(time_left(ends))
        except (socket.gaierror, UnicodeError) as error:
            raise OSError(f"{self.hostname} does not resolve ({error})") from None

    def missed_deadline(self) -> None:
        """Looking after this server is the team's job."""


class RemoteEngine(ServerEngine):
    """Its bundle can change at any moment, so `reads` stays unknown. It may be down when Kernos starts."""

    def __init__(self, settings: RemoteOpa, deadline: float) -> None:
        super().__init__(_Remote(settings), deadline)
        self._settings = settings

    def status(self) -> dict[str, Any]:
        try:
            revision = self.check()
        except Refused as refusal:
            return {"revision": None, "healthy": False, "unreachable": {"at": time(), "why": str(refusal)}}
        why = self.failed_update()
        return {"revision": revision, "healthy": self.healthy(), "refused": why and {"at": time(), "why": why}}

    def healthy(self) -> bool:
        with self._client() as client:
            return bool(client.check_health({"bundles": True}, f"{self._settings.url.rstrip('/')}/health"))

    def failed_update(self) -> str | None:
        """Why OPA did not take its latest bundle, if its status API tells. `/health` stays green when that happens."""
        try:
            with self._client() as client:
                bundles = client.get_status()["result"]["bundles"]
            faults = [f"{name}: {bundle['message']}" for name, bundle in bundles.items() if bundle.get("code")]
        except (OSError, LookupError, TypeError, AttributeError):
            return None
        return "; ".join(faults)[:1000] or None

    def _client(self) -> Any:
        from opa_client.opa import OpaClient  # type: ignore[import-untyped, unused-ignore]

        from kernos.policy.web import open_session

        client = OpaClient(timeout=self._deadline)
        # Its own session obeys HTTP_PROXY and takes no CA file, and its URLs have no room for a path prefix.
        client.close_connection()
        client._session = open_session(self._settings.url, self._settings)
        client.root_url = f"{self._settings.url.rstrip('/')}/v1"
        return client
