"""The data classes that a call touches. Whether scopes overlap a class is Rego's to say, so the core is asked."""

from collections.abc import Collection, Sequence
from hashlib import sha256

from kernos.api import Intent, Reach
from kernos.config import Config
from kernos.decision.call import CallFacts
from kernos.decision.input import input_of
from kernos.decision.records import StateFacts
from kernos.documents import to_json
from kernos.engine.interface import Engine
from kernos.errors import Refused
from kernos.recent import Recent
from kernos.store import counters
from kernos.store.database import Change, Database
from kernos.tools.tool import covers

_known = Recent[tuple[str, ...]](4 * 2**20, lambda classes: 200 + 8 * len(classes))


def classes_touched(engine: Engine, call: CallFacts, among: Collection[str], config: Config) -> tuple[str, ...]:
    """Those of the named classes that the call's scopes overlap, or `Refused` if the engine fails."""
    classes = {name: patterns for name, patterns in config.data_classes.items() if name in among}
    if not classes:
        return ()
    key = sha256(to_json((call.scopes, call.name_rules, call.columns, classes))).digest()
    if (touched := _known.get(key)) is None:
        some = len(classes) == 1 or _touches(engine, call, list(classes), config)
        _known.put(key, touched := tuple(name for name in classes if some and _touches(engine, call, [name], config)))
    return touched


def _touches(engine: Engine, call: CallFacts, classes: Sequence[str], config: Config) -> bool:
    grants = [name for name in config.data_classes if name not in classes]
    return _lacking(engine, call, grants, config) is not None


def require_grants(engine: Engine, call: CallFacts, grants: Sequence[str], config: Config) -> None:
    """For what a call is found to reach only while it is carried out."""
    if refusal := _lacking(engine, call, grants, config):
        raise refusal


def may_read(engine: Engine, intent: Intent, reach: Reach, now: int, config: Config) -> bool:
    """The remit and its limits must cover `reach.scopes`. Its grants must hold for the tables of `columns` too."""
    call = CallFacts(now, intent.tool, {}, scopes=reach.scopes, name_rules=reach.name_rules, columns=reach.columns)
    behind = sorted({table for tables, _ in reach.columns for table in tables}.difference(reach.scopes))
    limits = [each for each in intent.remit.limits or () if covers(each.tools, intent.tool)]
    for patterns in (intent.remit.scopes, *(each.scopes for each in limits if each.scopes is not None)):
        if _lacking(engine, call, intent.remit.grants, config, patterns):
            return False
    call.scopes = tuple(behind)
    return not (behind and _lacking(engine, call, intent.remit.grants, config))


def add_to_tree(database: Database, tree: str, classes: Sequence[str]) -> None:
    change = Change(tree, durable=False)
    counters.add(change, [tree], {counters.LABEL + name: 1 for name in classes})
    database.commit(change)


def _lacking(
    engine: Engine, call: CallFacts, grants: Sequence[str], config: Config, patterns: Sequence[str] | None = None
) -> Refused | None:
    """Put to the core a read of the same scopes, by a remit that can lack only these grants, or else these patterns.

    That remit names a policy that no bundle has. This is the core's last check, so no policy sees the made-up call.
    """
    scopes = call.scopes if patterns is None else patterns
    claims = {"exp": call.now + 1, "tools": ["*"], "scopes": scopes, "grants": grants, "policy_set": [""]}
    read = CallFacts(call.now, call.tool, {}, scopes=call.scopes, name_rules=call.name_rules, columns=call.columns)
    answer = engine.ask("call", to_json(input_of({**claims, "autonomy": "observe"}, read, StateFacts({}), config)))
    if answer.reason not in ("grant_missing", "scope_not_granted", "policy_not_found"):
        raise Refused(answer.reason, answer.detail)
    return Refused(answer.reason, answer.detail) if answer.reason != "policy_not_found" else None
