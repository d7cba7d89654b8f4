"""The two ways to a server: a process of the gateway's own, and Streamable HTTP."""

import asyncio
import os
import signal
import ssl
import subprocess
from collections.abc import AsyncIterator, Collection, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import httpx2
from mcp.client.stdio import get_default_environment
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from kernos.config.mcp import ServerSettings
from kernos.documents import to_json
from kernos.errors import KernosError
from kernos.gateway.mcp.wire import MAX_MESSAGE, Message, Wire, member
from kernos.network import Proxy, authorities

_GRACE = 1.0


class NoAnswer(KernosError):
    """The server stopped, ran out of time or answered nonsense."""


class Server(NamedTuple):
    name: str
    """Empty for the one that is named on the command line."""
    settings: ServerSettings
    credentials: Mapping[str, str]
    """Its variables, or its headers."""
    secrets: Collection[str]
    """Those among them, and in its command or URL."""
    timeout: float
    proxy: Proxy | None = None

    def __repr__(self) -> str:
        return self.name or self.settings.command[0]

    def failed_start(self, fault: Exception) -> str:
        return f"{self!r} did not start as an MCP server {'over HTTP' if self.settings.url else 'on stdio'}: {fault}"


class Receiver(Protocol):
    def receive(self, raw: bytes, related: int | None = None) -> None:
        """`related` is the id of the request on whose stream the message came."""

    def awaits(self, id: int) -> bool: ...

    def give_up(self, id: int, why: str) -> None: ...


class Upstream(Protocol):
    ended: asyncio.Future[None]

    def send(self, message: Message, headers: Mapping[str, str]) -> None: ...


class _Piped(Wire):
    def send(self, message: Message, headers: Mapping[str, str]) -> None:
        self.write(message)


@asynccontextmanager
async def started(server: Server, receiver: Receiver) -> AsyncIterator[Upstream]:
    """Start the server with HOME, LOGNAME, PATH, SHELL, TERM, USER and its own variables, and end it afterwards."""
    pipe, variables, settings = subprocess.PIPE, {**get_default_environment(), **server.credentials}, server.settings
    try:
        process = subprocess.Popen(
            settings.command, stdin=pipe, stdout=pipe, env=variables, cwd=settings.cwd, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise NoAnswer(f"{error.strerror}: {error.filename}" if isinstance(error, OSError) else str(error)) from None
    try:
        assert process.stdin and process.stdout
        wire = _Piped(receiver.receive)
        await wire.open(process.stdout, process.stdin)
        try:
            yield wire
        finally:
            wire.close()
    finally:
        await asyncio.shield(asyncio.to_thread(_end, process))


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Its stdin is closed by now. A launcher's children are in its process group."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, ending)
    process.wait()


class _Remote:
    """The SDK's transport refuses an answer that needs mending, and does not say which request a message is about."""

    def __init__(self, url: str, client: httpx2.AsyncClient, receiver: Receiver) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._url, self._client, self._receiver = url, client, receiver
        self._host = urlsplit(url).hostname  # Some services put the credential in the path.
        self._session: dict[str, str] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._greeted: asyncio.Task[None] | None = None

    def send(self, message: Message, headers: Mapping[str, str]) -> None:
        method = message.get("method")
        cancelled = self._requests.get(member(message, "params").get("requestId", -1))
        if cancelled:
            cancelled.cancel()
            if headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS:
                return
        id = message.get("id") if method else None
        posting = self._spawn(self._post(message, id, headers, self._greeted))
        if id is not None:
            self._requests[id] = posting
            posting.add_done_callback(lambda _: self._requests.pop(id))
        elif method == "notifications/initialized":
            self._greeted = posting
            self._spawn(self._listen(headers, posting))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _post(
        self, message: Message, id: int | None, headers: Mapping[str, str], after: asyncio.Task[None] | None
    ) -> None:
        if after and not after.done():
            await asyncio.wait([after])
        place, why = _Place(), "the server closed the connection without an answer"
        try:
            status = await self._exchange("POST", to_json(message), headers, id, place)
            # A server may end a stream early, for the client to come back for the rest.
            while id is not None and status == 200 and place.event and self._receiver.awaits(id):
                await asyncio.sleep(place.retry)
                status = await self._exchange("GET", None, headers, id, place)
            if status >= 300:
                why = f"{self._host} answered with HTTP {status}"
                why += "; check the server's `headers`" * (status in (401, 403))
            lost = status in (400, 404) and bool(self._session) and id is not None and self._receiver.awaits(id)
        except httpx2.HTTPError as error:
            why = f"no answer came from {self._host} ({type(error).__name__})"
            lost = isinstance(error, httpx2.ConnectError)
        if lost and not self.ended.done():
            self.ended.set_result(None)
        if id is not None:
            self._receiver.give_up(id, why)

    async def _listen(self, headers: Mapping[str, str], after: asyncio.Task[None]) -> None:
        """For what the server says outside any request."""
        await asyncio.wait([after])
        place = _Place()
        while True:
            with suppress(httpx2.HTTPError):
                if await self._exchange("GET", None, headers, None, place) != 200:
                    return
            await asyncio.sleep(max(place.retry, _GRACE))

    async def _exchange(
        self, verb: str, body: bytes | None, headers: Mapping[str, str], id: int | None, place: "_Place"
    ) -> int:
        headers = {**headers, **self._session, **({"last-event-id": place.event} if place.event else {})}
        async with self._client.stream(verb, self._url, content=body, headers=headers) as answer:
            if answer.is_success and (session := answer.headers.get("mcp-session-id")):
                self._session = {"mcp-session-id": session}
            if answer.headers.get("content-type", "").lower().startswith("text/event-stream"):
                async for event in httpx2.EventSource(answer, max_event_size=MAX_MESSAGE):
                    place.event = event.id or place.event
                    place.retry = place.retry if event.retry is None else event.retry / 1000
                    self._receiver.receive(event.data.encode(), id)
                    if verb == "GET" and id is not None and not self._receiver.awaits(id):
                        break
            elif not (self._session and answer.status_code == 404):
                whole = bytearray()
                async for chunk in answer.aiter_bytes():
                    whole += chunk
                    if len(whole) > MAX_MESSAGE:
                        raise httpx2.DecodingError("too large")
                self._receiver.receive(bytes(whole), id)
            return answer.status_code

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._session:
            with suppress(httpx2.HTTPError):
                await self._client.delete(self._url, headers=self._session, timeout=_GRACE)


class _Place:
    """Where a stream of events got to."""

    event: str = ""
    retry: float = 1.0


@asynccontextmanager
async def reached(server: Server, receiver: Receiver) -> AsyncIterator[Upstream]:
    """No redirect is followed, since it would take the credentials elsewhere."""
    url, proxy = str(server.settings.url), server.proxy
    async with httpx2.AsyncClient(
        headers={"accept": "application/json, text/event-stream", "content-type": "application/json"}
        | {name.lower(): value for name, value in server.credentials.items()},
        proxy=proxy.url.get_secret_value() if proxy and proxy.serves(urlsplit(url).hostname or "") else None,
        verify=ssl.create_default_context(cafile=file) if (file := authorities()) else True,
        trust_env=False,
        timeout=httpx2.Timeout(None, connect=10),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
    ) as client:
        remote = _Remote(url, client, receiver)
        try:
            yield remote
        finally:
            await remote.close()
