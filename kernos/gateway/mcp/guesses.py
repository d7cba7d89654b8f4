"""What a tool may touch, going by what its arguments are called. It is for a person to review."""

import re

from kernos.documents import to_json
from kernos.gateway.mcp.pins import told
from kernos.gateway.mcp.schemas import described
from kernos.gateway.mcp.wire import Json, member

_GUESSES = {
    "path": re.compile(r"(.*_)?((file|dir)?paths?|files?|filenames?|dirs?|director(y|ies)|folders?|cwd)"),
    "url": re.compile(r"(.*_)?ur[li]s?"),
    "sql": re.compile(r"(.*_)?(sql|ddl)(_?(query|queries|statements?|text))?"),
    "shell": re.compile(r"(shell_)?(command|cmd)(_?line)?"),
}
_MAY_BE_SQL = re.compile(r"(.*_)?(query|queries|statements?|stmt)")
_SPEAKS_OF_SQL = re.compile(r"(?i)sql|postgres|mariadb|(?-i:\bSELECT\b)")
_RECIPIENTS = re.compile(r"(to|cc|bcc|recipient)s?(_?(recipients?|e?mails?|address(es)?|list))?", re.IGNORECASE)


def guessed(definition: Json, server: str) -> list[Json]:
    """Entries for `scopes`."""
    about, arguments = f"{server} {to_json(told(definition)).decode()}", described(definition)
    dialect = (
        "sqlite" if "sqlite" in about.lower() else "mysql" if re.search("(?i)mysql|mariadb", about) else "postgres"
    )
    required = member(definition, "inputSchema").get("required")
    guesses = []
    for name, (schema, *_) in arguments.items():
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).lower()
        kind = next((kind for kind, pattern in _GUESSES.items() if pattern.fullmatch(words)), None)
        kind = kind or ("sql" if _MAY_BE_SQL.fullmatch(words) and _SPEAKS_OF_SQL.search(about) else None)
        if kind and member(schema).get("type") not in ("boolean", "integer", "number", "object"):
            is_required = isinstance(required, list) and name in required
            url = {} if is_required else _left_out(member(schema).get("default"))
            more: dict[str, Json] = {"path": {"as": "tree"}, "sql": {"dialect": dialect}, "url": url}
            guesses.append({"from": kind, "arg": name} | more.get(kind, {}))
    # A `to` may as well be a date, a branch or a phone number.
    is_mail = "mail" in definition["name"].lower() or {"subject", "cc", "bcc"} & set(map(str.lower, arguments))
    if is_mail and (recipients := list(filter(_RECIPIENTS.fullmatch, arguments))):
        guesses.append({"from": "email", "arg": recipients})
    return guesses


def _left_out(default: object) -> Json:
    return {"default": default} if isinstance(default, str) else {} if default else {"optional": True}
