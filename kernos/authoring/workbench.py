"""Asking the opa program what an engine cannot be asked: any query, with its errors and the lines that it ran."""

import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from kernos.authoring.cases import Case
from kernos.config import Config
from kernos.decision.input import input_of
from kernos.documents import to_json
from kernos.policy.bundle.archive import pack
from kernos.policy.bundle.contents import Bundle
from kernos.policy.program import complaint, run_opa
from kernos.policy.sources import Source

Lines = set[tuple[str, int]]
"""Each a file's name as a person knows it, and a line of it."""


class Fault(NamedTuple):
    file: str
    line: int
    message: str


class Evaluation(NamedTuple):
    value: Any
    """None if the query was undefined or failed."""
    faults: list[Fault]
    ran: Lines
    missed: Lines


class Workbench:
    """A bundle with further sources, which take the place of any that have the same path."""

    def __init__(self, bundle: Bundle, more: Iterable[Source] = ()) -> None:
        sources = {source.path: source for source in (*bundle.sources, *more)}
        self._origins = {path: source.origin for path, source in sources.items()}
        self._archive = pack(replace(bundle, sources=tuple(sources.values())).files(for_any_opa=False), compression=0)

    def run(self, *arguments: str, stdin: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "bundle.tar.gz").write_bytes(self._archive)
            return run_opa(*arguments, "--bundle", "bundle.tar.gz", stdin=stdin, cwd=folder)

    def origin(self, file: str) -> str:
        return self._origins.get(file.removeprefix("bundle.tar.gz").lstrip("/"), file)

    def evaluate(self, query: str, document: bytes = b"{}", *, coverage: bool = False) -> Evaluation:
        """A builtin's error is a fault, and evaluation goes on past it."""
        flags = ["--format=json", "--show-builtin-errors", "--stdin-input", "--timeout=5m"]
        done = self.run("eval", query, *flags, *(["--coverage"] if coverage else []), stdin=document)
        try:
            report = msgspec.json.decode(done.stdout)
        except msgspec.DecodeError:
            report = {"errors": [{"message": complaint(done)}]}
        value = report["result"][0]["expressions"][0]["value"] if report.get("result") else None
        faults = dict.fromkeys(self.fault(error) for error in report.get("errors", []))
        files = report.get("coverage", {}).get("files", {})
        return Evaluation(value, list(faults), self._lines(files, "covered"), self._lines(files, "not_covered"))

    def fault(self, error: dict[str, Any]) -> Fault:
        place = error.get("location") or {}
        return Fault(self.origin(place.get("file", "")), place.get("row", 0), error.get("message", "opa failed"))

    def _lines(self, files: dict[str, Any], kind: str) -> Lines:
        return {
            (self.origin(file), row)
            for file, report in files.items()
            for span in report.get(kind, [])
            for row in range(span["start"]["row"], span["end"]["row"] + 1)
        }


def whole_input(case: Case, config: Config) -> bytes:
    return to_json(input_of(case.claims, case.call, case.situation, config))
