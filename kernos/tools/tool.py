"""A registered tool, ready to say what a call to it touches."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from kernos.api import Reach
from kernos.deadline import about_to_block
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.tools.deriver import ArgumentDeriver, Underivable, check_count, combined
from kernos.tools.http.deriver import UrlDeriver
from kernos.tools.kinds import ARGUMENTS_ONLY
from kernos.tools.money import Money
from kernos.tools.schema import compile_schema
from kernos.tools.spec import ToolSpec


def tool_id(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}\.[\w./-]{1,128}", text):
        raise ValueError("a tool id is connector.name, such as ledger.query")
    return text


def covers(patterns: Iterable[str], tool: str) -> bool:
    return any(each == tool or (each.endswith("*") and tool.startswith(each[:-1])) for each in patterns)


class Tool:
    def __init__(self, id: str, spec: ToolSpec) -> None:
        self.id = id
        self.spec = spec
        self.connector, _, name = id.partition(".")
        self.system_of_record = spec.writes if spec.system_of_record is None else spec.system_of_record
        run = spec.run
        schemas = (run.arguments() if run else None, spec.args)
        self._checks = [compile_schema(schema) for schema in schemas if schema is not None]
        # An executor acts on the first target, so its own deriver leads.
        self._derivers = (
            sorted(spec.scopes, key=lambda each: each.optional or not run.fits(each)) if run else spec.scopes
        )
        self.may_block = bool(run) or not all(type(deriver) in ARGUMENTS_ONLY for deriver in spec.scopes)
        self.cost = {name: figure for name, figure in spec.cost if figure}
        self.money = None if spec.amount is None else Money(spec.amount, spec.currency, spec.args)
        self.takes_url = any(isinstance(deriver, UrlDeriver) for deriver in spec.scopes)
        own_scope = () if run else (f"{self.connector}:tool:{name}",)
        self._own_reach = Reach(own_scope, own_scope if spec.writes else ())
        read = [name for deriver in spec.scopes for name in deriver.reads()]
        defaulted = [deriver.arg for deriver in spec.scopes if isinstance(deriver, ArgumentDeriver)]
        self.decisive = tuple(dict.fromkeys(filter(None, [*read, *defaulted, spec.amount, spec.currency])))
        """The arguments that its scopes and amount depend on."""
        self._spellings = {name.casefold(): name for name in self.decisive}
        self._declared = {*self.decisive, *(spec.args or {}).get("properties", ())}

    def _check_spelling(self, args: Mapping[str, Any]) -> None:
        """Some tools take `CC` for `cc`, as Go's JSON decoder does, and would act on a value that nobody has read."""
        for key in args:
            if key not in self._declared and (meant := self._spellings.get(key.casefold())):
                raise Refused("args_invalid", f"the argument {key!r} must be spelt {meant!r}")

    def reach(self, args: dict[str, Any], remit: Claims) -> Reach:
        """What the call touches, or `Refused`: args_invalid, scope_underivable or request_too_large."""
        if self.may_block:
            about_to_block()
        self._check_spelling(args)
        for check in self._checks:
            check(args)
        if self.money:
            self.money.amount(args)

        reaches, faults = [], []
        for deriver in self._derivers:
            try:
                if deriver.optional and not deriver.given(args):
                    reaches.append(Reach())
                    continue
                reach = deriver.derive(args, self.spec.writes, remit)
                if self.spec.run and deriver is self._derivers[0]:
                    reach = self.spec.run.reach(reach, args, deriver, remit)
                reaches.append(reach)
            except Refused as fault:
                faults.append(fault)
            except Exception as error:  # noqa: BLE001 - a fault in anybody's deriver must end in a deny
                faults.append(Underivable(f"{type(deriver).__name__} failed with {type(error).__name__}"))
        if faults:
            raise min(faults, key=lambda fault: isinstance(fault, Underivable))
        reach = reaches[0] if len(reaches) == 1 else combined(reaches or [self._own_reach])
        check_count(max(len(reach.targets), len(reach.scopes) // 2))
        if reach.link_scopes:
            more = tuple(scope for scope in reach.link_scopes if scope not in reach.scopes)
            return reach._replace(scopes=reach.scopes + more, write_scopes=reach.write_scopes + more, link_scopes=more)
        return reach

    def method(self, args: Mapping[str, Any]) -> str | None:
        """The HTTP method of a call that has a URL, as far as it is known."""
        if not self.takes_url:
            return None
        if self.spec.run:
            return self.spec.run.method
        if "method" in args:
            return args["method"].strip().upper()[:32] if isinstance(args["method"], str) else None
        return None if self.spec.writes else "GET"

    def named_arguments(self) -> set[str]:
        """Those that its description names. A call may have others."""
        return {*self.certain_schema().get("properties", ()), *filter(None, [self.spec.currency])}

    def certain_schema(self) -> dict[str, Any]:
        """The tool's schema, with what its derivers and `amount` insist on."""
        needs: dict[str, Mapping[str, Any]] = {}
        for deriver in self.spec.scopes:
            needs |= deriver.needs() if deriver.needs_all else {}
        if self.spec.amount is not None and self.money:
            needs[self.spec.amount] = {"type": ["number", "string"] if self.money.may_be_text else "number"}
        schema = {"type": "object", **(self.spec.args or {})}
        if self.spec.run:
            own = self.spec.run.arguments()
            schema = {**schema, **own, "required": [*schema.get("required", []), *own["required"]]}
            for name, stated in (self.spec.args or {}).get("properties", {}).items():
                own["properties"][name] = {**own["properties"][name], **(stated if isinstance(stated, dict) else {})}
        read: dict[str, Any] = {name: {} for deriver in self.spec.scopes for name in deriver.needs()}
        properties = {**schema.get("properties", {})}
        properties |= {name: read[name] for name in read if name not in properties}
        for name, needed in needs.items():
            stated = properties.get(name)
            typed = isinstance(stated, dict) and stated.keys() & {"type", "enum", "const", "$ref", "anyOf", "oneOf"}
            properties[name] = stated if typed and (name != self.spec.amount or "string" in needed["type"]) else needed
        return {**schema, "properties": properties, "required": sorted({*schema.get("required", []), *needs})}
