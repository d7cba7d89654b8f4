"""A host's tool call as a call of one of the tools in the hook's `kernos.yaml`.

None goes undecided: a tool that is not known here is `agent.other` or `mcp.call`, with the files that it seems to name.
"""

import json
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
        "shell.run": "Bash Shell Monitor exec_command shell_command",
        "files.read": "Read NotebookRead view_image",
        "files.list": "Glob LS List",
        "files.search": "Grep",
        "files.edit": "Write Edit MultiEdit NotebookEdit StrReplace Delete apply_patch",
        "web.fetch": "WebFetch Fetch",
        "web.search": "WebSearch",
        "mcp.call": "ReadMcpResourceTool FetchMcpResource read_mcp_resource",
    }.items()
    for name in names.split()
}
_ONLINE = {"curl", "wget", "gh", "glab", "ssh", "scp", "sftp", "nc", "ncat", "socat", "telnet", "ftp", "http", "https"}
_PATH = re.compile(
    r"(?:(?:file|notebook|relative|absolute|target)_?)?(?:paths?|file)|source|destination", re.IGNORECASE
)
_PLAUSIBLE = re.compile(r" *[^\0\s][^\0\n]{0,1000}")
_CHANGES = re.compile(r"(?i:write|edit|create|update|replace|insert|append|move|rename|delete)(?![a-z])")
_NEW_TEXT = {"content", "contents", "new_string", "new_str", "new_source", "file_text", "edits"}


def call_of(name: str, given: Any, cwd: str, known: Container[str]) -> tuple[str, dict[str, Any]]:
    """The tool and its arguments. Those are the host's own, with `path` and `cwd` under one name for all hosts."""
    args = dict(given) if isinstance(given, dict) else {"input": given}
    if name.startswith(("mcp__", "MCP:")):
        own = re.sub("^mcp__(.*?)__", r"\1.", name).replace("MCP:", "mcp.")
        return (own, args) if own in known and own != "mcp.call" else ("mcp.call", _undescribed(name, given, cwd))
    tool = _TOOLS.get(name, "agent.other")
    if name == "PowerShell":
        raise Refused("scope_underivable", "Kernos reads bash and not PowerShell; use the Bash tool")
    if name == "Monitor" and "command" not in args:
        tool = "agent.other"
    if name == "FetchMcpResource" and args.get("download_path"):
        return "files.edit", args | {"path": _whole(args["download_path"], cwd)}
    if tool in ("agent.other", "mcp.call"):
        guessed = _undescribed(name, given, cwd)
        is_edit = tool == "agent.other" and "changes" in guessed
        return ("files.edit", args | {"path": guessed["changes"]}) if is_edit else (tool, guessed)
    if tool == "shell.run":
        command = args.get("command", args.get("cmd"))
        if isinstance(command, list) and all(isinstance(word, str) for word in command):
            command = shlex.join(command)
        folder = _whole(args.get("cwd") or args.get("workdir") or args.get("working_directory") or ".", cwd)
        # What the model says of a command may differ each time, and an approval is for the same arguments.
        return "shell.online" if _goes_online(command) else tool, {"command": command, "cwd": folder}
    if name == "apply_patch":
        return tool, args | {"path": [_whole(path, cwd) for path in patched_files(str(args.get("command")))]}
    if tool.startswith("files."):
        return tool, args | {"path": _path(tool, args, cwd)}
    return tool, args


def _undescribed(name: str, given: Any, cwd: str) -> dict[str, Any]:
    """With the files of this machine that it seems to read or change, so that a new tool is no way round the rules."""
    fields = given
    if isinstance(given, str):
        # Cursor can give an MCP tool's arguments as a JSON text.
        with suppress(ValueError, RecursionError):
            fields = json.loads(given)
    fields = fields if isinstance(fields, dict) else {}
    named = (value if isinstance(value, list) else [value] for key, value in fields.items() if _PATH.fullmatch(key))
    paths = [
        _whole(path, cwd) for each in named for path in each if isinstance(path, str) and _PLAUSIBLE.fullmatch(path)
    ]
    # A path may be of a web service, whose folders are not here.
    local = [path for path in paths if (folder := os.path.dirname(path)) != "/" and os.path.isdir(folder)]  # noqa: PTH112, PTH120
    changes = _NEW_TEXT & fields.keys() or _CHANGES.search(name.rpartition("__")[2])
    return {"name": name, "input": given} | ({"changes" if changes else "reads": local} if local else {})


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
    if not isinstance(path, str) or not path.strip() or "\0" in path:
        return path
    return cwd if path == "." else os.path.join(cwd, os.path.expanduser(path.strip()))  # noqa: PTH111, PTH118


def _goes_online(command: Any) -> bool:
    with suppress(Refused, UnicodeError):
        listed = of_text(command) if isinstance(command, str) and any(name in command for name in _ONLINE) else ()
        return any(each.argv and each.argv[0].rpartition("/")[2] in _ONLINE for each in listed)
    return False
