"""A tool id, kind or label that no tool has. Tools may be registered later, so only a near miss stops a load."""

from collections.abc import Iterable, Iterator, Mapping

from kernos.policy.check.finding import Finding
from kernos.policy.check.spelling import near_miss, suggestion
from kernos.policy.check.traces import Mention
from kernos.policy.check.values import AMOUNTS, KIND, LABEL, TOOL
from kernos.policy.input import ToolShape


def check(mentions: Iterable[Mention], tools: Mapping[str, ToolShape]) -> Iterator[Finding]:
    names = {TOOL: set(tools), KIND: {tool.kind for tool in tools.values() if tool.kind}}
    labels = {label for tool in tools.values() for label in tool.labels}
    for mention in mentions:
        if mention.place == LABEL:
            yield from _check_label(mention, labels)
            continue
        text, known = mention.text, names.get(mention.place, names[KIND])
        if mention.place == AMOUNTS and text in known - {tool.kind for tool in tools.values() if tool.has_amount}:
            message = f"no tool of the kind `{text}` names an `amount`, so nothing is ever added up for it"
            yield Finding(mention.file, mention.line, "no_amount", message, "set the tools' `amount`", True)
        if text and not any(name.startswith(text) if mention.is_prefix else name == text for name in known):
            code, noun = ("unknown_tool", "id") if mention.place == TOOL else ("unknown_kind", "kind")
            message = f"no tool's {noun} {'starts with' if mention.is_prefix else 'is'} `{text}`"
            yield Finding(mention.file, mention.line, code, message, *_fix(mention, known, names))


def _check_label(mention: Mention, labels: set[str]) -> Iterator[Finding]:
    text, usual = mention.text, labels | {"untrusted", "outbound"}
    if not any(label.startswith(text) if mention.is_prefix else label == text for label in labels):
        fix = suggestion(text, usual - {text}, "add it to a tool's `labels`, or to `data_classes`")
        is_slip = text not in usual and near_miss(text, usual) is not None
        message = f"no tool has the label `{text}`, and no data class that name"
        yield Finding(mention.file, mention.line, "unknown_label", message, fix, is_slip)


def _fix(mention: Mention, known: set[str], names: Mapping[str, set[str]]) -> tuple[str, bool]:
    """The fix, and whether the constant is surely a mistake."""
    text, other = mention.text, KIND if mention.place == TOOL else TOOL
    if "*" in text:
        return "a `*` is only a character here; use startswith() on the part before it", True
    if mention.is_prefix:
        known = {name[: end + 1] for name in known for end, letter in enumerate(name + ".") if letter in "._"}
    if near_miss(text, known) is None and text in names[other]:
        return f"compare it with {other}", True
    return suggestion(text, known, "correct it, or add the tool to `tools`"), near_miss(text, known) is not None
