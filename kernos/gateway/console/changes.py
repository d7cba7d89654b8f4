"""What a held write would change in a file."""

from difflib import Match, SequenceMatcher
from time import monotonic
from typing import Any, NamedTuple

from kernos.api import ApprovalRequest, WrittenFile
from kernos.tools.files.settings import WriteRun, content_of
from kernos.tools.files.versions import content_as_held
from kernos.tools.tool import Tool

MAX_BYTES, MAX_LINES = 2**20, 20_000
_CONTENT_NAMES = ("content", "contents", "file_text", "text", "data")


class Line(NamedTuple):
    kind: str
    """`same`, `removed`, `added`, or `gap` where lines that stay are left out."""
    number: int
    text: str


class FileChange(NamedTuple):
    file: WrittenFile
    argument: str | None = None
    """The one that it is compared with."""
    is_certain: bool = False
    """Whether Kernos does the writing, and so knows that the argument takes the place of the whole file."""
    lines: list[Line] | None = None
    why_not: str = ""
    """Why there are no lines."""

    def tally(self, kind: str) -> int:
        return sum(line.kind == kind for line in self.lines or ())


def changes_of(request: ApprovalRequest, tool: Tool | None) -> list[FileChange]:
    name = next((name for name in _CONTENT_NAMES if isinstance(request.args.get(name), str)), None)
    if name is None or len(request.files) != 1 or request.files[0].size is None:
        return [FileChange(file) for file in request.files]
    (file,), is_certain = request.files, tool is not None and isinstance(tool.spec.run, WriteRun)
    compared = _compare(file, content_of(request.args) if is_certain else request.args[name].encode())
    lines, why_not = (None, compared) if isinstance(compared, str) else (compared, "")
    return [FileChange(file, name, is_certain, lines, why_not)]


def _compare(file: WrittenFile, new: bytes) -> list[Line] | str:
    too_large = f"one of the two has over {MAX_BYTES // 2**20} MiB or {MAX_LINES:,} lines"
    if max(file.size or 0, len(new)) > MAX_BYTES:
        return too_large
    if (old := content_as_held(file)) is None:
        return "the file has changed since the call was held, has a second name, or cannot be read on this machine"
    try:
        before, after = ([line.decode() for line in content.splitlines(keepends=True)] for content in (old, new))
    except UnicodeDecodeError:
        return "one of the two is not UTF-8 text"
    return too_large if max(len(before), len(after)) > MAX_LINES else diff(before, after)


class _Hurried(SequenceMatcher[str]):
    """Matching can take cubic time. What is not matched in time is shown as replaced, which is true too."""

    def __init__(self, before: list[str], after: list[str], seconds: float) -> None:
        self._ends = monotonic() + seconds
        super().__init__(None, before, after)

    def find_longest_match(self, alo: int = 0, ahi: Any = None, blo: int = 0, bhi: Any = None) -> Match:
        return super().find_longest_match(alo, ahi, blo, bhi) if monotonic() < self._ends else Match(alo, blo, 0)


def diff(before: list[str], after: list[str], seconds: float = 0.5) -> list[Line]:
    lines: list[Line] = []
    for group in _Hurried(before, after, seconds).get_grouped_opcodes():
        if group[0][1]:
            lines.append(Line("gap", 0, ""))
        for operation, start, end, new_start, new_end in group:
            if operation != "equal":
                lines += [Line("removed", at + 1, before[at]) for at in range(start, end)]
            kind = "same" if operation == "equal" else "added"
            lines += [Line(kind, at + 1, after[at]) for at in range(new_start, new_end)]
    return lines
