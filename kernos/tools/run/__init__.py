"""`run:`, the settings of the executors. The executors themselves are in `kernos.executors`."""

from typing import Any

from pydantic import ValidationInfo

from kernos.tools.run.base import Run
from kernos.tools.run.files import ListRun, ReadRun, WriteRun
from kernos.tools.run.http import HttpRun, PostRun
from kernos.tools.run.shell import ShellRun
from kernos.tools.run.sql import SqlRun

__all__ = ["Run", "run_of"]

_RUNS: dict[str, type[Run]] = {
    "sql": SqlRun,
    "http.get": HttpRun,
    "http.post": PostRun,
    "fs.read": ReadRun,
    "fs.list": ListRun,
    "fs.write": WriteRun,
    "shell": ShellRun,
}


def run_of(settings: dict[str, Any], info: ValidationInfo) -> Run:
    name = settings["run"]
    if not isinstance(name, str) or name.lower() not in _RUNS:
        raise ValueError(f"run: expected one of {', '.join(_RUNS)}")
    return _RUNS[name.lower()].model_validate({**settings, "run": name.lower()}, context=info.context)
