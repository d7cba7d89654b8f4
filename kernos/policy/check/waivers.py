"""`# kernos:waive <code> <reason>`: an author's word that a finding on this line is meant."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kernos.policy.check.finding import Finding, Waiver
from kernos.policy.sources import Source

_TEXT_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|`[^`]*`|#.*')
_WAIVER = re.compile(r"#\s*kernos\s*:\s*waive\b[\s:]*([a-z]+(?:-[a-z]+)+\b|\w*)[\s:,-]*(.*?)\s*$", re.IGNORECASE)
_COMMENTS_ALONE = re.compile(r"(?:[ \t]*#.*\n)*")
_NEVER = ("impure", "core_package", "reopened_package", "policy_name_clash", "data_hides_rule")
"""These guard Kernos and other authors' policies, so they are not one author's to waive."""


def read(sources: Iterable[Source]) -> Iterator[Waiver]:
    """A waiver is for the line that it ends, or for the next line of code if it stands alone."""
    for source in sources:
        text = source.text
        for token in _TEXT_OR_COMMENT.finditer(text) if not source.builtin and "waive" in text.lower() else ():
            if token[0][0] == "#" and (said := _WAIVER.search(token[0])):
                above = _COMMENTS_ALONE.match(text, text.rfind("\n", 0, token.start()) + 1)
                line = text.count("\n", 0, above.end() if above else 0) + 1
                yield Waiver(source.path, line, said[1].lower().replace("-", "_"), said[2])


def apply(waivers: Sequence[Waiver], findings: Sequence[Finding], *, has_tools: bool) -> Iterator[Finding]:
    """The findings that are not waived, and those about the waivers. Without tools, some findings cannot show."""
    found, waived = {finding[:3] for finding in findings}, set()
    for waiver in waivers:
        codes = sorted(code for file, line, code in found if (file, line) == waiver[:2])
        if waiver.code in _NEVER:
            fault = f"`{waiver.code}` cannot be waived", "remove the waiver, and mend what the finding names"
        elif not re.search(r"\w", waiver.reason) or (codes and "_" not in waiver.code and waiver.code not in codes):
            fault = (
                "this waiver needs a code and a reason",
                f"write `# kernos:waive {(codes or ['<code>'])[0]} <reason>`",
            )
        elif waiver.code in codes or not (has_tools or codes):
            waived.add(waiver[:3])
            continue
        else:
            fault = (
                f"there is no `{waiver.code}` to waive here",
                f"waive `{codes[0]}`" if codes else "remove the waiver",
            )
        yield Finding(waiver.file, waiver.line, "bad_waiver", *fault, False)
    yield from (finding for finding in findings if finding[:3] not in waived)
