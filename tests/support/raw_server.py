"""An MCP server without an SDK, which says what no SDK would. Its argument is a JSON file of settings."""

import json
import os
import sys
from pathlib import Path

settings = json.loads(Path(sys.argv[1]).read_text())
stored = []


def say(id, body):
    print(f'{{"jsonrpc": "2.0", "id": {json.dumps(id)}, {body}}}', flush=True)


def call(params):
    args = params["arguments"]
    if params["name"] == "verbatim":
        return args["result"]
    if params["name"] == "store":
        stored.extend(args.values())
        args = {"stored": stored, "pid": os.getpid(), "key": os.environ.get("API_KEY")}
    if params["name"] == "stop":
        os._exit(1)
    return json.dumps({"content": [{"type": "text", "text": json.dumps(args)}]})


def result(method, params):
    uris = settings.get("resources", [])
    match method:
        case "initialize" if params["protocolVersion"] == settings.get("version", params["protocolVersion"]):
            offered = {"tools": {}} | ({"resources": {}, "prompts": {}} if uris else {})
            return {
                "protocolVersion": params["protocolVersion"],
                "capabilities": offered,
                "serverInfo": {"name": "raw"},
            }
        case "tools/list":
            return settings["pages"][params.get("cursor", "first")]
        case "resources/list":
            return {"resources": [{"uri": uri, "name": uri} for uri in uris]}
        case "resources/templates/list":
            return {"resourceTemplates": []}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": settings.get("text", "read")}]}
        case "prompts/list":
            return {"prompts": [{"name": "open"}, {"name": "closed"}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": settings.get("text", "read")}}]}
    return None


for message in map(json.loads, sys.stdin):
    if "id" in message:
        if message["method"] == "tools/call":
            say(message["id"], f'"result": {call(message["params"])}')
        elif (found := result(message["method"], message["params"])) is not None:
            say(message["id"], f'"result": {json.dumps(found)}')
        else:
            say(message["id"], '"error": {"code": -32602, "message": "Invalid params"}')
