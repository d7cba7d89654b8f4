"""Reading the plan that `opa build -t plan` makes: functions of nested blocks of statements on numbered locals."""

from collections.abc import Iterator
from functools import cache
from typing import Any

Json = dict[str, Any]
_INPUT = 0
"""The local that holds `input`."""


def fixed_rules(functions: dict[str, Json]) -> list[str]:
    """The rules whose value is the same for every input."""

    @cache
    def reads_input(name: str) -> bool:
        return any(
            reads_input(fields["func"]) or _INPUT in _locals_read({"args": fields["args"][2:]})
            if fields.get("func") in functions
            else kind == "CallDynamicStmt" or _INPUT in _locals_read(fields)
            for kind, fields in _statements(functions[name]["blocks"])
        )

    return [name for name, function in functions.items() if is_rule(function) and not reads_input(name)]


def is_rule(function: Json) -> bool:
    """A function has operands beyond `input` and `data`."""
    return len(function["params"]) == 2


def _statements(blocks: list[Json]) -> Iterator[tuple[str, Json]]:
    for block in blocks:
        for statement in block["stmts"] or ():
            fields = statement["stmt"]
            yield statement["type"], fields
            yield from _statements([fields["block"]] if "block" in fields else fields.get("blocks") or [])


def _locals_read(fields: Json) -> Iterator[int]:
    for name in ("source", "key", "value", "a", "b", "args", "path", "array", "set", "object"):
        operands = fields.get(name)
        for operand in operands if isinstance(operands, list) else [operands]:
            if isinstance(operand, dict) and operand["type"] == "local":
                yield operand["value"]
            elif isinstance(operand, int) and name not in ("key", "value"):
                yield operand


def needed_locals(function: Json) -> set[int]:
    """Those whose value is used for more than a copy that nothing reads."""
    needed: set[int] = set()
    copies = []
    for kind, fields in _statements(function["blocks"]):
        if kind == "AssignVarStmt":
            copies += [(source, fields["target"]) for source in _locals_read(fields)]
        else:
            needed.update(_locals_read(fields))
    while more := {source for source, target in copies if target in needed} - needed:
        needed |= more
    return needed
