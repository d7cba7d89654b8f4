"""`Kernel.decide` through OPA, beside the plain stack and a bare round trip."""

import json
import socket
import time
from base64 import urlsafe_b64decode
from functools import partial

from nacl.signing import VerifyKey
from opa_client import OpaClient

from benchmarks import plain
from benchmarks.timing import faster, race, report, within
from benchmarks.workload import RUN, workload
from kernos.engine.wire import ENVELOPE, request_forms
from tests.support.engines import stock_opa

NO_FACTS = {"contract": 1, "revoked": False, "problem": None, "read_only": True, "own_files": [], "always": []}
NO_FACTS |= {"unattended": False, "approval": {"given": [], "rejected": False, "queue_full": False}}


def plain_stack(client, key, token, tool, args):
    """PyNaCl, urlsplit or sqlglot, and opa-python-client over TCP. It records nothing."""
    _, payload, signature, _ = token.split(".")
    remit = json.loads(key.verify(urlsafe_b64decode(payload + "=="), urlsafe_b64decode(signature + "==")))
    call = {"tool": tool, "args": args, "run_id": RUN, "kind": None, "writes": False, "system_of_record": False}
    core = {
        **NO_FACTS,
        "places": [{"path": args["path"], "tree": False, "writes": False}] if "path" in args else [],
        "data_classes": {"pii": ["sql:table:customers"]},
        "budgets": [
            {"name": n, "rid": remit["rid"], "ceiling": c, "used": 0, "after": 0} for n, c in remit["spend"].items()
        ],
    }
    facts = {"now": int(time.time()), "remit": {"grants": [], **remit}, "call": call, "scopes": plain.scopes(args)}
    return client.query_rule({**facts, "core": core}, "kernos.call", "decision")["result"]["verdict"] == "allow"


def bare_side(kernel, token, call, connection):
    """The very bytes that Kernos would send, made beforehand, to the same OPA."""
    form = request_forms("opa", "", {})["call"]

    def round_trip(message):
        connection.sendall(message)
        return b'"allow"' in connection.recv(65536)

    def side(n):
        tool, args = call(n)
        question = kernel.prepare({"remit_token": token, "tool": tool, "args": args, "run_id": RUN}).question
        document = question.document()
        return partial(round_trip, form % (len(document) + ENVELOPE, document))

    return side


def main():
    with workload() as work, socket.socket(socket.AF_UNIX) as connection:
        (site, reusing), (other, asking) = work.start(), work.start(reuse_answers=False)
        token, other_token = site.token(**work.claims), other.token(**work.claims)
        connection.connect(str(asking.policy.engine.process.socket))
        with stock_opa(site.files, "--log-level=error", bundle=reusing.policy.bundle) as port:
            stack = partial(plain_stack, OpaClient("127.0.0.1", port), VerifyKey(site.key.public.raw), token)
            for name, call in work.calls.items():
                sides = {
                    "Kernos": work.deciding(reusing, token, call),
                    "Kernos, no answer reused": work.deciding(asking, other_token, call),
                    "bare round trip": bare_side(asking, other_token, call, connection),
                    "plain stack": lambda n, call=call: partial(stack, *call(n)),
                }
                report(name, took := race(sides, rounds=8))
                for ours in ("Kernos", "Kernos, no answer reused"):
                    faster(f"{ours}, against the plain stack", took[ours], took["plain stack"], 4)
                    within(f"{ours}, against the bare round trip", took[ours], took["bare round trip"], 1.3)
