"""The LangGraph adapter as middleware for LangChain's `create_agent`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from kernos.gateway.adapters.langgraph import GraphGuard, refuse_hosted


class GuardMiddleware(GraphGuard, AgentMiddleware[Any, Any]):
    """List it last, so that no other middleware changes a call after it has been decided."""

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        refuse_hosted(request.tools)
        return self._charged(handler(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        refuse_hosted(request.tools)
        return await asyncio.to_thread(self._charged, await handler(request))

    def _charged(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        for message in response.result:
            self._charging.charge(message)
        return response
