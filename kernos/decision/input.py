"""The whole `input` of a call, as `kernos.policy.input` describes it."""

from typing import Any, cast

from kernos.config import Config
from kernos.decision.call import CallFacts
from kernos.decision.limits import limited_arguments
from kernos.decision.records import StateFacts
from kernos.policy.input import (
    CONTRACT,
    ApprovalFacts,
    Budget,
    CallInput,
    CommandFact,
    Problem,
    SqlFact,
    TallyFact,
    TreeUsage,
)
from kernos.tools.aliases import with_aliases
from kernos.tools.files.floor import place_facts
from kernos.tools.http.parsed import http_fact
from kernos.tools.sql.classes import as_spelt_in

_NO_APPROVAL = ApprovalFacts(given=[], rejected=False, queue_full=False)


def input_of(
    claims: dict[str, Any], call: CallFacts, state: StateFacts, config: Config, *, with_http: bool = True
) -> CallInput:
    """Without `with_http` the URL is not taken apart, which is only right if no rule reads `call.http`."""
    urls = urls_of(call) if with_http else []
    classes = as_spelt_in(call.scopes, call.name_rules, call.columns, config.data_classes)
    whole: CallInput = {
        "now": call.now,
        "remit": claims,
        "call": {
            "tool": call.tool,
            "args": call.args,
            "run_id": call.run_id,
            "kind": call.kind,
            "amount": call.amount,
            "currency": call.currency,
            "writes": call.writes,
            "system_of_record": call.system_of_record,
            "labels": call.labels,
            "sql": cast("list[SqlFact]", call.sql),
            "commands": cast("list[CommandFact]", call.commands),
            "http": http_fact(urls[0], call.method) if urls else None,
        },
        "scopes": call.scopes,
        "write_scopes": call.write_scopes,
        "targets": call.targets,
        "usage": cast("TreeUsage", {"totals": {}, "labels": [], "tools": {}, **state.usage}),
        "facts": state.facts,
        "core": {
            "contract": CONTRACT,
            "revoked": state.revoked,
            "problem": cast("Problem | None", call.problem),
            "read_only": call.read_only,
            "places": place_facts(call.places) if call.places else [],
            "own_files": call.own_files,
            "data_classes": with_aliases(call.scopes, classes),
            "always": config.always,
            "budgets": cast("list[Budget]", state.budgets),
            "unattended": call.unattended,
            "unavailable": state.unavailable,
            "approval": cast("ApprovalFacts | None", state.approval) or _NO_APPROVAL,
        },
    }
    if "limits" in claims:
        whole["core"]["tallies"] = cast("list[TallyFact]", state.tallies)
        whole["core"]["limited"] = limited_arguments(claims, call.tool, call.args)
    return whole


def urls_of(call: CallFacts) -> list[str]:
    return [target for target in call.targets if target.startswith(("http://", "https://"))]
