"""From the plan that `opa build -t plan` makes of the rules to the text of a Wasm module.

A statement that is undefined leaves its block. Only the statements named here and the builtins in `catalogue` are
lowered; any other refuses the policy.
"""

import json
from itertools import count
from typing import NamedTuple

from kernos.policy.check.syntax import spell
from kernos.policy.wasm.catalogue import HOSTED, NATIVE
from kernos.policy.wasm.plan import Json, fixed_rules, is_rule, needed_locals
from kernos.policy.wasm.runtime import layout as at
from kernos.policy.wasm.translation import COUNT_STEP, Runtime, literal

_MAKES = {"MakeArrayStmt": at.ARRAY, "MakeObjectStmt": at.OBJECT, "MakeSetStmt": at.SET}
_TESTS = {"IsArrayStmt": at.ARRAY, "IsObjectStmt": at.OBJECT, "IsSetStmt": at.SET}
_RULE_TYPE = "(param i64 i64) (result i64)"


class Unsupported(NamedTuple):
    file: str
    line: int
    rule: str
    what: str


class Lowering:
    """`text` is the module. The other attributes are what its host needs to know."""

    def __init__(self, plan: Json) -> None:
        self._runtime = Runtime()
        self._call = self._runtime.call
        self._strings = [string["value"] for string in plan["static"]["strings"]]
        self._files = [file["value"] for file in plan["static"]["files"]]
        self._functions: dict[str, Json] = {function["name"]: function for function in plan["funcs"]["funcs"]}
        self._numbers = {name: number for number, name in enumerate(self._functions, 1)}
        self._constants = {json.dumps(name): position for position, name in enumerate(at.TYPE_NAMES)}
        self._labels = count()
        self.sites: list[tuple[str, str, int]] = [("", "", 0)]
        """For each place at which evaluation can fail: the builtin, the file and the line."""
        builtins = plan["static"]["builtin_funcs"]
        self.arities = {builtin["name"]: len(builtin["decl"].get("args", ())) for builtin in builtins}
        self.unsupported: list[Unsupported] = []
        self.rules = {tuple(function["path"]): name for name, function in self._functions.items() if is_rule(function)}
        self.fixed = [self._numbers[name] for name in fixed_rules(self._functions)]
        self.heap = at.MEMOS + at.MEMO * (len(self._numbers) + 1)
        self.text = self._module([entry["name"] for entry in plan["plans"]["plans"]])

    def statics(self) -> bytes:
        """The first two parts of the document for `set_up`."""
        tree: Json = {}
        for path, name in self.rules.items():
            holder = tree
            for key in path[:-1]:
                holder = holder.setdefault(key, {})
            holder[path[-1]] = self._numbers[name]
        return f"[{','.join(self._constants)}],{json.dumps(tree)}".encode()

    def _module(self, entries: list[str]) -> str:
        data = self._call("word", at.DATA)
        exports = []
        for entry in entries:
            number = self._numbers[self.rules["g0", *entry.split("/")]]
            result = f"(call $f{number} {self._call('begin')} {data})"
            exports.append(f'(func (export "{entry.split("/")[1]}") {self._call("finish", result)})')
        fixed = f"(i32.wrap_i64 {self._call('word', at.DOCUMENT_SIZE)})"
        return "\n".join(
            [
                '(module (import "kernos" "host" (func $host))',
                f'(memory (export "memory") 1 {at.MOST_PAGES}) (global $steps (mut i64) {literal(0)})',
                f"(table {len(self._numbers) + 1} funcref)",
                f"(elem (i32.const 1) func {' '.join(f'$f{number}' for number in self._numbers.values())})",
                '(export "set_up" (func $set_up))',
                f'(func (export "fix") (drop (call_indirect {_RULE_TYPE} {literal(0)} {data} {fixed})))',
                *exports,
                self._runtime.text(),
                *map(self._function, self._functions.values()),
                ")",
            ]
        )

    def _function(self, function: Json) -> str:
        number = self._numbers[function["name"]]
        self._rule = spell("data", function["path"][1:])
        self._variables: set[str] = set()
        self._needed = needed_locals(function)
        self._memo = at.MEMOS + at.MEMO * number if is_rule(function) else 0
        code = "".join(f"(block {self._block(block)})" for block in function["blocks"])
        if self._memo:
            known = f"(return {self._call('wide', self._memo + 8)})"
            code = f"(if (i32.wrap_i64 {self._call('is_remembered', self._memo)}) (then {known})) {code}"
        parameters = [f"$v{local}" for local in function["params"]]
        head = "".join(f"(param {name} i64)" for name in parameters)
        variables = "".join(f"(local {name} i64)" for name in sorted(self._variables.difference(parameters)))
        return f"(func $f{number} {head} (result i64) {variables} {COUNT_STEP}\n{code} (unreachable))"

    def _block(self, block: Json) -> str:
        lines = []
        for statement in block["stmts"] or ():
            kind, fields = statement["type"], statement["stmt"]
            text = self._control(kind, fields) or self._test(kind, fields) or self._make(kind, fields)
            lines.append(text or self._fill(kind, fields) or self._refuse(f"the construct {kind}", fields))
        return "\n".join(lines)

    def _control(self, kind: str, fields: Json) -> str | None:
        match kind:
            case "BlockStmt":
                return "(nop)" + "".join(f"(block {self._block(block)})" for block in fields["blocks"] or ())
            case "BreakStmt":
                return f"(br {fields['index']})"
            case "NopStmt":
                return "(nop)"
            case "NotStmt":
                held = f"held{next(self._labels)}"
                inner = f"(block {self._block(fields['block'])} {self._set(held, literal(1))})"
                return self._set(held, literal(0)) + inner + _leave_if(self._get(held))
            case "ScanStmt":
                return self._scan(fields)
            case "CallStmt":
                return self._defined(fields["result"], self._apply(fields))
            case "CallDynamicStmt":
                return self._call_by_path(fields)
            case "ReturnLocalStmt":
                result = self._get(fields["source"])
                return f"(return {self._call('remember', self._memo, result) if self._memo else result})"
        return None

    def _test(self, kind: str, fields: Json) -> str | None:
        if kind in ("EqualStmt", "NotEqualStmt"):
            left, right = self._operand(fields["a"]), self._operand(fields["b"])
            same, opening = f"(i64.extend_i32_u (i64.eq {left} {right}))", ""
            if "bool" not in (fields["a"]["type"], fields["b"]["type"]):
                same, opening = self._call("equal", left, right), self._mark(fields)
            return opening + (_leave_unless(same) if kind == "EqualStmt" else _leave_if(same))
        if kind in _TESTS:
            return f"(br_if 0 (i64.ne {self._call('kind', self._operand(fields['source']))} {literal(_TESTS[kind])}))"
        if kind == "IsDefinedStmt":
            return _leave_unless(self._get(fields["source"]))
        return _leave_if(self._get(fields["source"])) if kind == "IsUndefinedStmt" else None

    def _make(self, kind: str, fields: Json) -> str | None:
        target = fields.get("target", 0)
        match kind:
            case "AssignVarStmt":
                return self._set(target, self._operand(fields["source"]))
            case "AssignVarOnceStmt":
                source = self._operand(fields["source"])
                return self._set(target, self._call("only_value", self._get(target), source, self._site(fields)))
            case "ResetLocalStmt":
                return self._set(target, literal(0))
            case "DotStmt":
                found = self._call("step", self._operand(fields["source"]), self._operand(fields["key"]))
                return self._mark(fields) + self._defined(target, found)
            case "LenStmt":
                return self._set(target, self._call("count", self._operand(fields["source"])))
            case "MakeNullStmt":
                return self._set(target, literal(at.NULL))
            case "MakeNumberIntStmt" | "AssignIntStmt":
                return self._set(target, self._constant(str(fields["value"])))
            case "MakeNumberRefStmt":
                return self._set(
                    target, self._number(self._strings[fields["index" if "index" in fields else "Index"]], fields)
                )
        return self._set(target, self._call("empty", _MAKES[kind])) if kind in _MAKES else None

    def _fill(self, kind: str, fields: Json) -> str | None:
        if kind in ("ArrayAppendStmt", "SetAddStmt"):
            holder = fields["array" if kind == "ArrayAppendStmt" else "set"]
            return self._call("push", self._get(holder), self._operand(fields["value"]))
        if kind in ("ObjectInsertStmt", "ObjectInsertOnceStmt"):
            operands = self._get(fields["object"]), self._operand(fields["key"]), self._operand(fields["value"])
            return self._mark(fields) + self._call("add" if kind == "ObjectInsertStmt" else "add_once", *operands)
        return None

    def _scan(self, fields: Json) -> str:
        """The plan's breaks count a scan as a loop inside a block."""
        label = next(self._labels)
        source, place, end = self._get(fields["source"]), f"place{label}", f"end{label}"
        kind, position = self._call("kind", source), self._get(place)
        key = ""
        if fields["key"] in self._needed:
            index, name = self._call("integer", position), self._call("key_at", source, position)
            choice = f"(if (result i64) (i64.eq {kind} {literal(at.ARRAY)}) (then {index}) (else {name}))"
            key = self._set(fields["key"], choice)
        return f"""(block (br_if 0 (i64.lt_s {kind} {literal(at.ARRAY)}))
            {self._set(end, self._call("settle", source))} {self._set(place, literal(-1))}
            (loop {COUNT_STEP} {self._set(place, f"(i64.add {position} {literal(1)})")}
            (br_if 1 (i64.ge_s {position} {self._get(end)}))
            {key} {self._set(fields["value"], self._call("item", source, position))}
            {self._block(fields["block"])} (br 0)))"""

    def _apply(self, fields: Json) -> str:
        name, operands = fields["func"], [self._operand(operand) for operand in fields["args"] or ()]
        if name in self._functions:
            return f"(call $f{self._numbers[name]} {' '.join(operands)})"
        if name in NATIVE:
            function, *more = NATIVE[name]
            call = self._call(function, *operands, *more)
        elif name in HOSTED:
            call = self._call("defer", *operands, *[0] * (3 - len(operands)))
        else:
            call = self._refuse(f"the builtin {name}", fields)
        return f"(block (result i64) {self._mark(fields, name)} {call})"

    def _call_by_path(self, fields: Json) -> str:
        """With no such rule, the next block tries `data`. An undefined rule skips that too."""
        found = self._call("word", at.RULES)
        for key in fields["path"]:
            found = self._call("step", found, self._operand(key))
        result, operands = fields["result"], " ".join(map(self._get, fields["args"]))
        value = f"(call_indirect {_RULE_TYPE} {operands} (i32.wrap_i64 {self._get(result)}))"
        return self._defined(result, self._call("rule_number", found)) + self._defined(result, value, depth=3)

    def _operand(self, operand: Json) -> str:
        if operand["type"] == "bool":
            return literal(at.TRUE if operand["value"] else at.FALSE)
        if operand["type"] == "string_index":
            return self._constant(json.dumps(self._strings[operand["value"]]))
        return self._get(operand["value"])

    def _number(self, text: str, fields: Json) -> str:
        try:
            json.loads(text)
        except ValueError:
            return self._refuse(f"the spelling {text} of a number", fields)
        return self._constant(text)

    def _constant(self, text: str) -> str:
        return self._call("constant", self._constants.setdefault(text, len(self._constants)))

    def _get(self, local: int | str) -> str:
        self._variables.add(f"$v{local}")
        return f"(local.get $v{local})"

    def _set(self, local: int | str, value: str) -> str:
        self._variables.add(f"$v{local}")
        return f"(local.set $v{local} {value})"

    def _defined(self, local: int, value: str, depth: int = 0) -> str:
        return self._set(local, value) + f"(br_if {depth} (i64.eqz {self._get(local)}))"

    def _site(self, fields: Json, builtin: str = "") -> int:
        site = (builtin, self._files[fields["file"]], fields["row"])
        if site != self.sites[-1]:
            self.sites.append(site)
        return len(self.sites) - 1

    def _mark(self, fields: Json, builtin: str = "") -> str:
        return self._call("put_word", at.SITE, self._site(fields, builtin))

    def _refuse(self, what: str, fields: Json) -> str:
        self.unsupported.append(Unsupported(self._files[fields["file"]], fields["row"], self._rule, what))
        return "(unreachable)"


def _leave_if(value: str) -> str:
    return f"(br_if 0 (i64.ne {value} {literal(0)}))"


def _leave_unless(value: str) -> str:
    return f"(br_if 0 (i64.eqz {value}))"
