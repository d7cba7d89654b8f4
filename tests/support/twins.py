"""Both engines on one bundle, and seeded inputs and policies to try them with."""

import json
import re
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from msgspec.structs import replace

from kernos.documents import to_json
from kernos.engine.active import start_engine
from kernos.errors import Refused
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import compose
from kernos.policy.sources import Source, core_sources

NOW = 1_800_000_000

# `data.show.text(value)` tells apart any two values, to four levels. It passes for the core, so that it has no guards.
_LEVEL = """
NAME(x) := concat("", ["'", x, "'"]) if is_string(x)
else := concat(" ", ["[", concat(",", [NEXT(v) | some v in x]), "]"]) if is_array(x)
else := concat(" ", ["<", concat(",", [NEXT(v) | some v in sort(x)]), ">"]) if is_set(x)
else := concat(" ", ["{", concat(",", sort([concat(":", [NEXT(k), NEXT(v)]) | some k, v in x])), "}"]) if is_object(x)
else := text4(x)
"""
_NAMES = ["text", "text1", "text2", "text3", "text4"]
_SHOW = """package show
text4(x) := concat("", ["#", json.marshal(x), "#"]) if is_number(x)
else := x if is_string(x)
else := type_name(x) if type_name(x) in {"array", "set", "object"}
else := json.marshal(x)
""" + "".join(_LEVEL.replace("NAME", name).replace("NEXT", below) for name, below in pairwise(_NAMES))
_SHOWING = 'deny contains {"reason": "seen", "detail": data.show.text(seen)}'


def bundle_of(policies, data=None):
    """`policies` maps each name to its rules. One that defines `seen` denies, with that value as the detail."""
    sources = [*core_sources(), Source("show.rego", _SHOW, "show.rego", True)]
    for name, rules in policies.items():
        package = f"package kernos.policies[{json.dumps(name)}]\n"
        text = f"{package}{rules}\n"
        sources.append(Source(f"policies/{name}.rego", text, f"{name}.rego", False))
        if "seen :=" in rules:
            sources.append(Source(f"show/{name}.rego", package + _SHOWING, "show.rego", True))
    return Bundle.assemble(sources, compose({}, data or {}))


def call_input(*policies, **args):
    """A read that the core rules allow."""
    return {
        "now": NOW,
        "remit": {
            "exp": NOW + 60,
            "tools": ["*"],
            "scopes": ["*"],
            "grants": [],
            "autonomy": "autonomous",
            "policy_set": list(policies),
        },
        "call": {
            "tool": "a.read",
            "args": args,
            "run_id": None,
            "kind": None,
            "amount": None,
            "writes": False,
            "system_of_record": False,
        },
        "scopes": ["a:tool:read"],
        "usage": {"running_total": 0},
        "core": {
            "contract": 1,
            "revoked": False,
            "problem": None,
            "read_only": False,
            "places": [],
            "own_files": [],
            "data_classes": {},
            "always": [],
            "budgets": [],
            "unattended": False,
            "unavailable": None,
            "approval": {"given": [], "rejected": False, "queue_full": False},
        },
    }


def numbers(text):
    return [Decimal(number) for number in text.split()]


def outcome(engine, entry, document):
    try:
        return engine.ask(entry, _encoded(document))
    except Refused as refusal:
        return refusal


class Twins:
    def __init__(self, policies, data=None):
        bundle = self.bundle = bundle_of(policies, data)
        self.wasm = start_engine(bundle, "wasm", 60)
        self.sidecar = start_engine(bundle, "sidecar", 60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wasm.close()
        self.sidecar.close()

    def agreed(self, document, entry="call"):
        """The answer of both, or the refusal of both."""
        wasm, sidecar = outcome(self.wasm, entry, document), outcome(self.sidecar, entry, document)
        # Where several rules fail or conflict, what OPA reports varies from process to process.
        if _told(wasm) != _told(sidecar) and any(isinstance(each, Refused) for each in (wasm, sidecar)):
            sidecar = outcome(self.wasm.sidecar, entry, document) if not self._alone(document, entry) else sidecar
        assert _told(wasm) == _told(sidecar), (wasm, sidecar, document)
        return wasm

    def in_wasm(self, document, entry="call"):
        """The engines agree. Did Wasm decide alone?"""
        self.agreed(document, entry)
        return self._alone(document, entry)

    def _alone(self, document, entry):
        return self.wasm.ask_wasm(entry, _encoded(document), 60) is not None


def _told(result):
    if isinstance(result, Refused):
        return result.reason, result.detail
    # Only `data.show` can tell how an engine spells a number.
    return replace(result, detail=re.sub(r"#([^#]+)#", lambda number: str(Fraction(number[1])), result.detail))


def _encoded(document):
    return document if isinstance(document, bytes) else to_json(document)
