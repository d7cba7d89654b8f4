"""`sprintf`, which opa leaves to the host: %v, %s and %d. Whatever Go might write differently is a `ValueError`."""

import ast
import json
import re
from decimal import Decimal
from typing import Any

FORMAT = re.compile(r"(?:[^%]|%[vsd%])*")
_KINDS = (type(None), bool, float, str, ast.List, ast.Dict, ast.Set)


def sprintf(form: str, operands: str) -> str:
    """`operands` is an array as the module writes it: JSON with sets, which Python's parser reads too."""
    array = ast.parse(operands, mode="eval").body
    pieces = re.split(r"(%.)", form)
    verbs = [at for at, piece in enumerate(pieces) if piece in ("%v", "%s", "%d")]
    if not isinstance(array, ast.List):
        raise ValueError
    pieces = ["%" if piece == "%%" else piece for piece in pieces]
    for at, operand in zip(verbs, array.elts, strict=True):
        pieces[at] = _formatted(pieces[at], operand)
    return "".join(pieces)


def _formatted(verb: str, node: ast.expr) -> str:
    value = _scalar(node)
    if type(value) is int and verb != "%s":
        return str(value)
    # The interpreter may hold a whole one as an integer, and rounds a long one in its own way.
    if type(value) is float and verb == "%v" and value % 1 > 0 and len(repr(value)) <= 16:
        digits = len(Decimal(repr(value)).as_tuple().digits)
        return f"{value:.{digits - 1}e}" if abs(value) >= 1e6 else repr(value)
    if type(value) in (int, float) or verb == "%d":
        raise ValueError
    return value if isinstance(value, str) else _written(node)[1]


def _scalar(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return json.loads(node.id)
    return ast.literal_eval(node) if isinstance(node, ast.Constant | ast.UnaryOp) else node


def _written(node: ast.expr) -> tuple[tuple[int, Any], str]:
    """A value's place in Rego's order, and its spelling."""
    value = _scalar(node)
    if isinstance(node, ast.List):
        members = list(map(_written, node.elts))
    elif isinstance(node, ast.Set):
        members = sorted(map(_written, node.elts))
    elif isinstance(node, ast.Dict):
        pairs = sorted(zip(map(_written, filter(None, node.keys)), map(_written, node.values), strict=True))
        members = [((0, (key[0], item[0])), f"{key[1]}: {item[1]}") for key, item in pairs]
    elif isinstance(node, ast.Call):
        return (_KINDS.index(ast.Set), []), "set()"
    # Here a decimal keeps its spelling, which differs between the engines, and Go has its own escapes.
    elif isinstance(value, float) or (isinstance(value, str) and not re.fullmatch(r"[ -~\xae-\u024f\n\r\t]*", value)):
        raise ValueError
    else:
        return (_KINDS.index(float if type(value) is int else type(value)), value), json.dumps(
            value, ensure_ascii=False
        )
    text = ", ".join(text for _, text in members)
    place = _KINDS.index(type(node)), [place for place, _ in members]
    return place, f"[{text}]" if isinstance(node, ast.List) else f"{{{text}}}"
