"""A server on the Python SDK that turns the handshake down, and so speaks only the newest protocol."""

import json

import anyio
import mcp_types as types
from mcp import stdio_server
from mcp.server import Server
from mcp.shared.message import SessionMessage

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


async def main():
    server = Server("modern", on_list_tools=list_tools, on_call_tool=call_tool)
    into, passed = anyio.create_memory_object_stream(100)
    async with stdio_server() as (read, write), anyio.create_task_group() as group, into:
        group.start_soon(server.run, passed, write, server.create_initialization_options())
        async for item in read:
            if getattr(item.message, "method", None) == "initialize":
                error = types.ErrorData(code=types.INVALID_PARAMS, message="no envelope")
                await write.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=item.message.id, error=error)))
            else:
                await into.send(item)


anyio.run(main)
