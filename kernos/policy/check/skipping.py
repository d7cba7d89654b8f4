"""Rules that a call could skip, for any tool that their guards leave possible."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kernos.policy.check.evaluation import Evaluation
from kernos.policy.check.finding import Finding
from kernos.policy.check.rules import Rule
from kernos.policy.check.shapes import of_schema
from kernos.policy.check.values import Doubt, Notes, Trace, cover_each_other
from kernos.policy.input import ToolShape

_MOST_NAMED = 3
# Of several doubts about one field on one line, the first of these explains the others.
_CAUSES = ("misspelt_field", "unknown_field", "wrong_type", "optional_argument")


def for_any_tool(rules: Sequence[Rule], evaluation: Evaluation) -> Iterator[Finding]:
    """The doubts about one policy's deciding rules that do not depend on the tool."""
    for _, _, doubts in _doubts(rules, evaluation):
        yield from (doubt.finding for doubt in doubts)


def for_each_tool(
    rules: Sequence[Rule], evaluations: Mapping[str, Evaluation], tools: Mapping[str, ToolShape], notes: Notes
) -> Iterator[Finding]:
    """The doubts about one policy's deciding rules that come from the tools' arguments and amounts."""
    possible: dict[Rule, dict[str, Trace]] = defaultdict(dict)
    affected: dict[tuple[Rule, Doubt], list[str]] = defaultdict(list)
    for name, evaluation in evaluations.items():
        for rule, trace, doubts in _doubts(rules, evaluation):
            possible[rule][name] = trace
            for doubt in doubts:
                if doubt.path[0] == "call":
                    affected[rule, doubt].append(name)
    reported: dict[Doubt, set[str]] = defaultdict(set)
    for (rule, doubt), names in affected.items():
        if _key(doubt) not in notes.cleared:
            reported[doubt].update(name for name in names if _applies(name, doubt, names, possible[rule], tools))
    yield from _causes({doubt: sorted(names) for doubt, names in reported.items() if names})


def _doubts(rules: Sequence[Rule], evaluation: Evaluation) -> Iterator[tuple[Rule, Trace, list[Doubt]]]:
    bodies = []
    for rule in rules:
        for value, trace in evaluation.definition(rule):
            trace.doubts += value.claims + (value.element.claims if value.element else ())
            bodies.append((rule, trace))
    cover_each_other([trace for _, trace in bodies])
    for rule, trace in bodies:
        yield rule, trace, [doubt for doubt in trace.unsettled(trace.doubts) if not doubt.holds]


def _key(doubt: Doubt) -> tuple[str, int, str, tuple[str, ...]]:
    return doubt.finding.file, doubt.finding.line, doubt.finding.code, doubt.path


def _applies(
    name: str, doubt: Doubt, affected: list[str], possible: Mapping[str, Trace], tools: Mapping[str, ToolShape]
) -> bool:
    """Whether the rule is meant to apply to this tool."""
    if set(affected) == set(possible) or doubt.finding.code == "builtin_error":
        return True
    if possible[name].opaque:
        return False
    # A limit on every amount leaves out the tools that have none, unless one seems to have forgotten to name it.
    return doubt.finding.code != "no_amount" or possible[name].names_tool or "amount" in _declared(tools[name])


def _declared(tool: ToolShape) -> frozenset[str]:
    return of_schema(tool.args).declared


def _causes(reported: Mapping[Doubt, list[str]]) -> Iterator[Finding]:
    explained = set()
    for doubt in sorted(reported, key=lambda doubt: (_rank(doubt), len(doubt.path), doubt.finding)):
        finding, names = doubt.finding, reported[doubt]
        if any((finding[:2], doubt.path[:size]) in explained for size in range(len(doubt.path) + 1)):
            continue
        explained.add((finding[:2], doubt.path))
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        yield finding._replace(message=f"for {', '.join(names[:_MOST_NAMED])}{more}, {finding.message}")


def _rank(doubt: Doubt) -> int:
    code = doubt.finding.code
    return _CAUSES.index(code) if code in _CAUSES else len(_CAUSES) + (not doubt.finding.fails_open)
