"""The functions of `runtime` as Wasm text.

They may use assignment, `if`, `while`, `for` over a rising `range`, calls of each other, and the operators below, on
64-bit integers that wrap. `//` and `%` round towards zero. Any other name must be an integer constant.
"""

import ast
import inspect
from importlib import import_module
from itertools import count
from types import ModuleType

from kernos.policy.wasm.runtime import instructions

_MODULES = ("memory", "numerals", "values", "reading", "writing", "strings", "aggregates", "operators", "evaluation")
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "div_s", ast.Mod: "rem_s",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "shr_s",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt_s", ast.LtE: "le_s", ast.Gt: "gt_s", ast.GtE: "ge_s",
}  # fmt: skip

_INLINED = {
    "allocate",
    "cell",
    "string",
    "peek",
    "skip",
    "take",
    "push",
    "add",
    "write_packed",
    "get",
    "expect_strings",
}
"""Short, and called so often that a call would cost more than their work."""

COUNT_STEP = (
    "(global.set $steps (i64.sub (global.get $steps) (i64.const 1)))"
    "(if (i64.lt_s (global.get $steps) (i64.const 0)) (then (call $look_at_clock)))"
)


class Runtime:
    """Every function by name. One that is a single expression is written out where it is called."""

    def __init__(self) -> None:
        self.functions: dict[str, tuple[ast.FunctionDef, ModuleType]] = {}
        for name in _MODULES:
            module = import_module(f"{__package__}.runtime.{name}")
            for node in ast.parse(inspect.getsource(module)).body:
                if isinstance(node, ast.FunctionDef):
                    node.body = node.body[1:] if ast.get_docstring(node) else node.body
                    self.functions[node.name] = (node, module)

    def text(self) -> str:
        return "\n".join(_Body(self, module).function(node) for node, module in self.functions.values())

    def call(self, name: str, *operands: str | int) -> str:
        texts = [literal(operand) if isinstance(operand, int) else operand for operand in operands]
        if name not in self.functions:
            return str(getattr(instructions, name).__doc__).format(*texts)
        node, module = self.functions[name]
        first = node.body[0]
        # An operand must neither run twice nor out of turn.
        if isinstance(first, ast.Return) and first.value and not any("(call " in text for text in texts):
            bound = dict(zip((argument.arg for argument in node.args.args), texts, strict=True))
            inliner = _Body(self, module, bound)
            text = inliner.value(first.value)
            if not inliner.variables:
                return text
        return f"(call ${name} {' '.join(texts)})"

    def has_result(self, name: str) -> bool:
        if name not in self.functions:
            return getattr(instructions, name).__annotations__["return"] is not None
        return not isinstance(self.functions[name][0].returns, ast.Constant)


def literal(number: int) -> str:
    return f"(i64.const {number:d})"


class _Body:
    def __init__(self, runtime: Runtime, module: ModuleType, bound: dict[str, str] | None = None) -> None:
        self._runtime, self._module, self._bound = runtime, module, bound or {}
        self.variables: dict[str, None] = {}
        self._numbers = count()
        self._prefix = ""

    def function(self, node: ast.FunctionDef) -> str:
        names = [argument.arg for argument in node.args.args]
        self._bound = {name: f"(local.get ${name})" for name in names}
        code = self._block(node.body)
        head = "".join(f"(param ${name} i64)" for name in names)
        if self._runtime.has_result(node.name):
            head, code = head + "(result i64)", code + "(unreachable)"
        variables = "".join(f"(local ${name} i64)" for name in self.variables if name not in names)
        return f"(func ${node.name} {head}{variables}\n{code})"

    def _inline(self, name: str, operands: list[str]) -> str:
        node, module = self._runtime.functions[name]
        inner = _Body(self._runtime, module)
        inner.variables, inner._numbers, inner._prefix = self.variables, self._numbers, f"{next(self._numbers)}."
        code = "".join(map(inner._assign, (argument.arg for argument in node.args.args), operands))
        code += inner._block(node.body)
        return f"(block $Return {f'(result i64) {code} (unreachable)' if self._runtime.has_result(name) else code})"

    def _block(self, statements: list[ast.stmt]) -> str:
        return "\n".join(map(self._statement, statements))

    def _assign(self, name: str, value: str) -> str:
        self.variables[self._prefix + name] = None
        self._bound[name] = f"(local.get ${self._prefix}{name})"
        return f"(local.set ${self._prefix}{name} {value})"

    def _statement(self, node: ast.stmt) -> str:
        match node:
            case ast.Assign([ast.Name(name)], value):
                return self._assign(name, self.value(value))
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                return self._assign(name, self.value(ast.BinOp(target, operator, value)))
            case ast.Expr(ast.Call(ast.Name(name)) as call):
                return f"(drop {self.value(call)})" if self._runtime.has_result(name) else self.value(call)
            case ast.Return(value):
                return f"({'br $Return' if self._prefix else 'return'} {self.value(value) if value else ''})"
            case ast.If(test, then, otherwise):
                return f"(if {self._test(test)} (then {self._block(then)}) (else {self._block(otherwise)}))"
            case ast.While(test, statements, []):
                return _loop(self._test(test), self._block(statements), "")
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), limits), statements, []):
                return self._for(name, [self.value(limit) for limit in limits], statements)
            case ast.Break() | ast.Continue():
                return f"(br ${type(node).__name__})"
        raise SyntaxError(f"{self._module.__name__}:{node.lineno}: this statement has no translation")

    def _for(self, name: str, limits: list[str], statements: list[ast.stmt]) -> str:
        start, stop, stride, *_ = [*[literal(0)][: len(limits) == 1], *limits, literal(1)]
        end = f"end.{next(self._numbers)}"
        opening = self._assign(end, stop) + self._assign(name, start)
        onward = self._assign(name, f"(i64.add {self._bound[name]} {stride})")
        return opening + _loop(f"(i64.lt_s {self._bound[name]} {self._bound[end]})", self._block(statements), onward)

    def _test(self, node: ast.expr) -> str:
        match node:
            case ast.Compare(ast.Name() as left, [ast.In()], [ast.Tuple(options)]):
                return self._test(ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [one]) for one in options]))
            case ast.Compare(left, [operator], [right]):
                return f"(i64.{_OPERATORS[type(operator)]} {self.value(left)} {self.value(right)})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"(i32.eqz {self._test(operand)})"
            case ast.BoolOp(operator, [first, *others]):
                rest = self._test(ast.BoolOp(operator, others) if others[1:] else others[0])
                then, otherwise = (rest, "(i32.const 0)") if isinstance(operator, ast.And) else ("(i32.const 1)", rest)
                return f"(if (result i32) {self._test(first)} (then {then}) (else {otherwise}))"
        return f"(i64.ne {self.value(node)} {literal(0)})"

    def value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int(number)):
                return literal(number)
            case ast.Name(name):
                return self._bound.get(name) or literal(getattr(self._module, name))
            case ast.Attribute(ast.Name(holder), name):
                return literal(getattr(getattr(self._module, holder), name))
            case ast.Call(ast.Name(name), operands, []):
                texts = [self.value(operand) for operand in operands]
                return self._inline(name, texts) if name in _INLINED else self._runtime.call(name, *texts)
            case ast.BinOp(left, operator, right):
                return f"(i64.{_OPERATORS[type(operator)]} {self.value(left)} {self.value(right)})"
            case ast.UnaryOp(ast.USub() | ast.Invert() as operator, operand):
                return f"(i64.sub {literal(-isinstance(operator, ast.Invert))} {self.value(operand)})"
            case ast.IfExp(test, then, otherwise):
                return f"(if (result i64) {self._test(test)} (then {self.value(then)}) (else {self.value(otherwise)}))"
            case ast.BoolOp(ast.Or(), [first, *others]):
                name = f"or.{next(self._numbers)}"
                rest = ast.BoolOp(ast.Or(), others) if others[1:] else others[0]
                return f"(block (result i64) {self._assign(name, self.value(first))}" + (
                    f"{self.value(ast.IfExp(ast.Name(name), ast.Name(name), rest))})"
                )
            case ast.Compare(_, [_]) | ast.UnaryOp(ast.Not()) | ast.BoolOp():
                return f"(i64.extend_i32_u {self._test(node)})"
        raise SyntaxError(f"{self._module.__name__}:{node.lineno}: this expression has no translation")


def _loop(test: str, statements: str, onward: str) -> str:
    return (
        f"(block $Break (loop $again (br_if $Break (i32.eqz {test}))\n"
        f"(block $Continue {statements}) {onward} {COUNT_STEP} (br $again)))"
    )
