"""Data classes for what a call is found to reach only while it is carried out."""

from collections.abc import Collection

from kernos.api import Intent
from kernos.config import Config
from kernos.decision.call import CallFacts
from kernos.decision.input import input_of
from kernos.decision.records import StateFacts
from kernos.documents import to_json
from kernos.engine.interface import Engine
from kernos.errors import Refused
from kernos.remit.token import rego_claims


def require(engine: Engine, intent: Intent, scopes: Collection[str], config: Config, now: int) -> None:
    """Put to the core a read of these scopes by a remit that covers them, so that only its grants can be lacking.

    The remit names a policy that no bundle has. That is the core's last check, so no policy sees this made-up call.
    """
    wanted = tuple(sorted(scopes))
    claims = {**rego_claims(intent.remit), "scopes": wanted, "policy_set": [""]}
    call = CallFacts(now, intent.tool, {}, intent.run_id, scopes=wanted)
    answer = engine.ask("call", to_json(input_of(claims, call, StateFacts({}), config)))
    if answer.reason != "policy_not_found":
        raise Refused(answer.reason, answer.detail)
