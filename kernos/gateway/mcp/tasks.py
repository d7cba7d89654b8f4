"""Calls that the client has asked to run as tasks. The gateway keeps each itself, and only its own remit sees it."""

import asyncio
from datetime import UTC, datetime
from secrets import token_hex

import mcp_types as types
from mcp import MCPError

from kernos.gateway.mcp.exchange import Exchange, related_task
from kernos.gateway.mcp.wire import Json, member

MAX_TASKS = 1000
"""For one remit."""
USUAL_TTL, LONGEST_TTL = 3_600_000, 86_400_000
_ENDED = ("completed", "failed", "cancelled")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Tasks:
    def __init__(self) -> None:
        self._of_remit: dict[str, dict[str, Exchange]] = {}

    def begin(self, call: Exchange) -> None:
        """Answer with a task, and let the call go on."""
        own, id = self._of_remit.setdefault(call.caller.rid, {}), token_hex(16)
        if len(own) >= MAX_TASKS:
            raise MCPError(types.INVALID_REQUEST, f"this remit has {MAX_TASKS} tasks, which is the limit")
        asked = member(call.params, "task").get("ttl")
        ttl = min(asked, LONGEST_TTL) if type(asked) is int and asked > 0 else USUAL_TTL
        task = {"taskId": id, "status": "working", "createdAt": _now(), "ttl": ttl, "pollInterval": 500}
        own[id], call.task = call, task | {"lastUpdatedAt": task["createdAt"]}
        call.reply({"task": dict(call.task)})
        call.running.add_done_callback(lambda _: self._ended(call, ttl))

    def _ended(self, call: Exchange, ttl: int) -> None:
        assert call.task
        if call.task["status"] not in _ENDED:
            has_failed = not isinstance(call.outcome, dict) or call.outcome.get("isError")
            call.task.pop("statusMessage", None)
            call.task |= {"status": "failed" if has_failed else "completed", "lastUpdatedAt": _now()}
        call.session.notify("notifications/tasks/status", call.task)
        asyncio.get_running_loop().call_later(ttl / 1000, self._forget, call.caller.rid, call.task["taskId"])

    def _forget(self, rid: str, id: str) -> None:
        del self._of_remit[rid][id]
        if not self._of_remit[rid]:
            del self._of_remit[rid]

    def _find(self, asking: Exchange) -> tuple[Exchange, Json]:
        call = self._of_remit.get(asking.caller.rid, {}).get(str(asking.params.get("taskId")))
        if call is None or call.task is None:
            raise MCPError(types.INVALID_PARAMS, "this remit has no such task")
        return call, call.task

    async def get(self, asking: Exchange) -> Json:
        return dict(self._find(asking)[1])

    async def list(self, asking: Exchange) -> Json:
        return {"tasks": [call.task for call in self._of_remit.get(asking.caller.rid, {}).values()]}

    async def cancel(self, asking: Exchange) -> Json:
        call, task = self._find(asking)
        if task["status"] in _ENDED:
            raise MCPError(types.INVALID_PARAMS, f"the task has already {task['status']}")
        task |= {"status": "cancelled", "lastUpdatedAt": _now()}
        call.running.cancel()
        return dict(task)

    async def result(self, asking: Exchange) -> Json:
        """Meanwhile, what the call asks of the client goes out on this request's stream."""
        call, task = self._find(asking)
        call.attach(asking)
        try:
            await asyncio.wait([call.running])
        finally:
            if call.send is asking.send or asking.send is None:
                call.detach()
        if task["status"] == "cancelled" or call.outcome is None:
            raise MCPError(types.INVALID_PARAMS, "the task was cancelled")
        if isinstance(call.outcome, MCPError):
            raise call.outcome
        return {**call.outcome, "_meta": related_task(task)}
