"""A client, as the rest of the gateway reaches it: within one of its requests, or outside any."""

import asyncio
from collections.abc import Callable
from secrets import token_hex
from typing import TYPE_CHECKING, get_args

import mcp_types as types
from mcp import MCPError
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp_types.methods import CACHEABLE_METHODS
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from kernos.gateway.mcp import wire
from kernos.gateway.mcp.callers import Caller
from kernos.gateway.mcp.wire import Json, Message, member

if TYPE_CHECKING:
    from kernos.gateway.mcp.session import Session

ASKS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}
LEVELS: tuple[str, ...] = get_args(types.LoggingLevel)
Send = Callable[[Message], None]
Questions = dict[str, tuple["Client", asyncio.Future[Message]]]
"""What clients have been asked and have not yet answered, by an id that nobody can guess."""
_MAY_NEED_INPUT = ("tools/call", "prompts/get", "resources/read")


class Client:
    def __init__(self, caller: Caller, questions: Questions, send: Send | None = None) -> None:
        self.caller, self.questions, self.send = caller, questions, send
        self.version, self.name = "", ""
        self.is_unproven = caller.needs_proof
        """It has shown a token but no proof. Nothing passes between it and a server."""
        self.capabilities: Json = {}
        self.level: str | None = None
        """The least severe log that it has asked for."""
        self.watching: set[tuple[str, str]] = set()
        """Servers, each with the URI of a resource."""
        self.called: set[str] = set()
        """The servers to which a call of its has gone."""
        self.task: Json | None = None
        """The state of a request that runs as a task."""

    @property
    def is_modern(self) -> bool:
        return self.version in MODERN_PROTOCOL_VERSIONS

    def notify(self, method: str, params: Json | None = None) -> None:
        if self.send:
            self.send(wire.notification(method, params))

    def log(self, params: Json) -> None:
        least = self.level or (None if self.is_modern else LEVELS[0])
        if least and params.get("level") in LEVELS[LEVELS.index(least) :]:
            self.notify("notifications/message", {k: params[k] for k in ("level", "logger", "data") if k in params})

    async def ask(self, method: str, params: Json) -> Json:
        """The client's answer, or `MCPError`."""
        if ASKS[method] not in self.capabilities:
            raise MCPError(types.METHOD_NOT_FOUND, f"the client does not offer {ASKS[method]}")
        id, answer = token_hex(16), asyncio.get_running_loop().create_future()
        self.questions[id] = self, answer
        try:
            await self._deliver(id, method, params)
            return wire.result_of(await answer)
        except ValueError:
            raise MCPError(types.INVALID_REQUEST, "the client's answer is not valid MCP") from None
        finally:
            del self.questions[id]
            if self.task is not None and self.task["status"] == "input_required":
                self.task["status"] = "working"
            if answer.cancelled() and not self.is_modern:
                self.notify("notifications/cancelled", {"requestId": id})

    async def _deliver(self, id: str, method: str, params: Json) -> None:
        if self.send is None:
            raise MCPError(types.INVALID_REQUEST, "the client has no stream open")
        self.send(wire.request(id, method, params))


class Exchange(Client):
    """A request that is being answered. It may outlive its first answer, as a task or while it waits for input."""

    running: asyncio.Task[None]

    def __init__(self, session: "Session", message: Message, caller: Caller, send: Send) -> None:
        super().__init__(caller, session.questions, send)
        self.session, self.id, self.method = session, message["id"], message["method"]
        self.params, self.meta = member(message, "params"), member(message, "params", "_meta")
        self.version, self.name, self.capabilities = session.version, session.name, session.capabilities
        self.level = session.level
        self.progress_token = self.meta.get("progressToken")
        self.upstream_token: int | None = None
        self.discreet = False
        """The server's free text is kept from the client, since it cannot be redacted."""
        self.is_gone = False
        """Nobody waits for the answer any longer."""
        self.outcome: Json | MCPError | None = None
        self.attached = asyncio.Event()
        self.attached.set()
        self._ticks = 0

    def tick(self, text: str) -> None:
        """Progress of the gateway's own, which the server's will follow."""
        if self.task is not None:
            self.task["statusMessage"] = text
        if self.progress_token is not None:
            self._progress({"progress": self._ticks, "message": text})
            self._ticks += 1

    def relay_progress(self, said: Json) -> None:
        figures = {key: said[key] + self._ticks for key in ("progress", "total") if type(said.get(key)) in (int, float)}
        if "progress" in figures:
            has_text = isinstance(said.get("message"), str) and not self.discreet
            self._progress(figures | ({"message": said["message"]} if has_text else {}))

    def _progress(self, params: Json) -> None:
        if self.progress_token is not None:
            (self.session if self.task and not self.send else self).notify(
                "notifications/progress", {"progressToken": self.progress_token, **params}
            )

    def notify(self, method: str, params: Json | None = None) -> None:
        if self.method == "subscriptions/listen":
            changed = method.removeprefix("notifications/").replace("/list_changed", "ListChanged")
            if changed.endswith("ListChanged") and not member(self.params, "notifications").get(changed):
                return
            params = {**(params or {}), "_meta": {SUBSCRIPTION_ID_META_KEY: self.id}}
        super().notify(method, params)

    def reply(self, outcome: Json | MCPError) -> None:
        """Answer the request that is attached, and detach it."""
        if send := self.detach():
            send(wire.response(self.id, outcome if isinstance(outcome, MCPError) else self._stamped(outcome)))

    def finish(self, outcome: Json | MCPError) -> None:
        self.outcome = outcome
        if self.task is None:
            self.reply(outcome)

    def detach(self) -> Send | None:
        send, self.send = self.send, None
        self.attached.clear()
        return send

    def cancel(self) -> None:
        """The client wants no answer. A task goes on, since only `tasks/cancel` ends one."""
        if self.task is None:
            self.detach()
            self.running.cancel()

    def _stamped(self, result: Json) -> Json:
        if not self.is_modern:
            return result
        cache = {"ttlMs": 0, "cacheScope": "private"} if self.method in CACHEABLE_METHODS else {}
        stamp = {**member(result, "_meta"), types.SERVER_INFO_META_KEY: self.session.gateway.about}
        return {"resultType": "complete", **cache, **result, "_meta": stamp}

    def attach(self, later: "Exchange") -> None:
        """Carry on within a later request, on its stream."""
        self.send, self.session, self.is_gone = later.send, later.session, False
        if self.task is None:
            self.id, self.progress_token = later.id, later.progress_token
        self.attached.set()

    async def _deliver(self, id: str, method: str, params: Json) -> None:
        if self.task is not None:
            self.task["status"] = "input_required"
            params = {**params, "_meta": related_task(self.task)}
        while not self.attached.is_set():
            await self.attached.wait()
        if not self.is_modern:
            await super()._deliver(id, method, params)
        elif self.method in _MAY_NEED_INPUT:
            # This version has no requests to the client, which repeats its own with the answer and this state.
            asked = {id: {"method": method, "params": params}}
            self.reply({"resultType": "input_required", "inputRequests": asked, "requestState": id})
        else:
            raise MCPError(types.INVALID_REQUEST, f"a client cannot be asked anything during {self.method}")


def related_task(task: Json) -> Json:
    return {"io.modelcontextprotocol/related-task": {"taskId": task["taskId"]}}
