"""What a command found, as SARIF 2.1.0 for code scanning and as JUnit XML for a test tab."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from kernos.documents import to_json
from kernos.visible import visible

if TYPE_CHECKING:
    from kernos.authoring.flips import Differences
    from kernos.authoring.testing import Results
    from kernos.policy.check import Finding
    from kernos.policy.sources import Source

Level = Literal["error", "warning", "note", "none"]


class Item(NamedTuple):
    """A finding, a test or a group of flips."""

    code: str
    name: str
    message: str = ""
    level: Level = "error"
    """`error` and `warning` fail the command. `none` is a test that passed."""
    file: str | None = None
    line: int | None = None

    @property
    def fails(self) -> bool:
        return self.level in ("error", "warning")


def of_findings(findings: Iterable["Finding"]) -> Iterator[Item]:
    for file, line, code, message, fix, fails_open in findings:
        yield Item(code, code, f"{message}; {fix}", "error" if fails_open else "warning", file, line)


def of_tests(results: "Results", min_coverage: float) -> Iterator[Item]:
    for each in results.outcomes:
        message = f"{each.name}: {each.failure}" if each.failure else ""
        yield Item("test_failed", each.name, message, "error" if each.failure else "none", each.file, each.line)
    if not results.outcomes:
        yield Item("no_tests", "no_tests", "there is no test_ rule in a *_test.rego file, and no *_test.yaml")
    elif results.percent < min_coverage:
        message = f"the tests ran {int(results.percent)}% of policy lines, short of {min_coverage:g}%"
        yield Item("low_coverage", "coverage", message)


def of_flips(differences: "Differences", sources: Sequence["Source"], strict: bool) -> Iterator[Item]:
    """Each group is put where the candidate spells a reason of it. Arguments stay out, as many can read a report."""
    for group in differences.groups:
        name = f"{group.direction}: {group.before} -> {group.after}"
        examples = "".join(f"\n{flip.id} {flip.tool}: {flip.before} -> {flip.after}" for flip in group.examples)
        places = (
            (source.origin, source.text.count("\n", 0, at) + 1)
            for reason in re.findall(r"[^\s,]+", f"{group.after} {group.before}")
            for source in sources
            if not source.builtin and (at := source.text.find(f'"{reason}"')) >= 0
        )
        level: Level = "error" if group.direction == "loosened" else "note"
        message = f"{name}, in {group.count:,} of the calls{examples}"
        yield Item(group.direction, name, message, level, *next(places, (None, None)))
    for gap in differences.unfaithful.values():
        message = f"{gap.count:,} of the calls may have changed unseen: {gap.cause}: {gap.detail}"
        message += "".join(f"\n{name}" for name in gap.examples)
        yield Item("not_faithful", f"not faithful: {gap.cause}", message, "error" if strict else "note")


def load_faults(error: Exception) -> list[Item]:
    """An item for each line of the error."""
    items = []
    for line in str(error).split("\n"):
        at = re.fullmatch(r"\s*(.+?)(?::(\d+))?: (.*)", line)
        item = Item("does_not_load", "does_not_load", line)
        if at and (at[2] or os.path.isfile(at[1])):  # noqa: PTH113 - Path.is_file raises for a long text
            item = item._replace(message=at[3], file=at[1], line=int(at[2] or 1))
        items.append(item)
    return items


def sarif(command: str, items: Sequence[Item], elsewhere: Path) -> bytes:
    """Code scanning drops a result without a place, so one that has no file is put at the top of `elsewhere`."""
    found = [item for item in items if item.level != "none"]
    rules = [{"id": code, "shortDescription": {"text": code}} for code in dict.fromkeys(item.code for item in found)]
    results = [
        {
            "ruleId": item.code,
            "level": item.level,
            # In a message, brackets make a link and braces a placeholder.
            "message": {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", _shown(item.message)))},
            "locations": [{"physicalLocation": _location(item, elsewhere)}],
        }
        for item in found
    ]
    driver = {"name": f"kernos policy {command}", "version": version("kernos"), "rules": rules}
    runs = [{"tool": {"driver": driver}, "results": results}]
    return (
        to_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": runs}) + b"\n"
    )


def _location(item: Item, elsewhere: Path) -> dict[str, Any]:
    """Code scanning takes a path from the top of the checkout."""
    file, line = (Path(item.file), item.line) if item.file and Path(item.file).is_file() else (elsewhere, 1)
    file, here = file.parent.resolve() / file.name, Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    uri = quote(bytes(file.relative_to(top))) if file.is_relative_to(top) else file.as_uri()
    return {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}


def junit(command: str, items: Sequence[Item]) -> bytes:
    """A report without a test counts as broken, so a command that found nothing is one test that passed."""
    title, items = f"kernos policy {command}", items or [Item(command, "no findings", level="none")]
    counts = {"tests": str(len(items)), "failures": str(sum(item.fails for item in items)), "errors": "0"}
    top = ElementTree.Element("testsuites", counts, name=title)
    suite = ElementTree.SubElement(top, "testsuite", counts, name=title)
    taken: dict[tuple[str, str], int] = {}
    for item in items:
        # Readers keep one of the tests that share a name.
        key = group, name = visible(item.file or title), visible(item.name)
        taken[key] = taken.get(key, 0) + 1
        name += f" ({taken[key]})" * (taken[key] > 1)
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
        message, place = _shown(item.message), f"{group}:{item.line}: " if item.file and item.line else ""
        if item.fails:
            failure = ElementTree.SubElement(case, "failure", type=item.code, message=message.partition("\n")[0])
            failure.text = place + message
        elif message:
            ElementTree.SubElement(case, "system-out").text = place + message
    ElementTree.indent(top)
    return bytes(ElementTree.tostring(top, "utf-8", xml_declaration=True)) + b"\n"


def _shown(text: str) -> str:
    """Without the characters that XML cannot hold."""
    return "\n".join(map(visible, text.split("\n")))
