"""The folders and files that tools are configured with."""

from collections.abc import Iterable
from pathlib import Path

from kernos.tools.files.deriver import PathDeriver
from kernos.tools.shell.deriver import ShellDeriver
from kernos.tools.sql.settings import OnDatabase
from kernos.tools.tool import Tool


def roots(tools: Iterable[Tool]) -> list[str | Path]:
    """Those on this machine."""
    return [
        deriver.root
        for tool in tools
        for deriver in tool.spec.scopes
        if (isinstance(deriver, ShellDeriver) or (isinstance(deriver, PathDeriver) and deriver.resolve))
        and deriver.root
    ]


def sqlite_files(tools: Iterable[Tool]) -> list[Path]:
    """Each database as it is named, and the files that SQLite keeps beside the real one."""
    runs = [tool.spec.run for tool in tools]
    databases = [run.database for run in runs if isinstance(run, OnDatabase) and isinstance(run.database, Path)]
    return [*databases, *(Path(f"{file.resolve()}-{end}") for file in databases for end in ("wal", "shm", "journal"))]
