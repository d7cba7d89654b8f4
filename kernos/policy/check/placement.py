"""The core reads the sets `deny`, `require_approval` and `warn` of each policy. No other rule counts by itself."""

from collections.abc import Iterator

from kernos.policy.check.evaluation import Evaluation
from kernos.policy.check.finding import Finding
from kernos.policy.check.rules import Rule, RuleBook, policy_name
from kernos.policy.check.spelling import near_miss
from kernos.policy.check.syntax import DECIDING, Name, spell

_ALLOWING = {"allow", "allowed", "allows", "permit", "permitted"}
_OTHER_WORDS = {
    **dict.fromkeys(("denied", "denies", "denial", "denials", "violation", "violations"), "deny"),
    **dict.fromkeys(("block", "forbid", "refuse", "reject"), "deny"),
    **dict.fromkeys(("approval", "approval_required", "needs_approval", "need_approval"), "require_approval"),
    **dict.fromkeys(("warning", "warnings"), "warn"),
}


def check(book: RuleBook, evaluation: Evaluation) -> Iterator[Finding]:
    read = book.reach(rule for policy in book.policies for rule in book.deciding(policy))
    used = {other for rule in book.users for other in book.needs(rule)}
    seen: set[Name] = set()
    for rule in book.users:
        if rule.result_set:
            yield from _check_set(rule, rule.result_set[-1], evaluation)
        elif rule not in read and rule.name not in seen:
            seen.add(rule.name)
            yield from _check_unread(book, rule, rule in used)
    for module in book.modules:
        if book.is_policy(module.package) and not book.deciding(name := policy_name(module.package)):
            message = f"the policy `{name}` has no `deny`, `require_approval` or `warn`"
            fix = "add one; a library belongs in a package outside `kernos`"
            yield Finding(module.source.path, module.line, "empty_policy", message, fix, True)


def _check_set(rule: Rule, name: str, evaluation: Evaluation) -> Iterator[Finding]:
    if rule.decides and not rule.is_keyed and not rule.head.get("args"):
        values = [value for value, trace in evaluation.definition(rule) if trace.truth is not False]
        if rule.is_set or all(value.shape.types & {"set", "array"} for value in values):
            return
    fix = f'write `{name} contains {{"reason": "..."}} if ...`'
    yield Finding(rule.module.source.path, rule.line, "not_a_set", f"`{name}` must be a set of results", fix, True)


def _check_unread(book: RuleBook, rule: Rule, used: bool) -> Iterator[Finding]:
    package, place = rule.module.package, (rule.module.source.path, rule.line)
    name, in_policy = rule.name[len(package)], book.is_policy(package)
    meant = near_miss(name, DECIDING) or _OTHER_WORDS.get(name.casefold())
    if name in book.sets or (not in_policy and meant and _has_reason(rule)):
        message = f"package {spell('', package)} is no policy, so nothing reads its `{name}`"
        yield Finding(*place, "not_a_policy", message, "write `package kernos.policies.<name>`", True)
    elif name.casefold() in _ALLOWING and not used and not rule.head.get("args"):
        message = f"nothing reads `{name}`: a policy can only deny or ask for approval"
        fix = f'in a policy, add `deny contains {{"reason": "..."}} if not {name}`'
        yield Finding(*place, "unread_rule", message, fix, True)
    elif in_policy and not used:
        fix = f"did you mean `{meant}`?" if meant else "use it in `deny` or `require_approval`, or remove it"
        yield Finding(*place, "unread_rule", f"nothing reads `{name}`", fix, bool(meant) or _has_reason(rule))


def _has_reason(rule: Rule) -> bool:
    return rule.is_set and rule.names_a_reason
