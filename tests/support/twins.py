"""Both engines on one bundle, and seeded inputs and policies to try them with."""

import json
from decimal import Decimal
from itertools import pairwise

from kernos.documents import to_json
from kernos.engine.active import start_engine
from kernos.errors import Refused
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import compose
from kernos.policy.numerals import with_whole_numbers
from kernos.policy.sources import Source, core_sources

NOW = 1_800_000_000
DOUBT = "only `engine: sidecar` can judge"


# `data.show.text(value)` tells apart any two values, to four levels, with what `sprintf` writes alike in both engines.
_LEVEL = """
NAME(x) := concat("", ["'", x, "'"]) if is_string(x)
else := sprintf("%v", [x]) if not type_name(x) in {"array", "set", "object"}
else := concat(" ", ["[", concat(",", [NEXT(v) | some v in x]), type_name(x)]) if not is_object(x)
else := concat(" ", ["{", concat(",", [concat(":", [NEXT(k), NEXT(v)]) | some k, v in x]), "}"])
"""
_NAMES = ["text", "text1", "text2", "text3", "text4"]
SHOW = 'package show\ntext4(x) := sprintf("%v", [x])' + "".join(
    _LEVEL.replace("NAME", name).replace("NEXT", below) for name, below in pairwise(_NAMES)
)


def bundle_of(policies, data=None, library=None):
    """`policies` maps each name to its rules."""
    texts = {name: f"package kernos.policies[{json.dumps(name)}]\n{rules}\n" for name, rules in policies.items()}
    texts |= {"library": library} if library else {}
    sources = [
        Source(f"policies/{name}.rego", with_whole_numbers(text), f"{name}.rego", False) for name, text in texts.items()
    ]
    return Bundle.assemble([*core_sources(), *sources], compose({}, data or {}))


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
            "approval": {"given": [], "rejected": False, "queue_full": False},
        },
    }


def numbers(text):
    return [Decimal(number) for number in text.split()]


def outcome(engine, entry, document):
    try:
        return engine.ask(entry, document if isinstance(document, bytes) else to_json(document))
    except Refused as refusal:
        return refusal


class Twins:
    def __init__(self, policies, data=None, library=None):
        bundle = bundle_of(policies, data, library)
        self.wasm = start_engine(bundle, "wasm", 60)
        self.sidecar = start_engine(bundle, "sidecar", 60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wasm.close()
        self.sidecar.close()

    def both(self, document, entry="call"):
        return outcome(self.wasm, entry, document), outcome(self.sidecar, entry, document)

    def no_looser(self, document, entry="call"):
        """Wasm's answer, which is the sidecar's or a policy_error."""
        wasm, sidecar = self.both(document, entry)
        assert wasm.reason == "policy_error" if isinstance(wasm, Refused) else wasm == sidecar, (
            wasm,
            sidecar,
            document,
        )
        return wasm

    def agreed(self, document, entry="call"):
        """The answer of both, or a refusal of Wasm's where the sidecar refuses too."""
        wasm, sidecar = self.both(document, entry)
        if isinstance(wasm, Refused) and isinstance(sidecar, Refused):
            assert wasm.reason == sidecar.reason, document
        else:
            assert wasm == sidecar, (wasm, sidecar, document)
        return wasm
