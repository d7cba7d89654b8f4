"""The protocol of each coding agent: where its hooks are set, what it sends, and what it takes for an answer."""

from typing import Any, Literal, NamedTuple

from kernos.documents import to_json
from kernos.gateway.hooks.client import PATIENCE

Moment = Literal["before", "succeeded", "failed"]


class Host(NamedTuple):
    title: str
    settings: str
    """The file in the repository that lists its hooks."""
    events: dict[str, Moment]
    handler: dict[str, Any]
    """A hook's keys beside its command."""
    wider_settings: tuple[str, ...] = ()
    """Further files that could switch every hook off, strongest first."""
    asks: bool = False
    """Whether it really asks its user when a hook says `ask`."""
    is_flat: bool = False
    """Cursor has neither groups of hooks nor `hookSpecificOutput`."""
    search_mode: str = "content"
    """What its search tool shows unless it is told."""
    next_step: str = ""

    def entry(self, command: str) -> dict[str, Any]:
        """Without a matcher, so that a tool that is new to Kernos is decided too."""
        hook = {"type": "command", "command": command, "timeout": PATIENCE + 40, **self.handler}
        return hook if self.is_flat else {"hooks": [hook]}

    def no_objection(self) -> bytes:
        """Never `allow`, which would skip the user's own prompt. Cursor takes an empty output for a failure."""
        return b"{}" if self.is_flat else b""

    def objection(self, permission: Literal["deny", "ask"], why: str) -> bytes:
        if self.is_flat:
            return to_json({"permission": permission, "user_message": why, "agent_message": why})
        said = {"hookEventName": "PreToolUse", "permissionDecision": permission, "permissionDecisionReason": why}
        return to_json({"hookSpecificOutput": said})


HOSTS = {
    "claude-code": Host(
        "Claude Code",
        ".claude/settings.local.json",
        {"PreToolUse": "before", "PostToolUse": "succeeded", "PostToolUseFailure": "failed"},
        {"onFailure": "block"},
        wider_settings=(".claude/settings.json", "~/.claude/settings.json"),
        asks=True,
        search_mode="files_with_matches",
        next_step="Start a new session of Claude Code.",
    ),
    "codex": Host(
        "Codex",
        ".codex/hooks.json",
        {"PreToolUse": "before", "PostToolUse": "succeeded"},
        {},
        next_step="Codex runs no hook until you trust it: start it here, trust the folder, then open /hooks.",
    ),
    "cursor": Host(
        "Cursor",
        ".cursor/hooks.json",
        {"preToolUse": "before", "postToolUse": "succeeded", "postToolUseFailure": "failed"},
        {"failClosed": True},
        is_flat=True,
        next_step="Open this folder in Cursor as a trusted workspace.",
    ),
}
