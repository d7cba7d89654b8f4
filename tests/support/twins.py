"""Both engines on one bundle, and seeded inputs and policies to try them with."""

import json
from decimal import Decimal

from kernos.documents import to_json
from kernos.errors import Refused
from kernos.policy.bundle.contents import Bundle
from kernos.policy.bundle.data import compose
from kernos.policy.loading import start_engine
from kernos.policy.sources import Source, core_sources

NOW = 1_800_000_000
DOUBT = "only `engine: sidecar` can judge"


def bundle_of(policies, data=None):
    """`policies` maps each name to its rules."""
    sources = [
        Source(
            f"policies/{name}.rego", f"package kernos.policies[{json.dumps(name)}]\n{rules}\n", f"{name}.rego", False
        )
        for name, rules in policies.items()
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
    def __init__(self, policies, data=None):
        bundle = bundle_of(policies, data)
        self.wasm = start_engine(bundle, "wasm", 60)
        self.sidecar = start_engine(bundle, "sidecar", 60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wasm.close()
        self.sidecar.close()

    def both(self, document, entry="call"):
        return outcome(self.wasm, entry, document), outcome(self.sidecar, entry, document)

    def agreed(self, document, entry="call"):
        """The answer of both, or a refusal of Wasm's where the sidecar refuses too."""
        wasm, sidecar = self.both(document, entry)
        if isinstance(wasm, Refused) and isinstance(sidecar, Refused):
            assert wasm.reason == sidecar.reason, document
        else:
            assert wasm == sidecar, document
        return wasm
