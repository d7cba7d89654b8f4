"""Rules that a call could skip, for any tool that their guards leave possible."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kernos.policy.check.bodies import Body
from kernos.policy.check.constraints import SPLIT
from kernos.policy.check.evaluation import Evaluation
from kernos.policy.check.finding import Finding
from kernos.policy.check.literals import deciding
from kernos.policy.check.rules import Rule
from kernos.policy.check.syntax import call_of, dotted, line_of
from kernos.policy.check.traces import PICKED, Trace, cover_each_other
from kernos.policy.check.values import TOOL, turned

_MOST_NAMED = 3


def check(
    policies: Sequence[Sequence[Rule]], general: Evaluation, each_tool: Mapping[str, Evaluation]
) -> Iterator[Finding]:
    unreached: list[Rule] = []
    for rules in policies:
        yield from _check_policy(rules, general, each_tool, unreached)
    cleared = set().union(*(each.notes.cleared for each in each_tool.values()))
    for each in each_tool.values():
        yield from (finding for finding, name in each.notes.dead_ends if (*finding[:2], name) not in cleared)
    # This follows statements that a tool never reaches, so it comes after all that reads the notes.
    for rule in unreached:
        yield from _check_guards(rule, each_tool)


def _check_policy(
    rules: Sequence[Rule], general: Evaluation, each_tool: Mapping[str, Evaluation], unreached: list[Rule]
) -> Iterator[Finding]:
    """The doubts about one policy's deciding rules that nothing settles, and the faults that show for some tool."""
    live = _follow(rules, general)
    for_any = {finding for _, trace in live for finding in _skips(trace)}
    affected: dict[Finding, dict[str, None]] = defaultdict(dict)
    faults: list[tuple[Finding, str, str]] = []
    reached: dict[Rule, list[tuple[str, Trace]]] = defaultdict(list)
    for tool, evaluation in each_tool.items():
        for rule, trace in _follow(rules, evaluation):
            reached[rule].append((tool, trace))
    for ways in reached.values():
        has_amounts = any(each_tool[tool].notes.has_amount for tool, _ in ways)
        for tool, trace in ways:
            skips = _skips(trace)
            # A limit on every amount leaves out the tools that have none, unless one seems to have forgotten it.
            is_meant = (
                PICKED in trace.tests or "amount" in each_tool[tool].input.shape.child("call").child("args").declared
            )
            if is_meant or not has_amounts or all(finding.code != "no_amount" for finding in skips):
                faults += [(*fault, tool) for fault in (*trace.faults, *((finding, "") for finding in skips))]
    for finding, name, tool in faults:
        is_cleared = name and any((*finding[:2], name) in each.notes.cleared for each in each_tool.values())
        if finding not in for_any and not is_cleared:
            affected[finding][tool] = None
    yield from for_any
    for finding, tools in affected.items():
        more = f" and {len(tools) - _MOST_NAMED} more" if len(tools) > _MOST_NAMED else ""
        yield finding._replace(message=f"for {', '.join(list(tools)[:_MOST_NAMED])}{more}, {finding.message}")
    unreached += {rule for rule, _ in live} - reached.keys()


def _follow(rules: Sequence[Rule], evaluation: Evaluation) -> list[tuple[Rule, Trace]]:
    bodies = []
    for rule in rules:
        for value, trace in evaluation.definition(rule):
            if trace.truth is not False:
                trace.compute(value)
                trace.doubts += turned(deciding(value), None) if rule.is_set else value.doubts
                bodies.append((rule, trace))
    cover_each_other([trace for _, trace in bodies])
    return bodies


def _skips(trace: Trace) -> list[Finding]:
    """Of the doubts about one case, the first: it is where the rule stops."""
    doubts = [doubt for doubt in reversed(trace.unsettled()) if not doubt.holds]
    return list({(doubt.case, doubt.finding.fails_open): doubt.finding for doubt in doubts}.values())


def _check_guards(rule: Rule, each_tool: Mapping[str, Evaluation]) -> Iterator[Finding]:
    """A rule that no tool reaches, although each of its guards lets some tool through."""
    left, is_exact, file = set(each_tool), False, rule.module.source.path
    for expression in rule.branches[0]["body"]:
        bodies = {tool: Body(each, Trace(each.notes, file)) for tool, each in each_tool.items()}
        for body in bodies.values():
            body.follow([expression])
        passing = {tool for tool, body in bodies.items() if body.trace.truth is not False}
        if passing and all(bodies[tool].trace.truth and PICKED in bodies[tool].trace.tests for tool in passing):
            call = call_of(expression)
            # Where no guard names one tool, a tool that passes them all may be registered later.
            is_exact |= call is not None and call[0] == "equal" and TOOL in map(dotted, call[1])
            if not (left := left & passing):
                message = "no tool passes both this guard and those above it"
                yield Finding(file, line_of(expression), "never_holds", message, SPLIT, is_exact)
                return
