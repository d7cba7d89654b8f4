"""The results of `deny`, `require_approval` and `warn`, as far as the text shows them.

None of these faults fails open: the core answers `policy_error` for a malformed result, and an approval that nobody can
give holds the call.
"""

import re
from collections.abc import Iterator
from typing import Any

from kernos.policy.check.evaluation import Evaluation
from kernos.policy.check.fields import iterate
from kernos.policy.check.finding import Finding, People
from kernos.policy.check.likeness import either_of
from kernos.policy.check.rules import Rule
from kernos.policy.check.spelling import suggestion
from kernos.policy.check.values import Value, constant

NOBODY = "unknown_approver"
_MOST_CASES = 100
_Fault = tuple[str, str, str]
_EXAMPLES = {"reason": '"reason": "blocked_account"', "approver": '"approver": {"role": "admin"}'}
_FORMS = {
    "reason": (r"[a-z][a-z0-9_]*", "text in snake_case, such as blocked_account"),
    "detail": (r"(?s).*", "text; sprintf makes text of other values"),
    "control": (r"(?s).{1,128}", "text of 1 to 128 characters, such as SOX-4.2"),
    "sla": (r"(?=.*[1-9])(\d+d)?(\d+h)?(\d+m)?(\d+s)?", "a duration above zero, such as 90s, 1h30m or 7d"),
}


def check(rule: Rule, evaluation: Evaluation, people: People) -> Iterator[Finding]:
    name = rule.name[-1]
    keys = evaluation.value_at("kernos", "results", "_keys", name).options[0]
    core = evaluation.value_at("kernos", "results", "core_reasons").options[0]
    for value, trace in evaluation.definition(rule):
        if trace.truth is False or not (rule.is_set or value.shape.types & {"set", "array"}):
            continue
        for result in _cases(value if rule.is_set else iterate(value, trace)[1]):
            for fault in [*_faults(name, result, keys, core)] or _check_people(_parts(result) or {}, people):
                yield Finding(rule.module.source.path, rule.line, *fault, False)


def _cases(value: Value) -> list[Value]:
    known = [constant(option) for option in value.options[:_MOST_CASES]]
    return [case for case in known or value.cases or [value] if case.shape.types]


def _parts(value: Value) -> dict[Any, Value] | None:
    if value.is_constant and isinstance(value.options[0], dict):
        return {key: constant(part) for key, part in value.options[0].items()}
    return dict(value.parts) if value.parts is not None else None


def _faults(name: str, result: Value, keys: tuple[str, ...], core: tuple[str, ...]) -> Iterator[_Fault]:
    if "object" not in result.shape.types:
        yield "malformed_result", f"the result is {either_of(result.shape.types)}", f"write {{{_EXAMPLES['reason']}}}"
        return
    parts = _parts(result)
    if parts is None:
        return
    for key in sorted(_EXAMPLES.keys() & set(keys) - parts.keys()):
        yield "malformed_result", f"the result has no `{key}`", f"add one, such as {_EXAMPLES[key]}"
    for key, part in parts.items():
        if key not in keys:
            fix = suggestion(str(key), keys, f"use only: {', '.join(sorted(keys))}")
            yield "malformed_result", f"a result of `{name}` cannot have the key `{key}`", fix
            continue
        for case in _cases(part):
            if key == "count":
                yield from _check_count(case, parts.get("approver"))
            else:
                yield from _check_text(key, case, core) if key in _FORMS else _check_approver(key, case)


def _check_text(key: str, value: Value, core: tuple[str, ...]) -> Iterator[_Fault]:
    pattern, form = _FORMS[key]
    if "string" not in value.shape.types or not all(re.fullmatch(pattern, text, re.ASCII) for text in value.options):
        yield "malformed_result", f"the result's `{key}` is malformed", f"make it {form}"
    elif key == "reason" and value.is_constant and value.options[0] in core:
        yield "core_reason", f"`{value.options[0]}` is one of Kernos's own reasons", "choose a code of your own"


def _check_count(count: Value, approver: Value | None) -> Iterator[_Fault]:
    kinds = [_parts(case) for case in _cases(approver)] if approver else []
    if "number" not in count.shape.types or any(n is True or n not in range(1, 11) for n in count.options):
        yield "malformed_result", "the result's `count` is malformed", "make it a whole number from 1 to 10"
    elif count.is_constant and count.options[0] > 1 and kinds and all(each and "role" not in each for each in kinds):
        yield "malformed_result", "the result asks one person for several approvals", 'write {"role": name}'


def _check_approver(key: str, value: Value) -> Iterator[_Fault]:
    parts = _parts(value)
    flag = parts["requester"] if key == "approver" and parts and set(parts) == {"requester"} else None
    if flag and "boolean" in flag.shape.types and flag.options != (False,):
        return
    named = parts is None or (
        set(parts) in ({"user"}, {"role"})
        and all("string" in part.shape.types and part.options != ("",) for part in parts.values())
    )
    if "object" not in value.shape.types or not named:
        fix = 'write {"user": id} or {"role": name}' + ', or {"requester": true}' * (key == "approver")
        yield "malformed_result", f"the result's `{key}` names nobody", fix


def _check_people(parts: dict[Any, Value], people: People) -> Iterator[_Fault]:
    if not people or "approver" not in parts:
        return
    holders = {("user", id): {id} for id in people}
    for id, roles in people.items():
        for role in roles:
            holders.setdefault(("role", role), set()).add(id)
    first, later = (_named(parts[key]) if key in parts else [] for key in ("approver", "escalate_to"))
    for kind, name in (each for each in (*first, *later) if each not in holders):
        add = f"kernos users add {name}" if kind == "user" else f"kernos users add ID --role {name}"
        fix = suggestion(name, [known for its, known in holders if its == kind], f"correct it, or run `{add}`")
        yield NOBODY, f"nobody with a credential {'is' if kind == 'user' else 'has'} the {kind} `{name}`", fix
    count = parts["count"].options[0] if "count" in parts and parts["count"].is_constant else 1
    if later or "escalate_to" not in parts:
        for each in (each for each in first if each in holders):
            if (able := len(holders[each].union(*(holders.get(other, ()) for other in later)))) < count:
                fix = f"lower `count`, or run `kernos users add ID --role {each[1]}`"
                yield NOBODY, f"{count} people must approve, but only {able} with a credential could", fix


def _named(approver: Value) -> list[tuple[str, str]]:
    """The users and roles that the text or the data fixes."""
    parts = [item for case in _cases(approver) for item in (_parts(case) or {}).items()]
    return [(kind, name) for kind, part in parts for name in part.options[:_MOST_CASES] if isinstance(name, str)]
