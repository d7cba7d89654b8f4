"""Every kind of tool, registered once: the derivers that `from` can name, and the executors that `run` can."""

from typing import Any

from pydantic import ValidationInfo

from kernos.errors import ConfigError
from kernos.tools.deriver import Deriver
from kernos.tools.files.deriver import PathDeriver
from kernos.tools.files.settings import ListRun, ReadRun, WriteRun
from kernos.tools.http.deriver import UrlDeriver
from kernos.tools.http.settings import DeleteRun, HttpRun, PatchRun, PostRun, PutRun
from kernos.tools.mail.deriver import EmailDeriver
from kernos.tools.run import Run
from kernos.tools.shell.deriver import ShellDeriver
from kernos.tools.shell.settings import ShellRun
from kernos.tools.shell.workspace import WorkspaceDeriver
from kernos.tools.sql.deriver import SqlDeriver
from kernos.tools.sql.settings import SchemaRun, SqlRun
from kernos.tools.template import TemplateDeriver
from kernos.tools.uri import UriDeriver

BUILT_IN: dict[str, type[Deriver]] = {
    "email": EmailDeriver,
    "path": PathDeriver,
    "shell": ShellDeriver,
    "sql": SqlDeriver,
    "template": TemplateDeriver,
    "uri": UriDeriver,
    "url": UrlDeriver,
    "workspace": WorkspaceDeriver,
}
_RUNS: dict[str, type[Run]] = {
    "sql": SqlRun,
    "sql.schema": SchemaRun,
    "http.get": HttpRun,
    "http.post": PostRun,
    "http.put": PutRun,
    "http.patch": PatchRun,
    "http.delete": DeleteRun,
    "fs.read": ReadRun,
    "fs.list": ListRun,
    "fs.write": WriteRun,
    "shell": ShellRun,
}
ARGUMENTS_ONLY = (EmailDeriver, SqlDeriver, TemplateDeriver, UrlDeriver)
"""These touch no file and no network. Any other deriver is kept off an event loop."""
_registered: dict[str, type[Deriver]] = {}


def register_deriver(name: str, deriver: type[Deriver]) -> None:
    """Make `from: <name>` available to configurations that are loaded afterwards."""
    # A program's own may have had any other name before Kernos took it, and then comes first.
    if name in ("path", "shell", "sql", "template", "url"):
        raise ConfigError(f"the deriver {name!r} is built in; choose another name")
    if not (isinstance(deriver, type) and issubclass(deriver, Deriver)):
        raise ConfigError("a deriver is a subclass of kernos.Deriver or kernos.ArgumentDeriver")
    _registered[name] = deriver


def run_from(settings: dict[str, Any], info: ValidationInfo) -> Run:
    """Build an executor's settings from a tool's keys, such as `{run: sql, database: shop.db}`."""
    name = settings["run"]
    if not isinstance(name, str) or name.lower() not in _RUNS:
        raise ValueError(f"run: expected one of {', '.join(_RUNS)}")
    return _RUNS[name.lower()].model_validate({**settings, "run": name.lower()}, context=info.context)


def deriver_from(entry: Any, info: ValidationInfo) -> Deriver:
    """Build a deriver from an entry such as `{from: url, arg: url}`."""
    if isinstance(entry, Deriver):
        return entry
    if not isinstance(entry, dict) or not isinstance(entry.get("from"), str):
        raise ValueError("expected an entry such as {from: url, arg: url}")
    settings = dict(entry)
    return _named(settings.pop("from")).model_validate(settings, context=info.context)


def _named(name: str) -> type[Deriver]:
    known = BUILT_IN | _registered
    if name in known:
        return known[name]
    from importlib.metadata import entry_points

    for plugin in entry_points(group="kernos.derivers", name=name):
        register_deriver(name, plugin.load())
        return _registered[name]
    raise ValueError(f"no deriver is called {name!r}; use one of {', '.join(sorted(known))}")
