"""Tool and scope patterns that are surely mistakes, as far as the known tools can tell.

More tools may be registered later, or known only to another gateway. So a name that is merely unknown passes.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from kernos.policy.check.spelling import near_miss
from kernos.remit.patterns import COLUMN_SCOPE, FAMILIES, check_key, check_mailbox, check_shape, check_spacing
from kernos.tools.kinds import BUILT_IN
from kernos.tools.mail.deriver import EmailDeriver
from kernos.tools.sql.deriver import SqlDeriver
from kernos.tools.template import TemplateDeriver
from kernos.tools.tool import Tool, tool_id


def check_slip(name: str, known: Iterable[str], otherwise: str) -> None:
    """Raise `ValueError` for a near miss of a known name. `kv.set` is none of `kv.get`, nor `db2` of `db1`."""
    if name in (known := set(known)) or len(name) > 256:
        return
    outline, letters = _marks(name)
    alike = (other for other in known if outline == _marks(other)[0] or letters == _marks(other)[1])
    if meant := near_miss(name, alike):
        raise ValueError(f"did you mean `{meant}`? If not, {otherwise}")


@lru_cache(maxsize=4096)
def _marks(name: str) -> tuple[list[str], list[str]]:
    """Its numbers with the first letter of each word, and its letters sorted. A slip leaves one of them alone."""
    folded = name.casefold()
    return re.findall(r"\d+|(?<![^\W_])[^\W_]", folded), sorted(filter(str.isalnum, folded))


class Names:
    """Each check raises `ValueError`."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        derivers = [deriver for tool in tools.values() for deriver in tool.spec.scopes]
        self._has_custom = any(type(deriver) not in BUILT_IN.values() for deriver in derivers)
        self._sql = [deriver for deriver in derivers if isinstance(deriver, SqlDeriver)]
        self._templates = {_family(each.template) for each in derivers if isinstance(each, TemplateDeriver)}
        own = {f"{tool.connector}:tool" for tool in tools.values() if not tool.spec.scopes}
        self._families = {*FAMILIES, *own, *(family for family in self._templates if "{" not in family)}
        self._has_email = any(isinstance(deriver, EmailDeriver) for deriver in derivers)
        if self._has_email:
            self._families.add("mail:address")

    def check_tool(self, pattern: str) -> None:
        if pattern == "*":
            return
        is_prefix = pattern.endswith(".*")
        try:
            tool_id(f"{pattern[:-1]}x" if is_prefix else pattern)
        except ValueError:
            raise ValueError("expected connector.name, connector.* or *, one to an entry") from None
        prefixes = (f"{id[: dot.end()]}*" for id in self._tools for dot in re.finditer(r"\.", id))
        check_slip(pattern, prefixes if is_prefix else self._tools, "describe the tool under `tools`")

    def check_scope(self, pattern: str) -> None:
        check_spacing(pattern)
        # A deriver of the user's own can give any scope.
        if not self._has_custom:
            check_shape(pattern)
        if self._has_email:
            check_mailbox(pattern)
        family = _family(pattern)
        if any(re.fullmatch(re.sub(r"\\\{.*?\\\}", ".+", re.escape(each)), family) for each in self._templates):
            return
        self._check_family(pattern)
        if not self._has_custom:
            check_key(pattern)

    def check_granted_table(self, pattern: str) -> None:
        """Quotes can give a table's scope any letter case, but not the schema that is dropped."""
        if pattern.startswith(COLUMN_SCOPE) and not self._has_custom and "sql:column" not in self._templates:
            raise ValueError("a remit names tables, as sql:table:customers; to hide a column, put it in a data class")
        spellings = {deriver.as_derived(pattern.lower()) for deriver in self._sql}
        if spellings and pattern.lower() not in spellings and not self._has_custom:
            raise ValueError(f"the default schema is no part of a scope; write {min(spellings)}")

    def _check_family(self, pattern: str) -> None:
        system, kind, key = [*pattern.split(":", 2), "", ""][:3]
        family, otherwise = f"{system}:{kind}", "describe a tool that derives it under `tools`"
        if "*" in family:
            if "*" not in system and not any(each.startswith(family[:-1]) for each in self._families):
                check_slip(system, (each.partition(":")[0] for each in self._families), otherwise)
            return
        check_slip(family, self._families, otherwise)
        if self._has_custom:
            return
        if kind == "tool":
            if (tool := self._tools.get(f"{system}.{key}")) and tool.spec.scopes:
                raise ValueError("only a tool with `scopes: none` has such a scope; name what this one touches")
            check_slip(pattern, (id.replace(".", ":tool:", 1) for id in self._tools if "*" not in key), otherwise)
        elif family not in FAMILIES and (kinds := [each for each in FAMILIES if each.startswith(f"{system}:")]):
            raise ValueError(f"no tool derives {family}; write {' or '.join(kinds)}, or {otherwise}")


def _family(scope: str) -> str:
    return ":".join(scope.split(":")[:2])
