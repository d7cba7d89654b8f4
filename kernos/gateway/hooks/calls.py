"""A host's tool call as a call of one of the tools in the hook's `kernos.yaml`."""

import os
import re
import shlex
from collections.abc import Container
from contextlib import suppress
from typing import Any

from kernos.errors import Refused
from kernos.tools.shell.commands import of_text
from kernos.tools.shell.operands import patched_files

_TOOLS = {
    name: tool
    for tool, names in {
        "shell.run": "Bash Shell Monitor",
        "files.read": "Read NotebookRead ReadLints view_image",
        "files.list": "Glob LS List",
        "files.search": "Grep",
        "files.edit": "Write Edit MultiEdit NotebookEdit Delete apply_patch",
        "web.fetch": "WebFetch Fetch",
        "web.search": "WebSearch",
        "mcp.call": "ReadMcpResourceTool FetchMcpResource read_mcp_resource",
    }.items()
    for name in names.split()
}
_ONLINE = {"curl", "wget", "gh", "glab", "ssh", "scp", "sftp", "nc", "ncat", "socat", "telnet", "ftp", "http", "https"}


def call_of(name: str, given: Any, cwd: str, known: Container[str]) -> tuple[str, dict[str, Any]]:
    """The tool and its arguments. Those are the host's own, with `path` and `cwd` under one name for all hosts."""
    args = dict(given) if isinstance(given, dict) else {"input": given}
    if name.startswith(("mcp__", "MCP:")):
        own = re.sub("^mcp__(.*?)__", r"\1.", name).replace("MCP:", "mcp.")
        return (own, args) if own in known and own != "mcp.call" else ("mcp.call", {"name": name, "input": given})
    tool = _TOOLS.get(name, "files.read" if "file_path" in args else "agent.other")
    if name == "PowerShell":
        raise Refused("scope_underivable", "Kernos reads bash and not PowerShell; use the Bash tool")
    if name == "Monitor" and "command" not in args:
        tool = "agent.other"
    if name == "FetchMcpResource" and args.get("download_path"):
        return "files.edit", args | {"path": _whole(args["download_path"], cwd)}
    if tool in ("agent.other", "mcp.call"):
        return tool, {"name": name, "input": given}
    if tool == "shell.run":
        command = args.get("command")
        is_list = isinstance(command, list) and all(isinstance(word, str) for word in command)
        command = shlex.join(args["command"]) if is_list else command
        folder = _whole(args.get("cwd") or args.get("workdir") or args.get("working_directory") or ".", cwd)
        # What the model says of a command may differ each time, and an approval is for the same arguments.
        return "shell.online" if _goes_online(command) else tool, {"command": command, "cwd": folder}
    if name == "apply_patch":
        return tool, args | {"path": [_whole(path, cwd) for path in patched_files(str(args.get("command")))]}
    if tool.startswith("files."):
        return tool, args | {"path": _path(tool, args, cwd)}
    return tool, args


def _path(tool: str, args: dict[str, Any], cwd: str) -> Any:
    named = args.get("file_path") or args.get("notebook_path") or args.get("path")
    if tool in ("files.read", "files.edit"):
        return _whole(named, cwd)
    folder = _whole(named or ".", cwd)
    if tool == "files.list" and isinstance(folder, str) and isinstance(pattern := args.get("pattern"), str):
        # A pattern may start with a path of its own.
        return _whole(re.split(r"[*?[{]", pattern)[0].rpartition("/")[0] or ".", folder)
    if isinstance(folder, str) and isinstance(only := args.get("glob"), str):
        return [
            folder,
            *(f"{folder}/{each.rpartition('/')[2]}" for each in re.split(r"[\s,{}]+", only) if each[:1] not in "!"),
        ]
    return folder


def _whole(path: Any, cwd: str) -> Any:
    """What is no path stays as it is, for the tool's description to refuse. Hosts trim a path and expand its `~`."""
    if not isinstance(path, str) or not path.strip():
        return path
    return cwd if path == "." else os.path.join(cwd, os.path.expanduser(path.strip()))  # noqa: PTH111, PTH118


def _goes_online(command: Any) -> bool:
    with suppress(Refused, UnicodeError):
        listed = of_text(command) if isinstance(command, str) and any(name in command for name in _ONLINE) else ()
        return any(each.argv and each.argv[0].rpartition("/")[2] in _ONLINE for each in listed)
    return False
