"""The team's own OPA as the engine."""

from time import time
from typing import Any
from urllib.parse import urlsplit

from kernos.connections import TcpPool
from kernos.engine.client import Server, ServerEngine
from kernos.engine.wire import request_forms
from kernos.errors import Refused
from kernos.policy.settings import RemoteOpa


class _Remote(Server, TcpPool):
    def __init__(self, settings: RemoteOpa) -> None:
        url = urlsplit(settings.url)
        super().__init__(settings.url)
        headers = {"Content-Type": "application/json", **settings.headers()}
        # Another version may stand behind the URL at any moment, so each answer must name its own.
        self.forms = request_forms(url.netloc, url.path.rstrip("/"), headers, with_version=True)
        if url.scheme == "https":
            from kernos.policy.web import tls_context

            self.tls = tls_context(settings)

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
