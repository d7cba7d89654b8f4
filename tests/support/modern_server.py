"""A server on the Python SDK that turns the handshake down, and so speaks only the newest protocol.

With `http` it prints its URL.
"""

import json
import socket
import sys

import anyio
import mcp_types as types
import uvicorn
from mcp import stdio_server
from mcp.server import Server
from mcp.shared.message import SessionMessage
from starlette.responses import Response

QUESTION = {
    "method": "elicitation/create",
    "params": {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}},
}


async def list_tools(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="greet", input_schema={"type": "object"})])


async def call_tool(context, params):
    if params.request_state != "asked":
        return {"resultType": "input_required", "inputRequests": {"who": QUESTION}, "requestState": "asked"}
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(params.input_responses["who"].content))])


server = Server("modern", on_list_tools=list_tools, on_call_tool=call_tool)


async def on_http():
    inner, listener = server.streamable_http_app(), socket.create_server(("127.0.0.1", 0))

    async def app(scope, receive, send):
        is_old = scope["type"] == "http" and b"mcp-method" not in dict(scope["headers"])
        await (Response(status_code=400) if is_old else inner)(scope, receive, send)

    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}), flush=True)
    await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([listener])


async def on_stdio():
    into, passed = anyio.create_memory_object_stream(100)
    async with stdio_server() as (read, write), anyio.create_task_group() as group, into:
        group.start_soon(server.run, passed, write, server.create_initialization_options())
        async for item in read:
            if getattr(item.message, "method", None) == "initialize":
                error = types.ErrorData(code=types.INVALID_PARAMS, message="no envelope")
                await write.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=item.message.id, error=error)))
            else:
                await into.send(item)


anyio.run(on_http if "http" in sys.argv else on_stdio)
